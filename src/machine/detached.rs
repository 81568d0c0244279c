//! Attempts that outlive the process that began them.
//!
//! Such an attempt has a [`Handle`]. A new process does not take it for crashed, but *attaches*: it finds the attempt by
//! its handle and follows it to its end. That is no new attempt. Only one that is gone goes to the recovery table.

use super::moves::CallContext;
use super::results::CallResult;
use super::state::{Handle, LaneState, LateResults, Stage};
use super::{Attaching, Drive, Effect, Job, Machine};
use crate::error::Rejection;
use crate::limits;
use crate::record::{CallId, EventKind, Outcome, Reason};

/// What a lane still wants of a supervisor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SupervisorUse {
    /// It has a running attempt, to which the lane's owner attaches.
    Attempt,
    BackgroundJob,
    /// It was out of reach, and its result would settle a call in doubt.
    LateResult,
    None,
}

impl LaneState {
    /// Whether a copy of the lane has anything to [disown](Machine::disown_attempts).
    pub(crate) fn has_outliving_work(&self) -> bool {
        !self.background_jobs.is_empty() || self.outliving_calls().next().is_some()
    }

    fn outliving_calls(&self) -> impl Iterator<Item = CallId> {
        let outliving = self.open_calls().filter(|(_, call)| {
            matches!(call.stage, Stage::Running { .. }) && (call.handle.is_some() || call.deferral.is_some())
        });
        outliving.map(|(id, _)| id)
    }

    pub(crate) fn use_of_supervisor(&self, call: CallId, name: &str) -> SupervisorUse {
        if self.call(call).is_some_and(|(_, call)| call.supervisor() == Some(name)) {
            SupervisorUse::Attempt
        } else if self.background_jobs.get(&call).is_some_and(|job| *job.supervisor == *name) {
            SupervisorUse::BackgroundJob
        } else if self.doubts.late_results_of(call) == LateResults::Supervisor {
            SupervisorUse::LateResult
        } else {
            SupervisorUse::None
        }
    }
}

/// Set if the call's next job goes on with an attempt that another process began.
pub(super) fn attaching(context: &CallContext) -> Option<Attaching> {
    let CallContext { run, id, call, progress, .. } = *context;
    call.handle.as_ref().filter(|_| !progress.started_here)?;
    // A tool that has changed since the intent could run without the supervisor, and so without its claim.
    let is_unchanged = context.tool().filter(|tool| context.permits(tool)).is_some_and(|tool| {
        tool.spec.is_supervised(call.args())
            && tool.spec.is_background(call.args()) == context.background_jobs.contains_key(&id)
            && tool.spec.deferred == call.deferral.is_some()
    });
    let since = call.started_at.0.unwrap_or(context.now);
    Some(Attaching { since, may_start: is_unchanged && !run.is_cut_short() })
}

impl Machine {
    /// Stores the handle by which the tool can find its running attempt again.
    pub(super) fn detach(&mut self, index: usize, call: CallId, handle: String) -> Result<(), Rejection> {
        if handle.len() > limits::MESSAGE_CHARS {
            return Err(Rejection::TooLarge(format!("a handle may have {} bytes", limits::MESSAGE_CHARS)));
        }
        match self.state.call(call).and_then(|(_, call)| call.handle.as_ref()) {
            Some(Handle::Supervisor(_)) => {
                return Err(Rejection::Conflict("the attempt has a supervisor".into()));
            }
            Some(Handle::Tool(stored)) if **stored == *handle => {}
            _ => self.emit(EventKind::CallDetached { call, handle }),
        }
        if self.drive == Drive::Draining && self.may_leave(index, false) {
            self.changes.effects.push(Effect::Leave(call));
        }
        Ok(())
    }

    pub(super) fn attach(&mut self, index: usize, call: CallId) {
        self.emit(EventKind::AttachStarted { call });
        self.begin_job(index, Job::Execute);
        if self.state.current().is_some_and(|run| run.is_cut_short()) {
            self.changes.effects.push(Effect::Abort(call));
        }
    }

    /// Whether a shutdown leaves the call's attempt running, in place of waiting for it or interrupting it.
    pub(super) fn may_leave(&self, index: usize, grace_is_over: bool) -> bool {
        self.call_context(index).is_some_and(|(_, context)| {
            context.call.handle.is_some()
                && !context.run.is_cut_short()
                && (grace_is_over || !context.tool().is_some_and(|tool| tool.spec.ends_at_shutdown))
        })
    }

    pub(super) fn left(&mut self, index: usize, call: CallId) {
        // A cancel may have come meanwhile, and must then attach again.
        self.schedule().progress_mut(index).started_here = false;
        self.release_slot_and_permits(index, call);
    }

    pub(super) fn withdrawn(&mut self, index: usize, call: CallId) {
        let Some((_, context)) = self.call_context(index) else { return };
        let result = match context.run.cut_reason() {
            // An earlier attempt may have had effects.
            reason if context.call.attempts > 1 => {
                return self.interrupt(call, reason.unwrap_or(Reason::Crash), None);
            }
            Some(reason) => CallResult::never_started(reason),
            None => CallResult::not_run(Reason::MissingTool, "its tool changed while relane was down"),
        };
        self.finish(index, call, result);
    }

    pub(super) fn not_found(&mut self, index: usize, call: CallId) {
        let reason = self.state.current().and_then(|run| run.cut_reason()).unwrap_or(Reason::Crash);
        self.schedule().progress_mut(index).started_here = false;
        if self.rules.has_other_nodes {
            self.interrupt_elsewhere(call, reason, "its node stopped, and it runs on another machine".into());
        } else {
            self.interrupt(call, reason, Some("relane restarted, and its supervisor's file is gone".into()));
        }
    }

    /// What to do with a call's supervisor once this event, which is not yet applied, is stored.
    pub(super) fn supervisor_effect_of(&self, event: &EventKind) -> Option<Effect> {
        let supervisor = |call| self.state.call(call)?.1.supervisor().map(Box::from);
        match *event {
            EventKind::CallFinished { call, outcome: Outcome::Ok, .. }
                if self.state.background_jobs.contains_key(&call) =>
            {
                Some(Effect::KeepBackgroundJob { call, supervisor: supervisor(call)? })
            }
            EventKind::CallFinished { call, .. }
            | EventKind::CallDeferred { call, .. }
            | EventKind::RetryScheduled { call, .. }
            | EventKind::CallInterrupted { call, elsewhere: false, .. } => {
                supervisor(call).map(Effect::DiscardSupervisor)
            }
            _ => None,
        }
    }

    /// In a copy of a lane, gives up the attempts and background jobs that go on in the original.
    pub(crate) fn disown_attempts(&mut self) {
        for call in Vec::from_iter(self.state.outliving_calls()) {
            self.interrupt_elsewhere(
                call,
                Reason::Crash,
                "it goes on in the lane that this was copied from".into(),
            );
        }
        self.abandon_background_jobs();
    }
}
