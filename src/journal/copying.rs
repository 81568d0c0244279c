//! Making a lane from another's records: for an import, a fork or a salvage. No copy starts anything by itself.

use std::sync::Arc;

use relane_storage::Scan;

use super::retention::Base;
use super::{Journal, LaneWriter, Line, ScratchRecord, keys, verify};
use crate::error::{Error, Rejection, Result};
use crate::limits;
use crate::machine::state::LaneState;
use crate::machine::{KeyUse, Machine};
use crate::record::{Event, LaneName, Timestamp, codec};

/// A lane in memory. Its commits have been checked against one another.
#[derive(Debug, Default)]
pub(crate) struct LaneCopy {
    pub(super) base: Base,
    pub(super) commits: Vec<Vec<Event>>,
    pub(super) memos: Vec<ScratchRecord>,
    pub(super) keys: Vec<(String, KeyUse)>,
    state: LaneState,
}

impl LaneCopy {
    /// The error says why the line cannot follow the ones before. The copy is then of no further use.
    pub(super) fn take(&mut self, line: Line) -> Result<(), String> {
        match line {
            Line::Base(base) if self.state.seq == 0 => (self.state, self.base) = (base.state.clone(), *base),
            Line::Commit(events) if !events.is_empty() => {
                for event in &events {
                    verify::apply(&mut self.state, event)
                        .map_err(|why| format!("event {}: {why}", event.seq))?;
                }
                self.commits.push(events);
            }
            Line::Memo(memo) => self.memos.push(memo),
            Line::Key { key, used } if key.len() <= limits::NAME_BYTES => self.keys.push((key, used)),
            _ => return Err("it is out of place".into()),
        }
        Ok(())
    }

    pub(crate) fn last_seq(&self) -> u64 {
        self.state.seq
    }

    /// Appends what a machine decides.
    fn decide(&mut self, decide: impl FnOnce(&mut Machine)) {
        let mut machine =
            Machine::restore(Arc::default(), std::mem::take(&mut self.state), Default::default());
        machine.set_time(Timestamp::now());
        decide(&mut machine);
        let (changes, state) = machine.into_changes();
        self.state = state;
        self.commits.push(changes.events);
    }
}

impl Journal {
    /// Stores each copy as a new lane, held if it has unfinished work. Parents come first in the list, and are
    /// stored last, so an import that is killed can be made again.
    pub(crate) async fn import(&self, copies: Vec<(LaneName, LaneCopy)>) -> Result<()> {
        for (lane, _) in copies.iter().filter(|(lane, _)| {
            !copies.iter().any(|(other, _)| lane.as_str().starts_with(&other.descendants()))
        }) {
            self.check_is_new(lane).await?;
        }
        for (lane, mut copy) in copies.into_iter().rev() {
            copy.decide(|machine| machine.hold("it was imported".into(), false));
            if lane.parent().is_none() || !self.has_lane(&lane).await? {
                self.create(&lane, copy).await?;
            }
        }
        Ok(())
    }

    /// Copies `lane` up to the end of the commit that holds event `at`, and gives the last event that was copied.
    pub(crate) async fn fork(&self, lane: &LaneName, at: u64, to: &LaneName) -> Result<u64> {
        self.check_is_new(to).await?;
        let (base, mut copy) = (self.base(lane).await?, LaneCopy::default());
        if at <= base.state.seq {
            return Err(Rejection::Pruned { first: base.state.seq + 1 }.into());
        }
        let mut commits = self.events(lane, base.state.seq);
        let damaged = |why| Error::from(relane_storage::StoreError::Damaged(format!("lane {lane}: {why}")));
        copy.take(Line::Base(base.into())).map_err(damaged)?;
        while copy.last_seq() < at {
            let ended = || Rejection::Invalid(format!("the lane ends at event {}", copy.last_seq()));
            copy.take(Line::Commit(commits.next_commit().await?.ok_or_else(ended)?)).map_err(damaged)?;
            if commits.bytes_read() > limits::COPY_BYTES {
                return Err(Rejection::TooLarge(format!(
                    "a copied lane may have {} MiB",
                    limits::COPY_BYTES >> 20
                ))
                .into());
            }
        }
        let copied = copy.last_seq();
        copy.decide(|machine| {
            machine.disown_open_work();
            machine.hold(format!("it was forked at event {copied}"), false);
        });
        self.create(to, copy).await.map(|()| copied)
    }

    /// Copies what can be read of a lane into `target`, held if it or the store is damaged. Gives the last event
    /// that was copied, and why there are no more.
    pub(crate) async fn salvage(
        &self,
        lane: &LaneName,
        target: &Self,
        may_have_lost_commits: bool,
    ) -> Result<(u64, Option<String>)> {
        let fault = self.verify(lane).await?.faults.into_iter().next();
        let (limit, mut copy) =
            (fault.as_ref().and_then(|fault| fault.seq).unwrap_or(u64::MAX), LaneCopy::default());
        let (mut lines, mut has_gap) = (self.export(lane), false);
        loop {
            match lines.next().await {
                Ok(Some(Line::Commit(events)))
                    if has_gap || events.iter().any(|event| event.seq >= limit) => {}
                Ok(Some(Line::Lane { .. } | Line::End { .. })) => {}
                Ok(Some(line)) => has_gap |= copy.take(line).is_err(),
                Ok(None) => break,
                // The reader goes on with the next kind of record.
                Err(error) if error.is_damage() => has_gap = true,
                Err(error) => return Err(error),
            }
        }
        let (copied, is_suspect) = (copy.last_seq(), may_have_lost_commits || has_gap || fault.is_some());
        let why = if is_suspect {
            "it was salvaged, and may have forgotten calls that ran"
        } else {
            "it was salvaged"
        };
        copy.decide(|machine| machine.hold(why.into(), is_suspect));
        target.create(lane, copy).await?;
        Ok((copied, fault.map(|fault| fault.fault)))
    }

    /// Copies the accounts, the ledger and the notices. Gives whether all of them could be read.
    pub(crate) async fn salvage_books(&self, target: &Self) -> Result<bool> {
        let mut whole = true;
        for kind in keys::BOOKS {
            let Ok(entries) = self.scan_all(Scan::prefix(kind)).await.inspect_err(|_| whole = false) else {
                continue;
            };
            target
                .chore("salvage", async |commit| {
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

    async fn check_is_new(&self, lane: &LaneName) -> Result<()> {
        if self.has_lane(lane).await? { Err(exists(lane)) } else { Ok(()) }
    }

    async fn create(&self, lane: &LaneName, mut copy: LaneCopy) -> Result<()> {
        self.check_is_new(lane).await?;
        // Looked at again under the fence, since a run may have been submitted meanwhile.
        let (writer, stored) = LaneWriter::acquire(self, lane).await?;
        if stored.seq > 0 {
            return Err(exists(lane));
        }
        let state = std::mem::take(&mut copy.state);
        Ok(writer.create(copy, &state).await?)
    }
}

fn exists(lane: &LaneName) -> Error {
    Rejection::Conflict(format!("there is a lane {:?} already; name a new one with --to", lane.as_str()))
        .into()
}
