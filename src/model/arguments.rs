//! A tool call's arguments, kept as JSON text.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// The arguments of a [`ToolCall`](super::ToolCall). They are held as JSON text, since a conversation keeps
/// those of every call, and a [`Value`] takes several times the memory.
///
/// ```
/// use relane::model::Arguments;
/// use serde_json::json;
///
/// let args = Arguments::from(&json!({"cents": 500}));
/// assert_eq!(args.as_json(), r#"{"cents":500}"#);
/// assert_eq!(args.to_value()["cents"], 500);
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Arguments(Arc<str>);

impl Arguments {
    /// As compact JSON.
    pub fn as_json(&self) -> &str {
        &self.0
    }

    /// The arguments, parsed into a JSON value.
    pub fn to_value(&self) -> Value {
        let mut parser = serde_json::Deserializer::from_str(&self.0);
        // No depth limit is needed: the text was made from a `Value`, and is no deeper than that.
        parser.disable_recursion_limit();
        // Parsing fails only on a key that serde_json reserves. The text then becomes a string, which no tool accepts
        // as its arguments.
        Value::deserialize(&mut parser).unwrap_or_else(|_| self.as_json().into())
    }
}

impl From<&Value> for Arguments {
    fn from(value: &Value) -> Self {
        Self(serde_json::to_string(value).expect("a value is plain data, written to memory").into())
    }
}

impl fmt::Display for Arguments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for Arguments {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_value().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Arguments {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::from(&Value::deserialize(deserializer)?))
    }
}
