//! Which call of the current batch moves next. None of this is stored: a new process starts it afresh.
//!
//! Calls are named by their position. Each operation is logarithmic, so a wide batch costs no more per call.

use std::collections::{BTreeMap, BTreeSet};

use super::io::Refusal;
use super::state::Batch;
use super::{Job, KeyStanding, Ticket};
use crate::policy::Rules;
use crate::record::{CallId, Output, Timestamp, Usage};

#[derive(Debug)]
pub(super) struct Schedule {
    calls: Vec<CallProgress>,
    /// The calls whose next move must be worked out again, because something has changed.
    stale: BTreeSet<usize>,
    /// The calls that wait for a slot.
    queue: BTreeSet<(Priority, usize)>,
    /// The calls that wait for an interrupted duplicate to be settled.
    behind_duplicate: BTreeSet<usize>,
    pub(super) behind_background_jobs: BTreeSet<usize>,
    /// The calls that wait until a time.
    deadlines: BTreeSet<(Timestamp, usize)>,
    /// Those of them that then go on by themselves, with that time.
    pauses: BTreeMap<usize, Timestamp>,
    /// Keyed by parent: only siblings keep source order, or a nested call could deadlock with its own parent.
    unfinished_exclusive: BTreeSet<(Option<CallId>, usize)>,
    free_slots: usize,
    slots: usize,
    jobs: usize,
    /// The calls whose job only waits for other calls, or for a subagent that waits for a person.
    blocked: BTreeSet<usize>,
    pub(super) context_ready: bool,
    /// For a run of a client's function, that function as it was known when the batch was taken on.
    pub(super) function: Option<std::sync::Arc<crate::policy::KnownTool>>,
}

/// The order in which calls get slots.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    /// Its detached attempt is running already, so a call that took its slot would go past the limit.
    Attaching,
    /// Its processes may be alive.
    HasRun,
    New,
}

/// What this process knows of a call beyond its stored state.
#[derive(Debug, Default)]
pub(super) struct CallProgress {
    job: Option<(Job, Ticket)>,
    exclusive: bool,
    slots: usize,
    pub(super) validated: bool,
    /// Whether the call's stored ruling is that of the present rules.
    pub(super) judged: bool,
    pub(super) consulted: bool,
    pub(super) admitted: bool,
    /// The name of the next attempt's supervisor, until the intent has it.
    pub(super) reserved: Option<Box<str>>,
    /// What was last found out about its effect key.
    pub(super) key: Option<KeyStanding>,
    /// The digest of the key that it has claimed.
    pub(super) claimed_key: Option<String>,
    /// Whether its tool's server was up just now, or why not.
    pub(super) reached: Option<Result<(), String>>,
    pub(super) delayed: bool,
    /// Whether this process began its last attempt.
    pub(super) started_here: bool,
    /// Whether the probe's "did not happen" was ignored, since another node may still finish the call.
    pub(super) probe_overruled: bool,
    pub(super) context_error: Option<String>,
    /// Set once the call's processes were swept: whether all of them have certainly ended.
    pub(super) swept: Option<bool>,
    parent: Option<CallId>,
    /// The parent's attempt that has requested this nested call. Until one has, the call does not start.
    pub(super) claimed: Option<Ticket>,
    /// The requests that its attempt waits for, each with its number of unfinished calls.
    pub(super) awaited: BTreeMap<u32, usize>,
    /// Why its attempt may make no further calls.
    pub(super) barred: Option<Refusal>,
    /// The call ends once its nested calls have ended. Nested calls that have not started will not start.
    pub(super) closing: bool,
    pub(super) returned: Option<Output>,
    /// Set once the other lanes of the family were checked: the duplicate that was found, if any.
    pub(super) family_duplicate: Option<Option<CallId>>,
    pub(super) subagent_usage: Option<Usage>,
}

impl CallProgress {
    pub(super) fn job(&self) -> Option<(Job, Ticket)> {
        self.job
    }

    /// For a call whose arguments have changed. Gives the digest of the key that it had claimed with the old ones.
    pub(super) fn forget_checks(&mut self) -> Option<String> {
        (self.validated, self.judged, self.consulted, self.key, self.family_duplicate) = Default::default();
        self.claimed_key.take()
    }

    pub(super) fn has_slot(&self) -> bool {
        self.slots > 0
    }
}

impl Schedule {
    pub(super) fn new(batch: &Batch, rules: &Rules) -> Self {
        let (calls, stale, queue, behind_duplicate, unfinished_exclusive, blocked) = Default::default();
        let (slots, context_ready) = (rules.lane_concurrency, !rules.has_context);
        let mut schedule = Self {
            calls,
            stale,
            queue,
            behind_duplicate,
            unfinished_exclusive,
            blocked,
            behind_background_jobs: BTreeSet::new(),
            deadlines: BTreeSet::new(),
            pauses: BTreeMap::new(),
            free_slots: slots,
            slots,
            jobs: 0,
            function: None,
            context_ready,
        };
        schedule.catch_up(batch, rules);
        schedule
    }

