//! A call that its server has turned into a task, which can be asked about even after a crash.

use std::future::pending;
use std::time::Duration;

use rmcp::model::{
    CancelTaskParams, CancelTaskRequest, ClientRequest, ErrorData, GetTaskParams, GetTaskRequest,
};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use super::content;
use super::failure::RequestFailure;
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

pub(super) enum TaskStatus {
    /// The task is still running. Holds the pause before the next poll.
    Working(Duration),
    Ended(Output),
    /// The task will give no result, but may have had effects.
    Abandoned(String),
}

impl Task<'_> {
    pub(super) async fn look(&self) -> Result<TaskStatus, RequestFailure> {
        let request = ClientRequest::GetTaskRequest(GetTaskRequest::new(GetTaskParams::new(&self.id)));
        let mut task = match self.connection.ask(request, pending()).await {
            Ok(task) => task,
            Err(RequestFailure::Refused(why)) => {
                return Ok(TaskStatus::Abandoned(format!("cannot be fetched: {why}")));
            }
            // Only this poll was undelivered. The call itself did reach the server.
            Err(RequestFailure::Undelivered(why) | RequestFailure::Shortage(why)) => {
                return Err(RequestFailure::Lost(why));
            }
            Err(failure) => return Err(failure),
        };
        let result = task.get_mut("result").map(Value::take).unwrap_or_default();
        Ok(match task["status"].as_str() {
            Some("working") => {
                task["statusMessage"]
                    .as_str()
                    .into_iter()
                    .for_each(|text| self.call.progress(Output::text(text)));
                let pause = task["pollIntervalMs"].as_u64().unwrap_or(USUAL_PAUSE_MS);
                TaskStatus::Working(Duration::from_millis(pause.clamp(SHORTEST_PAUSE_MS, LONGEST_PAUSE_MS)))
            }
            Some("completed") => TaskStatus::Ended(content::output_for(self.call, result)?),
            // A failed task has ended, unless its error says that it lost contact with work running elsewhere.
            Some("failed") => {
                match ErrorData::deserialize(&task["error"]).map(|error| RequestFailure::of_error(&error)) {
                    Ok(RequestFailure::Dropped(why)) => {
                        TaskStatus::Abandoned(format!("lost its work: {why}"))
                    }
                    _ => TaskStatus::Ended(Output::error(
                        task["error"]["message"].as_str().unwrap_or("The task failed."),
                    )),
                }
            }
            Some("cancelled") => TaskStatus::Abandoned("was cancelled".into()),
            Some("input_required") => {
                self.cancel().await;
                TaskStatus::Abandoned("asked for input, which relane cannot give".into())
            }
            _ => return Err(RequestFailure::Unclear(format!("task {:?} has no known status", self.id))),
        })
    }

    /// Sets `reached_at` whenever the server says that the task is working.
    pub(super) async fn outcome(&self, reached_at: &mut Instant) -> Result<Output, RequestFailure> {
        loop {
            match self.look().await? {
                TaskStatus::Working(pause) => {
                    *reached_at = Instant::now();
                    sleep(pause).await
                }
                TaskStatus::Ended(output) => return Ok(output),
                TaskStatus::Abandoned(why) => {
                    return Err(RequestFailure::Unclear(format!("task {:?} {why}", self.id)));
                }
            }
        }
    }

    /// Asks the server to cancel the task, which may still end in any way.
    pub(super) async fn cancel(&self) {
        let request = CancelTaskRequest::new(CancelTaskParams::new(&self.id));
        let _ = self.connection.ask(ClientRequest::CancelTaskRequest(request), pending()).await;
    }
}
