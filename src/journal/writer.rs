//! Writing a lane's commits, with their indexes and snapshots.

use std::collections::BTreeSet;
use std::sync::Arc;

use relane_storage::cluster::Lease;
use relane_storage::{Commit, Fence, Result, Store, StoreError};

use super::erasure::{Erasure, Writes};
use super::{
    CommitRecord, DecisionRecord, InDoubtRecord, Journal, LaneCopy, Pruning, ReceivedRecord, ScratchRecord,
    Trouble, UsageRow, keys,
};
use crate::machine::state::{Call, LaneState, Stage};
use crate::machine::{Changes, KeyUse};
use crate::record::{CallId, Event, EventKind, KeyFreed, LaneName, Replay, RunId, codec};

/// Restoring a lane reads about this much of its journal, besides the open batch.
const TAIL_BYTES: usize = 64 << 10;
/// The same threshold while a batch is open or queued. It is higher, since a snapshot would copy the arguments.
const TAIL_BYTES_WITH_QUEUE: usize = 16 << 20;
/// The journal grows by this many times a snapshot's size before the next, which keeps their cost linear.
const TAIL_PER_SNAPSHOT: usize = 4;
const USUAL_EVENT_BYTES: usize = 160;

/// The ownership of one lane, and the only way to write to it.
pub(crate) struct LaneWriter {
    store: Arc<dyn Store>,
    lane: LaneName,
    fence: Fence,
    marked_unfinished: bool,
    marked_troubled: bool,
    indexed_in_doubt: BTreeSet<CallId>,
    snapshot_seq: u64,
    snapshot_bytes: usize,
    tail_bytes: usize,
    was_lightened: bool,
    partial_runs: Vec<RunId>,
}

impl LaneWriter {
    /// Takes the lane from any earlier owner, and then reads it.
    pub(crate) async fn acquire(journal: &Journal, lane: &LaneName) -> crate::Result<(Self, LaneState)> {
        let fence = journal.store.acquire(lane.as_str()).await?;
        if fence.lease().is_some() && journal.cluster().is_none() {
            // Without knowing of other nodes, we would trust a probe's "did not happen" while one still runs the call.
            let why = "this store wraps one that other processes share, and hides them; use that one itself";
            return Err(StoreError::Failed(why.into()).into());
        }
        let stored = release_if_damaged(&*journal.store, &fence, journal.load(lane).await).await?;
        let writer = Self {
            store: journal.store.clone(),
            lane: lane.clone(),
            fence,
            indexed_in_doubt: stored.state.doubts.calls().collect(),
            marked_unfinished: !stored.state.runs.is_empty(),
            marked_troubled: stored.state.is_troubled(),
            snapshot_seq: stored.snapshot_seq,
            snapshot_bytes: stored.snapshot_bytes,
            tail_bytes: stored.tail_bytes,
            was_lightened: stored.was_lightened,
            partial_runs: stored.partial_runs(),
        };
        Ok((writer, stored.state))
    }

    /// See [`StoredLane::partial_runs`](super::restore::StoredLane::partial_runs).
    pub(crate) fn partial_runs(&self) -> &[RunId] {
        &self.partial_runs
    }

    pub(crate) fn fence(&self) -> &Fence {
        &self.fence
    }

    pub(crate) fn lease(&self) -> Option<&Lease> {
        self.fence.lease()
    }

    /// Passes `read` on, and releases the lane if that shows damage.
    pub(crate) async fn unless_damaged<T>(&self, read: crate::Result<T>) -> crate::Result<T> {
        release_if_damaged(&*self.store, &self.fence, read).await
    }

    pub(crate) async fn release(&self) -> Result<()> {
        self.store.release(&self.fence).await
    }

    /// Stores `changes`, which led to `state`. After an error this writer is of no further use.
    pub(crate) async fn commit(&mut self, changes: &Changes, state: &LaneState) -> Result<()> {
        let mut commit = Commit::new(self.fence.clone());
        for (call, slot, entry) in changes.scratch.iter().cloned() {
            let key = keys::scratch(&self.lane, call, &slot);
            match entry {
                Some(entry) => commit.put(key, codec::encode(&ScratchRecord { call, slot, entry })),
                None => commit.delete(key),
            }
        }
        for change in &changes.keys {
            super::claims::write(&*self.store, &mut commit, &self.lane, change).await?;
        }
        for notice in &changes.notices {
            commit.put(keys::notice(&self.lane, notice.seq), codec::encode(notice));
        }
        if let Some(first) = changes.events.first() {
            let record = encode_commit(first.seq, &changes.events);
            self.tail_bytes += record.len();
            commit.put(keys::commit(&self.lane, state.seq), record);
            changes.events.iter().for_each(|event| self.index(&mut commit, event, state.seq));
            changes.events.iter().for_each(|event| self.index_in_doubt(&mut commit, event, state));
            self.mark_unfinished(&mut commit, !state.runs.is_empty());
            self.mark_troubled(&mut commit, &changes.events, state);
            self.snapshot_if_due(&mut commit, &changes.events, state);
        }
        if commit.is_empty() { Ok(()) } else { self.store.commit(commit).await }
    }

