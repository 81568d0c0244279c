//! One tool of a server: its attempt, and its probe.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{CallToolRequest, CallToolRequestParams, ClientRequest, GetExtensions, GetMeta};
use tokio::time::timeout;

use super::connection::Connection;
use super::content;
use super::failure::RequestFailure;
use super::inbox::Listener;
use super::reconnector::Reconnector;
use super::task::{Task, TaskStatus};
use crate::machine::Finding;
use crate::policy::ToolSpec;
use crate::record::{Output, Replay};
use crate::tool::{Invocation, Tool, ToolError};

const KEY_IN_META: &str = "relane/idempotency-key";
const TASK_MEMO: &str = "task";
/// The id of the task that we have asked the server to cancel.
const CANCELLED_MEMO: &str = "cancelled_task";
/// Shorter than the one minute that a probe may take.
const TASK_PROBE_TIMEOUT: Duration = Duration::from_secs(50);
const TASK_CANCEL_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct McpTool {
    pub(super) spec: ToolSpec,
    /// The tool's name on the server, without our prefix.
    pub(super) name: String,
    pub(super) reconnector: Arc<Reconnector>,
}

impl McpTool {
    async fn attempt(&self, call: &Invocation) -> Result<Output, RequestFailure> {
        let connection = tokio::select! {
            biased;
            () = call.cancelled() => Err("it was not ready in time".into()),
            connection = self.reconnector.connection() => connection,
        };
        let connection = connection.map_err(RequestFailure::Undelivered)?;
        // A later attempt may send the call again, but first tries to pick up the previous attempt's task.
        if call.attempt() > 1
            && let Some(id) = call.memo(TASK_MEMO).await.map_err(unstored)?
        {
            let task = Task { connection: &connection, call, id };
            match task.look().await? {
                TaskStatus::Working(_) => return follow(task).await,
                TaskStatus::Ended(output) => return Ok(output),
                TaskStatus::Abandoned(_) => {}
            }
        }
        self.send(&connection, call).await
    }

    async fn send(&self, connection: &Connection, call: &Invocation) -> Result<Output, RequestFailure> {
        let mut params = CallToolRequestParams::new(self.name.clone());
        params.arguments = call.args().as_object().cloned();
        let mut request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
        request.get_meta_mut().insert(KEY_IN_META.into(), call.idempotency_key().into());
        let listening = Arc::new(call.clone());
        request.extensions_mut().insert(Listener(Arc::downgrade(&listening)));

        let answer = connection.ask(request, call.cancelled()).await?;
        match (answer["resultType"].as_str(), answer["taskId"].as_str()) {
            (None | Some("complete"), None) => content::output(answer),
            (Some("task"), Some(id)) => {
                call.set_memo(TASK_MEMO, id).await.map_err(unstored)?;
                follow(Task { connection, call, id: id.into() }).await
            }
            // A `requestState` to resume from means that the server may have done part of the work.
            (Some("input_required"), _) if answer["requestState"].is_string() => {
                Err(RequestFailure::Unclear("it stopped halfway for input, which relane cannot give".into()))
            }
            (Some("input_required"), _) => {
                Err(RequestFailure::Refused("it needs input, which relane cannot give".into()))
            }
            _ => Err(RequestFailure::Unclear("its answer is no tool result".into())),
        }
    }

    async fn fetch(&self, call: &Invocation) -> Result<Option<Output>, RequestFailure> {
        // Without a task id nothing is proven: the request may have been served, and its answer lost.
        let Some(id) = call.memo::<String>(TASK_MEMO).await.map_err(unstored)? else { return Ok(None) };
        let cancelled = call.memo::<String>(CANCELLED_MEMO).await.map_err(unstored)?;
        let limit = if cancelled.as_ref() == Some(&id) { TASK_CANCEL_TIMEOUT } else { TASK_PROBE_TIMEOUT };
        let connection = self.reconnector.connection().await.map_err(RequestFailure::Lost)?;
        let task = Task { connection: &connection, call, id };
        let outcome = timeout(limit, task.outcome()).await;
        outcome.map_err(|_| RequestFailure::Unclear(format!("task {:?} has not ended", task.id)))?.map(Some)
    }

    fn conclude(&self, call: &Invocation, failure: RequestFailure) -> Result<Output, ToolError> {
        let message = self.describe(&failure);
        // A certain failure is an `Ok`, because an `Err` is not taken as the result after a timeout or a cancel.
        match failure {
            RequestFailure::Undelivered(_) if call.attempt() > 1 => {
                Ok(Output::error(format!("The call was interrupted, and could not be sent again. {message}")))
            }
            RequestFailure::Undelivered(_) => {
                Ok(Output::error(format!("The call was not delivered. {message}")))
            }
            RequestFailure::Shortage(_) => Err(ToolError::shortage(message)),
            RequestFailure::Refused(_) => Ok(Output::error(message)),
            RequestFailure::Unclear(_) if self.spec.replay == Replay::Safe => Err(ToolError::new(message)),
            RequestFailure::Unclear(_) | RequestFailure::Lost(_) | RequestFailure::Dropped(_) => {
                Err(ToolError::lost_connection(message))
            }
        }
    }

    fn describe(&self, failure: &RequestFailure) -> String {
        let settings = self.reconnector.settings();
        format!("MCP server {:?}: {}", settings.name, settings.quote(&failure.to_string()))
    }
}

async fn follow(task: Task<'_>) -> Result<Output, RequestFailure> {
    tokio::select! {
        biased;
        outcome = task.outcome() => outcome,
        () = task.call.cancelled() => {
            let _ = tokio::join!(task.call.set_memo(CANCELLED_MEMO, &task.id), task.cancel());
            // The task may have ended before the cancel reached it.
            task.outcome().await
        }
    }
}

fn unstored(error: crate::Error) -> RequestFailure {
    RequestFailure::Lost(format!("its task's id cannot be kept: {error}"))
}

#[async_trait::async_trait]
impl Tool for McpTool {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, call: Invocation) -> Result<Output, ToolError> {
        call.wait_out_shortage(|| async {
            self.attempt(&call).await.or_else(|failure| self.conclude(&call, failure))
        })
        .await
    }

    /// Never "did not happen": the protocol has no answer that would prove it.
    async fn probe(&self, call: Invocation) -> Finding {
        match self.fetch(&call).await {
            Ok(Some(output)) => Finding::Happened(output),
            Ok(None) => Finding::CannotTell,
            Err(failure) => Finding::Failed(self.describe(&failure)),
        }
    }
}
