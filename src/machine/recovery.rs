//! What becomes of a call whose effect may or may not have happened.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::moves::{CallContext, Move};
use super::results::{CallResult, Remains, brief, cause};
use super::state::{Interruption, Stage};
use super::{Finding, Job, Machine, retries};
use crate::error::Rejection;
use crate::limits;
use crate::policy::{Access, OnUnknown, Retry, ToolSpec};
use crate::record::{
    CallId, Decision, EventKind, Ground, Output, Reason, Replay, Scratch, Timestamp, Verdict,
};

/// The pauses before replays, after a connection was lost more than once in a row.
const AFTER_LOST_CONNECTIONS: Retry = Retry::new(limits::STRIKES, Duration::from_millis(250));
const NEEDS_DELAY: &str = "it found nothing, but without a probe_delay the request may still be on its way";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ProbedAgain {
    pub(crate) call: CallId,
    pub(crate) attempt: u32,
    /// The probe may have looked at any time from then on.
    pub(crate) asked_at: Timestamp,
    /// The tool's `probe_delay`. None if it needs one, and has none.
    pub(crate) delay: Option<Duration>,
    pub(crate) finding: Finding,
}

/// The recovery table of `docs/guarantees.md`. The first row that fits applies.
pub(super) fn recover(context: &CallContext, interruption: &Interruption) -> (Recovery, Option<Ground>) {
    let CallContext { rules, run, call, progress, scratch, .. } = *context;
    let retry_ordered = match &interruption.resolution {
        Some(decision) if decision.verdict != Verdict::Retry => {
            return (Recovery::Resolved(decision.clone()), Some(Ground::Resolved));
        }
        None if interruption.held && !run.is_cut_short() => return (Recovery::Wait, None),
        resolution => resolution.is_some(),
    };
    // In a held copy, the call's processes belong to the original lane, so cancelling the copy must not kill them.
    if interruption.spawns && !interruption.elsewhere && progress.swept.is_none() && !context.lane_is_held {
        return (Recovery::Sweep, None);
    }
    if let Some(output) = &call.received {
        return (Recovery::Received(output.clone()), None);
    }
    let tool = context.tool().filter(|tool| context.permits(tool) && progress.context_error.is_none());
    let tool = tool.map(|tool| &tool.spec);
    let all_stopped = progress.swept != Some(false);
    let has_unknown_nested = call.nested.has_unknown || interruption.reason == Reason::NestedUnknown;
    let unsafe_because = match tool {
        None => Some(Ground::ToolMissing),
        Some(_) if !all_stopped => Some(Ground::ProcessesMayLive),
        // The intent and the tool must both say replay-safe, since the tool may have been redefined in between.
        Some(_) if interruption.replay != Replay::Safe => Some(Ground::NotSafe),
        Some(tool) if tool.replay != Replay::Safe => Some(Ground::NoLongerSafe),
        Some(_) if scratch.is_some_and(|scratch| scratch.steps_in_doubt().next().is_some()) => {
            Some(Ground::InsideStep)
        }
        Some(_) => has_unknown_nested.then_some(Ground::NestedUnknown),
    };
    let safe = unsafe_because.is_none();
    // Replaying after a timeout or a panic would only repeat it.
    let accidental = matches!(interruption.reason, Reason::Crash | Reason::Shutdown | Reason::LostConnection);
    let exhausted = call.strikes >= limits::STRIKES
        || (call.attempts >= limits::ATTEMPTS && !tool.is_some_and(|tool| tool.only_waits));
    let had_effects = scratch.is_some_and(Scratch::has_steps) || call.nested.had_effects;
    // With `retry`, that alone says how often the tool's own failures are tried again.
    let is_own_failure = !matches!(interruption.reason, Reason::Crash | Reason::Shutdown);
    let has_retry = is_own_failure && tool.is_some_and(|tool| tool.retry.is_some());
    let may_restart = (safe && accidental && !has_retry) || (interruption.proven_undone && all_stopped);
    let (step, ground) = match tool {
        _ if safe
            && has_retry
            && let Some(at) = retries::next_retry(context, false) =>
        {
            (Recovery::Retry(at), Ground::Safe)
        }
        // An error would free its key, for a call with another idempotency key.
        _ if safe && (!accidental || has_retry) && !had_effects && call.key.is_none() => {
            (Recovery::Fail, Ground::WouldFailAgain)
        }
        _ if run.is_cut_short() => (Recovery::Unknown, Ground::RunCutShort),
        // Only the nested call can be probed or held, and it has already ended as unknown.
        _ if has_unknown_nested => (Recovery::Unknown, Ground::NestedUnknown),
        Some(_) if retry_ordered => (Recovery::Replay, Ground::RetryOrdered),
        None if retry_ordered => (Recovery::Unknown, Ground::ToolMissing),
        Some(_) if may_restart && exhausted => (Recovery::Unknown, Ground::TooManyAttempts),
        Some(_) if may_restart => (
            Recovery::Replay,
            if interruption.proven_undone { Ground::ProbeSaysUndone } else { Ground::Safe },
        ),
        Some(tool) if may_probe(tool, interruption) => {
            let delay = interruption.at.plus(tool.probe_delay).since(context.now).min(tool.probe_delay);
            (
                Recovery::Probe(Some(delay).filter(|delay| !delay.is_zero() && !progress.delayed)),
                Ground::HasProbe,
            )
        }
        // The work may have been handed over, and then its result will come.
        _ if call.deferral.is_some() && accidental && !interruption.elsewhere => {
            return (Recovery::Defer, None);
        }
        _ => {
            let policy = context
                .function()
                .map(Arc::as_ref)
                .or(rules.tools.get(&call.tool))
                .and_then(|tool| tool.spec.on_unknown)
                .unwrap_or(rules.on_unknown);
            let was_probed = interruption.probes_started > 0 && all_stopped;
            let ground = if progress.probe_overruled {
                Ground::OtherNode
            } else if was_probed {
                Ground::ProbeCannotTell
            } else {
                unsafe_because.unwrap_or(Ground::HadEffects)
            };
            (if policy == OnUnknown::Hold { Recovery::Hold } else { Recovery::Unknown }, ground)
        }
    };
    (step, Some(ground))
}

