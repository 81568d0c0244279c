//! Marks the arguments that are not to be shown, and keeps their echoes out of the events.

use std::sync::Arc;

use super::Machine;
use crate::record::EventKind;

impl Machine {
    pub(super) fn redact(&self, event: &mut EventKind) {
        if !self.rules.redactions.is_empty() {
            for planned in event.planned_mut() {
                let names = self.rules.names_of(&planned.tool).map(|tool| self.rules.redactions.get(tool));
                planned.redact = names.into_iter().flatten().next().cloned().unwrap_or_default();
            }
        }
        let secrets = |call| self.state.call(call)?.1.secrets();
        match event {
            EventKind::CallFinished { call, output, .. } | EventKind::ResultReceived { call, output, .. } => {
                secrets(*call).inspect(|secrets| secrets.hide_in_output(Arc::make_mut(output)));
            }
            EventKind::CallInterrupted { call, detail: Some(text), .. }
            | EventKind::ProbeAnswered { call, error: Some(text), .. }
            | EventKind::RetryScheduled { call, why: text, .. } => {
                secrets(*call).inspect(|secrets| secrets.hide_in_text(text));
            }
            _ => {}
        }
    }
}
