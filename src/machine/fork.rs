//! Separating a copied lane's unfinished work from the original lane's.

use super::results::{CallResult, Remains};
use super::state::Stage;
use super::{Funds, Machine};
use crate::error::Rejection;
use crate::record::{CallId, Discard, Ending, EventKind, Reason};

/// What a salvage knows of a lane and its family.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Losses {
    pub(crate) is_root: bool,
    pub(crate) has_subagents: bool,
    /// It may have forgotten calls that ran, or a lane above it may have.
    pub(crate) here_or_above: bool,
    pub(crate) in_family: bool,
}

impl Machine {
    /// Leaves a salvaged lane so that nothing which it or its family has forgotten runs again by itself.
    pub(crate) fn settle_salvaged(&mut self, losses: Losses) {
        // Nothing will resume a subagent whose parent's call is ended here.
        if losses.here_or_above {
            self.end_open_work_for_copy(Reason::Salvaged);
        }
        self.disown_attempts();
        let why = "it was salvaged, and may have forgotten calls that ran".into();
        match losses {
            Losses { in_family: false, .. } => self.hold("it was salvaged".into(), false),
            // A subagent's lane takes no new work.
            Losses { is_root: false, .. } => self.hold(why, false),
            Losses { has_subagents, .. } => {
                let has_subagents = has_subagents && !self.state.has_subagents;
                self.emit(EventKind::LaneHeld { why, even_idle: true, has_subagents });
            }
        }
    }

    /// Ends every unfinished call without running it: the original has run it since, or still may. Only an
    /// agent's run that had started is left to go on. The `reason` is a fork or a salvage.
    pub(crate) fn end_open_work_for_copy(&mut self, reason: Reason) {
        self.abandon_model_job(Discard::Cancel);
        self.abandon_background_jobs();
        for run in Vec::from_iter(self.state.runs.iter().map(|run| run.id)) {
            if let Some(batch) = self.state.run(run).and_then(|run| run.batch.as_ref()) {
                let unplaced =
                    Vec::from_iter(batch.calls.keys().copied().take(batch.width).skip(batch.placed));
                for call in unplaced {
                    self.end_for_copy(call, reason);
                    self.emit(EventKind::CallPlaced { call });
                }
                self.emit(EventKind::BatchEnded { run, terminate: false });
            }
            if self.state.run(run).is_some_and(|run| run.turns.is_none() || !run.started || run.depth() > 0) {
                self.emit(EventKind::RunEnded { run, ending: Ending::Cancelled, output: None, charge: None });
            }
        }
    }

    /// Makes the copy's account pay for what its unfinished runs go on to spend.
    pub(crate) fn charge_runs_to_copy(&mut self, funds: &Funds) -> Result<(), Rejection> {
        for run in Vec::from_iter(self.state.runs.iter().filter(|run| run.depth() == 0).map(|run| run.id)) {
            self.emit(EventKind::RunCopied { run, prepaid: funds.is_prepaid()? });
        }
        Ok(())
    }

    pub(super) fn end_nested_for_copy(&mut self, call: CallId, reason: Reason) {
        let nested = self.state.call(call).map(|(_, call)| Vec::from_iter(call.nested.calls()));
        nested.into_iter().flatten().for_each(|nested| self.end_for_copy(nested, reason));
    }

    fn end_for_copy(&mut self, id: CallId, reason: Reason) {
        self.end_nested_for_copy(id, reason);
        match self.state.call(id).map(|(_, call)| &call.stage) {
            Some(Stage::Running { .. }) => self.interrupt(id, reason, None),
            Some(Stage::Planned | Stage::AwaitingApproval { .. }) if reason == Reason::Salvaged => {
                self.interrupt(id, reason, None)
            }
            _ => {}
        }
        let Some((_, call)) = self.state.call(id) else { return };
        let result = match &call.stage {
            Stage::Finished { .. } => return,
            Stage::Interrupted(interruption) => {
                CallResult::unknown(id, call, interruption, self.scratch.get(&id), Remains::OngoingWork)
            }
            Stage::Denied(decision) => CallResult::denied(decision),
            _ => CallResult::never_started(reason),
        };
        self.store_result(id, result);
    }
}