    /// Stores a whole lane in one commit. Its runs were charged where they ran, and are not charged again.
    pub(super) async fn create(mut self, copy: LaneCopy, state: &LaneState) -> Result<()> {
        let mut commit = Commit::new(self.fence.clone());
        for events in &copy.commits {
            let (Some(first), Some(last)) = (events.first(), events.last()) else { continue };
            commit.put(keys::commit(&self.lane, last.seq), encode_commit(first.seq, events));
            for event in events.iter().filter(|event| !matches!(event.kind, EventKind::RunEnded { .. })) {
                self.index(&mut commit, event, last.seq);
            }
            events.iter().for_each(|event| self.index_in_doubt(&mut commit, event, state));
        }
        for memo in copy
            .memos
            .iter()
            .filter(|memo| state.call(memo.call).is_some_and(|(_, call)| !call.is_finished()))
        {
            commit.put(keys::scratch(&self.lane, memo.call, &memo.slot), codec::encode(memo));
        }
        for (key, used) in &copy.keys {
            commit.put(keys::idempotency(&self.lane, key), codec::encode(used));
        }
        if copy.base.state.seq > 0 {
            commit.put(keys::base(&self.lane), codec::encode_as(copy.base.state.format, &copy.base));
        }
        self.mark_unfinished(&mut commit, !state.runs.is_empty());
        self.mark_troubled(&mut commit, &[], state);
        commit.put(keys::state(&self.lane), codec::encode_as(state.format, state));
        self.store.commit(commit).await?;
        self.release().await
    }

    fn commit_of(&self, writes: Writes) -> Commit {
        let mut commit = Commit::new(self.fence.clone());
        for (key, value) in writes {
            match value {
                Some(value) => commit.put(key, value),
                None => commit.delete(key),
            }
        }
        commit
    }

    /// Afterwards this writes a new lane of the same name.
    pub(crate) async fn erase(&mut self, Erasure { writes, fences }: Erasure) -> Result<()> {
        self.store.commit(self.commit_of(writes)).await?;
        (self.snapshot_seq, self.snapshot_bytes, self.tail_bytes, self.was_lightened) = Default::default();
        self.marked_troubled = false;
        for fence in &fences {
            self.store.release(fence).await?;
        }
        Ok(())
    }

    pub(crate) async fn prune(&mut self, pruning: Pruning) -> Result<()> {
        let mut commit = self.commit_of(pruning.writes);
        // The events after the snapshot must all be kept.
        if let Some(state) = pruning.base.filter(|state| state.seq > self.snapshot_seq) {
            self.snapshot_seq = state.seq;
            commit.put(keys::state(&self.lane), codec::encode_as(state.format, &state));
        }
        self.store.commit(commit).await
    }

    /// Writes an event's index entries. All of them can be derived from the journal.
    fn index(&self, commit: &mut Commit, event: &Event, last_seq: u64) {
        if let Some((key, used)) = KeyUse::in_event(event) {
            // `insert` fails on an existing key, so even a stale lookup cannot let a second run through.
            commit.insert(keys::idempotency(&self.lane, key), codec::encode(&used));
        }
        match &event.kind {
            EventKind::RunSubmitted { run, .. } => {
                commit.put(keys::origin(run.minted_at(), &self.lane, last_seq), [])
            }
            EventKind::BatchPlanned { calls, .. } | EventKind::NestedPlanned { calls, .. } => {
                if let Some(first) = calls.first() {
                    commit.put(keys::origin(first.call.minted_at(), &self.lane, last_seq), []);
                }
            }
            &EventKind::RunEnded { run, charge: Some(charge), .. } => {
                commit.put(
                    keys::usage(&self.lane, Some(run)),
                    codec::encode(&UsageRow::of_run(run, event.at, charge)),
                );
                if charge.prepaid {
                    commit.put(keys::debt(&self.lane, run), codec::encode(&charge.credits));
                }
            }
            EventKind::ResultReceived { call, attempt, digest, .. } => {
                let record = ReceivedRecord { attempt: *attempt, digest: digest.clone() };
                commit.put(keys::received(&self.lane, *call), codec::encode(&record));
            }
            EventKind::KeyFreed { call, by, reason } => {
                let freed = KeyFreed { by: by.clone(), reason: reason.clone(), at: event.at };
                commit.put(keys::key_freed(&self.lane, *call), codec::encode(&freed));
            }
            EventKind::JobEnded { call, ending } => {
                commit.put(keys::job_ending(&self.lane, *call), codec::encode(ending));
            }
            EventKind::CallDecided { call, decision } => {
                let record = DecisionRecord { decision: decision.clone(), at: event.at };
                commit.put(keys::decision(&self.lane, *call, event.seq), codec::encode(&record));
            }
            _ => {}
        }
    }

