//! One attempt: its intent, and what its end means.

use super::results::{CallResult, brief};
use super::state::Stage;
use super::{AttemptEnd, Job, Machine, keys, retries};
use crate::policy::{BASH, BASH_INCIDENTAL_ARG};
use crate::record::{CallId, EventKind, Output, Reason, Slot};

/// After this many crashes a call is suspected of causing them, and no two such calls are replayed at once.
const CRASHES_TO_BE_SUSPECT: u32 = 2;

impl Machine {
    /// Permits come before the intent, so a call that only queued is never in doubt.
    pub(super) fn start(&mut self, index: usize) {
        let context_ready = self.schedule().context_ready;
        let Some((id, context)) = self.call_context(index) else { return };
        let Some(tool) = context.tool() else { return };
        let (call, replay, spawns) = (context.call, tool.spec.replay, tool.spec.spawns);
        let incidental_args = tool.spec.incidental_args.clone();
        let (supervised, background) =
            (tool.spec.is_supervised(call.args()), tool.spec.is_background(call.args()));
        let deferred = tool.spec.deferred;
        let deadline = tool.spec.timeout.filter(|_| deferred).map(|timeout| self.now.plus(timeout));
        let crashed =
            matches!(&call.stage, Stage::Interrupted(interruption) if interruption.reason == Reason::Crash);
        let suspect = crashed && call.strikes >= CRASHES_TO_BE_SUSPECT;
        if !context.progress.admitted && (spawns || suspect || !context_ready) {
            return self.begin_job(index, Job::Admit { process: spawns, suspect });
        }
        if supervised && context.progress.reserved.is_none() {
            return self.begin_job(index, Job::Reserve);
        }

        let (key, program) = (keys::claimed(&context), context.own_attendant().map(|it| it.program.clone()));
        let (attempt, ground) = (call.attempts + 1, self.ground(id));
        if attempt > 1 {
            // A step is still in doubt here only if a probe or a person has said that it did not happen.
            let steps = context.scratch.into_iter().flat_map(|scratch| scratch.steps_in_doubt());
            let stale: Vec<Slot> =
                steps.map(|name| Slot::Step(name.into())).chain([Slot::Checkpoint]).collect();
            stale.into_iter().for_each(|slot| self.forget(id, slot));
            self.schedule().duplicate_settled();
        }
        let progress = self.schedule().progress_mut(index);
        (progress.swept, progress.delayed, progress.closing) = (None, false, false);
        (progress.started_here, progress.probe_overruled) = (true, false);
        progress.reached = None;
        let supervisor = progress.reserved.take_if(|_| supervised);
        self.emit(EventKind::CallStarted {
            call: id,
            attempt,
            replay,
            spawns,
            ground,
            incidental_args,
            supervisor,
            background,
            deferred,
            deadline,
            key,
            program,
        });
        self.begin_job(index, Job::Execute);
    }

    pub(super) fn reserved(&mut self, index: usize, supervisor: Result<Box<str>, String>) {
        let Some((call, context)) = self.call_context(index) else { return };
        match supervisor {
            Ok(name) => self.schedule().progress_mut(index).reserved = Some(name),
            Err(why) if context.call.attempts == 0 => {
                self.finish(index, call, CallResult::not_run(Reason::NoContext, &why))
            }
            Err(why) => self.schedule().progress_mut(index).context_error = Some(why),
        }
    }

