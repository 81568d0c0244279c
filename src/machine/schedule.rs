//! Which call of the current batch moves next. None of this is stored: a new process starts it afresh.
//!
//! Calls are named by their position. Each operation is logarithmic, so a wide batch costs no more per call.

use std::collections::BTreeSet;

use super::state::Batch;
use super::{Job, Ticket};
use crate::policy::Rules;

#[derive(Debug)]
pub(super) struct Schedule {
    calls: Vec<Live>,
    /// Something has changed for these, so their next move must be worked out again.
    stale: BTreeSet<usize>,
    /// These need a slot. Calls that have run before go first, as their processes may be alive.
    queue: BTreeSet<(bool, usize)>,
    /// These wait for the fate of an identical call.
    behind_twin: BTreeSet<usize>,
    unfinished_exclusive: BTreeSet<usize>,
    free_slots: usize,
    slots: usize,
    jobs: usize,
    pub(super) context_ready: bool,
}

/// What this process knows of a call beyond its stored state.
#[derive(Debug, Default)]
pub(super) struct Live {
    job: Option<(Job, Ticket)>,
    exclusive: bool,
    slots: usize,
    pub(super) validated: bool,
    pub(super) consulted: bool,
    pub(super) admitted: bool,
    pub(super) delayed: bool,
    pub(super) context_error: Option<String>,
    /// Set once its processes were swept: whether that surely got them all.
    pub(super) swept: Option<bool>,
}

impl Live {
    pub(super) fn job(&self) -> Option<(Job, Ticket)> {
        self.job
    }

    pub(super) fn has_slot(&self) -> bool {
        self.slots > 0
    }
}

impl Schedule {
    pub(super) fn new(batch: &Batch, rules: &Rules) -> Self {
        let is_exclusive = |tool: &str| rules.tools.get(tool).is_some_and(|tool| tool.spec.exclusive);
        let calls: Vec<Live> = batch
            .calls
            .values()
            .map(|call| Live { exclusive: is_exclusive(&call.tool), ..Live::default() })
            .collect();
        let unfinished = (0..calls.len()).filter(|&index| !batch.calls[index].is_finished());
        Self {
            unfinished_exclusive: unfinished.clone().filter(|&index| calls[index].exclusive).collect(),
            stale: unfinished.collect(),
            calls,
            queue: BTreeSet::new(),
            behind_twin: BTreeSet::new(),
            free_slots: rules.lane_concurrency,
            slots: rules.lane_concurrency,
            jobs: 0,
            context_ready: !rules.has_context,
        }
    }

    pub(super) fn live(&self, index: usize) -> &Live {
        &self.calls[index]
    }

    pub(super) fn live_mut(&mut self, index: usize) -> &mut Live {
        &mut self.calls[index]
    }

    pub(super) fn is_busy(&self) -> bool {
        self.jobs > 0
    }

    pub(super) fn jobs(&self) -> impl Iterator<Item = (Job, Ticket)> {
        self.calls.iter().filter_map(Live::job)
    }

    pub(super) fn reconsider(&mut self, index: usize) {
        if index < self.calls.len() {
            self.stale.insert(index);
        }
    }

    pub(super) fn reconsider_all(&mut self) {
        self.stale.extend(0..self.calls.len());
    }

    /// The next call to look at. One from the queue has been given its slot.
    pub(super) fn next(&mut self) -> Option<usize> {
        if let Some(index) = self.stale.pop_first() {
            self.queue.remove(&(true, index));
            self.queue.remove(&(false, index));
            return Some(index);
        }
        let &(_, index) = self.queue.first()?;
        // An exclusive call takes every slot. Nothing overtakes it meanwhile, so it cannot starve.
        let wanted = if self.calls[index].exclusive { self.slots } else { 1 };
        self.free_slots = self.free_slots.checked_sub(wanted)?;
        self.calls[index].slots = wanted;
        self.queue.pop_first();
        Some(index)
    }

    pub(super) fn queue_for_slot(&mut self, index: usize, has_run: bool) {
        self.queue.insert((!has_run, index));
    }

    pub(super) fn free_slot(&mut self, index: usize) {
        self.free_slots += std::mem::take(&mut self.calls[index].slots);
    }

    pub(super) fn wait_for_twin(&mut self, index: usize) {
        self.behind_twin.insert(index);
    }

    /// An interrupted call has an outcome or a new attempt.
    pub(super) fn twin_settled(&mut self) {
        self.stale.extend(std::mem::take(&mut self.behind_twin));
    }

    pub(super) fn is_behind_exclusive(&self, index: usize) -> bool {
        self.calls[index].exclusive && self.unfinished_exclusive.first().is_some_and(|&first| first < index)
    }

    pub(super) fn finished(&mut self, index: usize) {
        if self.unfinished_exclusive.remove(&index) {
            self.stale.extend(self.unfinished_exclusive.first());
        }
    }

    pub(super) fn begin_job(&mut self, index: usize, job: Job, ticket: Ticket) {
        self.calls[index].job = Some((job, ticket));
        self.jobs += 1;
    }

    pub(super) fn end_job(&mut self, index: usize) {
        self.jobs -= usize::from(self.calls[index].job.take().is_some());
        self.stale.insert(index);
    }
}
