//! Making a lane from another's records: for an import, a fork or a salvage. No copy starts anything by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use relane_storage::StoreError;

use super::retention::Base;
use super::{Journal, LaneWriter, Lanes, Line, ScratchRecord, verify};
use crate::error::{Error, Rejection, Result};
use crate::machine::state::{LaneState, Run};
use crate::machine::{KeyUse, Machine};
use crate::record::{Event, EventKind, LaneName, Reason, Scratch, Timestamp};
use crate::{limits, memory};

/// The limit on an imported base's event number, so that later numbers cannot overflow.
const HIGHEST_BASE: u64 = 1 << 53;

/// A lane in memory. Its commits have been checked against one another.
#[derive(Debug, Default)]
pub(crate) struct LaneCopy {
    pub(super) base: Base,
    pub(super) commits: Vec<Vec<Event>>,
    pub(super) memos: Vec<ScratchRecord>,
    pub(super) keys: Vec<(String, KeyUse)>,
    state: LaneState,
    weight: usize,
}

impl LaneCopy {
    /// The error says why the line cannot follow the ones before. The copy is then as it was.
    pub(super) fn take(&mut self, line: Line) -> Result<(), String> {
        match line {
            Line::Base(base) if self.state.seq == 0 && (1..HIGHEST_BASE).contains(&base.state.seq) => {
                (self.state, self.base) = (base.state.clone(), *base)
            }
            Line::Commit(events) if !events.is_empty() => {
                if let Err(why) = fold(&mut self.state, &events) {
                    self.state = self.base.state.clone();
                    return self
                        .commits
                        .iter()
                        .try_for_each(|events| fold(&mut self.state, events))
                        .and(Err(why));
                }
                self.weight +=
                    events.iter().map(|event| size_of::<Event>() + event.kind.weight()).sum::<usize>();
                self.commits.push(events);
            }
            Line::Memo(memo) => self.memos.push(memo),
            Line::Key { key, used } if key.len() <= limits::NAME_BYTES => self.keys.push((key, used)),
            _ => return Err("it is out of place".into()),
        }
        Ok(())
    }

    /// A copy is stored in one commit, so all of it is in memory at once.
    pub(super) fn check_weight(&self) -> Result<(), Rejection> {
        if self.weight > memory::for_one() / 2 {
            return Err(Rejection::TooLarge(format!("copying this lane {}", memory::lack())));
        }
        Ok(())
    }

    pub(crate) fn has_claimed_keys(&self) -> bool {
        self.commits
            .iter()
            .flatten()
            .any(|event| matches!(event.kind, EventKind::CallStarted { key: Some(_), .. }))
    }

    pub(crate) fn last_seq(&self) -> u64 {
        self.state.seq
    }

    /// Checks that a machine can continue from the copy. A base is not validated as events are, so an unfinished run
    /// must not come from it. Pruning never leaves one there.
    pub(super) fn check_end(&self) -> Result<(), String> {
        let is_sound = |run: &Run| {
            run.first_seq > self.base.state.seq && self.base.state.run(run.id).is_none() && run.is_at_rest()
        };
        match self.state.runs.iter().find(|run| !is_sound(run)) {
            Some(run) => Err(format!("it leaves run {} in a state that is never stored", run.id)),
            None => Ok(()),
        }
    }

    /// Runs `decide` on a machine restored from the copy, and appends its events as one commit.
    pub(super) fn decide<T>(&mut self, decide: impl FnOnce(&mut Machine) -> T) -> T {
        // A call that ends as unknown takes its memos into its result.
        let mut scratch = BTreeMap::<_, Scratch>::new();
        for ScratchRecord { call, slot, entry } in &self.memos {
            if self.state.call(*call).is_some_and(|(_, call)| !call.is_finished()) {
                scratch.entry(*call).or_default().set(slot.clone(), Some(entry.clone()));
            }
        }
        let mut machine = Machine::restore(Arc::default(), std::mem::take(&mut self.state), scratch);
        machine.set_time(Timestamp::now());
        let decided = decide(&mut machine);
        let (changes, state) = machine.into_changes();
        self.state = state;
        self.commits.push(changes.events);
        decided
    }
}