    /// Updates the index of calls in doubt that the other lanes of the family read. An interrupted replay-safe call is
    /// left out, since it is about to run again.
    fn index_in_doubt(&mut self, commit: &mut Commit, event: &Event, state: &LaneState) {
        let Some(call) = event.kind.call() else { return };
        let is_unsafe = || matches!(state.call(call), Some((_, Call { stage: Stage::Interrupted(cut), .. })) if cut.replay != Replay::Safe);
        match state.doubts.fingerprints_of(call).filter(|_| state.doubts.is_unknown(call) || is_unsafe()) {
            Some(fingerprints) => {
                let record =
                    InDoubtRecord { lane: self.lane.to_string(), call, fingerprints: fingerprints.into() };
                commit.put(keys::doubt(&self.lane, call), codec::encode(&record));
                self.indexed_in_doubt.insert(call);
            }
            None if self.indexed_in_doubt.remove(&call) => commit.delete(keys::doubt(&self.lane, call)),
            None => {}
        }
    }

    fn mark_unfinished(&mut self, commit: &mut Commit, unfinished: bool) {
        match (std::mem::replace(&mut self.marked_unfinished, unfinished), unfinished) {
            (false, true) => commit.put(keys::unfinished(&self.lane), []),
            (true, false) => commit.delete(keys::unfinished(&self.lane)),
            _ => {}
        }
    }

    /// A subagent's lane has no mark. Its trouble shows in its parent, and it is released with that.
    fn mark_troubled(&mut self, commit: &mut Commit, events: &[Event], state: &LaneState) {
        let is_news = |event: &Event| {
            matches!(
                event.kind,
                EventKind::RunEnded { .. } | EventKind::LaneHeld { .. } | EventKind::LaneReleased { .. }
            )
        };
        let is_troubled = state.is_troubled() && self.lane.parent().is_none();
        match (std::mem::replace(&mut self.marked_troubled, is_troubled), is_troubled) {
            (true, false) => commit.delete(keys::trouble(&self.lane)),
            (was_troubled, true) if !was_troubled || events.iter().any(is_news) => {
                let trouble = Trouble { at: state.updated_at, is_held: state.held };
                commit.put(keys::trouble(&self.lane), codec::encode(&trouble));
            }
            _ => {}
        }
    }

    fn snapshot_if_due(&mut self, commit: &mut Commit, events: &[Event], state: &LaneState) {
        // Never snapshot a state with values left out. A call in doubt may have a fingerprint made from such a value.
        if self.was_lightened
            && (state.doubts.len() > 0 || self.partial_runs.iter().any(|&run| state.run(run).is_some()))
        {
            return;
        }
        let between_batches = events
            .iter()
            .any(|event| matches!(event.kind, EventKind::BatchEnded { .. } | EventKind::RunEnded { .. }));
        let has_batch = state.runs.len() > 1 || state.runs.iter().any(|run| run.batch.is_some());
        let due_at = if has_batch { TAIL_BYTES_WITH_QUEUE } else { TAIL_BYTES };
        let snapshot =
            if between_batches && self.tail_bytes >= due_at.max(TAIL_PER_SNAPSHOT * self.snapshot_bytes) {
                (self.tail_bytes, self.snapshot_seq) = (0, state.seq);
                codec::encode_as(state.format, state)
            } else if self.snapshot_bytes == 0 {
                // A new lane gets an empty snapshot, since lanes are listed by this key.
                codec::encode(&LaneState::default())
            } else {
                return;
            };
        self.snapshot_bytes = snapshot.len();
        commit.put(keys::state(&self.lane), snapshot);
    }
}

/// Releases a damaged lane. Left as an orphan, it would be taken over again and again.
async fn release_if_damaged<T>(store: &dyn Store, fence: &Fence, read: crate::Result<T>) -> crate::Result<T> {
    if read.as_ref().is_err_and(crate::Error::is_damage) {
        let _ = store.release(fence).await;
    }
    read
}

fn encode_commit(first_seq: u64, events: &[Event]) -> Vec<u8> {
    let bytes = |event: &Event| match &event.kind {
        EventKind::CallFinished { output, .. } => USUAL_EVENT_BYTES + output.bytes(),
        kind => USUAL_EVENT_BYTES * (1 + kind.planned().len()),
    };
    let record = CommitRecord {
        first_seq,
        events: events.iter().map(|event| (event.at, event.recovery, &event.kind)).collect(),
    };
    let format = events.iter().map(|event| event.kind.format()).max().unwrap_or_default();
    codec::encode_sized(format, &record, events.iter().map(bytes).sum())
}
