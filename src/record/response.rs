//! What is stored of a model's request and response.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CallId, is_default};

/// A tool, as a model is told of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct OfferedTool {
    /// Its name, which a provider may need spelt otherwise.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Value,
}

/// Why a model stopped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finish {
    /// It had said all that it meant to.
    #[default]
    Complete,
    /// It reached a token limit. None of its calls runs.
    Truncated,
    /// It or its provider declined to go on. None of its calls runs.
    Refused,
}

/// Something that only one provider understands, and wants back unchanged.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Opaque {
    /// Who sent it. No other provider is given it.
    pub provider: String,
    /// What was sent.
    pub data: Value,
    /// Whether it holds only while all before it stays the same. It is dropped when that changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signed: bool,
}

impl Opaque {
    /// An opaque part that is not signed.
    pub fn new(provider: impl Into<String>, data: Value) -> Self {
        Self { provider: provider.into(), data, signed: false }
    }

    /// Sets [`signed`](Self::signed).
    pub fn signed(mut self) -> Self {
        self.signed = true;
        self
    }
}

/// One part of a stored response. Its text and arguments are in other events, and are not stored again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StoredPart {
    /// The next so many bytes of the `text_delta` events.
    Text(usize),
    /// The next call of the `batch_planned` event.
    Call(StoredCall),
    /// A block of the provider's own.
    Opaque(Opaque),
}

/// What a call's place in later requests needs, beyond its plan.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct StoredCall {
    /// The provider's id was missing, illegal or used before, so requests name the call by ours.
    #[serde(skip_serializing_if = "is_default")]
    pub renamed: bool,
    /// Further fields that the provider wants back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra: Option<Opaque>,
}

impl CallId {
    /// The id that a model sees for this call, when the provider's own id is missing or unusable.
    pub(crate) fn on_the_wire(self) -> String {
        format!("call_{self}")
    }
}
