//! Submitting batches and prompts.

use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request, rejection::StringRejection};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::server::Problem;
use crate::server::extract::Body;
use crate::server::openapi::{Describe, Route};
use crate::service::operations::submit::{BatchJson, RunInput, Submit};
use crate::service::{Session, Writer};
use crate::{Capability, Mode, Prompt, Rejection, RunId};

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

impl IntoResponse for Accepted {
    fn into_response(self) -> Response {
        (StatusCode::ACCEPTED, Json(self)).into_response()
    }
}

impl Describe for Accepted {
    fn describe(route: &mut Route<'_>) {
        route.gives::<Self>(StatusCode::ACCEPTED.as_u16());
    }
}

impl<S: Send + Sync> FromRequest<S> for BatchJson {
    type Rejection = StringRejection;

    async fn from_request(request: Request, state: &S) -> Result<Self, StringRejection> {
        let mut text = String::from_request(request, state).await?;
        text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
        Ok(Self::new(text))
    }
}

impl Describe for BatchJson {
    fn describe(route: &mut Route<'_>) {
        route.body::<BatchBody>(true);
    }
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

/// Who submits, and with which idempotency key. A viewer is refused before the body is read.
pub(super) struct Submitter {
    session: Session,
    key: Option<String>,
    traceparent: Option<crate::record::TraceParent>,
}

impl<S: Send + Sync> FromRequestParts<S> for Submitter {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let session = Extension::<Session>::from_request_parts(parts, state).await;
        let Extension(session) = session.map_err(|missing| Problem::new(missing.status(), missing))?;
        session.require::<Writer>()?;
        let key = parts.headers.get("idempotency-key").map(|key| String::from_utf8(key.as_bytes().into()));
        let key =
            key.transpose().map_err(|_| Rejection::Invalid("the Idempotency-Key is not UTF-8".into()))?;
        let traceparent =
            parts.headers.get("traceparent").and_then(|header| header.to_str().ok()?.parse().ok());
        Ok(Self { session, key, traceparent })
    }
}

impl Describe for Submitter {
    fn describe(route: &mut Route<'_>) {
        route.header(
            "Idempotency-Key",
            "The same key again in this lane gives the same run. With other content it gives a 409.",
        );
        route.header("traceparent", "The W3C trace that the run belongs to. A malformed one is ignored.");
    }
}

impl Submitter {
    async fn submit(self, lane: String, input: RunInput, options: Options) -> Result<Accepted, Problem> {
        let Options { yes: preapproved, capability } = options;
        let submit = Submit {
            lane: lane.clone(),
            input,
            key: self.key,
            preapproved,
            capability,
            traceparent: self.traceparent,
            is_watched: false,
        };
        Ok(Accepted { lane, run: self.session.call(submit).await?.run })
    }
}

pub(super) async fn submit_batch(
    Path(lane): Path<String>,
    submitter: Submitter,
    Query(options): Query<Options>,
    batch: BatchJson,
) -> Result<Accepted, Problem> {
    submitter.submit(lane, RunInput::Batch(batch), options).await
}

pub(super) async fn send_message(
    Path(lane): Path<String>,
    submitter: Submitter,
    Query(options): Query<Options>,
    Body(MessageBody { text, agent, delivery }): Body<MessageBody>,
) -> Result<Accepted, Problem> {
    let mut prompt = Prompt::new(text);
    if let Some(agent) = agent {
        prompt = prompt.with_agent(agent);
    }
    if delivery == Some(Delivery::Steer) {
        prompt = prompt.steering();
    }
    submitter.submit(lane, RunInput::Prompt(prompt), options).await
}
