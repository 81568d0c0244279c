//! Which events a person is told of.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Machine;
use super::results::brief;
use crate::policy::NoticeKind;
use crate::record::{CallId, Ending, Event, EventKind, Outcome, RunId, Timestamp, abridge};

const ARGUMENT_BYTES: usize = 2000;

/// It is stored with its event, and deleted once delivered.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Notice {
    pub(crate) seq: u64,
    pub(crate) at: Timestamp,
    pub(crate) needs: NoticeKind,
    pub(crate) call: Option<CallId>,
    pub(crate) tool: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) run: Option<RunId>,
    /// Redacted, and abridged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) args: Option<Arc<Value>>,
    /// The unknown call that it would repeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) repeats: Option<CallId>,
    /// What went wrong in the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) failure: Option<String>,
}

impl Machine {
    /// For an event that is not yet applied.
    pub(super) fn notice_of(&self, event: &Event) -> Option<Notice> {
        self.rules.notify_on.first()?;
        let (needs, repeats, failure) = match &event.kind {
            &EventKind::ApprovalRequested { repeats, .. } => (NoticeKind::Approval, repeats, None),
            EventKind::CallHeld { .. } | EventKind::CallFinished { outcome: Outcome::Unknown, .. } => {
                (NoticeKind::Resolution, None, None)
            }
            EventKind::RunEnded { run, ending, .. } => {
                let (needs, failure) = self.judge_ending(*run, ending)?;
                (needs, None, failure)
            }
            _ => return None,
        };
        let (run, call) = event.kind.call().and_then(|call| self.state.call(call)).unzip();
        let abridged = |args: Arc<Value>| abridge::value(&args, ARGUMENT_BYTES).map_or(args, Arc::new);
        self.rules.notify_on.contains(&needs).then(|| Notice {
            seq: event.seq,
            at: event.at,
            needs,
            call: event.kind.call(),
            tool: call.map(|call| call.tool.clone()),
            run: run.map(|run| run.id).or(event.kind.run()),
            args: call.map(|call| abridged(call.shown_args())),
            repeats,
            failure,
        })
    }

    /// A subagent's ending is its parent's business. A batch has failed if a call has, since no model deals with that.
    fn judge_ending(&self, run: RunId, ending: &Ending) -> Option<(NoticeKind, Option<String>)> {
        let run = self.state.run(run).filter(|run| run.depth() == 0)?;
        let failures = self.state.failures.0.filter(|failures| failures.run_seq == run.first_seq);
        let failures = failures.and_then(|failures| failures.in_words());
        let has_failed =
            failures.is_some() && run.turns.is_none() && self.rules.notify_on.contains(&NoticeKind::Failed);
        match ending {
            Ending::Failed(failure) => Some((NoticeKind::Failed, Some(brief(&failure.message)))),
            Ending::Bounded(bound) => Some((NoticeKind::Bounded, Some(format!("it reached its {bound}")))),
            Ending::Completed if has_failed => Some((NoticeKind::Failed, failures)),
            Ending::Completed => Some((NoticeKind::Completed, failures)),
            Ending::Stopped | Ending::Cancelled => None,
        }
    }
}
