//! A batch as a caller hands it in.

mod parse;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde_json::Value;

use crate::error::{Rejection, check_name};
use crate::limits;
use crate::machine::{Submission, SubmissionKind};
use crate::memory::Share;
use crate::record::json::{self, Fingerprint};
use crate::record::weight;
use crate::record::{CallId, Capability, Mode, PlannedCall, RunId, Timestamp, TraceParent};
use crate::strict_json::{self, most_weight, too_heavy};

/// One use of a tool.
#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    id: Option<String>,
    tool: String,
    args: Value,
}

impl Call {
    /// A call of `tool`. `args` is checked against the tool's schema when the call's turn comes.
    pub fn new(tool: impl Into<String>, args: Value) -> Self {
        Self { id: None, tool: tool.into(), args }
    }

    /// Sets an id of the caller's own, which the call's result echoes.
    pub fn with_id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    pub(crate) fn plan(self, now: Timestamp) -> PlannedCall {
        PlannedCall {
            call: CallId::mint(now),
            id: self.id,
            tool: self.tool,
            args: Arc::new(self.args),
            redact: Vec::new(),
        }
    }

    /// About how many bytes it takes, if it is within the limits.
    fn check(&self) -> Result<usize, Rejection> {
        check_name("the tool's name", &self.tool)?;
        if self.id.as_ref().is_some_and(|id| id.len() > limits::NAME_BYTES) {
            return Err(Rejection::TooLarge(format!("its id is longer than {} bytes", limits::NAME_BYTES)));
        }
        json::size(&self.args)
            .ok_or_else(|| Rejection::TooLarge(format!("its arguments have {}", json::flaw())))
    }
}

/// Calls that are issued together. Submitting one makes a run.
#[derive(Debug, Clone, PartialEq)]
pub struct Batch {
    mode: Mode,
    calls: Vec<Call>,
    truncated: bool,
    key: Option<String>,
    preapproved: bool,
    capability: Capability,
    traceparent: Option<TraceParent>,
}

impl Batch {
    /// Calls that run side by side.
    pub fn parallel(calls: impl IntoIterator<Item = Call>) -> Self {
        let calls = calls.into_iter().collect();
        Self {
            mode: Mode::Parallel,
            calls,
            truncated: false,
            key: None,
            preapproved: false,
            capability: Capability::Full,
            traceparent: None,
        }
    }

    /// Calls that run one after another, whatever the outcome of each.
    pub fn sequential(calls: impl IntoIterator<Item = Call>) -> Self {
        Self { mode: Mode::Sequential, ..Self::parallel(calls) }
    }

    /// Reads `{"mode": …, "calls": […]}`, a bare list of calls, or an OpenAI or Anthropic assistant message
    /// or whole response. An error names the place and the cause.
    pub fn from_json(text: &str) -> Result<Self, Rejection> {
        Self::parse(text).map(|(batch, _)| batch)
    }

    /// Parses a batch. The caller keeps the returned share of memory until the batch is stored.
    pub(crate) fn parse(text: &str) -> Result<(Self, Share), Rejection> {
        if text.len() > limits::REQUEST_BYTES {
            return Err(too_many_bytes());
        }
        let weight = weight::with_embedded_json(text);
        let share = if weight > most_weight() { Err(too_heavy()) } else { Share::for_request(weight) }?;
        let batch = parse::batch(strict_json::parse(text)?)?;
        batch.check()?;
        Ok((batch, share))
    }

    /// Sets an idempotency key. Submitting the same key and calls to the same lane again gives the first
    /// run; with other calls it is refused.
    pub fn with_key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Approves every call in advance, except one that repeats a call whose outcome is unknown.
    pub fn preapproved(mut self) -> Self {
        self.preapproved = true;
        self
    }

    /// Narrows what this run may do. It cannot widen the executor's own capability.
    pub fn with_capability(mut self, capability: Capability) -> Self {
        self.capability = capability;
        self
    }

    /// Says that the calls come from a response that was cut off. They get results, and none of them runs.
    pub fn truncated(mut self) -> Self {
        self.truncated = true;
        self
    }

    #[cfg(feature = "cli")]
    pub(crate) fn tools(&self) -> impl Iterator<Item = &str> {
        self.calls.iter().map(|call| call.tool.as_str())
    }

    pub(crate) fn within(self, traceparent: Option<TraceParent>) -> Self {
        Self { traceparent, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), Rejection> {
        check_count(self.calls.len())?;
        self.key.iter().try_for_each(|key| check_name("the run's id", key))?;
        let mut bytes = 0;
        for (index, call) in self.calls.iter().enumerate() {
            bytes += call.check().map_err(|rejection| match rejection {
                Rejection::TooLarge(why) => Rejection::TooLarge(format!("call {}: {why}", index + 1)),
                other => Rejection::Invalid(format!("call {}: {other}", index + 1)),
            })?;
        }
        if bytes > limits::REQUEST_BYTES {
            return Err(too_many_bytes());
        }
        let weight: usize = self.calls.iter().map(|call| weight::of(&call.args)).sum();
        if weight > most_weight() { Err(too_heavy()) } else { Ok(()) }
    }

    pub(crate) fn into_submission(self, now: Timestamp) -> Result<Submission, Rejection> {
        self.check()?;
        let digest = self.key.as_ref().map(|_| self.digest());
        let Self { mode, calls, truncated, key, preapproved, capability, traceparent } = self;
        let calls = calls.into_iter().map(|call| call.plan(now)).collect();
        Ok(Submission {
            joinable: None,
            function: None,
            traceparent,
            run: RunId::mint(now),
            key: key.zip(digest),
            preapproved,
            capability,
            work: SubmissionKind::Batch { mode, truncated, calls },
        })
    }

    /// Leaves out `preapproved`, so that a waiting run can be submitted again with its approval.
    fn digest(&self) -> String {
        let mut digest = Fingerprint::default();
        digest.text(&self.mode.to_string()).text(&self.capability.to_string()).value(&self.truncated.into());
        for call in &self.calls {
            digest.text(call.id.as_deref().unwrap_or_default()).text(&call.tool).value(&call.args);
        }
        digest.finish()
    }
}

fn check_count(calls: usize) -> Result<(), Rejection> {
    match calls {
        0 => Err(Rejection::Invalid("there are no tool calls".into())),
        1..=limits::CALLS_IN_BATCH => Ok(()),
        _ => Err(Rejection::TooLarge(format!(
            "{calls} calls are over the limit of {}",
            limits::CALLS_IN_BATCH
        ))),
    }
}

pub(crate) fn too_many_bytes() -> Rejection {
    Rejection::TooLarge(format!(
        "a batch may have {} MiB, and this one has more",
        limits::REQUEST_BYTES >> 20
    ))
}
