//! What is stored about a call: its plan, its outcome, and decisions on it.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CallId, display_as_json_name};

/// One call of a batch, as it was issued.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PlannedCall {
    /// Our id for it.
    pub call: CallId,
    /// The caller's own id, which is only echoed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The tool's name.
    pub tool: String,
    /// The arguments. If a model sent text that is not JSON, that text as a string.
    pub args: Arc<Value>,
    /// The names of the arguments that are not to be shown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub redact: Vec<String>,
}

/// How a batch's calls are run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// Side by side, up to the lane's limit.
    #[default]
    Parallel,
    /// Each after the one before it has an outcome, whatever that is.
    Sequential,
}

/// Whether an interrupted call may simply run again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Replay {
    /// Running twice could do harm.
    #[default]
    Never,
    /// Running twice is as good as running once.
    Safe,
}

/// Which tools may be offered and run, by their [`Access`](crate::Access).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Capability {
    /// Only those that read.
    #[serde(alias = "read_only")]
    ReadOnly,
    /// Those that read or write, but none that executes or spawns.
    Plan,
    /// All of them.
    #[default]
    Full,
}

/// What is known of how a call ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The tool ended well.
    Ok,
    /// It ended badly, or it is replay-safe and was cut short.
    Error,
    /// It never started.
    NotRun,
    /// It started, and did not reach its own end. Its effect may or may not have happened.
    Unknown,
}

impl Outcome {
    /// As in JSON, without allocating.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Error => "error",
            Self::NotRun => "not_run",
            Self::Unknown => "unknown",
        }
    }
}

/// Why a call did not run, or did not reach its own end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// No tool of that name is available.
    MissingTool,
    /// The arguments are not JSON, or do not fit the tool's schema.
    InvalidArguments,
    /// The model's response was cut off.
    Truncated,
    /// The capability mode rules the tool out.
    Forbidden,
    /// A `before_tool` hook blocked it.
    Blocked,
    /// Approval was refused, by a person or a rule, or did not come in time.
    Denied,
    /// It repeats a call whose outcome is unknown, and such repeats are refused.
    Repeat,
    /// The tool context could not be resolved.
    NoContext,
    /// The run was cancelled.
    Cancel,
    /// The run reached one of its bounds.
    Bound,
    /// The run was ended because the model kept issuing the same calls.
    Loop,
    /// The process died.
    Crash,
    /// The executor was shut down.
    Shutdown,
    /// The attempt ran out of time.
    Timeout,
    /// The tool panicked.
    Panic,
    /// The tool lost touch with whatever carries out its effect.
    LostConnection,
    /// The tool's process was ended by a signal that was not ours.
    Killed,
    /// The tool returned while one of its steps had no result.
    UnfinishedStep,
    /// A call that it made, or that its subagent made, has an unknown outcome.
    NestedUnknown,
    /// The call that made it ended first.
    ParentEnded,
    /// It was unfinished where its lane was forked, and goes on only in the original.
    Forked,
    /// It was unfinished where the readable part of a damaged lane ends, so it may have run.
    Salvaged,
    /// Another call has its effect key, and has succeeded with other arguments or is one that it belongs to.
    Duplicate,
    /// Its tool stayed away for too long.
    ToolAway,
    /// Its function, in a client's process, raised an exception that it has not declared.
    Exception,
}

/// Who supplied the outcome of a call that did not reach its own end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SettledBy {
    /// The tool's probe.
    Probe,
    /// A person.
    Person,
}

display_as_json_name!(Mode, Replay, Capability, Outcome, Reason, SettledBy);

/// An answer about one call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// A call that awaits approval may run.
    Approve,
    /// It may not.
    Deny,
    /// A held or unknown call took effect.
    Succeeded,
    /// It did not.
    Failed,
    /// A held call is to run again.
    Retry,
}

impl Verdict {
    pub(crate) fn is_about_approval(self) -> bool {
        matches!(self, Self::Approve | Self::Deny)
    }
}

/// Completes "the call was …".
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Approve => "approved",
            Self::Deny => "denied",
            Self::Succeeded => "resolved as succeeded",
            Self::Failed => "resolved as failed",
            Self::Retry => "retried",
        })
    }
}

/// A verdict, and who gave it. Its event records when.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Decision {
    /// What was decided.
    pub verdict: Verdict,
    /// Who decided.
    pub by: String,
    /// For the model to read: why a call was denied, or the output of one that is resolved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The attempt that a resolution is about. It is refused if the call has had another since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    /// The request for approval that this answers, as in [`Pending`](crate::Pending). It is refused if the call has
    /// asked again since, as one does that turns out to repeat an unknown call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<u64>,
    /// With an approval: the arguments to run the call with, in place of its own. They are stored here redacted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub args: Option<Arc<Value>>,
}

impl Decision {
    /// A decision without a note.
    pub fn new(verdict: Verdict, by: impl Into<String>) -> Self {
        Self { verdict, by: by.into(), note: None, attempt: None, asked: None, args: None }
    }

    /// Sets [`args`](Self::args).
    pub fn with_args(mut self, args: Value) -> Self {
        self.args = Some(Arc::new(args));
        self
    }

    /// Whether it may be sent again when its answer is lost. A second retry could give the call one more attempt.
    pub(crate) fn is_repeatable(&self) -> bool {
        self.verdict != Verdict::Retry && self.args.is_none()
    }

    /// Sets [`attempt`](Self::attempt), usually to that of a [`Pending`](crate::Pending).
    pub fn with_attempt(mut self, attempt: u32) -> Self {
        self.attempt = Some(attempt);
        self
    }

    /// Sets [`note`](Self::note).
    pub fn with_note(mut self, note: impl Into<String>) -> Self {
        self.note = Some(note.into());
        self
    }
}
