//! What the two protocols share in turning payloads into a response.

use serde_json::{Value, json};

use super::failure::Failure;
use super::names::Names;
use crate::batch::strict_json;
use crate::limits;
use crate::model::{Finish, Response, TextStream};
use crate::record::weight;

/// What one exchange's encoding and assembly both need.
pub(super) struct Context<'a> {
    /// Who is asked, as [`Opaque::provider`](crate::model::Opaque::provider) has it.
    pub(super) provider: &'a str,
    pub(super) names: Names,
    pub(super) text: TextStream,
}

/// What an event did for its response.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Step {
    Idle,
    Grew,
    Ended,
}

/// A response in the making.
pub(super) trait Assembly: Default + Send {
    /// Takes the data of one event of a stream.
    fn event(&mut self, data: &str, context: &Context) -> Result<Step, Failure>;

    /// Takes a body that was not streamed.
    fn whole(&mut self, body: &str, context: &Context) -> Result<(), Failure>;

    /// Whether the model has said why it stopped, after which only usage can be missing.
    fn has_stopped(&self) -> bool;

    fn finish(self, context: &Context) -> Result<Response, Failure>;
}

/// Parses a body or an event, and fails if it reports an error.
pub(super) fn payload(text: &str, context: &Context) -> Result<Value, Failure> {
    if weight::text_is_over(text.as_bytes(), limits::MESSAGE_WEIGHT) {
        return Err(Failure::terminal(format!("the response {}", weight::too_heavy(limits::MESSAGE_WEIGHT))));
    }
    let value = strict_json::parse(text).or_else(|why| match serde_json::from_str(text) {
        // A repeated key or a rounded number does harm only in arguments.
        Ok(value) if !text.contains("\"input\"") && !text.contains("\"arguments\"") => Ok(value),
        _ => Err(Failure::retryable(format!("the response cannot be read ({why}): {text}"))),
    })?;
    let first = value.get(0).unwrap_or(&value);
    if !first["error"].is_null() || first["type"] == "error" || first["object"] == "error" {
        return Err(Failure::of_payload(first, &context.names));
    }
    Ok(value)
}

/// Text that is not JSON is kept as it is, for no tool to accept. A repair could change the effect.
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

pub(super) fn cut_short() -> Failure {
    Failure::retryable("the response ended before the model had finished")
}

pub(super) fn promised_calls() -> Failure {
    Failure::retryable("the model stopped to call a tool, but named none")
}