#[derive(Debug)]
pub(super) enum Recovery {
    Wait,
    Sweep,
    Replay,
    /// Run the probe, after the delay if there is one.
    Probe(Option<Duration>),
    Hold,
    Retry(Timestamp),
    Defer,
    Received(Arc<Output>),
    Resolved(Decision),
    Fail,
    Unknown,
}

pub(super) fn next_move(context: &CallContext, interruption: &Interruption) -> Move {
    let CallContext { id, call, scratch, .. } = *context;
    let next = match recover(context, interruption).0 {
        Recovery::Wait => return Move::Wait,
        Recovery::Sweep => return Move::Run(Job::Sweep),
        Recovery::Retry(at) => Move::Retry(at, cause(interruption)),
        Recovery::Replay if let Some(at) = replay_time(context, interruption) => Move::Pause(at),
        Recovery::Replay => Move::Start,
        Recovery::Probe(delay) => Move::Run(delay.map_or(Job::Probe, Job::Delay)),
        Recovery::Hold => Move::Hold,
        Recovery::Defer => Move::Defer,
        Recovery::Received(output) => {
            return Move::Finish(CallResult::returned(Arc::unwrap_or_clone(output)));
        }
        Recovery::Resolved(decision) => return Move::Finish(CallResult::resolved(&decision)),
        Recovery::Fail => {
            Move::Finish(CallResult::cut_short(interruption, scratch, remains(context, interruption)))
        }
        Recovery::Unknown => {
            Move::Finish(CallResult::unknown(id, call, interruption, scratch, remains(context, interruption)))
        }
    };
    retries::once_tool_is_here(context, next)
}

/// Set while a replay is to be put off. It follows from the stored time of the interruption.
fn replay_time(context: &CallContext, interruption: &Interruption) -> Option<Timestamp> {
    let repeats =
        context.call.strikes.checked_sub(2).filter(|_| interruption.reason == Reason::LostConnection)?;
    let at = interruption.at.plus(AFTER_LOST_CONNECTIONS.pause_after(repeats));
    Some(at).filter(|&at| at > context.now && interruption.resolution.is_none())
}

fn remains(context: &CallContext, interruption: &Interruption) -> Remains {
    let CallContext { rules, call, progress, .. } = *context;
    let only_reads = interruption.replay == Replay::Safe
        && context.tool().is_some_and(|tool| tool.spec.access == Access::Read);
    let has_steps = context.scratch.is_some_and(Scratch::has_steps);
    let has_ended_function = context.tool().is_some_and(|tool| tool.spec.is_function)
        && interruption.reason == Reason::Crash
        && !interruption.elsewhere;
    // A sweep cannot end processes on another node.
    let ran_here = progress.started_here || !rules.has_other_nodes;
    if only_reads && !has_steps && !call.nested.has_unknown {
        Remains::Nothing
    } else if (progress.swept == Some(true) && ran_here && !call.nested.has_unknown) || has_ended_function {
        Remains::Requests
    } else {
        Remains::OngoingWork
    }
}

fn may_probe(tool: &ToolSpec, interruption: &Interruption) -> bool {
    tool.has_probe && !interruption.probe_answered && interruption.probes_started < limits::PROBES
}

