//! From an id to its lane. An id starts with the millisecond in which it was minted, and few commits share that.

use std::collections::BTreeSet;

use relane_storage::Scan;

use super::{DoubtRecord, Journal, keys, reader};
use crate::error::Result;
use crate::record::{CallId, Event, EventKind, LaneName, Timestamp, codec};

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

    /// A copied lane has its original's calls.
    pub(crate) async fn lanes_with(&self, call: CallId) -> Result<Vec<LaneName>> {
        let mut lanes = Vec::new();
        self.visit_origins(call.minted_at(), call.minted_at(), None, |lane, event| {
            lanes.extend(
                event.kind.planned().iter().any(|planned| planned.call == call).then(|| lane.clone()),
            );
            true
        })
        .await?;
        Ok(lanes)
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

    /// Shows `visit` the events of the commits that minted ids in this time, for as long as it says to go on.
    /// `within` counts only for a single millisecond.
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
                if !reader::decode_commit(&lane, &record)?.all(|event| visit(&lane, event)) {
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
        let stored = self.scan_all(Scan::prefix(keys::DOUBTS)).await?;
        stored
            .iter()
            .map(|(_, value)| Ok(LaneName::new(&codec::decode::<DoubtRecord>(value, "a doubt")?.lane)?))
            .collect()
    }
}
