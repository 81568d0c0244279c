//! Giving a deferred call its result.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{Callback, Items, Operation, Result, Writer};
use crate::{CallId, Output, Rejection, limits};

/// The result of a deferred call. It has exactly one of the two fields.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct DeferredResult {
    /// The work succeeded: text, or other JSON.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "even_if_null")]
    pub(crate) output: Option<Value>,
    /// It failed: text, or other JSON.
    pub(crate) error: Option<Value>,
}

fn even_if_null<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(field).map(Some)
}

impl DeferredResult {
    fn into_output(self) -> Result<Output, Rejection> {
        let (value, is_error) = match (self.output, self.error) {
            (Some(output), None) => (output, false),
            (None | Some(Value::Null), Some(error)) => (error, true),
            _ => return Err(Rejection::Invalid(r#"a result has either "output" or "error""#.into())),
        };
        let text = if let Value::String(text) = value { text } else { value.to_string() };
        if text.len() > limits::DELIVERED_BYTES {
            return Err(Rejection::TooLarge(format!("a result may have {} bytes", limits::DELIVERED_BYTES)));
        }
        Ok(Output { is_error, ..Output::reported(text) })
    }
}

/// By a person, who names the call.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Complete {
    pub(crate) call: CallId,
    /// Needed only if the call waits in a lane and in its copy.
    pub(crate) lane: Option<String>,
    pub(crate) by: String,
    pub(crate) result: DeferredResult,
}

/// The result is on stable storage.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Completed {
    pub(crate) lane: String,
    call: CallId,
}

impl Operation for Complete {
    type Access = Writer;
    type Item = ();
    type Output = Completed;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, writer: Writer, _: Items<'_, Self>) -> Result<Completed> {
        let Self { call, lane, by, result } = self;
        let result = result.into_output()?;
        let lane = writer.lane_to_decide_in(call, lane.as_deref()).await?;
        writer.control(&lane).complete(call, result, &writer.signature(&by)).await?;
        Ok(Completed { lane: lane.name().into(), call })
    }
}

/// By whoever has the attempt's callback token. The output is the call, or None if the token is not genuine.
pub(crate) struct CallBack {
    pub(crate) token: String,
    pub(crate) result: DeferredResult,
}

impl Operation for CallBack {
    type Access = Callback;
    type Item = ();
    type Output = Option<CallId>;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, callback: Callback, _: Items<'_, Self>) -> Result<Option<CallId>> {
        Ok(callback.deliver(&self.token, self.result.into_output()?).await?)
    }
}
