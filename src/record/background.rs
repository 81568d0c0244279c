//! Background jobs: programs that go on after the call that started them has its result.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a background job ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "how", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum JobEnding {
    /// It reached its own end, with this exit status.
    #[non_exhaustive]
    Exited { code: i32 },
    /// A signal that was not relane's ended it.
    #[non_exhaustive]
    Signalled { signal: i32 },
    /// It ran out of time.
    TimedOut,
    /// The model or a person had it killed.
    Killed,
    /// Its supervisor is gone, and left no exit status. Its processes were ended.
    Lost,
    /// relane cannot reach it from here, and has stopped following it. It may still be running.
    Abandoned,
}

/// Completes "the job …".
impl fmt::Display for JobEnding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited { code } => write!(f, "ended with exit status {code}"),
            Self::Signalled { signal } => write!(f, "was ended by signal {signal}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Killed => f.write_str("was killed"),
            Self::Lost => f.write_str("lost its supervisor, so its exit status is unknown"),
            Self::Abandoned => f.write_str("cannot be reached from here, and may still be running"),
        }
    }
}
