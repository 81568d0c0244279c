//! Moving the current batch's calls along, one step each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::results::CallResult;
use super::schedule::{CallProgress, Priority, Schedule};
use super::state::{BackgroundJob, Batch, Call, InDoubtCalls, Run, Stage};
use super::{
    Attendant, Drive, Effect, Job, Machine, approval, deferred, nesting, recovery, retries, screening,
    subagents,
};
use crate::policy::{KnownTool, LUA, Rules};
use crate::record::{CallId, EventKind, Mode, Reason, Scratch, Timestamp, Wait};

/// A call's next step.
#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "it is used at once, and a box would cost each call an allocation"
)]
pub(super) enum Move {
    Wait,
    /// Wait for something from outside, at most until then.
    WaitUntil(Timestamp),
    /// Go on at that time.
    Pause(Timestamp),
    WaitFor(Wait),
    /// Plan an interrupted replay-safe call again, for that time.
    Retry(Timestamp, String),
    WaitForDuplicate,
    WaitForBackgroundJobs,
    /// Go on with a detached attempt that another process began.
    Attach,
    /// Wait for the result of a deferred call whose handover was interrupted.
    Defer,
    /// Stop waiting for the result of a deferred call.
    GiveUp(Reason),
    RequestApproval {
        repeats: Option<CallId>,
    },
    /// Deny it, since nobody has approved it in time.
    Expire,
    Hold,
    /// Close the call's nested calls before the call itself ends.
    Close,
    /// The call's tool returned earlier, and its nested calls have now ended too.
    Return,
    /// Store an intent and run the tool, once admitted.
    Start,
    Run(Job),
    Finish(CallResult),
}

/// All that a call's next step depends on.
pub(super) struct CallContext<'a> {
    pub(super) rules: &'a Rules,
    pub(super) run: &'a Run,
    pub(super) batch: &'a Batch,
    pub(super) id: CallId,
    pub(super) call: &'a Call,
    pub(super) progress: &'a CallProgress,
    pub(super) scratch: Option<&'a Scratch>,
    pub(super) doubts: &'a InDoubtCalls,
    pub(super) added_tools: &'a BTreeSet<String>,
    pub(super) background_jobs: &'a BTreeMap<CallId, BackgroundJob>,
    pub(super) behind_exclusive: bool,
    pub(super) now: Timestamp,
    /// What this process knows of the parent call, if this is a nested call.
    pub(super) parent: Option<&'a CallProgress>,
    /// Whether the lane has subagents, or is one.
    pub(super) has_family: bool,
    pub(super) lane_is_held: bool,
    /// Whether an MCP client has asked for this very call.
    pub(super) is_relayed: bool,
    pub(super) attendants: &'a [Attendant],
    pub(super) stored_function: Option<&'a Arc<KnownTool>>,
}

impl CallContext<'_> {
    /// The call's tool, if this lane has it.
    pub(super) fn tool(&self) -> Option<&KnownTool> {
        if self.run.function.is_some() {
            return self.function().map(Arc::as_ref);
        }
        let agent = self.run.agent().and_then(|agent| self.rules.agents.get(agent));
        let is_script_in_script = self.call.tool == LUA
            && self.call.parent.is_some_and(|(parent, _)| self.batch.calls[&parent].tool == LUA);
        self.rules
            .available(&self.call.tool, self.added_tools, agent)
            .filter(|tool| self.is_relayed || !tool.spec.only_for_gateway)
            .filter(|_| self.run.inherits(&self.call.tool) && !is_script_in_script)
    }

    pub(super) fn permits(&self, tool: &KnownTool) -> bool {
        self.rules.permits(self.run.capability, &tool.spec)
    }

    fn next_move(&self, index: usize) -> Move {
        let early = self.batch.mode == Mode::Sequential
            && (self.batch.placed + 1..self.batch.width).contains(&index)
            && !self.run.is_cut_short();
        match &self.call.stage {
            _ if early => Move::Wait,
            Stage::Planned | Stage::AwaitingApproval { .. }
                if let Some(next) = nesting::parent_restriction(self) =>
            {
                next
            }
            Stage::Planned => retries::once_tool_is_here(self, screening::screen(self)),
            Stage::AwaitingApproval { repeats, .. } => approval::wait(self, *repeats),
            Stage::Denied(decision) => Move::Finish(CallResult::denied(decision)),
            Stage::Interrupted(interruption) => nesting::after_nested_calls(
                self,
                subagents::after_subagent_cancel(self, recovery::next_move(self, interruption)),
            ),
            Stage::Running { .. } if self.progress.returned.is_some() && self.call.nested.unfinished == 0 => {
                Move::Return
            }
            Stage::Running { .. } if self.call.is_handed_over() => deferred::next_move(self),
            Stage::Running { .. } if self.call.handle.is_some() && self.progress.returned.is_none() => {
                Move::Attach
            }
            Stage::Running { .. } | Stage::Finished { .. } => Move::Wait,
        }
    }
}

