//! Makes a [`CallReport`] from a call's events.
//!
//! The machine's own [`Call`] says where the call stands, so the table of stages and events exists once. This adds
//! only what the machine has no use for: times, decisions and output.

use std::sync::Arc;

use super::{CallReport, CallState, Need};
use crate::journal::DecisionRecord;
use crate::machine::state::{Call, Stage};
use crate::record::{Event, EventKind, KeyFreed, Outcome, PlannedCall};

#[derive(Debug)]
pub(super) struct CallFold {
    pub(super) report: CallReport,
    /// None once the call has an outcome, since a view may keep many finished calls.
    open: Option<Box<Call>>,
    /// Its run is ending early, so the call no longer waits for anyone.
    is_cut_short: bool,
}

/// What kind of decision a call in this stage waits for.
pub(super) fn need_in(stage: &Stage) -> Option<Need> {
    match stage {
        Stage::AwaitingApproval { .. } => Some(Need::Approval),
        Stage::Interrupted(interruption) => interruption.awaits_resolution().then_some(Need::Resolution),
        Stage::Planned | Stage::Denied(_) | Stage::Running { .. } | Stage::Finished { .. } => None,
    }
}

impl CallFold {
    pub(super) fn new(planned: &PlannedCall) -> Self {
        let open = Some(Box::new(Call::new(planned, None)));
        Self { report: CallReport::planned(planned.clone()), open, is_cut_short: false }
    }

    /// Takes an event about this call, or about its run.
    pub(super) fn apply(&mut self, event: Event) {
        if let Some(call) = &mut self.open {
            match &event.kind {
                EventKind::RunApproved { .. } => call.waive_approval(),
                EventKind::CancelRequested { .. } | EventKind::RunCutShort { .. } => self.is_cut_short = true,
                // Skipped, or `Call` would wait for nested calls, which a view of one call does not read.
                EventKind::NestedPlanned { .. } => {}
                // A view shows as much as it can. It is `verify` that reports an event that does not fit.
                _ => _ = call.apply(&event),
            }
            self.copy_stage();
        }
        self.record(event);
    }

    fn copy_stage(&mut self) {
        let (Some(call), report) = (&self.open, &mut self.report) else { return };
        (report.args, report.issued_args) = (call.shown_args(), call.shown_unedited_args());
        report.unredacted.iter_mut().for_each(|unredacted| unredacted.0 = call.args().clone());
        report.rule.clone_from(&call.ruling);
        report.attempts = call.attempts;
        report.needs = need_in(&call.stage).filter(|_| !self.is_cut_short);
        report.subagent_waits = call.subagent_waits && !self.is_cut_short;
        report.waits_for = call.waits_for().filter(|_| !self.is_cut_short).cloned();
        report.detached = call.handle.is_some();
        report.deferred = call.awaits_result() && !self.is_cut_short;
        report.deadline = call.deferral.filter(|_| report.deferred).and_then(|deferral| deferral.deadline);
        report.deadline = report.deadline.or(report.needs.and(call.approval_deadline()));
        report.state = match &call.stage {
            Stage::AwaitingApproval { repeats, .. } if !self.is_cut_short => {
                report.repeats = *repeats;
                CallState::AwaitingApproval
            }
            Stage::Planned | Stage::AwaitingApproval { .. } | Stage::Denied(_) => {
                report.reason = None;
                CallState::Planned
            }
            Stage::Running { .. } => {
                report.reason = None;
                CallState::EffectPending
            }
            Stage::Interrupted(interruption) => {
                report.reason = Some(interruption.reason);
                // Salvage also interrupts calls whose intent it did not find.
                if call.attempts == 0 { CallState::Planned } else { CallState::EffectPending }
            }
            Stage::Finished { .. } => CallState::OutcomeReady,
        };
        if call.is_finished() {
            self.open = None;
        }
    }

    fn record(&mut self, event: Event) {
        let report = &mut self.report;
        match event.kind {
            EventKind::CallDecided { decision, .. } => {
                report.decisions.push(DecisionRecord { decision, at: event.at });
            }
            EventKind::CallStarted { background, key, .. } => {
                report.claimed_key |= key.is_some();
                report.started_at.get_or_insert(event.at);
                report.background = background;
            }
            EventKind::CallInterrupted { .. } => report.background = false,
            EventKind::JobEnded { ending, .. } => report.job_ending = Some(ending),
            EventKind::KeyFreed { by, reason, .. } => {
                report.key_freed = Some(KeyFreed { by, reason, at: event.at })
            }
            EventKind::UsageRecorded { usage, .. } => report.usage += usage,
            EventKind::CallFinished {
                outcome, reason, settled_by, output, memos, holder, ground, ..
            } => {
                (report.holder, report.ground) = (holder, ground);
                report.background &= outcome == Outcome::Ok;
                report.outcome = Some(outcome);
                report.reason = reason;
                report.settled_by = settled_by;
                report.memos = memos;
                report.finished_at = Some(event.at);
                report.set_output(Arc::unwrap_or_clone(output));
            }
            EventKind::CallPlaced { .. } => report.state = CallState::Completed,
            _ => {}
        }
    }
}
