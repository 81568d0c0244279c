//! Copying what can be read of a damaged store, so that nothing it has forgotten runs again by itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use relane_storage::{Commit, MAX_KEY_BYTES, Scan, Store, StoreError};
use serde::Serialize;

use super::{Journal, LaneCopy, Lanes, Line, keys};
use crate::error::{Error, Result};
use crate::machine::Losses;
use crate::record::{LaneName, codec};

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
        let (lanes, mut suspects) = (self.lanes_by_any_record().await?, BTreeSet::new());
        // Each is read twice, since a lane's fate depends on its relatives, and all may not fit into memory.
        for lane in &lanes {
            if all_are_suspect || self.readable_part(lane).await?.1.is_some() {
                suspects.insert(lane.clone());
            }
        }
        let parents = BTreeSet::from_iter(lanes.iter().flat_map(LaneName::ancestors).map(|(lane, _)| lane));
        // A lane that was lost whole is suspect too.
        suspects.extend(parents.difference(&lanes).cloned());
        let (families, mut salvaged) = (BTreeSet::from_iter(suspects.iter().map(LaneName::root)), Vec::new());
        for lane in lanes.union(&parents).filter(|lane| lanes.contains(*lane) || lane.parent().is_none()) {
            let losses = Losses {
                is_root: lane.parent().is_none(),
                has_subagents: parents.contains(lane),
                here_or_above: suspects.contains(lane)
                    || lane.ancestors().any(|(it, _)| suspects.contains(&it)),
                in_family: families.contains(&lane.root()),
            };
            let (mut copy, fault) = self.readable_part(lane).await?;
            if let Some(fault) = fault.as_ref().filter(|_| !suspects.contains(lane)) {
                let why = format!(
                    "lane {lane} could be read once, but not twice ({fault}). Salvage a copy on another disk"
                );
                return Err(StoreError::Failed(why).into());
            }
            let seq = copy.last_seq();
            let held = copy.decide(|machine| {
                machine.settle_salvaged(losses);
                machine.state().held
            });
            target.create(lane, copy).await?;
            salvaged.push(Salvaged { lane: lane.to_string(), seq, held, fault });
        }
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
            let mut next = Some(Scan::prefix(kind));
            while let Some(scan) = next.take() {
                let page = match self.store.scan(scan.clone()).await {
                    Err(StoreError::Damaged(_)) => {
                        (whole, next) = (false, self.past_damage(scan).await?);
                        continue;
                    }
                    page => page?,
                };
                next = page.entries.last().filter(|_| page.more).map(|(last, _)| scan.after(last));
                let copy = async |commit: &mut Commit| {
                    for (key, value) in page.entries {
                        match codec::decode::<serde::de::IgnoredAny>(&value, "a record") {
                            Ok(_) => commit.put(key, value),
                            Err(_) => whole = false,
                        }
                    }
                    Ok(())
                };
                target.commit_in_scope("salvage", copy).await?;
            }
        }
        Ok(whole)
    }

    /// Moves a scan to the end of the damage that it has met. The keys there are not known, so this walks over the
    /// possible ones in order, and looks closer wherever a range of them begins in the damage and ends outside it.
    /// A range with damage at both ends is skipped whole. None if the damage goes on to the end of the scan.
    async fn past_damage(&self, scan: Scan) -> Result<Option<Scan>> {
        let is_readable = async |key: &[u8]| match self.store.scan(scan.clone().from(key).limit(1)).await {
            Err(StoreError::Damaged(_)) => Ok(false),
            page => page.map(|_| true),
        };
        let mut stem = [&scan.from[..], &[0]].concat();
        while stem.len() > scan.prefix.len() {
            let mut last_with_stem = stem.clone();
            last_with_stem.resize(stem.len().max(MAX_KEY_BYTES), u8::MAX);
            if !is_readable(&last_with_stem).await? {
                while stem.pop_if(|byte| *byte == u8::MAX).is_some() {}
                stem.last_mut().into_iter().for_each(|byte| *byte += 1);
            } else if is_readable(&stem).await? {
                return Ok(Some(scan.from(stem)));
            } else {
                stem.push(0);
            }
        }
        Ok(None)
    }

    /// Leaves each account whose balance may be lost without credits, since one without a record is unlimited. Gives them.
    pub(crate) async fn salvage_accounts(&self, target: &Self) -> Result<Vec<String>> {
        let lots = target.scan_all(Scan::prefix(keys::LOTS)).await?;
        let prepaid = BTreeSet::from_iter(lots.iter().map(|(key, _)| keys::account_of_lot(key)));
        let lanes = target.lanes(Lanes::All, "", "", usize::MAX).await?;
        let (with_lanes, mut emptied) = (lanes.iter().map(|lane| lane.account().to_owned()), Vec::new());
        for account in BTreeSet::from_iter(with_lanes.chain(prepaid.clone())) {
            let balance = match self.balance(&account).await {
                Ok(None) if !prepaid.contains(&account) => continue,
                Err(error) if !error.is_damage() => return Err(error),
                balance => balance.ok().flatten(),
            };
            emptied.extend(balance.is_none().then(|| account.clone()));
            // The balance has its debts in it.
            let debts = target.scan_all(Scan::prefix(keys::debts_of(&account))).await?;
            let store = async |commit: &mut Commit| {
                commit.put(keys::account(&account), codec::encode(&balance.unwrap_or_default()));
                debts.into_iter().for_each(|(key, _)| commit.delete(key));
                Ok(())
            };
            target.commit_in_scope("salvage", store).await?;
        }
        Ok(emptied)
    }
}
