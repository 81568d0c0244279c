//! Salvages and forks of what a crash has left. Whatever a copy has forgotten, it repeats no effect unasked.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use relane_storage::{Commit, Fault, MemoryStore, Scan, Store};

use super::history::{History, first_fault, journals_of};
use super::invariants;
use super::life::Ledger;
use super::scenario::LANES;
use crate::clock::run_paused;
use crate::journal::Journal;
use crate::record::LaneName;
use crate::runtime::tests::copies::salvaged;
use crate::*;

const FORK: &str = "fork";

impl History {
    /// Gives the reasons for which calls ended in the copies.
    pub(super) fn check_copies(&self, rng: &mut Rng) -> BTreeSet<String> {
        // The original has gone on, and its later commits are lost.
        let later = self.live(None);
        let rolled_back = run_paused(salvaged(&self.store.after_kill(), true));
        let mut events = self.check_salvage(&rolled_back, &later);

        let damaged = run_paused(with_one_record_spoilt(&self.store, rng));
        events.extend(self.check_salvage(&run_paused(salvaged(&damaged, false)), self));

        events.extend(self.check_fork(rng));
        let reason = |kind: &EventKind| match kind {
            EventKind::CallFinished { outcome, reason: Some(reason), .. } => {
                Some(format!("{outcome} {reason}"))
            }
            _ => None,
        };
        events.iter().filter_map(reason).collect()
    }

    /// `original` is the history of which `copy` has a part.
    fn check_salvage(&self, copy: &MemoryStore, original: &Self) -> Vec<EventKind> {
        let (ledger, events) = self.go_on(copy, &original.ledger, &LANES);
        if let Some(violation) = ledger.violations.first() {
            self.fail(&format!("after a salvage, {violation}"));
        }
        for kind in &events {
            if matches!(kind, EventKind::CallFinished { call, outcome: Outcome::NotRun, .. } if ledger.starts.contains(call))
            {
                self.fail("a salvage says of a call that started that it has not run");
            }
        }
        // Each call that either store knows of, once.
        let (planned, of_original) = (calls_in(&events), events_in(&original.store));
        let forgotten =
            of_original.iter().filter(|kind| kind.planned().iter().all(|it| !planned.contains(&it.call)));
        if let Err(violation) =
            invariants::check_keys(&ledger, &Vec::from_iter(events.iter().chain(forgotten)))
        {
            self.fail(&format!("after a salvage, {violation}"));
        }
        events
    }

    /// The fork is cut short at one of its first commits, and made again.
    fn check_fork(&self, rng: &mut Rng) -> Vec<EventKind> {
        let [from, to] = [LANES[0], FORK].map(|name| LaneName::new(name).unwrap());
        let forked = run_paused(async {
            let store = self.store.after_kill();
            let journal = Journal::open(Arc::new(store.clone())).await?;
            let Some(at) = rng.choice(Vec::from_iter(1..=journal.load(&from).await?.state.seq)) else {
                return Ok(store);
            };
            store.fail_after(rng.u64(..2), rng.choice([Fault::BeforeSync, Fault::AfterSync]).unwrap());
            let _ = journal.fork(&from, at, &to).await;

            let store = store.after_power_cut();
            let journal = Journal::open(Arc::new(store.clone())).await?;
            if !journal.has_lane(&to).await? {
                journal.fork(&from, at, &to).await?;
            }
            Ok::<_, Error>(store)
        });
        let forked = forked.unwrap_or_else(|error| self.fail(&format!("a fork has failed: {error}")));
        let (ledger, events) = self.go_on(&forked, &self.ledger, &[FORK]);
        // The check of requests finds a run by its prompt, and so counts the original's responses too.
        if let Some(violation) = ledger.violations.iter().find(|it| !it.contains("stored response")) {
            self.fail(&format!("in a fork, {violation}"));
        }
        let of_original = calls_in(&events_in(&self.store));
        if ledger.starts[self.ledger.starts.len()..].iter().any(|call| of_original.contains(call)) {
            self.fail("a fork has started a call of its original");
        }
        events
    }

    /// A person releases and resumes these lanes, and approves every call that is not a repeat.
    fn go_on(&self, store: &MemoryStore, ledger: &Ledger, lanes: &[&str]) -> (Ledger, Vec<EventKind>) {
        let life = self.life_on(store, ledger);
        // A copy may have forgotten a cancel, which is why it is held.
        life.ledger().acknowledged_cancels.clear();
        let lived = run_paused(async {
            let relane = life.open().await?;
            for lane in lanes {
                relane.lane(lane)?.release("ops").await?;
                relane.lane(lane)?.resume().await?;
            }
            for lane in lanes.iter().cycle().take(6) {
                tokio::time::sleep(Duration::from_secs(4)).await;
                let lane = relane.lane(lane)?;
                for call in lane.own_pending().await? {
                    if call.needs == Need::Approval && call.repeats.is_none() {
                        lane.decide(call.call, Decision::new(Verdict::Approve, "ops")).await?;
                    }
                }
            }
            first_fault(store).await
        });
        if let Some(fault) = lived.unwrap_or_else(|error| Some(error.to_string())) {
            self.fail(&format!("in a copy, {fault}"));
        }
        (life.ledger().clone(), events_in(store))
    }
}

async fn with_one_record_spoilt(store: &MemoryStore, rng: &mut Rng) -> MemoryStore {
    let store = store.after_kill();
    let mut commit = Commit::new(store.acquire("").await.unwrap());
    let of_kind = store.scan(Scan::prefix(rng.choice(["J", "J", "L", "M"]).unwrap())).await.unwrap();
    rng.choice(of_kind.entries).into_iter().for_each(|(key, _)| commit.put(key, [1, 0xc1]));
    store.commit(commit).await.unwrap();
    store
}

fn events_in(store: &MemoryStore) -> Vec<EventKind> {
    run_paused(journals_of(store))
        .unwrap()
        .into_iter()
        .flat_map(|(_, events)| events)
        .map(|event| event.kind)
        .collect()
}

fn calls_in(events: &[EventKind]) -> HashSet<CallId> {
    events.iter().flat_map(EventKind::planned).map(|planned| planned.call).collect()
}
