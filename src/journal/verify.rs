//! Checking that a lane's records can be read, keep the invariants, and agree with one another.

use std::collections::BTreeSet;

use relane_storage::Scan;
use serde::{Deserialize, Serialize};

use super::{Journal, keys, retention};
use crate::error::{Error, Result};
use crate::machine::KeyUse;
use crate::machine::state::{LaneState, Stage};
use crate::record::{Event, EventKind, LaneName, Replay, Verdict, codec};

/// How often to catch up with a busy lane before skipping the checks that need its current state.
const TRIES: usize = 5;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Verified {
    pub(crate) events: u64,
    pub(crate) faults: Vec<Fault>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Fault {
    pub(crate) lane: Option<String>,
    /// The event at which it shows, if it is in the journal.
    pub(crate) seq: Option<u64>,
    pub(crate) fault: String,
}

/// Applies an event, with checks that the state does not make itself, such as that a second attempt was allowed.
pub(super) fn apply(state: &mut LaneState, event: &Event) -> Result<(), String> {
    if let EventKind::CallStarted { call, .. } = event.kind
        && let Some(Stage::Interrupted(earlier)) = state.call(call).map(|(_, call)| &call.stage)
        && earlier.replay != Replay::Safe
        && !earlier.proven_undone
        && earlier.resolution.as_ref().is_none_or(|decision| decision.verdict != Verdict::Retry)
    {
        return Err(format!(
            "call {call} is not replay-safe, and was started again without a probe's or a person's word"
        ));
    }
    let mut ids = BTreeSet::new();
    if event
        .kind
        .planned()
        .iter()
        .any(|planned| state.call(planned.call).is_some() || !ids.insert(planned.call))
    {
        return Err("it plans a call that is planned already".into());
    }
    match event.kind {
        EventKind::RunSubmitted { run, .. } if state.run(run).is_some() => {
            return Err("its run was submitted already".into());
        }
        EventKind::CallStarted { call, .. } if state.call(call).is_some_and(|(run, _)| !run.started) => {
            return Err("its run has not started".into());
        }
        _ => {}
    }
    state.apply(event).map_err(|invalid| invalid.to_string())
}

struct Check<'a> {
    journal: &'a Journal,
    lane: &'a LaneName,
    state: LaneState,
    verified: Verified,
}

impl Journal {
    /// Checks one lane. Damage is reported as a fault, and only a failure of the store is an error.
    pub(crate) async fn verify(&self, lane: &LaneName) -> Result<Verified> {
        let mut check =
            Check { journal: self, lane, state: LaneState::default(), verified: Verified::default() };
        match check.all().await {
            Err(error) if error.is_damage() => check.found(None, error),
            checked => checked?,
        }
        Ok(check.verified)
    }

    /// Every lane that has a journal or a stored state. A sound lane has both.
    pub(crate) async fn lanes_by_any_record(&self) -> Result<BTreeSet<LaneName>> {
        let mut lanes = BTreeSet::new();
        let mut list = async |kind: &[u8]| -> Result<()> {
            let mut scan = Scan::prefix(kind).limit(1);
            while let Some((key, _)) = self.store.scan(scan.clone()).await?.entries.pop() {
                let lane = keys::lane_in(&key)?;
                scan = scan.from([kind, lane.as_str().as_bytes(), &[1]].concat());
                lanes.insert(lane);
            }
            Ok(())
        };
        // Either kind of key lists every lane, so damage in one is tolerated here. Checking the lane reports it.
        match (list(keys::COMMITS).await, list(keys::STATES).await) {
            (Err(error), Ok(())) | (Ok(()), Err(error)) if error.is_damage() => {}
            (by_commits, by_states) => by_commits.and(by_states)?,
        }
        list(keys::UNFINISHED).await.or_else(|error| if error.is_damage() { Ok(()) } else { Err(error) })?;
        Ok(lanes)
    }

    /// Checks the global records, which belong to no lane's journal.
    pub(crate) async fn verify_global_records(&self) -> Result<Vec<Fault>> {
        let read = async {
            self.usage(b"", |_, _| {}).await?;
            for account in self.accounts().await? {
                self.balance(&account).await?;
            }
            self.lanes_in_doubt().await?;
            let mut claims = self.claims(None).await?;
            while !claims.is_empty() {
                for claim in &claims {
                    self.end_of(claim).await?;
                }
                claims = self.claims(claims.last()).await?;
            }
            self.notices(None, usize::MAX).await
        };
        match read.await {
            Err(error) if error.is_damage() => {
                Ok(vec![Fault { lane: None, seq: None, fault: error.to_string() }])
            }
            read => read.map(|_| Vec::new()),
        }
    }
}

