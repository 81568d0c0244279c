//! What a program is asked to do with its functions, and what it answers.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::record::{CallId, Output};

/// One attempt of a call, or with `probe` the probe of that attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct AttemptName {
    pub(crate) call: CallId,
    pub(crate) attempt: u32,
    #[serde(default)]
    pub(crate) probe: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Order {
    Run {
        of: AttemptName,
        /// The request that attends it. None for a function that the program serves.
        request: Option<u64>,
        function: String,
        label: Option<String>,
        idempotency_key: CallId,
        args: Arc<Value>,
        traceparent: Option<String>,
    },
    /// The attempt has timed out, or its run is cancelled.
    Stop { of: AttemptName },
}

#[derive(Clone, Deserialize)]
#[serde(tag = "how", rename_all = "snake_case")]
pub(crate) enum Answer {
    /// From a probe, it says that the call has taken effect.
    Returned { text: String, details: Option<Value> },
    /// It has failed in a way that rules an effect out.
    Failed { text: String, details: Option<Value> },
    /// It has ended, and may or may not have taken effect.
    Raised { text: String },
    /// The function was not entered. From a probe, it says that the call has not taken effect.
    NotRun,
}

impl Answer {
    /// None unless it is the call's result.
    pub(crate) fn to_output(&self) -> Option<Output> {
        let (Self::Returned { text, details } | Self::Failed { text, details }) = self else { return None };
        let is_error = matches!(self, Self::Failed { .. });
        Some(Output { is_error, details: details.clone(), ..Output::text(text.clone()) })
    }
}
