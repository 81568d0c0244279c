//! A model that gives queued replies, and refuses a request that a real one would.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::rig::{Rig, World, settle};
use crate::model::*;
use crate::sync::Lock;
use crate::*;

#[derive(Clone)]
pub(super) enum Reply {
    Respond(Response),
    Fail(ModelError),
    /// Streams these pieces over a second, and then does as the inner reply.
    Stream(Vec<String>, Box<Reply>),
    Hang,
}

pub(super) fn say(text: &str) -> Reply {
    Reply::Respond(Response::new([Part::text(text)]).with_usage(Usage::new(10, 5)))
}

pub(super) fn use_tool(tool: &str, args: Value) -> Reply {
    Reply::Respond(Response::new([Part::Call(ToolCall::new(tool, args))]).with_usage(Usage::new(10, 5)))
}

pub(super) fn use_tools(tools: &[&str]) -> Reply {
    Reply::Respond(Response::new(tools.iter().map(|&tool| Part::Call(ToolCall::new(tool, json!({}))))))
}

/// That many turns, each with one call that differs from the others.
pub(super) fn busy_turns(tool: &str, turns: usize) -> impl Iterator<Item = Reply> {
    (0..turns).map(move |turn| use_tool(tool, json!({"turn": turn})))
}

/// Clones share their replies and requests. With no reply left, it says "done".
#[derive(Clone, Default)]
pub(super) struct Puppet {
    replies: Arc<Lock<VecDeque<Reply>>>,
    requests: Arc<Lock<Vec<Request>>>,
    pub(super) window: Option<u64>,
}

impl Puppet {
    pub(super) fn new(replies: impl IntoIterator<Item = Reply>) -> Self {
        Self { replies: Arc::new(replies.into_iter().collect::<VecDeque<_>>().into()), ..Self::default() }
    }

    /// An executor with this model, the agent that `agent` makes, and the tools `a`, `b` and `safe`.
    pub(super) async fn rig(&self, agent: impl Fn(Agent) -> Agent + 'static) -> Rig {
        self.rig_with(agent, |relane, _| relane).await
    }

    pub(super) async fn rig_with(
        &self,
        agent: impl Fn(Agent) -> Agent + 'static,
        more: impl Fn(Builder, &World) -> Builder + 'static,
    ) -> Rig {
        let model = self.clone();
        Rig::new(move |relane, world| {
            let relane =
                relane.tool(world.tool("a")).tool(world.tool("b")).tool(world.tool("safe").read_only());
            more(relane.model("default", model.clone()).agent(agent(Agent::new("default"))), world)
        })
        .await
    }

    pub(super) fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }

    /// The messages of the last request, a line each.
    pub(super) fn last_seen(&self) -> Vec<String> {
        lines(self.requests.lock().last().unwrap())
    }
}

pub(super) fn lines(request: &Request) -> Vec<String> {
    let part = |part: &Part| match part {
        Part::Text { text } => text.clone(),
        Part::Call(call) => format!("call {}", call.tool),
        Part::Opaque(opaque) => format!("opaque {}", opaque.data),
    };
    let line = |message: &Message| match message {
        Message::User { text } => format!("user: {text}"),
        Message::Assistant { parts } => {
            format!("model: {}", Vec::from_iter(parts.iter().map(part)).join(", "))
        }
        Message::Tool { results } => format!(
            "tool: {}",
            Vec::from_iter(results.iter().map(|result| result.output.to_text())).join(", ")
        ),
    };
    request.messages.iter().map(line).collect()
}

pub(super) fn check_request(request: &Request) -> Result<(), &'static str> {
    let (mut ids, mut unanswered) = (BTreeSet::new(), Vec::new());
    for message in request.messages.iter() {
        let answered: Vec<&str> = match message {
            Message::Tool { results } if results.is_empty() => return Err("a message of no results"),
            Message::Tool { results } => results.iter().map(|result| result.id.as_str()).collect(),
            _ => Vec::new(),
        };
        if answered != std::mem::take(&mut unanswered) {
            return Err("calls and results do not pair up");
        }
        match message {
            Message::User { text } if text.trim().is_empty() => return Err("an empty message"),
            Message::Assistant { parts } if parts.iter().all(|part| matches!(part, Part::Opaque(_))) => {
                return Err("an empty response");
            }
            Message::Assistant { parts }
                if parts.iter().filter_map(Part::as_text).any(|text| text.trim().is_empty()) =>
            {
                return Err("an empty block");
            }
            Message::Assistant { parts } => {
                unanswered.extend(parts.iter().filter_map(Part::as_call).map(|call| call.id.as_str()))
            }
            _ => {}
        }
        if !unanswered.iter().all(|id| !id.is_empty() && !id.contains(' ') && ids.insert(*id)) {
            return Err("an illegal or repeated id");
        }
    }
    match (request.messages.first(), request.messages.last()) {
        (Some(Message::User { .. }), Some(Message::User { .. } | Message::Tool { .. })) => Ok(()),
        _ => Err("it starts or ends with the wrong kind of message"),
    }
}

#[async_trait]
impl Model for Puppet {
    async fn sample(&self, request: Request, stream: TextStream) -> Result<Response, ModelError> {
        check_request(&request).map_err(ModelError::terminal)?;
        self.requests.lock().push(request);
        let mut reply = self.replies.lock().pop_front().unwrap_or(say("done"));
        loop {
            reply = match reply {
                Reply::Respond(response) => return Ok(response),
                Reply::Fail(error) => return Err(error),
                Reply::Hang => return std::future::pending().await,
                Reply::Stream(pieces, then) => {
                    for tenth in pieces.chunks(pieces.len().div_ceil(10)) {
                        tenth.iter().for_each(|piece| stream.push(piece));
                        tokio::time::sleep(Duration::from_millis(105)).await;
                    }
                    *then
                }
            };
        }
    }

    fn context_window(&self) -> Option<u64> {
        self.window
    }
}

impl Rig {
    pub(super) async fn ask(&self, text: &str) -> RunReport {
        let report = self.lane.ask(Prompt::new(text)).await.unwrap();
        settle().await;
        report
    }

    /// Sends a prompt with these gates closed, and lets it get as far as it soon can.
    pub(super) async fn begin(&self, text: &str, closed: &[&str]) -> RunId {
        self.world.close(closed);
        let run = self.lane.send(Prompt::new(text)).await.unwrap();
        settle().await;
        run
    }

    pub(super) async fn events(&self) -> Vec<Event> {
        self.lane.events(0, usize::MAX).await.unwrap()
    }

    /// How many events of this type the journal has.
    pub(super) async fn count(&self, kind: &str) -> usize {
        self.events().await.iter().filter(|event| json!(event)["type"] == kind).count()
    }
}

pub(super) fn failure(report: &RunReport) -> String {
    report.failure.as_ref().map_or(format!("no failure: {}", report.status), |failure| {
        format!("{} {}", failure.kind, failure.cause)
    })
}
