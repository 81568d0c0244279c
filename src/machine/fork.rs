//! Separating a copied lane's unfinished work from the original lane's.

use super::results::{CallResult, Remains};
use super::state::Stage;
use super::{Funds, Machine};
use crate::error::Rejection;
use crate::record::{CallId, Discard, Ending, EventKind, Reason};

impl Machine {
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
                CallResult::unknown(id, call, interruption, None, Remains::OngoingWork)
            }
            Stage::Denied(decision) => CallResult::denied(decision),
            _ => CallResult::never_started(reason),
        };
        self.store_result(id, result);
    }
}
