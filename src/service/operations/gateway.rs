//! What the MCP gateway asks for on behalf of its clients.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::sleep;

use super::{Items, LaneRun, LaneView, Operation, Reader, Result, ServedTools, ToolUse, Writer, mcp_shapes};
use crate::config::WrappedServer;
use crate::record::json::Fingerprint;
use crate::service::ServiceError;
use crate::{
    Batch, Call, CallId, CallReport, Need, Pending, Rejection, RunReport, RunStatus, Timestamp, Update,
};

/// How much of a call's output goes into one report of progress.
const PROGRESS_CHARS: usize = 200;

/// None for the configured tools.
pub(crate) type Wrapped = Option<Arc<WrappedServer>>;

/// Lists the tools, once the list's digest is other than `known`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DescribeServer {
    pub(crate) wrapped: Wrapped,
    pub(crate) known: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Description {
    pub(crate) tools: Vec<Value>,
    pub(crate) digest: String,
    /// Why the wrapped server could not be started.
    pub(crate) away: Option<String>,
}

impl Operation for DescribeServer {
    type Access = Reader;
    type Item = ();
    type Output = Description;

    const TOOL_USE: ToolUse = ToolUse::Starts;
    const CREATES_STORE: bool = true;

    fn is_repeatable(&self) -> bool {
        true
    }

    fn waits(&self) -> bool {
        self.known.is_some()
    }

    async fn run(self, reader: Reader, items: Items<'_, Self>) -> Result<Description> {
        loop {
            let served = reader.served_tools(self.wrapped.as_ref()).await?;
            let away = served.why_away().map(String::from);
            if away.is_none() {
                reader.resume_calls_of(&served).await?;
            }
            let tools =
                Vec::from_iter(served.all().into_iter().map(|(name, spec)| mcp_shapes::tool(name, spec)));
            let digest = Fingerprint::default().value(&tools.clone().into()).finish();
            if self.known.as_ref() != Some(&digest) {
                return Ok(Description { tools, digest, away });
            }
            tokio::select! {
                changed = served.changed() => changed?,
                () = items.closed() => return Err(ServiceError::CallerGone),
            }
        }
    }
}

/// Passes a request about resources or prompts on to the wrapped server. Without one, gives the server's capabilities
/// and instructions. The output is its result, or its error.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Relay {
    pub(crate) wrapped: Wrapped,
    pub(crate) request: Option<Value>,
}

impl Operation for Relay {
    type Access = Reader;
    type Item = ();
    type Output = Option<std::result::Result<Value, Value>>;

    const TOOL_USE: ToolUse = ToolUse::Starts;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, _: Items<'_, Self>) -> Result<Self::Output> {
        Ok(reader.served_tools(self.wrapped.as_ref()).await?.relay(self.request).await)
    }
}

/// Stores a client's call as a run, unless the same request has a run whose result was not delivered.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BeginCall {
    pub(crate) wrapped: Wrapped,
    pub(crate) name: String,
    pub(crate) args: Value,
    pub(crate) traceparent: Option<crate::record::TraceParent>,
}

impl Operation for BeginCall {
    type Access = Writer;
    type Item = ();
    type Output = LaneRun;

    const TOOL_USE: ToolUse = ToolUse::Starts;
    const CREATES_STORE: bool = true;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, writer: Writer, _: Items<'_, Self>) -> Result<LaneRun> {
        let served = writer.served_tools(self.wrapped.as_ref()).await?;
        let tool = served.find(&self.name)?;
        let (request, lane) = served.place(&tool, &self.name, &self.args);
        let (lane, asks) = (writer.lane(&lane)?, served.asks_for_approval(&tool, &self.name));
        let batch = Batch::parallel([Call::new(tool, self.args)]).within(self.traceparent);
        // A client has its own prompts for approval.
        let batch = if asks { batch } else { batch.preapproved() };
        Ok(LaneRun::new(&lane, writer.control(&lane).submit_or_join(batch, request).await?))
    }
}

/// Waits for a call that [`BeginCall`] has stored. The items are the last lines of its output so far.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AwaitCall {
    pub(crate) wrapped: Wrapped,
    pub(crate) run: LaneRun,
    pub(crate) at_most: Option<Duration>,
    pub(crate) with_progress: bool,
    /// Whether to come back when the call needs an approval that the client could give.
    pub(crate) may_ask: bool,
    pub(crate) may_withdraw: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum CallStatus {
    Ended {
        result: Value,
        at: Timestamp,
    },
    /// A person must settle it outside the protocol. This error result says how.
    Stuck {
        result: Value,
    },
    NeedsApproval {
        call: CallId,
        question: String,
    },
    /// It was withdrawn before it ran, and the request is to be made again.
    Withdrawn,
    Working {
        status: String,
    },
}

impl Operation for AwaitCall {
    type Access = Writer;
    type Item = String;
    type Output = CallStatus;

    const TOOL_USE: ToolUse = ToolUse::Starts;

    fn is_repeatable(&self) -> bool {
        true
    }

    fn waits(&self) -> bool {
        true
    }

