//! What resuming would do, by asking the recovery table on a machine whose changes are thrown away.

use serde::{Deserialize, Serialize};

use super::moves::Move;
use super::recovery::{self, Recovery};
use super::state::Stage;
use super::{Drive, Machine};
use crate::policy::AGENT;
use crate::record::{CallId, Ground, Reason, RunId, display_as_json_name};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Forecast {
    pub(crate) lane: String,
    pub(crate) run: RunId,
    pub(crate) call: CallId,
    pub(crate) id: Option<String>,
    pub(crate) tool: String,
    /// Why it was interrupted.
    pub(crate) reason: Reason,
    pub(crate) action: Action,
    pub(crate) ground: Option<Ground>,
    pub(crate) why: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    Attach,
    Replay,
    Probe,
    /// Wait for the result of a deferred call.
    Wait,
    Hold,
    Unknown,
    Error,
    Resolved,
}

display_as_json_name!(Action);

impl Machine {
    /// One forecast for each interrupted call, in batch order. Assumes that the calls' processes can be ended.
    pub(crate) fn forecast(mut self, lane: &str) -> Vec<Forecast> {
        let if_held = if std::mem::take(&mut self.state.held) { "once the lane is released: " } else { "" };
        self.drive = Drive::Active;
        let Some(run) = self.state.current().map(|run| run.id) else { return Vec::new() };
        self.enforce_deadline();
        self.enter_batch();
        let mut forecasts = Vec::new();
        // From the last, so that a parent is judged after its nested calls.
        for index in (0..self.state.open_calls().count()).rev() {
            self.schedule().progress_mut(index).swept = Some(true);
            let Some((call, context)) = self.call_context(index) else { continue };
            let forecast = |reason, action, ground, why: &str| Forecast {
                lane: lane.into(),
                run,
                call,
                id: context.call.caller_id.clone(),
                tool: context.call.tool.clone(),
                reason,
                action,
                ground,
                why: format!("{if_held}{why}"),
            };
            if context.call.handle.is_some() {
                let why = "it is detached, so it may still be running or have left its result";
                forecasts.push(forecast(Reason::Crash, Action::Attach, None, why));
            }
            let Stage::Interrupted(interruption) = &context.call.stage else { continue };
            let (step, ground) = recovery::recover(&context, interruption);
            let action = match step {
                Recovery::Replay | Recovery::Retry(_) => Action::Replay,
                Recovery::Probe(_) => Action::Probe,
                Recovery::Hold | Recovery::Wait | Recovery::Sweep => Action::Hold,
                Recovery::Defer => Action::Wait,
                Recovery::Resolved(_) | Recovery::Received(_) => Action::Resolved,
                Recovery::Fail => Action::Error,
                Recovery::Unknown => Action::Unknown,
            };
            let proviso = if action == Action::Replay
                && (context.call.waits_for_others() || context.call.tool == AGENT)
            {
                ", unless a call that it made ends as unknown"
            } else {
                ""
            };
            let why = match (ground, action) {
                (Some(ground), _) => ground.to_string(),
                (None, Action::Wait) => "it is deferred, and may have handed its work over".into(),
                (None, Action::Resolved) => "its result has arrived".into(),
                (None, _) => "it already waits for a person".into(),
            };
            forecasts.push(forecast(interruption.reason, action, ground, &(why + proviso)));
            if let Move::Finish(result) = recovery::next_move(&context, interruption) {
                self.end_nested_for_copy(call, Reason::Forked);
                self.store_result(call, result);
            }
        }
        forecasts.reverse();
        forecasts
    }
}
