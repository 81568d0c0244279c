//! Copying what can be read of a damaged store, so that nothing it has forgotten runs again by itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use relane_storage::{Scan, Store, StoreError};
use serde::Serialize;

use super::{Journal, LaneCopy, Line, keys};
use crate::error::{Error, Result};
use crate::record::{LaneName, Reason, codec};

#[derive(Serialize)]
pub(crate) struct Salvaged {
    pub(crate) lane: String,
    /// The last event that was copied.
    pub(crate) seq: u64,
    pub(crate) held: bool,
    /// The lane's first fault, if it has one.
    pub(crate) fault: Option<String>,
}

impl Journal {
    /// Also returns whether the format marker or seal was unreadable. If so, the store may have been migrated, and its
    /// work may have continued elsewhere.
    pub(crate) async fn open_damaged(store: Arc<dyn Store>) -> Result<(Self, bool)> {
        match Self::open(store.clone()).await {
            Err(Error::Store(StoreError::Damaged(_))) => Ok((Self::on(store), true)),
            opened => Ok((opened?, false)),
        }
    }

    /// Copies what can be read of each lane into `target`. With `all_are_suspect`, even a lane without a fault
    /// may have forgotten calls that ran.
    pub(crate) async fn salvage(&self, target: &Self, all_are_suspect: bool) -> Result<Vec<Salvaged>> {
        let (mut salvaged, mut suspect_families) = (Vec::new(), BTreeSet::new());
        // Subagents come before their root, whose next run could repeat a call that one of them has forgotten.
        for lane in self.lanes_by_any_record().await?.iter().rev() {
            let (mut copy, fault) = self.readable_part(lane).await?;
            let seq = copy.last_seq();
            let held = copy.decide(|machine| {
                if all_are_suspect || fault.is_some() {
                    machine.end_open_work_for_copy(Reason::Salvaged);
                    suspect_families.insert(lane.root());
                }
                machine.disown_attempts();
                if suspect_families.contains(&lane.root()) {
                    // Only a root lane is held while idle, since a subagent's lane takes no new work.
                    let even_idle = lane.parent().is_none();
                    machine.hold("it was salvaged, and may have forgotten calls that ran".into(), even_idle);
                } else {
                    machine.hold("it was salvaged".into(), false);
                }
                machine.state().held
            });
            target.create(lane, copy).await?;
            salvaged.push(Salvaged { lane: lane.to_string(), seq, held, fault });
        }
        salvaged.reverse();
        Ok(salvaged)
    }

    /// Copies as much of the lane as can be read, and returns that with the lane's first fault.
    async fn readable_part(&self, lane: &LaneName) -> Result<(LaneCopy, Option<String>)> {
        let faults = self.verify(lane).await?.faults;
        let limit = faults.iter().filter_map(|fault| fault.seq).min().unwrap_or(u64::MAX);
        let mut fault = faults.into_iter().next().map(|fault| fault.fault);
        let (mut lines, mut copy) = (self.export(lane), LaneCopy::default());
        loop {
            // A copy refuses the commits that follow a gap, and the reader goes on with the next kind of record.
            let flaw = match lines.next().await {
                Ok(Some(Line::Commit(events))) if events.iter().any(|event| event.seq >= limit) => None,
                Ok(Some(Line::Lane { .. } | Line::End { .. })) => None,
                Ok(Some(line)) => copy.take(line).err(),
                Ok(None) => return Ok((copy, fault)),
                Err(error) if error.is_damage() => Some(error.to_string()),
                Err(error) => return Err(error),
            };
            fault = fault.or(flaw);
        }
    }

    /// Copies the accounts, the ledger and the notices. Gives whether all of them could be read.
    pub(crate) async fn salvage_global_records(&self, target: &Self) -> Result<bool> {
        let mut whole = true;
        for kind in keys::GLOBAL_KINDS {
            let Ok(entries) = self.scan_all(Scan::prefix(kind)).await.inspect_err(|_| whole = false) else {
                continue;
            };
            target
                .commit_in_scope("salvage", async |commit| {
                    for (key, value) in entries {
                        match codec::decode::<serde::de::IgnoredAny>(&value, "a record") {
                            Ok(_) => commit.put(key, value),
                            Err(_) => whole = false,
                        }
                    }
                    Ok(())
                })
                .await?;
        }
        Ok(whole)
    }
}
