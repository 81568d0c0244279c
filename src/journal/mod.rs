//! How lanes lie in the store. `docs/storage.md` describes the layout.
//!
//! A lane is its journal, plus a snapshot of its state between two batches. Restoring it applies the events
//! since that snapshot. So a commit writes one key for all of its events, each payload is stored once, and a
//! wide batch never rewrites its state.

mod keys;
mod reader;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use relane_storage::{Commit, Result, Scan, Store, StoreError};
use serde::{Deserialize, Serialize};

pub(crate) use self::reader::EventReader;
pub(crate) use self::writer::LaneWriter;
use crate::machine::state::LaneState;
use crate::machine::{KeyUse, Transcript};
use crate::record::{
    CallId, Decision, Event, EventKind, LaneName, Scratch, ScratchEntry, Slot, Timestamp, codec,
};

/// One commit's events.
#[derive(Serialize, Deserialize)]
struct CommitRecord<K> {
    first_seq: u64,
    /// Each event's time, `recovery` flag and kind.
    events: Vec<(Timestamp, bool, K)>,
}

#[derive(Serialize, Deserialize)]
struct ScratchRecord {
    call: CallId,
    slot: Slot,
    entry: ScratchEntry,
}

/// A decision, and when it was made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DecisionRecord {
    /// What was decided, and by whom.
    #[serde(flatten)]
    pub decision: Decision,
    /// When.
    pub at: Timestamp,
}

/// A lane's stored state, with the sizes that decide when the next snapshot is due.
pub(crate) struct StoredLane {
    pub(crate) state: LaneState,
    snapshot_bytes: usize,
    tail_bytes: usize,
}

/// Reads lanes. It changes nothing, but for marking a new store with its format.
#[derive(Clone)]
pub(crate) struct Journal {
    store: Arc<dyn Store>,
}

impl Journal {
    pub(crate) async fn open(store: Arc<dyn Store>) -> Result<Self> {
        match store.get(keys::FORMAT).await? {
            Some(marker) => codec::decode::<()>(&marker, "the format marker")?,
            None => {
                // No lane has an empty name.
                let mut commit = Commit::new(store.acquire("").await?);
                commit.put(keys::FORMAT, codec::encode(&()));
                store.commit(commit).await?;
            }
        }
        Ok(Self { store })
    }

    pub(crate) async fn close(&self) {
        self.store.close().await;
    }

    pub(crate) fn events(&self, lane: &LaneName, after: u64) -> EventReader {
        EventReader::new(self.store.clone(), lane.clone(), after)
    }

    pub(crate) async fn load(&self, lane: &LaneName) -> Result<StoredLane> {
        let Some(snapshot) = self.store.get(&keys::state(lane)).await? else {
            return Ok(StoredLane { state: LaneState::default(), snapshot_bytes: 0, tail_bytes: 0 });
        };
        let mut state: LaneState = codec::decode(&snapshot, format_args!("the state of lane {lane}"))?;
        let mut tail = self.events(lane, state.seq);
        while let Some(event) = tail.next().await? {
            let damaged =
                |misfit| StoreError::Damaged(format!("event {} of lane {lane}: {misfit}", event.seq));
            state.apply(&event).map_err(damaged)?;
        }
        Ok(StoredLane { state, snapshot_bytes: snapshot.len(), tail_bytes: tail.bytes_read() })
    }

    /// Folds what a model is shown, from the boundary at event `from`.
    pub(crate) async fn transcript(&self, lane: &LaneName, from: Option<u64>) -> Result<Transcript> {
        let mut transcript = Transcript::default();
        if let Some(from) = from {
            let mut events = self.events(lane, from.saturating_sub(1));
            while let Some(event) = events.next().await? {
                transcript.apply(&event);
            }
        }
        Ok(transcript)
    }

    /// The lane of a call, and the event that planned it.
    pub(crate) async fn find_call(
        &self,
        call: CallId,
        within: Option<&LaneName>,
    ) -> Result<Option<(LaneName, Event)>> {
        let plans_it = |kind: &EventKind| matches!(kind, EventKind::BatchPlanned { calls, .. } if calls.iter().any(|planned| planned.call == call));
        self.find_origin(call.minted_at(), within, plans_it).await
    }

    /// The memos and checkpoints of the lane's unfinished calls.
    pub(crate) async fn scratch(&self, lane: &LaneName) -> Result<BTreeMap<CallId, Scratch>> {
        let mut scratch = BTreeMap::<_, Scratch>::new();
        for (_, value) in self.scan_all(Scan::prefix(keys::scratch_of(lane))).await? {
            let ScratchRecord { call, slot, entry } =
                codec::decode(&value, format_args!("a memo of lane {lane}"))?;
            scratch.entry(call).or_default().set(slot, Some(entry));
        }
        Ok(scratch)
    }

    /// Up to `limit` lanes whose names follow `after`.
    pub(crate) async fn lanes(&self, after: Option<&LaneName>, limit: usize) -> Result<Vec<LaneName>> {
        let scan = Scan::prefix(keys::STATES).limit(limit);
        self.lane_names(after.map_or(scan.clone(), |lane| scan.after(&keys::state(lane)))).await
    }

    pub(crate) async fn unfinished_lanes(&self) -> Result<Vec<LaneName>> {
        self.lane_names(Scan::prefix(keys::UNFINISHED)).await
    }

    async fn lane_names(&self, scan: Scan) -> Result<Vec<LaneName>> {
        self.scan_all(scan).await?.iter().map(|(key, _)| keys::lane_in(key)).collect()
    }

    pub(crate) async fn key_use(&self, lane: &LaneName, key: &str) -> Result<Option<KeyUse>> {
        let stored = self.store.get(&keys::idempotency(lane, key)).await?;
        stored
            .map(|bytes| codec::decode(&bytes, format_args!("an idempotency key of lane {lane}")))
            .transpose()
    }

    /// Oldest first.
    pub(crate) async fn decisions(&self, call: CallId) -> Result<Vec<DecisionRecord>> {
        let stored = self.scan_all(Scan::prefix(keys::decisions_on(call))).await?;
        stored
            .iter()
            .map(|(_, bytes)| codec::decode(bytes, format_args!("a decision on call {call}")))
            .collect()
    }

    /// Finds the event that introduced an id, among the few commits that minted ids in its millisecond.
    pub(crate) async fn find_origin(
        &self,
        minted_at: Timestamp,
        within: Option<&LaneName>,
        introduces: impl Fn(&EventKind) -> bool,
    ) -> Result<Option<(LaneName, Event)>> {
        for (key, _) in self.scan_all(Scan::prefix(keys::origins_at(minted_at, within))).await? {
            let (lane, last_seq) = keys::origin_in(&key)?;
            let Some(record) = self.store.get(&keys::commit(&lane, last_seq)).await? else { continue };
            if let Some(event) = reader::decode_commit(&lane, &record)?.find(|event| introduces(&event.kind))
            {
                return Ok(Some((lane, event)));
            }
        }
        Ok(None)
    }

    async fn scan_all(&self, mut scan: Scan) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let (mut entries, limit) = (Vec::new(), scan.limit);
        loop {
            let page = self.store.scan(scan.clone()).await?;
            entries.extend(page.entries);
            match entries.last() {
                Some((last, _)) if page.more && entries.len() < limit => {
                    scan = scan.after(last).limit(limit - entries.len());
                }
                _ => return Ok(entries),
            }
        }
    }
}