impl Machine {
    pub(super) fn call_context(&self, index: usize) -> Option<(CallId, CallContext<'_>)> {
        let (run, schedule) = (self.state.current()?, self.schedule.as_ref()?);
        let batch = run.batch.as_ref()?;
        let (&id, call) = batch.calls.get_index(index)?;
        let context = CallContext {
            rules: &self.rules,
            run,
            batch,
            id,
            call,
            progress: schedule.progress(index),
            scratch: self.scratch.get(&id),
            doubts: &self.state.doubts,
            added_tools: &self.state.added_tools,
            background_jobs: &self.state.background_jobs,
            behind_exclusive: schedule.is_behind_exclusive(index),
            now: self.now,
            parent: call
                .parent
                .and_then(|(parent, _)| Some(schedule.progress(batch.calls.get_index_of(&parent)?))),
            has_family: self.state.has_subagents || run.depth() > 0,
            lane_is_held: self.state.held,
            attendants: &self.attendants,
            stored_function: schedule.function.as_ref(),
            is_relayed: call.parent.is_none() && self.state.joinable.has(run.id),
        };
        Some((id, context))
    }

    /// A call's position, if it is in the batch that this process works on.
    pub(super) fn position(&self, call: CallId) -> Option<usize> {
        self.schedule.as_ref().and(self.state.current()?.batch.as_ref()?.calls.get_index_of(&call))
    }

    pub(super) fn schedule(&mut self) -> &mut Schedule {
        self.schedule.as_mut().expect("calls move only in a batch that was taken on")
    }

    pub(super) fn reconsider_all(&mut self) {
        self.schedule.iter_mut().for_each(Schedule::reconsider_all);
    }

    pub(super) fn move_calls(&mut self) {
        while let Some(index) = self.schedule().next() {
            self.move_call(index);
        }
    }

    fn move_call(&mut self, index: usize) {
        let Some((call, context)) =
            self.call_context(index).filter(|(_, context)| context.progress.job().is_none())
        else {
            return;
        };
        let (has_slot, has_run) = (context.progress.has_slot(), context.call.attempts > 0);
        let next = match (self.drive, context.next_move(index)) {
            (Drive::Active, next) | (Drive::Draining, next @ (Move::Run(Job::Sweep) | Move::Return)) => next,
            (Drive::Draining, next @ Move::Finish(_))
                if context.parent.is_some_and(|parent| parent.returned.is_some()) =>
            {
                next
            }
            (_, next @ Move::Finish(_)) if context.call.received.is_some() => next,
            (_, next) if context.run.is_cut_short() => next,
            _ => Move::Wait,
        };
        let still_waits =
            matches!(next, Move::WaitFor(_) | Move::WaitUntil(_)) || context.progress.key.is_none();
        if context.call.is_stalled() && !still_waits && self.drive == Drive::Active {
            self.emit(EventKind::CallWaiting { call, wait: None });
        }
        match next {
            Move::Run(job @ (Job::Consult | Job::CancelSubagent)) => {
                self.release_slot_and_permits(index, call);
                self.begin_job(index, job);
            }
            Move::Close => {
                self.close_nested(index);
                self.release_slot_and_permits(index, call);
            }
            Move::Return => self.returned_late(index),
            Move::Start | Move::Attach | Move::Run(_) if !has_slot => {
                self.schedule().progress_mut(index).validated = true;
                let priority = match next {
                    Move::Attach => Priority::Attaching,
                    _ if has_run => Priority::HasRun,
                    _ => Priority::New,
                };
                self.schedule().queue_for_slot(index, priority);
            }
            Move::Start => self.start(index),
            Move::Attach => self.attach(index, call),
            Move::Defer => self.defer(index, call, true),
            Move::GiveUp(reason) => self.give_up(index, call, reason),
            Move::WaitUntil(deadline) => {
                self.release_slot_and_permits(index, call);
                self.schedule().reconsider_at(deadline, index);
            }
            Move::Pause(until) => self.pause(index, call, until),
            Move::WaitFor(wait) => self.wait_for(index, call, wait),
            Move::Retry(at, why) => self.schedule_retry(index, call, at, &why, false),
            Move::WaitForBackgroundJobs => {
                self.schedule().behind_background_jobs.insert(index);
                self.release_slot_and_permits(index, call);
            }
            Move::Run(job) => self.begin_job(index, job),
            // An error would free its key, although an earlier attempt may have taken effect.
            Move::Finish(_) if let Some(reason) = self.doubt_of_planned(call) => {
                self.interrupt(call, reason, None);
                self.schedule().reconsider(index);
            }
            Move::Finish(result) => self.finish(index, call, result),
            Move::RequestApproval { repeats } => self.request_approval(index, call, repeats),
            Move::Expire => self.expire_approval(call),
            Move::Hold => {
                self.emit(EventKind::CallHeld {
                    call,
                    stopped: self.has_stopped(call),
                    ground: self.ground(call),
                });
                self.release_slot_and_permits(index, call);
            }
            Move::WaitForDuplicate => {
                self.schedule().wait_for_duplicate(index);
                self.release_slot_and_permits(index, call);
            }
            Move::Wait => {
                self.schedule().progress_mut(index).family_duplicate = None;
                self.release_slot_and_permits(index, call);
            }
        }
    }

    /// Gives up the call's slot and permits.
    pub(super) fn release_slot_and_permits(&mut self, index: usize, call: CallId) {
        self.schedule().free_slot(index);
        self.release_permits(index, call);
    }

    pub(super) fn release_permits(&mut self, index: usize, call: CallId) {
        if std::mem::take(&mut self.schedule().progress_mut(index).admitted) {
            self.changes.effects.push(Effect::Release(call));
        }
        let unused = self.schedule().progress_mut(index).reserved.take();
        self.changes.effects.extend(unused.map(Effect::DiscardSupervisor));
    }
}
