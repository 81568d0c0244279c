//! A prompt as a caller hands it in.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::{Rejection, check_name};
use crate::limits;
use crate::machine::{Submission, SubmissionKind};
use crate::record::json::Fingerprint;
use crate::record::{Bounds, Capability, RunId, Task, Timestamp, TraceParent};

/// A message to an agent. It is queued as a run of its own, unless it is [steering](Self::steering).
#[derive(Debug, Clone, PartialEq)]
pub struct Prompt {
    task: Task,
    steer: bool,
    key: Option<String>,
    preapproved: bool,
    capability: Capability,
    traceparent: Option<TraceParent>,
}

/// How a command sends a [`Prompt`] to the host. That form is not a public interface.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Prompt")]
pub(crate) struct SentPrompt {
    task: Task,
    steer: bool,
    key: Option<String>,
    preapproved: bool,
    capability: Capability,
    traceparent: Option<TraceParent>,
}

impl Prompt {
    /// A prompt for the agent named `default`.
    pub fn new(text: impl Into<Arc<str>>) -> Self {
        let task = Task {
            agent: super::DEFAULT.into(),
            prompt: text.into(),
            bounds: Bounds::default(),
            depth: 0,
            within: Vec::new(),
        };
        Self {
            task,
            steer: false,
            key: None,
            preapproved: false,
            capability: Capability::Full,
            traceparent: None,
        }
    }

    /// Sends it to another agent.
    pub fn with_agent(mut self, agent: impl Into<String>) -> Self {
        self.task.agent = agent.into();
        self
    }

    /// Sets bounds for this run, which override the agent's own.
    pub fn with_bounds(mut self, bounds: Bounds) -> Self {
        self.task.bounds = bounds;
        self
    }

    /// Gives it to the agent that is at work in the lane, which reads it before its next request. If none
    /// is, it starts a run.
    pub fn steering(mut self) -> Self {
        self.steer = true;
        self
    }

    /// Sets an idempotency key, as for a [batch](crate::Batch::with_key).
    pub fn with_key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Approves the run's calls in advance, except one that repeats a call whose outcome is unknown.
    pub fn preapproved(mut self) -> Self {
        self.preapproved = true;
        self
    }

    /// Narrows what this run may do.
    pub fn with_capability(mut self, capability: Capability) -> Self {
        self.capability = capability;
        self
    }

    pub(crate) fn within(self, traceparent: Option<TraceParent>) -> Self {
        Self { traceparent, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), Rejection> {
        self.key.iter().try_for_each(|key| check_name("the run's id", key))?;
        check_name("the agent's name", &self.task.agent)?;
        super::check_bounds(self.task.bounds).map_err(Rejection::Invalid)?;
        if self.task.prompt.len() > limits::PROMPT_BYTES {
            Err(Rejection::TooLarge(format!(
                "a prompt may have {} MiB, and this one has more",
                limits::PROMPT_BYTES >> 20
            )))
        } else if self.task.prompt.trim().is_empty() {
            Err(Rejection::Invalid("the prompt is empty".into()))
        } else {
            Ok(())
        }
    }

    pub(crate) fn into_submission(self, now: Timestamp) -> Result<Submission, Rejection> {
        self.check()?;
        let Self { task, steer, key, preapproved, capability, traceparent } = self;
        let digest = |key| (key, Fingerprint::default().value(&json!([task, steer, capability])).finish());
        Ok(Submission {
            joinable: None,
            function: None,
            traceparent,
            run: RunId::mint(now),
            key: key.map(digest),
            preapproved,
            capability,
            work: SubmissionKind::Prompt { task, steer },
        })
    }
}
