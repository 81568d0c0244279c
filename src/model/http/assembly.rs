//! What the protocols share in turning payloads into a response.

use serde_json::{Value, json};

use super::dialect::Dialect;
use super::failure::Failure;
use super::names::Names;
use crate::limits;
use crate::model::{Finish, Opaque, Request, Response, TextStream, ends};
use crate::record::weight;
use crate::strict_json;

/// What one exchange's encoding and assembly both need.
pub(super) struct Context<'a> {
    /// The model being asked, in the form of [`Opaque::provider`](crate::model::Opaque::provider).
    pub(super) provider: &'a str,
    pub(super) names: Names,
    pub(super) text: TextStream,
    pub(super) dialect: Dialect,
    pub(super) max_tokens: Option<u64>,
}

impl<'a> Context<'a> {
    /// A context that discards streamed text.
    pub(super) fn new(provider: &'a str, request: &Request) -> Self {
        Self {
            provider,
            names: Names::of(request),
            text: TextStream::new(|_| {}),
            dialect: Dialect::default(),
            max_tokens: None,
        }
    }

    /// The data of `opaque`, if it came from this model and the server has not since refused to take it back.
    pub(super) fn own<'o>(&self, opaque: &'o Opaque) -> Option<&'o Value> {
        (opaque.provider == self.provider && self.dialect.takes_back(opaque)).then_some(&opaque.data)
    }

    /// Wraps fields that belong to the next text part. The provider gets a suffix, so that relane 0.1.0 does not send
    /// them as a block of their own.
    pub(super) fn text_fields(&self, fields: Value) -> Opaque {
        Opaque::new(format!("{}{OF_TEXT}", self.provider), fields)
    }

    pub(super) fn own_text_fields<'o>(&self, opaque: &'o Opaque) -> Option<&'o Value> {
        let is_own = opaque.provider.strip_suffix(OF_TEXT) == Some(self.provider);
        (is_own && self.dialect.takes_back(opaque)).then_some(&opaque.data)
    }
}

const OF_TEXT: &str = "#text";

/// How one event of a stream changed the response.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum EventProgress {
    Idle,
    Grew,
    Ended,
}

/// A response that is being assembled from a stream or a body.
pub(super) trait Assembly: Default + Send {
    /// Takes the data of one event of a stream.
    fn event(&mut self, data: &str, context: &Context) -> Result<EventProgress, Failure>;

    /// Takes a body that was not streamed.
    fn whole(&mut self, body: &str, context: &Context) -> Result<(), Failure>;

    /// Whether the model has said why it stopped, after which only usage can be missing.
    fn has_stopped(&self) -> bool;

    /// Whether the server wants the response sent back, to go on with it.
    fn is_paused(&self) -> bool {
        false
    }

    fn finish(self, context: &Context) -> Result<Response, Failure>;
}

/// Parses a body or an event, and fails if it reports an error.
pub(super) fn payload(text: &str, context: &Context) -> Result<Value, Failure> {
    // Parse strictly only if there may be arguments, the one place where a repeated key or rounded number does harm.
    parse(text, context, || text.contains("\"input\"") || text.contains("\"arguments\""))
}

/// Like `payload`, for a protocol whose arguments are always a string, which is parsed separately.
pub(super) fn payload_without_arguments(text: &str, context: &Context) -> Result<Value, Failure> {
    parse(text, context, || false)
}

fn parse(text: &str, context: &Context, must_be_exact: impl Fn() -> bool) -> Result<Value, Failure> {
    if weight::text_is_over(text.as_bytes(), limits::MESSAGE_WEIGHT) {
        return Err(Failure::terminal(format!("the response {}", weight::too_heavy(limits::MESSAGE_WEIGHT))));
    }
    let value = strict_json::parse(text).or_else(|why| match serde_json::from_str(text) {
        Ok(value) if !must_be_exact() => Ok(value),
        _ => Err(Failure::retryable(format!("the response cannot be read ({why}): {text}"))),
    })?;
    let first = value.get(0).unwrap_or(&value);
    if !first["error"].is_null() || first["type"] == "error" || first["object"] == "error" {
        return Err(Failure::of_payload(first, &context.names));
    }
    Ok(value)
}

/// Parses a call's arguments. Text that is not JSON stays a string, which no tool accepts: repairing it could change
/// the call's effect.
pub(super) fn arguments(raw: String, finish: Finish) -> Value {
    if raw.trim().is_empty() && finish == Finish::Complete {
        return json!({});
    }
    strict_json::parse(&raw).unwrap_or(Value::String(raw))
}

/// A field's text. Servers use a missing field, `null` and `""` alike.
pub(super) fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items_of(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// Classifies the server's finish reason. An unknown reason is a retryable failure.
pub(super) fn finish_of(reason: &str) -> Result<Finish, Failure> {
    ends::finish_of(reason).ok_or_else(|| {
        Failure::retryable(format!("the response ended with {reason:?}, which is no good end"))
    })
}

pub(super) fn cut_short() -> Failure {
    Failure::retryable("the response ended before the model had finished")
}

pub(super) fn promised_calls() -> Failure {
    Failure::retryable("the model stopped to call a tool, but named none")
}