    async fn run(self, writer: Writer, items: Items<'_, Self>) -> Result<CallStatus> {
        let lane = lane_of(&writer, &writer.served_tools(self.wrapped.as_ref()).await?, &self.run)?;
        // The run may have been stored by an earlier host.
        writer.control(&lane).resume().await?;
        tokio::select! {
            biased;
            standing = self.follow(&writer, &lane, items) => standing,
            () = sleep(self.at_most.unwrap_or_default()), if self.at_most.is_some() => {
                Ok(self.status_of(lane.report(self.run.run).await?))
            }
        }
    }
}

impl AwaitCall {
    async fn follow(&self, writer: &Writer, lane: &LaneView, items: Items<'_, Self>) -> Result<CallStatus> {
        let mut updates = None;
        if self.with_progress {
            updates = Some(lane.subscribe(lane.first_seq(self.run.run).await?).await?);
        }
        loop {
            let mut resting = std::pin::pin!(lane.wait(self.run.run));
            let report = loop {
                tokio::select! {
                    biased;
                    Some(update) = async { Some(updates.as_mut()?.next().await) } => {
                        if let Update::Progress { output, .. } = update? {
                            items.send(last_line(&output.to_text())).await?;
                        }
                    }
                    report = &mut resting => break report?,
                    () = items.closed() => return Err(ServiceError::CallerGone),
                }
            };
            if self.may_withdraw && writer.withdraw_settled_repeat(lane, &report).await? {
                writer.control(lane).set_delivered(report.run, true).await?;
                return Ok(CallStatus::Withdrawn);
            }
            if report.status == RunStatus::Queued
                && let Some(Pending { call, .. }) = lane.own_pending().await?.first()
            {
                let why = format!(
                    "This has not run yet: it is behind call {call}, which waits in `relane pending`. The same request gives its result later."
                );
                return Ok(CallStatus::Stuck { result: mcp_shapes::error(why) });
            }
            let last_seq = report.last_seq;
            match self.status_of(report) {
                CallStatus::Working { status } => items.send(status).await?,
                standing => return Ok(standing),
            }
            // It waits for a person or for a deferred result, either of which makes an event.
            let mut later = lane.subscribe(last_seq).await?;
            tokio::select! {
                update = later.next() => drop(update?),
                () = items.closed() => return Err(ServiceError::CallerGone),
            }
        }
    }

    fn status_of(&self, mut report: RunReport) -> CallStatus {
        let stuck = |text| CallStatus::Stuck { result: mcp_shapes::error(text) };
        if report.status.has_ended() {
            let call = report.results.pop();
            let at = call.as_ref().and_then(|call| call.finished_at).unwrap_or_else(Timestamp::now);
            let result = call.map_or_else(
                || mcp_shapes::error(format!("The call was {}.", report.status)),
                mcp_shapes::result,
            );
            return CallStatus::Ended { result, at };
        }
        if report.held {
            return stuck(format!(
                "This has not run: lane {} is held until a person releases it.",
                report.lane
            ));
        }
        let mut calls = report.results.iter().flat_map(CallReport::with_nested);
        let Some(waiting) =
            calls.find(|call| call.needs.is_some() || call.waits_for.is_some() || call.deferred)
        else {
            return CallStatus::Working { status: format!("It is {}.", report.status) };
        };
        let CallReport { call, tool, args, .. } = waiting;
        let status = match (waiting.needs, waiting.repeats, &waiting.waits_for) {
            (Some(Need::Resolution), ..) => {
                return stuck(format!(
                    "Call {call} was interrupted, and its outcome is unknown. A person must check whether it took \
                     effect, and say so with `relane resolve {call}`. The same request then gives its result."
                ));
            }
            (Some(_), Some(earlier), _) => {
                return stuck(format!(
                    "This has not run: it repeats call {earlier}, which was interrupted and may have taken effect. A \
                     person must check that, and say so with `relane resolve {earlier}`. `relane approve {call}` runs \
                     this as a second call, and `relane deny {call}` drops it. Afterwards, send the same request."
                ));
            }
            (Some(_), ..) if self.may_ask => {
                let tool = tool
                    .split_once("__")
                    .filter(|_| self.wrapped.is_some())
                    .map_or(&**tool, |(_, name)| name);
                return CallStatus::NeedsApproval {
                    call: *call,
                    question: format!("Run {tool} with {args}?"),
                };
            }
            (Some(_), ..) => format!("It waits for `relane approve {call}`."),
            (.., Some(wait)) => format!("It waits for {wait}."),
            _ => "It waits for its result.".into(),
        };
        CallStatus::Working { status }
    }
}

fn last_line(text: &str) -> String {
    text.trim_end().lines().next_back().unwrap_or_default().chars().take(PROGRESS_CHARS).collect()
}

/// A task's id comes from the client, and may name any run.
fn lane_of(reader: &Reader, served: &ServedTools, run: &LaneRun) -> Result<LaneView> {
    match served.has_lane(&run.lane) {
        true => Ok(reader.lane(&run.lane)?),
        false => Err(Rejection::NoSuchLane(run.lane.clone()).into()),
    }
}

/// Records that a client has the result of a call, or has not after all.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SetDelivered {
    pub(crate) run: LaneRun,
    pub(crate) delivered: bool,
}

impl Operation for SetDelivered {
    type Access = Writer;
    type Item = ();
    type Output = ();

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, writer: Writer, _: Items<'_, Self>) -> Result<()> {
        let lane = writer.lane(&self.run.lane)?;
        Ok(writer.control(&lane).set_delivered(self.run.run, self.delivered).await?)
    }
}
