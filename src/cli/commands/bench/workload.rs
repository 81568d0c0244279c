//! An instant model that asks for batches of instant calls, and checks what it is told of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::agent::{self, KeepMessages};
use crate::cli::args::Bench;
use crate::model::tokens::weight_of_output;
use crate::model::{Message, Model, ModelError, Part, Request, Response, TextStream, ToolCall};
use crate::sync::Lock;
use crate::{Agent, Approval, Bounds, Builder, Invocation, Output, Relane, tool};

/// With its key and punctuation, 100 bytes of arguments.
const ARGUMENT_CHARS: u32 = 88;
/// A result may be cut to fit its request, but never below this.
const UNCUT_BYTES: u32 = 800;

#[derive(Deserialize, JsonSchema)]
struct Noop {
    #[expect(dead_code, reason = "it is there to be validated and stored")]
    text: String,
}

pub(super) struct Workload {
    shape: Bench,
    /// When each lane last sent the model a request, keyed by the lane's prompt.
    asked_at: Lock<HashMap<Arc<str>, Instant>>,
    /// The latency of each turn whose results all reached the model.
    pub(super) latencies: Lock<Vec<Duration>>,
}

impl Workload {
    pub(super) fn new(shape: Bench) -> Arc<Self> {
        Arc::new(Self { shape, asked_at: Lock::default(), latencies: Lock::default() })
    }

    pub(super) fn builder(self: &Arc<Self>) -> Builder {
        let Bench { turns, result_bytes, compact_at, .. } = self.shape;
        let noop =
            tool(
                "noop",
                "",
                move |_: Noop, _: Invocation| async move { Ok(Output::text(noise(result_bytes))) },
            );
        let agent = Agent::new(agent::DEFAULT)
            .with_bounds(Bounds { steps: Some(u64::from(turns) + 1), ..Bounds::default() });
        let agent = compact_at
            .map(|messages| KeepMessages::new(messages as usize))
            .into_iter()
            .fold(agent, Agent::with_compaction);
        Relane::builder()
            .approval(Approval::Never)
            .tool(noop)
            .model(agent::DEFAULT, self.clone())
            .agent(agent)
    }

    fn has_all_results(&self, request: &Request) -> bool {
        let Some(Message::Tool { results }) = request.messages.last() else { return false };
        let least = self.shape.result_bytes.min(UNCUT_BYTES) as usize;
        let whole = results
            .iter()
            .filter(|result| !result.output.is_error && weight_of_output(&result.output) >= least);
        whole.count() == self.shape.width as usize
    }
}

#[async_trait::async_trait]
impl Model for Workload {
    async fn sample(&self, request: Request, _: TextStream) -> Result<Response, ModelError> {
        let asked_before = self.asked_at.lock().insert(request.prompt.clone(), Instant::now());
        if let Some(asked_before) = asked_before.filter(|_| self.has_all_results(&request)) {
            self.latencies.lock().push(asked_before.elapsed());
        }
        if request.step == self.shape.turns {
            return Ok(Response::new([Part::text("Done.")]));
        }
        Ok(Response::new((0..self.shape.width).map(|index| {
            let call = ToolCall::new("noop", json!({"text": noise(ARGUMENT_CHARS)}));
            Part::Call(call.with_id(format!("call-{}-{index}", request.step)))
        })))
    }
}

/// Random text, so that compression would gain little.
fn noise(chars: u32) -> String {
    let mut bytes = vec![0; (chars as usize * 3).div_ceil(4)];
    fastrand::fill(&mut bytes);
    let mut text = BASE64_STANDARD.encode(bytes);
    text.truncate(chars as usize);
    text
}
