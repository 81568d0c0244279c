//! Finding the lane of an id, through an index by the millisecond at which the id was minted.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use relane_storage::Scan;

use super::{InDoubtRecord, Journal, keys, reader};
use crate::error::Result;
use crate::record::{CallId, Event, EventKind, LaneName, Timestamp, codec};
use crate::sync::Lock;

const WIDE: usize = 32;
const WIDE_COMMITS: usize = 16;

/// The last few wide commits that were searched, by their keys in the index. A stored commit never changes.
#[derive(Default)]
pub(super) struct WideCommits(Lock<VecDeque<PlannedIn>>);

type PlannedIn = (Vec<u8>, Arc<[CallId]>);

impl Journal {
    /// The lane of a call, and the event that planned it.
    pub(crate) async fn find_call(
        &self,
        call: CallId,
        within: Option<&LaneName>,
    ) -> Result<Option<(LaneName, Event)>> {
        self.find_origin(call.minted_at(), within, |kind| {
            kind.planned().iter().any(|planned| planned.call == call)
        })
        .await
    }

    /// The lanes that have this call. There can be several, since a copied lane keeps its original's calls.
    pub(crate) async fn lanes_with(&self, call: CallId) -> Result<Vec<LaneName>> {
        let mut lanes = Vec::new();
        for (key, _) in self.scan_all(Scan::prefix(keys::origins_at(call.minted_at(), None))).await? {
            let (lane, last_seq) = keys::origin_in(&key)?;
            if self.calls_planned_in(key, &lane, last_seq).await?.binary_search(&call).is_ok() {
                lanes.push(lane);
            }
        }
        Ok(lanes)
    }

    /// The sorted ids of the calls that a commit plans. Cached for wide commits, or each decision would reread one.
    async fn calls_planned_in(&self, key: Vec<u8>, lane: &LaneName, last_seq: u64) -> Result<Arc<[CallId]>> {
        if let Some((_, calls)) = self.wide_commits.0.lock().iter().find(|(known, _)| *known == key) {
            return Ok(calls.clone());
        }
        let Some(record) = self.store.get(&keys::commit(lane, last_seq)).await? else {
            return Ok(Arc::default());
        };
        let mut calls = Vec::new();
        for event in reader::decode_lightly(lane, &record)? {
            calls.extend(event.kind.planned().iter().map(|planned| planned.call));
        }
        calls.sort_unstable();
        let calls = Arc::<[CallId]>::from(calls);
        if calls.len() >= WIDE {
            let mut known = self.wide_commits.0.lock();
            known.truncate(WIDE_COMMITS - 1);
            known.push_front((key, calls.clone()));
        }
        Ok(calls)
    }

    /// Finds the event that introduced an id.
    pub(crate) async fn find_origin(
        &self,
        minted_at: Timestamp,
        within: Option<&LaneName>,
        introduces: impl Fn(&EventKind) -> bool,
    ) -> Result<Option<(LaneName, Event)>> {
        let mut found = None;
        self.visit_origins(minted_at, minted_at, within, |lane, event| {
            found = introduces(&event.kind).then(|| (lane.clone(), event));
            found.is_none()
        })
        .await?;
        Ok(found)
    }

    /// Calls `visit` with the events of the commits that minted ids between `from` and `to`, until it returns `false`.
    /// `within` filters by lane only if `from == to`.
    pub(crate) async fn visit_origins(
        &self,
        from: Timestamp,
        to: Timestamp,
        within: Option<&LaneName>,
        mut visit: impl FnMut(&LaneName, Event) -> bool,
    ) -> Result<()> {
        let (start, end) = (keys::origins_at(from, within), keys::origins_at(to, None));
        let mut scan =
            Scan::prefix(if from == to { &start[..] } else { keys::ORIGINS }).from(start.clone()).limit(64);
        loop {
            let page = self.store.scan(scan.clone()).await?;
            for (key, _) in &page.entries {
                if *key > end && !key.starts_with(&end) {
                    return Ok(());
                }
                let (lane, last_seq) = keys::origin_in(key)?;
                let Some(record) = self.store.get(&keys::commit(&lane, last_seq)).await? else { continue };
                if !reader::decode_lightly(&lane, &record)?.into_iter().all(|event| visit(&lane, event)) {
                    return Ok(());
                }
            }
            match page.entries.last() {
                Some((last, _)) if page.more => scan = scan.after(last),
                _ => return Ok(()),
            }
        }
    }

    /// The lanes that have an unresolved unknown, and perhaps some that have an interrupted call.
    pub(crate) async fn lanes_in_doubt(&self) -> Result<BTreeSet<LaneName>> {
        let stored = self.scan_all(Scan::prefix(keys::IN_DOUBT)).await?;
        stored
            .iter()
            .map(|(_, value)| Ok(LaneName::new(&codec::decode::<InDoubtRecord>(value, "a doubt")?.lane)?))
            .collect()
    }
}
