//! A scenario's lives, one after another, and what each leaves to the next.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::try_join_all;
use relane_storage::{Fault, MemoryStore};

use super::life::{Ledger, Life};
use super::scenario::Scenario;
use super::{invariants, outliving};
use crate::clock::run_paused;
use crate::journal::{Journal, Lanes};
use crate::record::LaneName;
use crate::*;

thread_local! {
    /// How many lives of this test have ended in a crash.
    pub(super) static CRASHES: Cell<u64> = const { Cell::new(0) };
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Crash {
    pub(super) commit: u64,
    pub(super) fault: Fault,
    pub(super) power_cut: bool,
}

/// The lives so far, and the store and ledger that they left.
#[derive(Clone)]
pub(super) struct History {
    seed: u64,
    scenario: Arc<Scenario>,
    crashes: Vec<Option<Crash>>,
    pub(super) store: MemoryStore,
    pub(super) ledger: Ledger,
}

impl History {
    pub(super) fn new(seed: u64, scenario: Scenario) -> Self {
        Self {
            seed,
            scenario: Arc::new(scenario),
            crashes: Vec::new(),
            store: MemoryStore::new(),
            ledger: Ledger::default(),
        }
    }

    pub(super) fn live(&self, crash: Option<Crash>) -> Self {
        self.live_counting(crash).1
    }

    /// Checks the whole history once it has come to rest. Gives the number of commits in its next life, and
    /// the kinds of thing that happened in it.
    pub(super) fn end_calmly(&self) -> (u64, BTreeSet<String>) {
        let (commits, mut calm) = self.live_counting(None);
        if self.crashes.is_empty() && self.scenario.shutdown_at.is_some() {
            calm = calm.live(None);
        }
        let journals = run_paused(journals_of(&calm.store)).unwrap();
        if let Some(fault) = run_paused(first_fault(&calm.store)).unwrap() {
            calm.fail(&fault);
        }
        let met = invariants::check(&self.scenario, &calm.ledger, &journals);
        (commits, met.unwrap_or_else(|violation| calm.fail(&violation)))
    }

    fn live_counting(&self, crash: Option<Crash>) -> (u64, Self) {
        let store = self.store.after_kill();
        if let Some(crash) = crash {
            store.fail_after(crash.commit, crash.fault);
        }
        let shutdown_at = self.scenario.shutdown_at.filter(|_| self.crashes.is_empty());
        let life = Life { shutdown_at, ..self.life_on(&store, &self.ledger) };
        let ended = run_paused(life.run());
        CRASHES.set(CRASHES.get() + u64::from(ended.is_err()));

        let survivor = if crash.is_some_and(|crash| crash.power_cut) {
            let mut ledger = life.ledger();
            ledger.has_lost_power = true;
            let claimed = ledger.files.values_mut().filter(|file| **file == outliving::File::Claimed);
            claimed.for_each(|file| *file = outliving::File::Orphaned);
            store.after_power_cut()
        } else {
            store.after_kill()
        };
        let mut next = Self { store: survivor, ledger: life.ledger().clone(), ..self.clone() };
        next.crashes.push(crash);
        match ended {
            Err(error) if !error.to_string().contains("injected fault") => next.fail(&error.to_string()),
            _ if !next.ledger.violations.is_empty() => next.fail(&next.ledger.violations[0]),
            _ => (store.commits(), next),
        }
    }

    pub(super) fn life_on(&self, store: &MemoryStore, ledger: &Ledger) -> Life {
        Life {
            seed: self.seed,
            scenario: self.scenario.clone(),
            shutdown_at: None,
            store: store.clone(),
            ledger: Arc::new(ledger.clone().into()),
            running: Arc::default(),
        }
    }

    pub(super) fn fail(&self, violation: &str) -> ! {
        for (lane, events) in run_paused(journals_of(&self.store)).unwrap_or_default() {
            events.iter().for_each(|event| println!("{lane} {}", serde_json::json!(event)));
        }
        panic!("{violation}\nRELANE_SIM_SEED={}, lives {:?}\n{:?}", self.seed, self.crashes, self.scenario)
    }
}

pub(super) async fn first_fault(store: &MemoryStore) -> Result<Option<String>> {
    let journal = Journal::open(Arc::new(store.after_power_cut())).await?;
    for lane in journal.lanes_by_any_record().await? {
        if let Some(fault) = journal.verify(&lane).await?.faults.pop() {
            return Ok(Some(format!("verify: {fault:?}")));
        }
    }
    Ok(None)
}

/// Of every lane, those of subagents included.
pub(super) async fn journals_of(store: &MemoryStore) -> Result<Vec<(LaneName, Vec<Event>)>> {
    let lanes =
        Journal::open(Arc::new(store.after_power_cut())).await?.lanes(Lanes::All, "", "", usize::MAX).await?;
    try_join_all(
        lanes.into_iter().map(async |lane| Ok((lane.clone(), journal_of(store, lane.as_str()).await?))),
    )
    .await
}

pub(super) async fn journal_of(store: &MemoryStore, lane: &str) -> Result<Vec<Event>> {
    let journal = Journal::open(Arc::new(store.after_power_cut())).await?;
    let (mut reader, mut events) = (journal.events(&LaneName::new(lane)?, 0), Vec::new());
    while let Some(event) = reader.next().await? {
        events.push(event);
    }
    Ok(events)
}
