//! Erasing a lane and its subagents, in one commit. What guards against a second effect stays, as hashes.

use relane_storage::{Fence, Scan};

use super::{Journal, Lanes, UsageRow, keys, reader, retention};
use crate::error::Result;
use crate::machine::KeyUse;
use crate::record::codec::{self, Format};
use crate::record::{LaneName, Timestamp};

const STEP: usize = 512;

pub(super) type Writes = Vec<(Vec<u8>, Option<Vec<u8>>)>;

pub(crate) struct Erasure {
    pub(super) writes: Writes,
    /// Of the subagents' lanes, so that no earlier owner writes to them afterwards.
    pub(super) fences: Vec<Fence>,
}

impl Journal {
    /// `claims` has the digests of the effect keys that the lanes hold. The caller owns `root`, and has locked pruning.
    pub(crate) async fn erasure(&self, root: &LaneName, claims: &[String]) -> Result<Erasure> {
        let mut erasure = Erasure { writes: Vec::new(), fences: Vec::new() };
        match self.fill(&mut erasure, root, claims).await {
            Ok(()) => Ok(erasure),
            Err(error) => {
                for fence in &erasure.fences {
                    let _ = self.store.release(fence).await;
                }
                Err(error)
            }
        }
    }

    async fn fill(&self, erasure: &mut Erasure, root: &LaneName, claims: &[String]) -> Result<()> {
        let Erasure { writes, fences } = erasure;
        let mut subagents = self.lanes(Lanes::All, &root.descendants(), "", usize::MAX).await?;
        subagents.retain(|lane| lane.root() == *root);
        for lane in &subagents {
            self.load(lane).await?.state.check_may_forget(lane, Timestamp::now())?;
            fences.push(self.store.acquire(lane.as_str()).await?);
        }
        let mut spent = UsageRow::default();
        for lane in subagents.iter().chain([root]) {
            self.erase_lane(writes, lane).await?;
            self.usage(&keys::usage(lane, None)[keys::USAGE.len()..], |_, row| spent.add(&row)).await?;
        }
        if spent.runs > 0 {
            let total = keys::usage(&root.forgotten(), None);
            spent.add(&self.get(&total, "a row of the usage ledger").await?.unwrap_or_default());
            writes.push((total, Some(codec::encode(&spent))));
        }
        for digest in claims {
            self.erase_claim(writes, root, digest).await?;
        }
        // An older relane would not find the hashed keys, and so would run their work again.
        writes.push((keys::FORMAT.into(), Some(codec::encode_as(Format::V2, &()))));
        Ok(())
    }

    async fn erase_lane(&self, writes: &mut Writes, lane: &LaneName) -> Result<()> {
        let (commits, used_keys) = (keys::commits_of(lane), keys::idempotency(lane, ""));
        for prefix in keys::all_of(lane) {
            let mut scan = Some(Scan::prefix(&prefix[..]));
            while let Some(next) = scan.take() {
                let page = self.store.scan(next.clone().limit(STEP)).await?;
                scan = page.entries.last().filter(|_| page.more).map(|(last, _)| next.after(last));
                for (key, value) in page.entries {
                    if prefix == commits {
                        let events = reader::decode_lightly(lane, &value)?;
                        let last = events.last().map_or(0, |event| event.seq);
                        let indexed =
                            events.iter().filter_map(|event| retention::index_of(lane, event, last));
                        writes.extend(
                            indexed.filter(|key| key.starts_with(keys::ORIGINS)).map(|key| (key, None)),
                        );
                    } else if prefix == used_keys {
                        writes.push((keys::forgotten_key(&key), Some(value)));
                    }
                    writes.push((key, None));
                }
            }
        }
        Ok(())
    }

    pub(crate) async fn has_any_record(&self, lane: &LaneName) -> Result<bool> {
        for prefix in [keys::state(lane), keys::commits_of(lane), keys::unfinished(lane)] {
            match self.scan_all(Scan::prefix(prefix).limit(1)).await {
                Ok(found) if found.is_empty() => {}
                Err(error) if !error.is_damage() => return Err(error),
                _ => return Ok(true),
            }
        }
        Ok(false)
    }

    /// Removes the forgotten lanes' idempotency keys from before `cutoff`, and gives their number.
    pub(crate) async fn prune_forgotten_keys(&self, cutoff: Timestamp) -> Result<u64> {
        let (mut scan, mut pruned) = (Scan::prefix(keys::FORGOTTEN_KEYS).limit(STEP), 0);
        loop {
            let entries = self.store.scan(scan.clone()).await?.entries;
            let Some((last, _)) = entries.last() else { return Ok(pruned) };
            scan = scan.after(last);
            self.commit_in_scope("forgotten keys", async |commit| {
                for (key, value) in entries {
                    if codec::decode::<KeyUse>(&value, "an idempotency key")
                        .is_ok_and(|used| used.at < cutoff)
                    {
                        commit.delete(key);
                        pruned += 1;
                    }
                }
                Ok(())
            })
            .await?;
        }
    }
}
