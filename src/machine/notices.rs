//! Which events need a person.

use serde::{Deserialize, Serialize};

use super::Machine;
use crate::record::{CallId, Event, EventKind, Outcome, Timestamp};

/// Stored with its event, and deleted once it is delivered. It has no arguments, which may be private.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Notice {
    pub(crate) seq: u64,
    pub(crate) at: Timestamp,
    pub(crate) needs: String,
    pub(crate) call: Option<CallId>,
    pub(crate) tool: Option<String>,
}

impl Machine {
    pub(super) fn notice_of(&self, event: &Event) -> Option<Notice> {
        let needs = match event.kind {
            _ if !self.rules.notifies => return None,
            EventKind::ApprovalRequested { .. } => "approval",
            EventKind::CallHeld { .. } | EventKind::CallFinished { outcome: Outcome::Unknown, .. } => {
                "resolution"
            }
            _ => return None,
        };
        let call = event.kind.call();
        let tool = call.and_then(|call| self.state.call(call)).map(|(_, call)| call.tool.clone());
        Some(Notice { seq: event.seq, at: event.at, needs: needs.into(), call, tool })
    }
}
