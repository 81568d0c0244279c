use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::parse;
use crate::server::{Desk, Problem};
use crate::{Batch, Capability, Mode, Prompt, Rejection, RunId};

type Stored = Result<(StatusCode, Json<Accepted>), Problem>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// Approve the run's calls, except repeats of unknown ones.
    #[serde(default)]
    yes: bool,
    /// Narrow what the run may do.
    #[serde(default)]
    capability: Capability,
}

/// The run is on stable storage.
#[derive(Serialize, JsonSchema)]
pub(super) struct Accepted {
    lane: String,
    run: RunId,
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it describes what `Batch::from_json` reads")]
pub(super) enum BatchBody {
    Batch {
        mode: Option<Mode>,
        calls: Vec<CallBody>,
    },
    Calls(Vec<CallBody>),
    /// An assistant message or a whole response, from OpenAI or Anthropic.
    Response(Map<String, Value>),
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it describes what `Batch::from_json` reads")]
pub(super) struct CallBody {
    /// Your own id, which the result echoes.
    id: Option<String>,
    tool: String,
    args: Option<Map<String, Value>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct MessageBody {
    text: String,
    agent: Option<String>,
    delivery: Option<Delivery>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Delivery {
    /// A run of its own. This is the default.
    FollowUp,
    /// To the agent at work, before its next request. If none is, a run of its own.
    Steer,
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>, Rejection> {
    let key = headers.get("idempotency-key").map(|key| str::from_utf8(key.as_bytes()));
    key.transpose().map_err(|_| Rejection::Invalid("the Idempotency-Key is not UTF-8".into()))
}

pub(super) async fn submit_batch(
    Extension(desk): Extension<Desk>,
    Path(lane): Path<String>,
    Query(options): Query<Options>,
    headers: HeaderMap,
    body: String,
) -> Stored {
    let handle = desk.as_owner()?.lane(&lane)?;
    let (batch, _memory) = Batch::parse(body.trim_start_matches('\u{feff}'))?;
    let batch = batch.with_capability(options.capability);
    let batch = idempotency_key(&headers)?.into_iter().fold(batch, Batch::with_key);
    let run = handle.submit(if options.yes { batch.preapproved() } else { batch }).await?;
    Ok((StatusCode::ACCEPTED, Json(Accepted { lane, run })))
}

pub(super) async fn send_message(
    Extension(desk): Extension<Desk>,
    Path(lane): Path<String>,
    Query(options): Query<Options>,
    headers: HeaderMap,
    body: String,
) -> Stored {
    let (handle, MessageBody { text, agent, delivery }) = (desk.as_owner()?.lane(&lane)?, parse(&body)?);
    let prompt =
        agent.into_iter().fold(Prompt::new(text).with_capability(options.capability), Prompt::with_agent);
    let prompt = idempotency_key(&headers)?.into_iter().fold(prompt, Prompt::with_key);
    let prompt = if delivery == Some(Delivery::Steer) { prompt.steering() } else { prompt };
    let run = handle.send(if options.yes { prompt.preapproved() } else { prompt }).await?;
    Ok((StatusCode::ACCEPTED, Json(Accepted { lane, run })))
}
