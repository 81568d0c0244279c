//! Why a call does not go on yet, although nobody has to decide on it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CallId, Timestamp};

/// What a call waits for before its next attempt or probe.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "on", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Wait {
    /// The unfinished `holder` of its effect key. If that is `stalled`, it waits for a person, a deferred result or a
    /// resume.
    #[non_exhaustive]
    Key { holder: CallId, stalled: bool },
    /// Its tool, which is away for this reason.
    #[non_exhaustive]
    Tool { why: String },
    /// The time of its next attempt, since the last one failed for this reason.
    #[non_exhaustive]
    Retry { at: Timestamp, why: String },
    /// The program whose function it is.
    #[non_exhaustive]
    Program {},
}

impl Wait {
    /// Whether only something from outside relane can end it.
    pub(crate) fn is_stalled(&self) -> bool {
        matches!(self, Self::Key { stalled: true, .. } | Self::Program {})
    }
}

/// Completes "it waits for …".
impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key { holder, .. } => write!(f, "call {holder}, which has its key"),
            Self::Tool { why } => write!(f, "its tool, which is away: {why}"),
            Self::Program {} => f.write_str("its program"),
            Self::Retry { at, why } => write!(f, "a retry at {at}, after: {why}"),
        }
    }
}

/// The effect key that a call has claimed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct EffectKey {
    /// A hash of the tool's name and the key's arguments.
    pub digest: String,
    /// How long the key lasts after the call has succeeded.
    pub ttl_ms: u64,
}

/// A person's decision that a call's effect key may be used again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct KeyFreed {
    /// Who decided.
    pub by: String,
    /// Why.
    pub reason: String,
    /// When.
    pub at: Timestamp,
}
