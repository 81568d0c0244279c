//! Cutting a copied lane loose from its original.

use super::Machine;
use super::results::CallResult;
use super::state::Stage;
use crate::record::{CallId, Discard, Ending, EventKind, Reason};

impl Machine {
    /// Ends every unfinished call without running it: the original has run it since, or still may. Only an
    /// agent's run that had started is left to go on.
    pub(crate) fn disown_open_work(&mut self) {
        self.abandon_thought(Discard::Cancel);
        for run in Vec::from_iter(self.state.runs.iter().map(|run| run.id)) {
            if let Some(batch) = self.state.run(run).and_then(|run| run.batch.as_ref()) {
                let unplaced =
                    Vec::from_iter(batch.calls.keys().copied().take(batch.width).skip(batch.placed));
                for call in unplaced {
                    self.disown(call);
                    self.emit(EventKind::CallPlaced { call });
                }
                self.emit(EventKind::BatchEnded { run, terminate: false });
            }
            if self.state.run(run).is_some_and(|run| run.turns.is_none() || !run.started || run.depth() > 0) {
                self.emit(EventKind::RunEnded { run, ending: Ending::Cancelled, output: None, charge: None });
            }
        }
    }

    pub(super) fn disown_nested(&mut self, call: CallId) {
        let nested = self.state.call(call).map(|(_, call)| Vec::from_iter(call.nested.calls()));
        nested.into_iter().flatten().for_each(|nested| self.disown(nested));
    }

    fn disown(&mut self, id: CallId) {
        self.disown_nested(id);
        if self.state.call(id).is_some_and(|(_, call)| matches!(call.stage, Stage::Running { .. })) {
            self.interrupt(id, Reason::Forked, None);
        }
        let Some((_, call)) = self.state.call(id) else { return };
        let result = match &call.stage {
            Stage::Finished { .. } => return,
            Stage::Interrupted(interruption) => CallResult::unknown(id, call, interruption, None),
            _ => CallResult::never_started(Reason::Forked),
        };
        self.store_result(id, result);
    }
}
