//! Tools that fail for a while: further attempts after a pause, and waiting for a tool that is away.

use std::time::Duration;

use super::moves::{CallContext, Move};
use super::results::{CallResult, brief};
use super::state::Stage;
use super::{Job, Machine, functions};
use crate::limits;
use crate::policy::Retry;
use crate::record::{CallId, EventKind, Output, Reason, Replay, Timestamp, Wait};

/// How often a call looks whether its tool is back. That costs nothing outside: a server is restarted with backoff.
const LOOK_FOR_TOOL_EVERY: Duration = Duration::from_millis(250);
/// For a request that a server did not take, although it had just seemed to be up.
const WHILE_WAITING_FOR_TOOL: Retry = Retry::new(5, Duration::from_millis(250));

const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// When the call may have its next attempt, if its tool's `retry` allows another.
pub(super) fn next_retry(context: &CallContext, undelivered: bool) -> Option<Timestamp> {
    let CallContext { rules, run, call, now, .. } = *context;
    let tool = &context.tool()?.spec;
    let (Stage::Running { replay, .. } | Stage::Interrupted(super::state::Interruption { replay, .. })) =
        call.stage
    else {
        return None;
    };
    let waits_for_tool =
        undelivered && (tool.is_function || (tool.may_be_away && rules.wait_for_tool.is_some()));
    let retry = tool.retry.or(waits_for_tool.then_some(WHILE_WAITING_FOR_TOOL))?;
    let is_harmless = undelivered || (replay == Replay::Safe && tool.replay == Replay::Safe);
    let has_room = call.retries < retry.max && call.attempts < limits::ATTEMPTS;
    (is_harmless && has_room && !run.is_cut_short() && call.received.is_none())
        .then(|| now.plus(retry.pause_after(call.retries)))
}

/// Holds a planned call back until the time of its retry.
pub(super) fn pause(context: &CallContext) -> Option<Move> {
    match *context.call.waits_for()? {
        Wait::Retry { at, .. } if at > context.now => Some(Move::Pause(at)),
        _ => None,
    }
}

/// Puts `next` off while the call's tool is away. After `wait_for_tool` a planned call does not run, and an interrupted
/// one goes on as it can.
pub(super) fn once_tool_is_here(context: &CallContext, next: Move) -> Move {
    let CallContext { rules, run, call, progress, now, .. } = *context;
    if run.function.is_some() {
        return functions::once_program_is_here(context, next);
    }
    let Some(longest_wait) = rules.wait_for_tool.filter(|_| !run.is_cut_short()) else { return next };
    let why = match (rules.why_away(&call.tool), &progress.reached) {
        (Some(why), _) => why,
        _ if !matches!(next, Move::Start | Move::Attach | Move::Run(Job::Probe | Job::ClaimKey)) => {
            return next;
        }
        _ if !context.tool().is_some_and(|tool| tool.spec.may_be_away) => return next,
        // A server can be asked only about a task, whose id is in a memo.
        _ if matches!(next, Move::Run(Job::Probe))
            && !context.tool().is_some_and(|tool| tool.spec.is_function)
            && context.scratch.is_none_or(|scratch| scratch.readable_memos().is_empty()) =>
        {
            return next;
        }
        (_, None) => return Move::Run(Job::Reach),
        (_, Some(Ok(()))) => return next,
        (_, Some(Err(why))) => why,
    };
    let since =
        call.wait.as_deref().filter(|(wait, _)| matches!(wait, Wait::Tool { .. })).map(|(_, since)| *since);
    match call.stage {
        _ if now.since(since.unwrap_or(now)) < longest_wait => Move::WaitFor(Wait::Tool { why: brief(why) }),
        Stage::Planned => {
            let why = format!("its tool was away for {}: {why}", humantime::format_duration(longest_wait));
            Move::Finish(CallResult::not_run(Reason::ToolAway, &why))
        }
        _ => next,
    }
}

impl Machine {
    pub(super) fn wait_for(&mut self, index: usize, call: CallId, wait: Wait) {
        self.release_slot_and_permits(index, call);
        let is_stored = self.state.call(call).and_then(|(_, call)| call.waits_for()).is_some_and(|stored| {
            // A server's complaint may differ each time, and is not worth a commit.
            *stored == wait || matches!((stored, &wait), (Wait::Tool { .. }, Wait::Tool { .. }))
        });
        if !is_stored {
            self.emit(EventKind::CallWaiting { call, wait: Some(wait.clone()) });
        }
        if let Wait::Key { stalled, .. } = wait {
            self.begin_job(index, Job::AwaitKey);
            self.schedule().set_blocked(index, stalled);
        } else if let Wait::Program {} = wait {
            self.schedule().reconsider(index);
        } else {
            let next_look = self.now.plus(LOOK_FOR_TOOL_EVERY);
            self.schedule().progress_mut(index).reached = None;
            self.pause(index, call, next_look);
        }
    }

    pub(super) fn doubt_of_planned(&self, call: CallId) -> Option<Reason> {
        self.state.call(call).filter(|(_, call)| call.stage == Stage::Planned)?.1.earlier_doubt
    }

    pub(super) fn pause(&mut self, index: usize, call: CallId, until: Timestamp) {
        self.release_slot_and_permits(index, call);
        self.schedule().pause(index, until);
    }

    pub(super) fn schedule_retry(
        &mut self,
        index: usize,
        call: CallId,
        at: Timestamp,
        why: &str,
        undelivered: bool,
    ) {
        self.emit(EventKind::RetryScheduled { call, retry_at: at, why: brief(why), undelivered });
        self.schedule().progress_mut(index).reached = None;
        self.schedule().duplicate_settled();
        self.reconsider_behind_background_jobs();
        self.schedule().reconsider(index);
    }

    pub(super) fn undelivered(
        &mut self,
        index: usize,
        call: CallId,
        why: &str,
        asked_pause: Option<Duration>,
    ) {
        let Some((_, context)) = self.call_context(index) else { return };
        let not_before = self.now.plus(asked_pause.unwrap_or_default().min(LONGEST_ASKED_PAUSE));
        match next_retry(&context, true) {
            Some(at) => self.schedule_retry(index, call, at.max(not_before), why, true),
            None if context.call.earlier_doubt.is_some() => {
                self.interrupt(
                    call,
                    Reason::LostConnection,
                    Some(format!("it could not be sent again. {why}")),
                );
                self.release_permits(index, call);
            }
            None => {
                let may_have_arrived = context.call.attempts > 1
                    && context.tool().is_some_and(|tool| tool.spec.replay == Replay::Safe);
                let what = if may_have_arrived { "could not be sent again" } else { "was not delivered" };
                self.finish(
                    index,
                    call,
                    CallResult::returned(Output::error(format!("The call {what}. {why}"))),
                );
            }
        }
    }
}
