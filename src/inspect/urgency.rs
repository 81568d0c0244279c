//! Which lanes a person should look at first.

use super::{LaneStatus, LaneSummary, RunReport, RunStatus};
use crate::machine::state::Failures;
use crate::record::{LaneName, Outcome};

/// The most urgent is the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    NeedsPerson,
    Troubled,
    Busy,
    Calm,
}

impl LaneSummary {
    pub(crate) fn urgency(&self) -> Urgency {
        // The call that started a subagent shows how that went.
        let is_subagents = || LaneName::new(&self.lane).is_ok_and(|lane| lane.parent().is_some());
        match self.status {
            _ if self.waiting + self.unknown > 0 => Urgency::NeedsPerson,
            LaneStatus::Interrupted | LaneStatus::Paused | LaneStatus::Held | LaneStatus::Damaged => {
                Urgency::NeedsPerson
            }
            _ if self.trouble().is_some() && !is_subagents() => Urgency::Troubled,
            LaneStatus::Running | LaneStatus::Waiting => Urgency::Busy,
            LaneStatus::Idle => Urgency::Calm,
        }
    }

    /// What went badly in its last run, if anything did.
    pub(crate) fn trouble(&self) -> Option<String> {
        match self.last_status {
            Some(status @ (RunStatus::Failed | RunStatus::Bounded | RunStatus::Cancelled)) => {
                Some(format!("run {status}"))
            }
            _ => Failures { run_seq: 0, failed: self.calls_failed, not_run: self.calls_not_run }.in_words(),
        }
    }
}

impl RunReport {
    /// How many of its calls have not succeeded, if any.
    pub(crate) fn failed_calls(&self) -> Option<String> {
        let count = |outcome| self.results.iter().filter(|call| call.outcome == Some(outcome)).count();
        let failures =
            Failures { run_seq: 0, failed: count(Outcome::Error), not_run: count(Outcome::NotRun) };
        let unknown = self.results.iter().filter(|call| call.is_unresolved()).count();
        let parts =
            failures.in_words().into_iter().chain((unknown > 0).then(|| format!("{unknown} unknown")));
        parts.reduce(|first, second| format!("{first}, {second}"))
    }
}