    /// Takes in the calls that were added to the batch.
    pub(super) fn catch_up(&mut self, batch: &Batch, rules: &Rules) {
        for index in self.calls.len()..batch.calls.len() {
            let call = &batch.calls[index];
            let (exclusive, parent) = (
                rules.tools.get(&call.tool).is_some_and(|tool| tool.spec.exclusive),
                call.parent.map(|(parent, _)| parent),
            );
            self.calls.push(CallProgress { exclusive, parent, ..CallProgress::default() });
            if !call.is_finished() {
                self.stale.insert(index);
                self.unfinished_exclusive.extend(exclusive.then_some((parent, index)));
            }
        }
    }

    /// Makes new rules count for the calls that have not started.
    pub(super) fn adopt(&mut self, batch: &Batch, rules: &Rules) {
        for (index, (progress, call)) in self.calls.iter_mut().zip(batch.calls.values()).enumerate() {
            if call.attempts > 0 || call.is_finished() {
                continue;
            }
            (progress.validated, progress.judged) = (false, false);
            progress.exclusive = rules.tools.get(&call.tool).is_some_and(|tool| tool.spec.exclusive);
            if progress.exclusive {
                self.unfinished_exclusive.insert((progress.parent, index));
            } else {
                self.unfinished_exclusive.remove(&(progress.parent, index));
            }
        }
        self.reconsider_all();
    }

    pub(super) fn reconsider_at(&mut self, deadline: Timestamp, index: usize) {
        self.deadlines.insert((deadline, index));
    }

    pub(super) fn pause(&mut self, index: usize, until: Timestamp) {
        self.pauses.insert(index, until);
        self.reconsider_at(until, index);
    }

    pub(super) fn has_pauses(&self) -> bool {
        !self.pauses.is_empty()
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    pub(super) fn reconsider_due_by(&mut self, now: Timestamp) {
        let due = self.deadlines.extract_if(..=(now, usize::MAX), |_| true);
        self.stale.extend(due.map(|(_, index)| index));
    }

    pub(super) fn set_blocked(&mut self, index: usize, blocked: bool) {
        if blocked && self.calls[index].job.is_some() {
            self.blocked.insert(index);
        } else {
            self.blocked.remove(&index);
        }
    }

    pub(super) fn progress(&self, index: usize) -> &CallProgress {
        &self.calls[index]
    }

    pub(super) fn progress_mut(&mut self, index: usize) -> &mut CallProgress {
        &mut self.calls[index]
    }

    pub(super) fn is_busy(&self) -> bool {
        self.jobs > self.blocked.len()
    }

    pub(super) fn has_jobs(&self) -> bool {
        self.jobs > 0
    }

    pub(super) fn jobs(&self) -> impl Iterator<Item = (Job, Ticket)> {
        self.calls.iter().filter_map(CallProgress::job)
    }

    pub(super) fn reconsider(&mut self, index: usize) {
        if index < self.calls.len() {
            self.stale.insert(index);
        }
    }

    pub(super) fn reconsider_all(&mut self) {
        self.stale.extend(0..self.calls.len());
    }

    /// The next call to move. A call that comes from the queue is given its slot here.
    pub(super) fn next(&mut self) -> Option<usize> {
        if let Some(index) = self.stale.pop_first() {
            for priority in [Priority::Attaching, Priority::HasRun, Priority::New] {
                self.queue.remove(&(priority, index));
            }
            self.behind_background_jobs.remove(&index);
            if let Some(until) = self.pauses.remove(&index) {
                self.deadlines.remove(&(until, index));
            }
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

    pub(super) fn queue_for_slot(&mut self, index: usize, priority: Priority) {
        self.queue.insert((priority, index));
    }

    pub(super) fn free_slot(&mut self, index: usize) {
        self.free_slots += std::mem::take(&mut self.calls[index].slots);
    }

    pub(super) fn wait_for_duplicate(&mut self, index: usize) {
        self.behind_duplicate.insert(index);
    }

    /// Wakes the calls that wait for a duplicate, now that an interrupted call has an outcome or a new attempt.
    pub(super) fn duplicate_settled(&mut self) {
        self.stale.extend(std::mem::take(&mut self.behind_duplicate));
    }

    pub(super) fn is_behind_exclusive(&self, index: usize) -> bool {
        self.calls[index].exclusive && self.first_exclusive_beside(index).is_some_and(|first| first < index)
    }

    fn first_exclusive_beside(&self, index: usize) -> Option<usize> {
        let parent = self.calls[index].parent;
        self.unfinished_exclusive.range((parent, 0)..=(parent, usize::MAX)).next().map(|&(_, first)| first)
    }

    pub(super) fn finished(&mut self, index: usize) {
        if self.unfinished_exclusive.remove(&(self.calls[index].parent, index)) {
            self.stale.extend(self.first_exclusive_beside(index));
        }
    }

    pub(super) fn begin_job(&mut self, index: usize, job: Job, ticket: Ticket) {
        self.calls[index].job = Some((job, ticket));
        self.jobs += 1;
    }

    pub(super) fn end_job(&mut self, index: usize) {
        self.jobs -= usize::from(self.calls[index].job.take().is_some());
        (self.calls[index].awaited, self.calls[index].barred) = Default::default();
        self.blocked.remove(&index);
        self.stale.insert(index);
    }
}
