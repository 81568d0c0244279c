//! Which events need a person.

use serde::{Deserialize, Serialize};

use super::Machine;
use crate::record::{CallId, Event, EventKind, Outcome, Timestamp};

/// Says that a call needs a person. It is stored with its event, and deleted once delivered. The call's arguments are
/// left out, since they may be private.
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
