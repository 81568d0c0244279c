//! A conversation, in no provider's format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Arguments;
pub use crate::record::Opaque;
use crate::record::{CallId, Output};

/// One message of a conversation. In JSON the variant is the field `role`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Message {
    /// A prompt, steering, or a note from relane. Several may follow one another.
    #[non_exhaustive]
    User {
        /// It is never blank.
        text: Arc<str>,
    },
    /// What the model said.
    #[non_exhaustive]
    Assistant {
        /// At least one is a call, or text that is not blank.
        parts: Vec<Part>,
    },
    /// The results of the calls in the message before, in the same order.
    #[non_exhaustive]
    Tool {
        /// One for each call.
        results: Vec<ToolResult>,
    },
}

impl Message {
    /// A message to the model.
    pub fn user(text: impl Into<Arc<str>>) -> Self {
        Self::User { text: text.into() }
    }

    /// The parts of a model's message. Empty for any other message.
    pub(crate) fn parts(&self) -> &[Part] {
        if let Self::Assistant { parts } = self { parts } else { &[] }
    }
}

/// One part of what a model said.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// Text for the reader.
    #[non_exhaustive]
    Text {
        /// The text.
        text: String,
    },
    /// A use of a tool.
    Call(ToolCall),
    /// Reasoning, or any other block that only its provider understands.
    Opaque(Opaque),
}

impl Part {
    /// A part of plain text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }

    pub(crate) fn as_call(&self) -> Option<&ToolCall> {
        if let Self::Call(call) = self { Some(call) } else { None }
    }

    #[cfg(feature = "providers")]
    pub(crate) fn as_opaque(&self) -> Option<&Opaque> {
        if let Self::Opaque(opaque) = self { Some(opaque) } else { None }
    }

    pub(crate) fn as_text(&self) -> Option<&str> {
        if let Self::Text { text } = self { Some(text) } else { None }
    }
}

/// A use of a tool, as a model issued it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// In a response, the provider's id, or nothing. In a request it is unique, and has from 1 to 40
    /// letters, digits, `_` and `-`.
    pub id: String,
    /// The tool's name, as relane knows it. A model may have made it up.
    pub tool: String,
    /// The arguments. If the model sent text that is not JSON, that text as a string.
    pub args: Arguments,
    /// Further fields that the provider wants back with the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extra: Option<Opaque>,
}

impl ToolCall {
    /// A call without an id.
    pub fn new(tool: impl Into<String>, args: Value) -> Self {
        Self { id: String::new(), tool: tool.into(), args: Arguments::from(&args), extra: None }
    }

    /// Sets [`id`](Self::id).
    pub fn with_id(mut self, id: impl Into<String>) -> Self {
        self.id = id.into();
        self
    }
}

/// What the model is told of one call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolResult {
    /// The [id](ToolCall::id) of its call in the request.
    pub id: String,
    /// Our id for that call.
    pub call: CallId,
    /// Its content, cut to fit, and whether it is an error. The content may be empty.
    pub output: Arc<Output>,
}
