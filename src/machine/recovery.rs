//! What becomes of a call whose effect may or may not have happened.

use super::moves::{Move, Situation};
use super::results::{CallResult, brief};
use super::state::Interruption;
use super::{Finding, Job, Machine};
use crate::limits;
use crate::policy::{OnUnknown, ToolSpec};
use crate::record::{EventKind, Reason, Replay, Scratch, Verdict};

/// The recovery table of `docs/guarantees.md`. The first row that fits applies.
pub(super) fn recover(situation: &Situation, interruption: &Interruption) -> Move {
    let Situation { rules, run, call, live, scratch, .. } = *situation;
    let unknown = || Move::Finish(CallResult::unknown(situation.id, call, interruption, scratch));
    let failed = || Move::Finish(CallResult::cut_short(interruption, scratch));

    let retry_ordered = match &interruption.resolution {
        Some(decision) if decision.verdict != Verdict::Retry => {
            return Move::Finish(CallResult::resolved(decision));
        }
        None if interruption.held && !run.is_cut_short() => return Move::Wait,
        resolution => resolution.is_some(),
    };
    if interruption.spawns && live.swept.is_none() {
        return Move::Run(Job::Sweep);
    }

    let tool = situation.tool().filter(|tool| situation.permits(tool) && live.context_error.is_none());
    let tool = tool.map(|tool| &tool.spec);
    let has_unknown_nested = call.nested.has_unknown || interruption.reason == Reason::NestedUnknown;
    let all_stopped = live.swept != Some(false);
    // Both must agree: the tool may have been redefined since the intent was stored.
    let safe = interruption.replay == Replay::Safe
        && tool.is_some_and(|tool| tool.replay == Replay::Safe)
        && scratch.is_none_or(|scratch| scratch.steps_in_doubt().next().is_none())
        && all_stopped
        && !has_unknown_nested; // Replaying after a timeout or a panic would only repeat it.
    let accidental = matches!(interruption.reason, Reason::Crash | Reason::Shutdown | Reason::LostConnection);
    let exhausted = call.strikes >= limits::STRIKES
        || (call.attempts >= limits::ATTEMPTS && !tool.is_some_and(|tool| tool.only_waits));

    match tool {
        // If it has taken a step, a fresh call would take that step again. So that is no plain error.
        _ if safe && !accidental && !scratch.is_some_and(Scratch::has_steps) && !call.nested.had_effects => {
            failed()
        }
        _ if run.is_cut_short() => unknown(),
        // It is the nested call that a probe or a person must settle, and that had its chance.
        _ if has_unknown_nested => unknown(),
        Some(_) if retry_ordered => Move::Start,
        None if retry_ordered => unknown(),
        Some(_) if (safe && accidental) || (interruption.proven_undone && all_stopped) => {
            if exhausted {
                unknown()
            } else {
                Move::Start
            }
        }
        Some(tool) if may_probe(tool, interruption) => {
            let delay = interruption.at.plus(tool.probe_delay).since(situation.now).min(tool.probe_delay);
            Move::Run(if delay.is_zero() || live.delayed { Job::Probe } else { Job::Delay(delay) })
        }
        _ => match rules
            .tools
            .get(&call.tool)
            .and_then(|tool| tool.spec.on_unknown)
            .unwrap_or(rules.on_unknown)
        {
            OnUnknown::Hold => Move::Hold,
            OnUnknown::Continue => unknown(),
        },
    }
}

fn may_probe(tool: &ToolSpec, interruption: &Interruption) -> bool {
    tool.has_probe && !interruption.probe_answered && interruption.probes_started < limits::PROBES
}

impl Machine {
    pub(super) fn probed(&mut self, index: usize, finding: Finding) {
        let Some((call, situation)) = self.situation(index) else { return };
        let happened = match finding {
            Finding::Happened(_) => Some(true),
            // A process that is still alive could yet make it happen.
            Finding::DidNotHappen if situation.live.swept != Some(false) => Some(false),
            Finding::DidNotHappen | Finding::CannotTell | Finding::Failed(_) => None,
        };
        let error = if let Finding::Failed(error) = &finding { Some(brief(error)) } else { None };
        self.emit(EventKind::ProbeAnswered { call, happened, error });
        if let Finding::Happened(output) = finding {
            self.finish(index, call, CallResult::probed(output));
        }
    }
}
