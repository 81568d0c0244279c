//! How lanes are stored. `docs/storage.md` describes the layout.
//!
//! A lane is its journal, plus a snapshot of its state between two batches. Restoring it applies the events since that
//! snapshot. So a commit writes one key for all of its events, each payload is stored once, and a wide batch never
//! rewrites its state.

mod accounts;
mod callbacks;
mod claims;
mod copying;
mod erasure;
mod export;
mod keys;
mod lighten;
mod lookup;
mod migration;
mod notices;
mod reader;
mod restore;
mod retention;
mod salvage;
mod schedules;
mod scopes;
mod troubles;
mod verify;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use relane_storage::cluster::Cluster;
use relane_storage::{Scan, Store};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::accounts::{Lot, UsageRow};
pub(crate) use self::callbacks::store_tag;
pub(crate) use self::claims::Claim;
pub(crate) use self::copying::LaneCopy;
pub(crate) use self::export::{Exporter, Line, parse_export};
pub(crate) use self::lighten::{LEFT_OUT, LIGHT};
pub(crate) use self::migration::Migrated;
pub(crate) use self::reader::EventReader;
pub(crate) use self::restore::check_weight;
pub(crate) use self::retention::Pruning;
pub use self::retention::{Pruned, Retention};
pub(crate) use self::salvage::Salvaged;
use self::scopes::ScopeLocks;
pub(crate) use self::troubles::Trouble;
pub(crate) use self::verify::{Fault, Verified};
pub(crate) use self::writer::LaneWriter;
use crate::error::Result;
use crate::machine::{KeyUse, Transcript};
use crate::record::{CallId, Decision, JobEnding, LaneName, Scratch, ScratchEntry, Slot, Timestamp, codec};

/// One commit's events.
#[derive(Serialize, Deserialize)]
struct CommitRecord<K> {
    first_seq: u64,
    /// Each event's time, `recovery` flag and kind.
    events: Vec<(Timestamp, bool, K)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ScratchRecord {
    call: CallId,
    slot: Slot,
    entry: ScratchEntry,
}

/// A call in doubt, for the other lanes of its family to find.
#[derive(Serialize, Deserialize)]
struct InDoubtRecord {
    lane: String,
    call: CallId,
    fingerprints: Vec<String>,
}

/// Which result a call has received from outside.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ReceivedRecord {
    pub(crate) attempt: u32,
    pub(crate) digest: String,
}

/// A decision, and when it was made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DecisionRecord {
    /// What was decided, and by whom.
    #[serde(flatten)]
    pub decision: Decision,
    /// When.
    pub at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lanes {
    All,
    Unfinished,
}

/// Reads lanes, and reads and writes the global records. Only a [`LaneWriter`] changes a lane.
#[derive(Clone)]
pub(crate) struct Journal {
    store: Arc<dyn Store>,
    scopes: Arc<ScopeLocks>,
    wide_commits: Arc<lookup::WideCommits>,
    /// Held while a heavy lane is read, so that a restart does not read many at once.
    loading_heavy: Arc<tokio::sync::Mutex<()>>,
    /// Set once the store has been seen to refuse an insert of a key that it has.
    honours_inserts: Arc<tokio::sync::OnceCell<()>>,
}

impl Journal {
    pub(crate) async fn open(store: Arc<dyn Store>) -> Result<Self> {
        let journal = Self::open_sealed(store).await?;
        journal.check_unsealed().await?;
        Ok(journal)
    }

    /// Also opens a store that a migration has sealed.
    pub(crate) async fn open_sealed(store: Arc<dyn Store>) -> Result<Self> {
        let journal = Self::on(store);
        if journal.get::<()>(keys::FORMAT, "the format marker").await?.is_none() {
            journal.put_global(keys::FORMAT, Some(&())).await?;
        }
        Ok(journal)
    }

    fn on(store: Arc<dyn Store>) -> Self {
        let (scopes, wide_commits, loading_heavy, honours_inserts) = Default::default();
        Self { store, scopes, wide_commits, loading_heavy, honours_inserts }
    }

    pub(crate) fn cluster(&self) -> Option<&dyn Cluster> {
        self.store.cluster()
    }

    pub(crate) async fn close(&self) {
        self.store.close().await;
    }

    pub(crate) fn events(&self, lane: &LaneName, after: u64) -> EventReader {
        EventReader::new(self.store.clone(), lane.clone(), after)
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

    /// The newest call in doubt with one of these fingerprints, in any other lane of the family.
    pub(crate) async fn duplicate_in_family(
        &self,
        lane: &LaneName,
        fingerprints: &[String],
    ) -> Result<Option<CallId>> {
        let mut duplicate = None;
        for (_, value) in self.scan_all(Scan::prefix(keys::in_doubt_in_family(lane))).await? {
            let doubt: InDoubtRecord =
                codec::decode(&value, format_args!("a call in doubt in the family of lane {lane}"))?;
            if doubt.lane != lane.as_str()
                && doubt.fingerprints.iter().any(|theirs| fingerprints.contains(theirs))
            {
                duplicate = Some(doubt.call);
            }
        }
        Ok(duplicate)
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

    /// Up to `limit` lanes whose names start with `prefix` and follow `after`.
    pub(crate) async fn lanes(
        &self,
        which: Lanes,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<LaneName>> {
        let kind = if which == Lanes::All { keys::STATES } else { keys::UNFINISHED };
        let scan =
            Scan::prefix([kind, prefix.as_bytes()].concat()).after(&[kind, after.as_bytes(), &[0]].concat());
        self.scan_all(scan.limit(limit)).await?.iter().map(|(key, _)| Ok(keys::lane_in(key)?)).collect()
    }

    pub(crate) async fn has_lane(&self, lane: &LaneName) -> Result<bool> {
        Ok(self.store.get(&keys::state(lane)).await?.is_some())
    }

    pub(crate) async fn key_use(&self, lane: &LaneName, key: &str) -> Result<Option<KeyUse>> {
        let key = keys::idempotency(lane, key);
        match self.get(&key, "an idempotency key").await? {
            None => self.get(&keys::forgotten_key(&key), "an idempotency key").await,
            used => Ok(used),
        }
    }

    /// The decisions on a call, oldest first.
    pub(crate) async fn decisions(&self, lane: &LaneName, call: CallId) -> Result<Vec<DecisionRecord>> {
        let stored = self.scan_all(Scan::prefix(keys::decisions_on(lane, call))).await?;
        stored
            .iter()
            .map(|(_, bytes)| Ok(codec::decode(bytes, format_args!("a decision on call {call}"))?))
            .collect()
    }

    pub(crate) async fn received(&self, lane: &LaneName, call: CallId) -> Result<Option<ReceivedRecord>> {
        self.get(&keys::received(lane, call), "a received result").await
    }

    pub(crate) async fn job_ending(&self, lane: &LaneName, call: CallId) -> Result<Option<JobEnding>> {
        self.get(&keys::job_ending(lane, call), "the end of a job").await
    }

    async fn get<T: DeserializeOwned>(&self, key: &[u8], what: &str) -> Result<Option<T>> {
        Ok(self.store.get(key).await?.map(|bytes| codec::decode(&bytes, what)).transpose()?)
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
