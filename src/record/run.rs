//! What an agent's run is given, and how any run ends.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Usage, display_as_json_name, is_default};

/// What an agent is asked to do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Task {
    /// The agent's name.
    pub agent: String,
    /// The prompt.
    pub prompt: Arc<str>,
    /// What the run may spend. A later change of settings does not move these.
    pub bounds: Bounds,
    /// How many agents or batches are above it. Only a subagent has any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub depth: usize,
    /// For a subagent, the tools of each agent above it that has only some. It can use no others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub within: Vec<BTreeSet<String>>,
}

/// What an agent's run may spend. Only steps are bounded by default, at 32.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Bounds {
    /// Responses of the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<u64>,
    /// Milliseconds from the run's start, those in which relane was down or waited for a person included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline_ms: Option<u64>,
    /// Calls. A batch that would exceed this does not start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<u64>,
    /// Tokens in and out. No request is made once this many are spent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    /// Money, as in [`Usage::cost_nanos`]. No request is made once this much is spent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_nanos: Option<u64>,
}

impl Bounds {
    /// Sets [`steps`](Self::steps).
    pub fn with_steps(self, steps: u64) -> Self {
        Self { steps: Some(steps), ..self }
    }

    /// Sets [`deadline_ms`](Self::deadline_ms).
    pub fn with_deadline(self, after: Duration) -> Self {
        Self { deadline_ms: Some(after.as_millis().try_into().unwrap_or(u64::MAX)), ..self }
    }

    /// Sets [`tool_calls`](Self::tool_calls).
    pub fn with_tool_calls(self, calls: u64) -> Self {
        Self { tool_calls: Some(calls), ..self }
    }

    /// Sets [`tokens`](Self::tokens).
    pub fn with_tokens(self, tokens: u64) -> Self {
        Self { tokens: Some(tokens), ..self }
    }

    pub(crate) fn tightest(self, other: Self) -> Self {
        let least = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).min();
        Self {
            steps: least(self.steps, other.steps),
            deadline_ms: least(self.deadline_ms, other.deadline_ms),
            tool_calls: least(self.tool_calls, other.tool_calls),
            tokens: least(self.tokens, other.tokens),
            cost_nanos: least(self.cost_nanos, other.cost_nanos),
        }
    }

    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            steps: self.steps.or(other.steps),
            deadline_ms: self.deadline_ms.or(other.deadline_ms),
            tool_calls: self.tool_calls.or(other.tool_calls),
            tokens: self.tokens.or(other.tokens),
            cost_nanos: self.cost_nanos.or(other.cost_nanos),
        }
    }
}

/// How a run ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ending {
    /// It did all of its work. Its calls may still have failed.
    Completed,
    /// It was asked to end at a turn's boundary, and did. That is no failure.
    Stopped,
    /// It was cancelled.
    Cancelled,
    /// It reached one of its bounds.
    Bounded(Bound),
    /// It could not go on.
    Failed(RunFailure),
}

/// A bound that was reached, with the value that it was set to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "bound", content = "value", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Bound {
    /// Responses of the model.
    Steps(u64),
    /// Milliseconds from the run's start.
    Deadline(u64),
    /// Calls.
    ToolCalls(u64),
    /// Tokens in and out.
    Tokens(u64),
    /// Money, as in [`Usage::cost_nanos`].
    Cost(u64),
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Steps(steps) => write!(f, "limit of {steps} steps"),
            Self::Deadline(ms) => {
                write!(f, "deadline of {}", humantime::format_duration(Duration::from_millis(ms)))
            }
            Self::ToolCalls(calls) => write!(f, "limit of {calls} tool calls"),
            Self::Tokens(tokens) => write!(f, "limit of {tokens} tokens"),
            Self::Cost(nanos) => write!(f, "limit of {} on its cost", super::money(nanos)),
        }
    }
}

/// Why a run could not go on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunFailure {
    /// What to do about it.
    pub kind: FailureKind,
    /// What went wrong.
    pub cause: FailureCause,
    /// The same, for a person.
    pub message: String,
}

/// What to do about a failed run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// Another prompt may well succeed later.
    Retryable,
    /// Something must be changed first.
    Terminal,
    /// The model worked, but not as asked. What it produced is kept, and may be of use.
    Degraded,
}

/// What made a run fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureCause {
    /// No model gave a response.
    Model,
    /// The model or its provider declined.
    Refusal,
    /// The answer was cut off by a token limit.
    Truncated,
    /// The conversation does not fit the model's window, even after compaction.
    ContextOverflow,
    /// The model kept issuing the same calls.
    Loop,
    /// The process kept dying during the run's requests or calls.
    Crashes,
    /// The answer does not fit the output schema.
    Output,
    /// A stop gate kept refusing the answer.
    Gate,
}

impl Ending {
    pub(crate) fn failed(kind: FailureKind, cause: FailureCause, message: impl Into<String>) -> Self {
        Self::Failed(RunFailure { kind, cause, message: message.into() })
    }
}

/// What a run cost. It is stored with the run's end, so it is charged once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Charge {
    /// Its tokens.
    pub usage: Usage,
    /// One for each started unit of tokens.
    pub credits: u64,
    /// Whether they are taken from its account's lots.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prepaid: bool,
}

/// Where a message to the model comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Source {
    /// It began the run.
    Prompt,
    /// It was sent during a run.
    Steer,
    /// A person resolved an unknown call.
    Note,
    /// The run was cut short, so its prompt no longer stands.
    Cancellation,
    /// The model is repeating itself.
    LoopReminder,
    /// Its answer did not fit the output schema.
    OutputReminder,
    /// A stop gate refused its answer.
    GateReminder,
}

/// Why a request has no response.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Discard {
    /// The model failed.
    Error,
    /// The model says that the request is too long.
    Overflow,
    /// The process died.
    Crash,
    /// The executor was shut down.
    Shutdown,
    /// The run was cancelled, or reached its deadline.
    Cancel,
}

display_as_json_name!(FailureKind, FailureCause, Source, Discard);
