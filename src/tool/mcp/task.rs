//! A call that its server has turned into a task, which can be asked about even after a crash.

use std::future::pending;
use std::time::Duration;

use rmcp::model::{
    CancelTaskParams, CancelTaskRequest, ClientRequest, ErrorData, GetTaskParams, GetTaskRequest,
};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::sleep;

use super::connection::Connection;
use super::content;
use super::setback::Setback;
use crate::record::Output;
use crate::tool::Invocation;

const USUAL_PAUSE_MS: u64 = 500;
const SHORTEST_PAUSE_MS: u64 = 20;
const LONGEST_PAUSE_MS: u64 = 10_000;

pub(super) struct Task<'a> {
    pub(super) connection: &'a Connection,
    pub(super) call: &'a Invocation,
    pub(super) id: String,
}

pub(super) enum Standing {
    /// With the pause that the server asks for.
    Working(Duration),
    Ended(Output),
    /// It will give no result. That is no proof that it did nothing.
    Abandoned(String),
}

impl Task<'_> {
    pub(super) async fn look(&self) -> Result<Standing, Setback> {
        let request = ClientRequest::GetTaskRequest(GetTaskRequest::new(GetTaskParams::new(&self.id)));
        let mut task = match self.connection.ask(request, pending()).await {
            Ok(task) => task,
            Err(Setback::Refused(why)) => {
                return Ok(Standing::Abandoned(format!("cannot be fetched: {why}")));
            }
            // It is the question that was not delivered. The call was.
            Err(Setback::Undelivered(why) | Setback::Shortage(why)) => return Err(Setback::Lost(why)),
            Err(setback) => return Err(setback),
        };
        let result = task.get_mut("result").map(Value::take).unwrap_or_default();
        Ok(match task["status"].as_str() {
            Some("working") => {
                task["statusMessage"]
                    .as_str()
                    .into_iter()
                    .for_each(|text| self.call.progress(Output::text(text)));
                let pause = task["pollIntervalMs"].as_u64().unwrap_or(USUAL_PAUSE_MS);
                Standing::Working(Duration::from_millis(pause.clamp(SHORTEST_PAUSE_MS, LONGEST_PAUSE_MS)))
            }
            Some("completed") => Standing::Ended(content::output(result)?),
            // The task has ended, unless it only stood for work elsewhere, and has lost touch with that.
            Some("failed") => {
                match ErrorData::deserialize(&task["error"]).map(|error| Setback::of_error(&error)) {
                    Ok(Setback::Dropped(why)) => Standing::Abandoned(format!("lost its work: {why}")),
                    _ => Standing::Ended(Output::error(
                        task["error"]["message"].as_str().unwrap_or("The task failed."),
                    )),
                }
            }
            Some("cancelled") => Standing::Abandoned("was cancelled".into()),
            Some("input_required") => {
                self.cancel().await;
                Standing::Abandoned("asked for input, which relane cannot give".into())
            }
            _ => return Err(Setback::Unclear(format!("task {:?} has no known status", self.id))),
        })
    }

    pub(super) async fn outcome(&self) -> Result<Output, Setback> {
        loop {
            match self.look().await? {
                Standing::Working(pause) => sleep(pause).await,
                Standing::Ended(output) => return Ok(output),
                Standing::Abandoned(why) => {
                    return Err(Setback::Unclear(format!("task {:?} {why}", self.id)));
                }
            }
        }
    }

    /// Only a wish: the task may end in any way after it.
    pub(super) async fn cancel(&self) {
        let request = CancelTaskRequest::new(CancelTaskParams::new(&self.id));
        let _ = self.connection.ask(ClientRequest::CancelTaskRequest(request), pending()).await;
    }
}