impl CallContext<'_> {
    /// A function runs on no node. Whether it has ended is stored with its interruption.
    fn may_be_on_other_node(&self) -> bool {
        self.rules.has_other_nodes
            && !self.progress.started_here
            && !self.tool().is_some_and(|tool| tool.spec.is_function)
    }
}

impl Machine {
    /// Why [`recover`] decides as it does, to be stored with the event. `None` unless the call is interrupted.
    pub(super) fn ground(&self, call: CallId) -> Option<Ground> {
        let Stage::Interrupted(interruption) = &self.state.call(call)?.1.stage else { return None };
        match interruption.reason {
            Reason::Forked => Some(Ground::Forked),
            Reason::Salvaged => Some(Ground::Salvaged),
            _ => recover(&self.call_context(self.position(call)?)?.1, interruption).1,
        }
    }

    /// Whether nothing is left of the call's interrupted attempt that relane could not end.
    pub(super) fn has_stopped(&self, call: CallId) -> bool {
        let Some((_, context)) = self.position(call).and_then(|index| self.call_context(index)) else {
            return false;
        };
        let Stage::Interrupted(interruption) = &context.call.stage else { return false };
        let was_here = !context.may_be_on_other_node();
        let is_swept = !interruption.spawns || context.progress.swept == Some(true);
        was_here
            && is_swept
            && !interruption.elsewhere
            && !context.call.nested.has_unknown
            && !self.state.held
    }

    /// Takes a probe's answer about a call that is held or unknown. The inner error says why it settles nothing.
    pub(crate) fn probed_again(&mut self, answer: ProbedAgain) -> Result<Result<(), String>, Rejection> {
        let ProbedAgain { call, attempt, asked_at, delay, finding } = answer;
        let settled_at = self.state.doubts.stopped_at(call).zip(delay).map(|(at, delay)| at.plus(delay));
        let (verdict, note) = match finding {
            Finding::Happened(output) if output.is_error => (Verdict::Failed, output.to_text()),
            Finding::Happened(output) => (Verdict::Succeeded, output.to_text()),
            Finding::CannotTell => return Ok(Err("it cannot tell".into())),
            Finding::Failed(error) => return Ok(Err(format!("it failed: {}", brief(&error)))),
            Finding::DidNotHappen => match settled_at {
                _ if delay.is_none() => {
                    return Ok(Err(NEEDS_DELAY.into()));
                }
                None => {
                    return Ok(Err("it found nothing, but the work may yet be finished elsewhere".into()));
                }
                Some(at) if at > asked_at => {
                    return Ok(Err(format!(
                        "it found nothing, but that counts only from {at} on (probe_delay)"
                    )));
                }
                Some(_) => (Verdict::Failed, "Its probe found that it had not happened.".into()),
            },
        };
        let note = &note[..note.floor_char_boundary(limits::NOTE_BYTES)];
        self.decide(call, Decision::new(verdict, "its probe").with_note(note).with_attempt(attempt)).map(Ok)
    }

    pub(super) fn probed(&mut self, index: usize, finding: Finding) {
        let Some((call, context)) = self.call_context(index) else { return };
        // A result has arrived meanwhile, and the first one counts.
        if context.call.received.is_some() {
            return;
        }
        // Another node may be frozen and not dead, and no sweep reaches its processes.
        let on_other_node = context.may_be_on_other_node();
        let reason = if let Stage::Interrupted(cut) = &context.call.stage { Some(cut.reason) } else { None };
        let elsewhere =
            matches!(context.call.stage, Stage::Interrupted(Interruption { elsewhere: true, .. }));
        let lacks_delay = context.tool().is_some_and(|tool| tool.spec.lacks_probe_delay(reason));
        let overruled = finding == Finding::DidNotHappen && (on_other_node || elsewhere || lacks_delay);
        let happened = match finding {
            Finding::Happened(_) => Some(true),
            // A process that is still alive could yet make it happen.
            Finding::DidNotHappen if context.progress.swept != Some(false) && !overruled => Some(false),
            Finding::DidNotHappen | Finding::CannotTell | Finding::Failed(_) => None,
        };
        let error = match &finding {
            Finding::Failed(error) => Some(brief(error)),
            _ if !overruled => None,
            _ if lacks_delay => Some(NEEDS_DELAY.into()),
            _ if elsewhere => Some("it found nothing, but the work may yet be finished elsewhere".into()),
            _ => Some("it found nothing, but the node that began the call may yet finish it".into()),
        };
        self.schedule().progress_mut(index).probe_overruled = overruled && !elsewhere && !lacks_delay;
        self.emit(EventKind::ProbeAnswered { call, happened, error });
        if let Finding::Happened(output) = finding {
            self.finish(index, call, CallResult::probed(output));
        }
    }
}
