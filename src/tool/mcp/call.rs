//! One tool of a server: its attempt, and its probe.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{CallToolRequest, CallToolRequestParams, ClientRequest, GetExtensions, GetMeta};
use tokio::time::{Instant, sleep, timeout};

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

/// How long the server of a task may be out of reach before the task counts as lost.
const TASK_OUTAGE: Duration = Duration::from_secs(60);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

/// How a server answers a call.
enum Answer {
    Result(Output),
    Task(String),
}

pub(super) struct McpTool {
    pub(super) spec: ToolSpec,
    /// The tool's name on the server, without our prefix.
    pub(super) name: String,
    pub(super) reconnector: Arc<Reconnector>,
}

impl McpTool {
    async fn attempt(&self, call: &Invocation) -> Result<Output, RequestFailure> {
        match self.begin(call).await? {
            Answer::Result(output) => Ok(output),
            Answer::Task(id) => {
                // The memo is for the probe and later attempts, since a handle ends with its attempt.
                tokio::try_join!(call.detach(&id), call.set_memo(TASK_MEMO, &id)).map_err(unstored)?;
                self.follow_through_outages(call, &id).await
            }
        }
    }

    async fn follow_through_outages(&self, call: &Invocation, id: &str) -> Result<Output, RequestFailure> {
        let mut reached_at = Instant::now();
        loop {
            let followed = match self.reconnector.connection().await {
                Ok(connection) => {
                    follow(Task { connection: &connection, call, id: id.into() }, &mut reached_at).await
                }
                Err(why) => Err(RequestFailure::Lost(why)),
            };
            let is_lost = matches!(followed, Err(RequestFailure::Lost(_) | RequestFailure::Dropped(_)));
            if !is_lost || call.is_told_to_stop() || reached_at.elapsed() > TASK_OUTAGE {
                return followed;
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn begin(&self, call: &Invocation) -> Result<Answer, RequestFailure> {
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
                TaskStatus::Working(_) => return Ok(Answer::Task(task.id)),
                TaskStatus::Ended(output) => return Ok(Answer::Result(output)),
                TaskStatus::Abandoned(_) => {}
            }
        }
        self.send(&connection, call).await
    }

    async fn send(&self, connection: &Connection, call: &Invocation) -> Result<Answer, RequestFailure> {
        let mut params = CallToolRequestParams::new(self.name.clone());
        params.arguments = call.args().as_object().cloned();
        let mut request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
        request.get_meta_mut().insert(KEY_IN_META.into(), call.idempotency_key().into());
        if let Some(parent) = call.traceparent() {
            request.get_meta_mut().insert("traceparent".into(), parent.into());
        }
        let listening = Arc::new(call.clone());
        request.extensions_mut().insert(Listener(Arc::downgrade(&listening)));

        let answer = connection.ask(request, call.cancelled()).await?;
        match (answer["resultType"].as_str(), answer["taskId"].as_str()) {
            (None | Some("complete"), None) => content::output_for(call, answer).map(Answer::Result),
            (Some("task"), Some(id)) => Ok(Answer::Task(id.into())),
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
        let outcome = timeout(limit, task.outcome(&mut Instant::now())).await;
        outcome.map_err(|_| RequestFailure::Unclear(format!("task {:?} has not ended", task.id)))?.map(Some)
    }

    fn conclude(&self, failure: RequestFailure) -> Result<Output, ToolError> {
        let message = self.describe(&failure);
        // A certain failure is an `Ok`, because an `Err` is not taken as the result after a timeout or a cancel.
        match failure {
            RequestFailure::Undelivered(_) => Err(ToolError::undelivered(message, None)),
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

async fn follow(task: Task<'_>, reached_at: &mut Instant) -> Result<Output, RequestFailure> {
    tokio::select! {
        biased;
        outcome = task.outcome(reached_at) => outcome,
        () = task.call.cancelled() => {
            let _ = tokio::join!(task.call.set_memo(CANCELLED_MEMO, &task.id), task.cancel());
            // The task may have ended before the cancel reached it.
            task.outcome(&mut Instant::now()).await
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
            self.attempt(&call).await.or_else(|failure| self.conclude(failure))
        })
        .await
    }

    async fn attach(&self, call: Invocation, task: &str) -> Result<Output, ToolError> {
        let followed = self.follow_through_outages(&call, task).await;
        followed.map_err(|failure| ToolError::lost_connection(self.describe(&failure)))
    }

    async fn reach(&self) -> Result<(), String> {
        let reached = self.reconnector.reach().await;
        reached.map(drop).map_err(|why| format!("MCP server {:?}: {why}", self.reconnector.settings().name))
    }

    fn why_away(&self) -> Option<String> {
        let why = self.reconnector.last_failure()?;
        Some(format!("MCP server {:?}: {why}", self.reconnector.settings().name))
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
