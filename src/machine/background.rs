//! Background jobs. The call that starts one ends at once, and the lane keeps the job until it is told of its end.

use super::moves::{CallContext, Move};
use super::results::CallResult;
use super::{Drive, Machine};
use crate::limits;
use crate::policy::ToolSpec;
use crate::record::{CallId, EventKind, JobEnding, Reason};

pub(super) fn refuse_past_limit(context: &CallContext, tool: &ToolSpec) -> Option<Move> {
    let limit = limits::BACKGROUND_JOBS_IN_LANE;
    (context.background_jobs.len() >= limit && tool.is_background(context.call.args())).then(|| {
        let why = format!("a lane may have {limit} background jobs. Wait for one, or kill one");
        Move::Finish(CallResult::not_run(Reason::Forbidden, &why))
    })
}

/// An exclusive program runs alone, so it waits for the jobs. `write` and `edit` are exclusive only to keep their
/// order, and must work beside a server that never ends.
pub(super) fn must_wait(context: &CallContext, tool: &ToolSpec) -> bool {
    tool.exclusive && tool.spawns && !context.background_jobs.is_empty()
}

impl Machine {
    /// Does nothing unless the job is running and its call has ended, so it may be repeated.
    pub(crate) fn background_job_ended(&mut self, call: CallId, ending: JobEnding) {
        let is_starting = self.state.call(call).is_some_and(|(_, call)| !call.is_finished());
        let Some(job) = self.state.background_jobs.get(&call).filter(|_| !is_starting) else { return };
        let text = format!("The background job {call} ({:?}) {ending}.", job.command);
        self.emit(EventKind::JobEnded { call, ending });
        self.emit(EventKind::NoteAdded { call, text });
        self.reconsider_behind_background_jobs();
    }

    /// For a copy of the lane, since the jobs belong to the original.
    pub(super) fn abandon_background_jobs(&mut self) {
        for call in Vec::from_iter(self.state.background_jobs.keys().copied()) {
            self.background_job_ended(call, JobEnding::Abandoned);
        }
    }

    pub(super) fn reconsider_behind_background_jobs(&mut self) {
        if let Some(schedule) = &mut self.schedule {
            std::mem::take(&mut schedule.behind_background_jobs)
                .into_iter()
                .for_each(|index| schedule.reconsider(index));
        }
    }

    pub(super) fn waits_for_background_jobs(&self) -> bool {
        self.drive == Drive::Active
            && self.schedule.as_ref().is_some_and(|schedule| !schedule.behind_background_jobs.is_empty())
    }
}
