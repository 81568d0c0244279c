//! Answering `tools/call`: with the result, a question for the person, or a task.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ClientResult, GetTaskResult, InputRequiredResult,
    ProgressNotificationParam, ServerRequest,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::delivery::Exchange;
use super::{Backend, Gateway, typed};
use crate::record::json::Fingerprint;
use crate::service::operations::LaneRun;
use crate::service::operations::decide::Decide;
use crate::service::operations::end_run::{Cancel, Runs};
use crate::service::operations::gateway::{AwaitCall, BeginCall, CallStatus};
use crate::{CallId, Decision, Timestamp, Verdict};

/// A call that takes longer becomes a task, if the client supports them.
const TASK_AFTER: Duration = Duration::from_secs(1);
const TASK_POLL_MS: u64 = 500;
/// Clients restart their timeout at each report of progress, so one is sent at least this often.
const PROGRESS_EVERY: Duration = Duration::from_secs(1);
const PROGRESS_BACKLOG: usize = 16;
/// The name of our question among a result's requests for input.
const APPROVAL: &str = "approval";

type Context = RequestContext<RoleServer>;

/// A stored call, with the hash under which its deliveries are recorded.
struct Begun {
    run: LaneRun,
    request: String,
}

impl Begun {
    /// It has all that is needed to find the call again, also after a restart.
    fn task_id(&self) -> String {
        format!("{}.{}.{}", self.run.run, self.request, self.run.lane)
    }

    fn of_task(id: &str) -> Result<Self, ErrorData> {
        let parse = || {
            let (run, rest) = id.split_once('.')?;
            let (request, lane) = rest.split_once('.').filter(|(_, lane)| lane.starts_with("mcp"))?;
            Some(Self { run: LaneRun { lane: lane.into(), run: run.parse().ok()? }, request: request.into() })
        };
        parse().ok_or_else(|| ErrorData::invalid_params("there is no such task", None))
    }

    fn task(&self, status: &str, message: Option<String>, updated: Timestamp) -> Value {
        json!({
            "taskId": self.task_id(),
            "status": status,
            "statusMessage": message,
            "createdAt": self.run.run.minted_at().to_string(),
            "lastUpdatedAt": updated.to_string(),
            "ttlMs": null,
            "pollIntervalMs": TASK_POLL_MS,
        })
    }
}

impl<B: Backend> Gateway<B> {
    pub(super) async fn answer_call(
        &self,
        request: CallToolRequestParams,
        context: &Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = BeginCall {
            wrapped: self.wrapped.clone(),
            name: request.name.into(),
            args: request.arguments.unwrap_or_default().into(),
            traceparent: context.meta.get("traceparent").and_then(|parent| parent.as_str()?.parse().ok()),
        };
        let (asked_at, begun) = (Timestamp::now(), self.begin(&call).await?);
        let replied =
            request.request_state.zip(request.input_responses.and_then(|mut all| all.remove(APPROVAL)));
        let (latest, news) = mpsc::channel(PROGRESS_BACKLOG);
        let answer = self.await_answer((&call, asked_at), begun, replied, context, latest);
        let (answer, ()) = context
            .ct
            .run_until_cancelled(futures_util::future::join(answer, send_progress(context, news)))
            .await
            .ok_or_else(|| {
                ErrorData::internal_error("the request was cancelled, and its call goes on", None)
            })?;
        answer.map_err(|error| {
            let why = format!("{}. The call is stored, and the same request gives its result", error.message);
            ErrorData::internal_error(why, None)
        })
    }

    async fn begin(&self, call: &BeginCall) -> Result<Begun, ErrorData> {
        let _storing = self.deliveries.storing.token();
        let request = Fingerprint::of_call(&call.name, &call.args)[..16].to_owned();
        self.deliveries.recorded(&request).await;
        Ok(Begun { run: self.backend.call(call.clone()).await?, request })
    }