impl Check<'_> {
    fn found(&mut self, seq: Option<u64>, fault: impl ToString) {
        self.verified.faults.push(Fault { lane: Some(self.lane.to_string()), seq, fault: fault.to_string() });
    }

    async fn all(&mut self) -> Result<()> {
        let (journal, lane) = (self.journal, self.lane);
        self.state = journal.base(lane).await?.state;
        let snapshot = match journal.get::<LaneState>(&keys::state(lane), "its stored state").await {
            Err(error) if error.is_damage() => Err(error.to_string()),
            stored => stored?.ok_or("it has no stored state".into()),
        };
        let mut snapshot = snapshot.inspect_err(|why| self.found(None, why)).ok();
        for _ in 0..TRIES {
            if !self.fold(&mut snapshot).await? {
                return Ok(());
            }
            let marked = journal.store.get(&keys::unfinished(lane)).await?.is_some();
            let (scratch, in_doubt) = (
                journal.scratch(lane).await?,
                journal.scan_all(Scan::prefix(keys::in_doubt_in_family(lane))).await?,
            );
            if journal.events(lane, self.state.seq).next().await?.is_some() {
                continue;
            }
            if marked == self.state.runs.is_empty() {
                self.found(None, "its mark of unfinished work does not agree with its journal");
            }
            if let Some(call) =
                scratch.keys().find(|&&call| self.state.call(call).is_none_or(|(_, call)| call.is_finished()))
            {
                self.found(None, format_args!("call {call} has ended, and still has memos"));
            }
            let is_indexed =
                |call| in_doubt.binary_search_by(|(key, _)| key.cmp(&keys::doubt(lane, call))).is_ok();
            let unindexed = self
                .state
                .doubts
                .calls()
                .find(|&call| self.state.doubts.is_unknown(call) && !is_indexed(call));
            if let Some(call) = unindexed {
                self.found(None, format_args!("unknown call {call} is missing from its index"));
            }
            break;
        }
        if let Some(snapshot) = snapshot {
            self.found(
                Some(self.state.seq + 1),
                format_args!("the journal ends, but its stored state is of event {}", snapshot.seq),
            );
        }
        for (_, value) in journal.scan_all(Scan::prefix(keys::idempotency(lane, ""))).await? {
            codec::decode::<KeyUse>(&value, "an idempotency key")?;
        }
        Ok(())
    }

    /// Applies the stored events that follow, and gives whether it got to their end.
    async fn fold(&mut self, snapshot: &mut Option<LaneState>) -> Result<bool> {
        let mut commits = self.journal.events(self.lane, self.state.seq);
        loop {
            if snapshot
                .take_if(|snapshot| snapshot.seq <= self.state.seq)
                .is_some_and(|snapshot| snapshot != self.state)
            {
                self.found(
                    None,
                    format!("its stored state is not the fold of its journal up to event {}", self.state.seq),
                );
            }
            let events = match commits.next_commit().await {
                Ok(Some(events)) => events,
                Ok(None) => return Ok(true),
                Err(error) => return self.stop_at(self.state.seq + 1, error),
            };
            super::check_weight(self.lane, &self.state)?;
            let last_seq = events.last().map_or(0, |event| event.seq);
            for event in &events {
                if let Err(why) = apply(&mut self.state, event) {
                    self.found(Some(event.seq), why);
                    return Ok(false);
                }
                self.verified.events += 1;
                self.check_indexes(event, last_seq).await?;
            }
        }
    }

    fn stop_at(&mut self, seq: u64, error: Error) -> Result<bool> {
        if !error.is_damage() {
            return Err(error);
        }
        self.found(Some(seq), error);
        Ok(false)
    }

    async fn check_indexes(&mut self, event: &Event, last_seq: u64) -> Result<()> {
        // A copied run has no row in the ledger.
        let index = retention::index_of(self.lane, event, last_seq)
            .filter(|_| !matches!(event.kind, EventKind::RunEnded { .. }));
        for key in
            index.into_iter().chain(KeyUse::in_event(event).map(|(key, _)| keys::idempotency(self.lane, key)))
        {
            if self.journal.store.get(&key).await?.is_none() {
                self.found(None, format_args!("event {} is missing from an index", event.seq));
            }
        }
        Ok(())
    }
}
