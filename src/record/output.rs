//! A tool's output, and token usage.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{is_default, json, weight};
use crate::limits;

/// What a tool has produced: its result, or its progress so far.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Output {
    /// What the model reads.
    pub content: Vec<Content>,
    /// Structured data for programs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Value>,
    /// Whether the call ended badly.
    #[serde(skip_serializing_if = "is_default")]
    pub is_error: bool,
    /// Tokens that the tool itself spent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// Tools declared [`on_demand`](crate::ToolSpec::on_demand) that the lane may use from now on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub added_tools: Vec<String>,
    /// Asks the agent to end without another model turn. It counts if every result of the batch asks.
    #[serde(skip_serializing_if = "is_default")]
    pub terminate: bool,
    /// What a model reads in place of some parts of text. Each is under its part's hash, so that it no longer counts
    /// once that part is changed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(skip)]
    pub(crate) for_model: BTreeMap<String, String>,
    /// An MCP server's result as it came, as JSON, if it is to be passed on and the other fields lose some of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub(crate) mcp_result: Option<Box<str>>,
}

/// One part of an [`Output`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Content {
    /// Plain text.
    #[non_exhaustive]
    Text {
        /// The text.
        text: String,
    },
    /// A picture.
    #[non_exhaustive]
    Image {
        /// Such as `image/png`.
        media_type: String,
        /// Its bytes, in Base64.
        data: String,
    },
}

impl Content {
    /// The image types that providers accept. Any other could make a provider refuse the whole conversation.
    #[cfg(any(feature = "tools", feature = "providers"))]
    pub(crate) const PICTURE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

    /// A part of plain text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }

    /// A picture, from its media type and its bytes in Base64.
    pub fn image(media_type: impl Into<String>, data: impl Into<String>) -> Self {
        Self::Image { media_type: media_type.into(), data: data.into() }
    }

    /// The text of this part, unless it is a picture.
    pub(crate) fn as_text(&self) -> Option<&str> {
        if let Self::Text { text } = self { Some(text) } else { None }
    }

    /// The size of this part. Even an empty part costs something.
    fn bytes(&self) -> usize {
        16 + match self {
            Self::Text { text } => text.len(),
            Self::Image { media_type, data } => media_type.len() + data.len(),
        }
    }
}

impl Output {
    /// A result of plain text.
    pub fn text(text: impl Into<String>) -> Self {
        Self { content: vec![Content::text(text)], ..Self::default() }
    }

    /// A structured result: `value` as the details, and as text for the model.
    pub fn json(value: Value) -> Self {
        Self::text(value.to_string()).with_details(value)
    }