    pub(super) fn attempt_ended(&mut self, index: usize, end: AttemptEnd) {
        let Some((call, context)) = self.call_context(index) else { return };
        let step_in_doubt = context.scratch.is_some_and(|scratch| scratch.steps_in_doubt().next().is_some());
        let aborted_for = context.run.cut_reason().unwrap_or(Reason::Shutdown);
        let (nested, is_deferred) = (&context.call.nested, context.call.deferral.is_some());
        let is_supervised = context.call.supervisor().is_some();
        match end {
            AttemptEnd::Undelivered { why, pause } => self.undelivered(index, call, &why, pause),
            AttemptEnd::Concluded(output) => {
                let first = context.call.received.as_deref().cloned();
                self.finish(index, call, CallResult::returned(first.unwrap_or(output)))
            }
            AttemptEnd::OutOfReach { reason, detail, partial } => {
                partial.into_iter().for_each(|partial| self.keep_checkpoint(call, partial));
                let detail = detail.unwrap_or("it may still be running".into());
                self.interrupt_elsewhere(call, reason.unwrap_or(aborted_for), detail);
            }
            AttemptEnd::Left => self.left(index, call),
            AttemptEnd::Withdrawn => self.withdrawn(index, call),
            AttemptEnd::NotFound => self.not_found(index, call),
            AttemptEnd::Returned(output) if nested.unfinished > 0 => {
                self.schedule().progress_mut(index).returned = Some(output);
                self.close_nested(index);
            }
            AttemptEnd::Returned(output) if nested.has_unknown => {
                self.cut_short(index, call, Reason::NestedUnknown, None, Some(output))
            }
            AttemptEnd::Returned(output)
                if !step_in_doubt
                    && output.is_error
                    && let Some(at) = retries::next_retry(&context, false) =>
            {
                self.schedule_retry(index, call, at, &output.to_text(), false)
            }
            AttemptEnd::Returned(output) if !step_in_doubt && is_deferred => {
                self.handover_returned(index, call, output)
            }
            AttemptEnd::Returned(output) if !step_in_doubt => {
                self.finish(index, call, CallResult::returned(output))
            }
            AttemptEnd::Returned(output) => {
                self.cut_short(index, call, Reason::UnfinishedStep, None, Some(output))
            }
            AttemptEnd::CutShort { reason, detail, partial } => {
                // Its supervisor's file is on this machine, so a sweep here reaches its processes.
                self.schedule().progress_mut(index).started_here |= is_supervised;
                self.cut_short(index, call, reason.unwrap_or(aborted_for), detail, partial);
            }
        }
    }

    fn cut_short(
        &mut self,
        index: usize,
        call: CallId,
        reason: Reason,
        detail: Option<String>,
        partial: Option<Output>,
    ) {
        if let Some(partial) = partial {
            self.keep_checkpoint(call, partial);
        }
        self.interrupt(call, reason, detail);
        // A probe or a later attempt of the call takes its own permits.
        self.release_permits(index, call);
    }

    pub(super) fn interrupt(&mut self, id: CallId, reason: Reason, detail: Option<String>) {
        self.store_interruption(id, reason, detail, false);
    }

    /// For an attempt whose work may go on where no sweep reaches it.
    pub(super) fn interrupt_elsewhere(&mut self, id: CallId, reason: Reason, detail: String) {
        self.store_interruption(id, reason, Some(detail), true);
    }

    fn store_interruption(&mut self, id: CallId, reason: Reason, detail: Option<String>, elsewhere: bool) {
        let Some((_, call)) = self.state.call(id) else { return };
        let advanced = self.scratch.get(&id).is_some_and(|scratch| scratch.advanced_in(call.attempts))
            || call.nested.advanced_in == call.attempts;
        let tool = self.rules.tools.get(&call.tool).map(|tool| &tool.spec);
        let only_waits = tool.is_some_and(|tool| tool.only_waits);

        let strikes = match reason {
            Reason::Crash | Reason::Shutdown if only_waits => 0,
            _ if advanced => 0,
            Reason::Shutdown => call.strikes,
            _ => call.strikes + 1,
        };
        let detail = detail.as_deref().map(brief);
        // A salvage has no tools, and knows only this one's.
        let lacks_intent = reason == Reason::Salvaged && call.attempts == 0 && call.tool == BASH;
        let incidental_args = Vec::from_iter(lacks_intent.then(|| BASH_INCIDENTAL_ARG.into()));
        self.emit(EventKind::CallInterrupted {
            call: id,
            reason,
            strikes,
            detail,
            elsewhere,
            incidental_args,
        });
        self.reconsider_behind_background_jobs();
    }
}