fn fold(state: &mut LaneState, events: &[Event]) -> Result<(), String> {
    events.iter().try_for_each(|event| {
        verify::apply(state, event).map_err(|why| format!("event {}: {why}", event.seq))
    })
}

impl Journal {
    /// Stores each copy as a new lane, held if it has unfinished work. Parents come first in the list.
    pub(crate) async fn import(&self, mut copies: Vec<(LaneName, LaneCopy)>) -> Result<()> {
        for (lane, copy) in &mut copies {
            let funds = self.funds(lane.account()).await?;
            copy.decide(|machine| {
                machine.disown_attempts();
                machine.charge_runs_to_copy(&funds).map(|()| machine.hold("it was imported".into(), false))
            })?;
        }
        self.create_family(copies).await
    }

    /// Copies `lane` up to the end of the commit that holds event `at`, and gives the last event that was copied.
    /// The subagents that it had started by then are copied whole, since the repeat guard needs their unknowns.
    pub(crate) async fn fork(&self, lane: &LaneName, at: u64, to: &LaneName) -> Result<u64> {
        self.check_is_new(to).await?;
        let mut room = limits::COPY_BYTES;
        let root = self.copy(lane, at, &mut room).await?;
        let copied = root.last_seq();
        if copied < at {
            return Err(Rejection::Invalid(format!("the lane ends at event {copied}")).into());
        }
        let started =
            root.commits.iter().flatten().filter(|event| matches!(event.kind, EventKind::CallStarted { .. }));
        let started: BTreeSet<_> = started.filter_map(|event| event.kind.call()).collect();
        let mut copies = vec![(to.clone(), root)];
        for subagent in self.lanes(Lanes::All, &lane.descendants(), "", usize::MAX).await? {
            if subagent.ancestors().any(|(parent, call)| parent == *lane && started.contains(&call)) {
                let name = LaneName::new(&subagent.as_str().replacen(lane.as_str(), to.as_str(), 1))?;
                copies.push((name, self.copy(&subagent, u64::MAX, &mut room).await?));
            }
        }
        let funds = self.funds(to.account()).await?;
        for (_, copy) in &mut copies {
            copy.decide(|machine| {
                machine.end_open_work_for_copy(Reason::Forked);
                machine
                    .charge_runs_to_copy(&funds)
                    .map(|()| machine.hold(format!("it was forked at event {copied}"), false))
            })?;
        }
        self.create_family(copies).await.map(|()| copied)
    }

    async fn copy(&self, lane: &LaneName, up_to: u64, room: &mut usize) -> Result<LaneCopy> {
        let (base, mut copy) = (self.base(lane).await?, LaneCopy::default());
        if up_to <= base.state.seq {
            return Err(Rejection::Pruned { first: base.state.seq + 1 }.into());
        }
        let mut commits = self.events(lane, base.state.seq);
        (copy.state, copy.base) = (base.state.clone(), base);
        while copy.last_seq() < up_to
            && let Some(events) = commits.next_commit().await?
        {
            copy.take(Line::Commit(events))
                .map_err(|why| StoreError::Damaged(format!("lane {lane}: {why}")))?;
            copy.check_weight()?;
            if commits.bytes_read() > *room {
                return Err(Rejection::TooLarge(format!(
                    "a copied lane may have {} MiB",
                    limits::COPY_BYTES >> 20
                ))
                .into());
            }
        }
        *room -= commits.bytes_read();
        Ok(copy)
    }

    /// Stores parents last, so that an interrupted copy can be repeated: subagents already stored are skipped.
    async fn create_family(&self, copies: Vec<(LaneName, LaneCopy)>) -> Result<()> {
        let mut missing = Vec::new();
        for (lane, copy) in copies {
            match self.load(&lane).await?.state {
                stored if stored.seq == 0 => missing.push((lane, copy)),
                stored if lane.parent().is_some() && stored.seq == copy.last_seq() => {}
                _ => return Err(exists(&lane)),
            }
        }
        for (lane, copy) in missing.into_iter().rev() {
            self.create(&lane, copy).await?;
        }
        Ok(())
    }

    async fn check_is_new(&self, lane: &LaneName) -> Result<()> {
        if self.has_lane(lane).await? { Err(exists(lane)) } else { Ok(()) }
    }

    pub(super) async fn create(&self, lane: &LaneName, mut copy: LaneCopy) -> Result<()> {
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