    /// The tool's own report that it ended badly.
    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(text) }
    }

    /// For text that stands in for a tool's own result. If it is a JSON object or list, that is the details too.
    pub(crate) fn reported(text: String) -> Self {
        let details = (!weight::text_is_over(text.as_bytes(), limits::MESSAGE_WEIGHT))
            .then(|| serde_json::from_str(&text).ok());
        let details = details.flatten().filter(|value: &Value| value.is_object() || value.is_array());
        Self { details, ..Self::text(text) }
    }

    /// Sets [`details`](Self::details).
    pub fn with_details(mut self, details: Value) -> Self {
        self.details = Some(details);
        self
    }

    /// Sets [`usage`](Self::usage).
    pub fn with_usage(mut self, usage: Usage) -> Self {
        self.usage = Some(usage);
        self
    }

    /// Adds to [`added_tools`](Self::added_tools).
    pub fn adding_tool(mut self, name: impl Into<String>) -> Self {
        self.added_tools.push(name.into());
        self
    }

    /// Sets [`terminate`](Self::terminate).
    pub fn terminating(mut self) -> Self {
        self.terminate = true;
        self
    }

    /// The text parts, each starting on a new line.
    pub fn to_text(&self) -> String {
        let mut joined = String::new();
        for part in &self.content {
            if let Content::Text { text } = part {
                if !joined.is_empty() && !joined.ends_with('\n') {
                    joined.push('\n');
                }
                joined.push_str(text);
            }
        }
        joined
    }

    pub(crate) fn push_text(&mut self, text: impl Into<String>) {
        self.content.push(Content::text(text));
    }

    /// Makes a model see `shown` in place of the last text part.
    #[cfg(any(feature = "tools", feature = "mcp"))]
    pub(crate) fn show_last_as(&mut self, shown: String) {
        if let Some(text) = self.content.iter().rev().find_map(Content::as_text).filter(|text| *text != shown)
        {
            self.for_model.insert(hash_of(text), shown);
        }
    }

    /// The output as a model sees it. `None` if nothing is shown differently.
    pub(crate) fn shown_otherwise(&self) -> Option<Self> {
        self.for_model.first_key_value()?;
        let shown = |part: &Content| Some(Content::text(self.for_model.get(&hash_of(part.as_text()?))?));
        let content = self.content.iter().map(|part| shown(part).unwrap_or_else(|| part.clone())).collect();
        Some(Self { content, is_error: self.is_error, ..Self::default() })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.content_bytes() + self.details.as_ref().and_then(json::size).unwrap_or(0)
    }

    pub(crate) fn content_bytes(&self) -> usize {
        let other_forms =
            self.for_model.values().map(String::len).chain(self.mcp_result.as_deref().map(str::len));
        self.content.iter().map(Content::bytes).chain(other_forms).sum()
    }

    /// Drops details that weigh more than `limit`, and says so.
    pub(crate) fn lightened(mut self, limit: usize) -> Self {
        if self.details.take_if(|details| weight::of(details) > limit).is_some() {
            self.push_text("[Its details have too many values for the memory that its batch may take, and were left out.]");
        }
        self
    }

    /// Cuts this down to about `limit` bytes, and says so. Refusing it would lose the outcome.
    pub(crate) fn bounded(mut self, limit: usize) -> Self {
        let (mut room, mut cut) = (limit, self.added_tools.len() > limits::TOOLS_ADDED_BY_RESULT);
        self.added_tools.truncate(limits::TOOLS_ADDED_BY_RESULT);
        self.added_tools.retain(|name| name.len() <= limits::NAME_BYTES);
        self.content.retain_mut(|part| {
            let bytes = part.bytes();
            cut |= bytes > room;
            match part {
                Content::Text { text } if bytes > room && room > 0 => {
                    text.truncate(text.floor_char_boundary(room))
                }
                _ if bytes > room => return false,
                _ => {}
            }
            room = room.saturating_sub(bytes);
            true
        });
        self.for_model.retain(|_, shown| room.checked_sub(shown.len()).map(|left| room = left).is_some());
        cut |= self.details.take_if(|details| json::size(details).is_none_or(|bytes| bytes > room)).is_some();
        self.mcp_result.take_if(|result| cut || result.len() > room);
        if cut {
            self.push_text(format!(
                "[The output was over {limit} bytes, or its details cannot be stored, and was cut.]"
            ));
        }
        self
    }
}

fn hash_of(text: &str) -> String {
    json::Fingerprint::default().text(text).finish()
}

/// Tokens spent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// Tokens sent to a model, those from or for its cache included.
    pub input_tokens: u64,
    /// Tokens that a model produced.
    pub output_tokens: u64,
    /// How many of the input tokens were read from the provider's cache.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_read_tokens: u64,
    /// How many of the input tokens were written to the provider's cache.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write_tokens: u64,
    /// How many of the output tokens were reasoning. Only events and a run's report have this.
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning_tokens: u64,
    /// What they cost, in billionths of the unit that their model's price is in. 0 if it has no price.
    #[serde(skip_serializing_if = "is_default")]
    pub cost_nanos: u64,
}

impl Usage {
    /// Usage without caching.
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens, output_tokens, ..Self::default() }
    }

    /// Tokens in and out.
    pub fn total(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// For stored sums. Version 0.1.0 would drop `reasoning_tokens`, and a sum would no longer match its events.
    pub(crate) fn without_reasoning(self) -> Self {
        Self { reasoning_tokens: 0, ..self }
    }

    pub(crate) fn since(self, earlier: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_sub(earlier.input_tokens),
            output_tokens: self.output_tokens.saturating_sub(earlier.output_tokens),
            cache_read_tokens: self.cache_read_tokens.saturating_sub(earlier.cache_read_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_sub(earlier.cache_write_tokens),
            reasoning_tokens: self.reasoning_tokens.saturating_sub(earlier.reasoning_tokens),
            cost_nanos: self.cost_nanos.saturating_sub(earlier.cost_nanos),
        }
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(other.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
        self.reasoning_tokens = self.reasoning_tokens.saturating_add(other.reasoning_tokens);
        self.cost_nanos = self.cost_nanos.saturating_add(other.cost_nanos);
    }
}