    /// `replied` is the call that an earlier answer has asked about, and the person's reply.
    async fn await_answer(
        &self,
        (request, asked_at): (&BeginCall, Timestamp),
        mut begun: Begun,
        mut replied: Option<(String, Value)>,
        context: &Context,
        latest: mpsc::Sender<String>,
    ) -> Result<CallToolResponse, ErrorData> {
        let client = context.client_capabilities().unwrap_or_default();
        let is_modern = context.protocol_version().is_some_and(|version| !version.has_initialize());
        let shows_forms =
            client.elicitation.as_ref().is_some_and(|modes| modes.form.is_some() || modes.url.is_none());
        let mut waiting = AwaitCall {
            at_most: (is_modern && client.supports_tasks()).then_some(TASK_AFTER),
            with_progress: context.meta.get_progress_token().is_some(),
            may_ask: shows_forms && (is_modern || self.has_session),
            may_withdraw: true,
            ..self.look_at(&begun)
        };
        loop {
            let (call, question) =
                match self.backend.run(waiting.clone(), |line| _ = latest.try_send(line)).await? {
                    CallStatus::Withdrawn => {
                        begun = self.begin(request).await?;
                        waiting.run = begun.run.clone();
                        continue;
                    }
                    CallStatus::Ended { mut result, at } => {
                        if at < asked_at {
                            result["_meta"]["relane/ended-at"] = json!(at);
                        }
                        let result = CallToolResponse::Complete(typed(result)?);
                        self.note_answer(&begun, context);
                        return Ok(result);
                    }
                    CallStatus::Stuck { result } => return typed(result).map(CallToolResponse::Complete),
                    CallStatus::Working { status } => {
                        let mut task = begun.task("working", Some(status), Timestamp::now());
                        task["resultType"] = "task".into();
                        return typed(task).map(CallToolResponse::Task);
                    }
                    CallStatus::NeedsApproval { call, question } => (call, question),
                };
            let question = json!({
                "method": "elicitation/create",
                "params": {"mode": "form", "message": question, "requestedSchema": {"type": "object", "properties": {}}},
            });
            let reply = match replied.take().filter(|(asked_about, _)| *asked_about == call.to_string()) {
                Some((_, reply)) => Some(reply),
                None if is_modern => {
                    let questions = typed(json!({APPROVAL: question}))?;
                    let asking = InputRequiredResult::new(Some(questions), Some(call.to_string()));
                    return Ok(CallToolResponse::InputRequired(asking));
                }
                None => tokio::select! {
                    reply = ask(context, typed(question)?) => reply,
                    // Someone may decide in `pending` meanwhile.
                    _ = self.backend.call(AwaitCall { may_ask: false, ..waiting.clone() }) => continue,
                },
            };
            waiting.may_ask = self.decide(call, reply).await;
        }
    }

    /// Gives whether the reply has decided the call.
    async fn decide(&self, call: CallId, reply: Option<Value>) -> bool {
        let verdict = match reply.as_ref().and_then(|reply| reply["action"].as_str()) {
            Some("accept") => Verdict::Approve,
            Some("decline" | "cancel") => Verdict::Deny,
            _ => return false,
        };
        let decision = Decision::new(verdict, "the MCP client's user");
        self.backend.call(Decide { call, lane: None, decision }).await.is_ok()
    }

    fn look_at(&self, begun: &Begun) -> AwaitCall {
        let (wrapped, run) = (self.wrapped.clone(), begun.run.clone());
        AwaitCall {
            wrapped,
            run,
            at_most: Some(Duration::ZERO),
            with_progress: false,
            may_ask: false,
            may_withdraw: false,
        }
    }

    fn note_answer(&self, begun: &Begun, context: &Context) {
        let of_http = || context.extensions.get::<axum::http::request::Parts>()?.extensions.get();
        if let Some(exchange) = context.extensions.get::<Arc<Exchange>>().or_else(of_http) {
            self.deliveries.answering(exchange, &begun.request, begun.run.clone(), self.backend.clone());
        }
    }

    pub(super) async fn look_at_task(
        &self,
        id: &str,
        context: Option<&Context>,
    ) -> Result<GetTaskResult, ErrorData> {
        let begun = Begun::of_task(id)?;
        let (result, at) = match self.backend.call(self.look_at(&begun)).await? {
            CallStatus::Ended { result, at } => {
                context.into_iter().for_each(|context| self.note_answer(&begun, context));
                (result, at)
            }
            CallStatus::Stuck { result } => (result, Timestamp::now()),
            CallStatus::Withdrawn => return typed(begun.task("cancelled", None, Timestamp::now())),
            CallStatus::Working { status } | CallStatus::NeedsApproval { question: status, .. } => {
                return typed(begun.task("working", Some(status), Timestamp::now()));
            }
        };
        let mut task = begun.task("completed", None, at);
        task["result"] = result;
        typed(task)
    }

    /// Unlike a cancelled request, this is someone's wish to stop the work.
    pub(super) async fn cancel_task_run(&self, id: &str) -> Result<(), ErrorData> {
        self.look_at_task(id, None).await?;
        let LaneRun { lane, run } = Begun::of_task(id)?.run;
        self.backend.call(Cancel { lane, runs: Runs::One(run) }).await.map(drop)
    }
}

/// None if the client gives no reply.
async fn ask(context: &Context, question: ServerRequest) -> Option<Value> {
    context.peer.send_request(question).await.ok().map(|reply: ClientResult| json!(reply))
}

/// Goes on until the sender of `news` is dropped.
async fn send_progress(context: &Context, mut news: mpsc::Receiver<String>) {
    let Some(token) = context.meta.get_progress_token() else { return };
    let mut message = None;
    for count in 1u32.. {
        match timeout(PROGRESS_EVERY, news.recv()).await {
            Ok(None) => return,
            Ok(line) => message = line,
            Err(_) => {}
        }
        let mut progress = ProgressNotificationParam::new(token.clone(), count.into());
        progress.message = message.clone();
        let _ = context.peer.notify_progress(progress).await;
    }
}
