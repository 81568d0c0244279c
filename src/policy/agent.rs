//! What the machine knows of an agent.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::limits;
use crate::record::{Bounds, Capability, Mode, Usage};

/// The tool that reads the part of a result that did not fit into a request.
pub(crate) const READ_RESULT: &str = "read_result";

/// The tool that runs a subagent.
pub(crate) const AGENT: &str = "agent";
/// The tool that runs a command, and can start a background job.
pub(crate) const BASH: &str = "bash";
/// Two calls of `bash` that differ only in this are repeats.
pub(crate) const BASH_INCIDENTAL_ARG: &str = "timeout";
/// The tool that reads, waits for and kills background jobs.
pub(crate) const JOB: &str = "job";
/// The tool that runs a script.
pub(crate) const LUA: &str = "lua";

/// Which tools an agent reaches only through scripts.
#[derive(Debug, Clone)]
pub(crate) enum Hidden {
    Nothing,
    Ungated,
    Named(BTreeSet<String>),
}

#[derive(Debug, Clone)]
pub(crate) struct AgentRules {
    pub(crate) hidden: Hidden,
    pub(crate) system: Arc<str>,
    /// The tools that the agent may use. `None` allows all.
    pub(crate) tools: Option<BTreeSet<String>>,
    /// The first choice, then the fallbacks. There is at least one.
    pub(crate) models: Vec<ModelRules>,
    /// Why its runs cannot go on in this process.
    pub(crate) unusable: Option<String>,
    pub(crate) capability: Capability,
    pub(crate) mode: Mode,
    pub(crate) bounds: Bounds,
    pub(crate) retries: u32,
    /// How many batches of a loop end the run. The model is reminded at half of that. 0 allows any loop.
    pub(crate) loop_limit: u32,
    pub(crate) output: Option<Arc<jsonschema::Validator>>,
    /// Each tool that must have succeeded, with the reminder if it has not.
    pub(crate) must_call: Vec<(String, String)>,
    pub(crate) has_gates: bool,
    pub(crate) has_instructions: bool,
    pub(crate) gate_retries: u32,
    pub(crate) trigger: Trigger,
    pub(crate) continue_on_overflow: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct ModelRules {
    pub(crate) name: String,
    pub(crate) window: Option<u64>,
}

impl ModelRules {
    /// The most tokens that a request should have. The other tenth is for the response, and for error in our estimate.
    pub(crate) fn token_limit(&self) -> u64 {
        self.window.unwrap_or(u64::MAX).min(limits::CONTEXT_TOKENS) * 9 / 10
    }

    /// What one batch's results may take: about a quarter of the window, at four bytes a token.
    pub(crate) fn result_bytes(&self) -> usize {
        self.window.unwrap_or(128_000).min(256_000) as usize
    }
}

impl AgentRules {
    /// The model at `index`, or the last one if the settings have lost a fallback since the run moved to it.
    pub(crate) fn model(&self, index: usize) -> &ModelRules {
        &self.models[index.min(self.models.len() - 1)]
    }

    pub(crate) fn may_use(&self, tool: &str) -> bool {
        let is_code_mode = !matches!(self.hidden, Hidden::Nothing);
        (is_code_mode && tool == LUA) || self.tools.as_ref().is_none_or(|tools| is_among(tools, tool))
    }
}

pub(crate) fn matches(pattern: &str, tool: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == tool, |start| tool.starts_with(start))
}

/// When a [`Compaction`](crate::agent::Compaction) is consulted, besides when a request would not fit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trigger {
    /// At no other time.
    #[default]
    Overflow,
    /// When there are more messages than this. A batch's results are one message.
    Messages(usize),
    /// When the messages are estimated at more tokens than this.
    Tokens(u64),
}

/// What a compaction leaves out of later requests. The journal keeps all of it.
///
/// relane moves a cut so that it parts no call from its result, and spares the newest turn.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cut {
    /// How many of the oldest messages go.
    pub drop: usize,
    /// How many of the oldest messages lose their results' text and images.
    pub prune: usize,
    /// What stands in for the messages that go.
    pub summary: Option<String>,
    /// What making the summary cost.
    pub usage: Usage,
}

impl Cut {
    /// Leaves out the oldest `messages`.
    pub fn dropping(messages: usize) -> Self {
        Self { drop: messages, ..Self::default() }
    }

    /// Leaves out the results in the oldest `messages`.
    pub fn pruning(messages: usize) -> Self {
        Self { prune: messages, ..Self::default() }
    }

    /// Sets [`summary`](Self::summary) and [`usage`](Self::usage).
    pub fn with_summary(self, summary: impl Into<String>, usage: Usage) -> Self {
        Self { summary: Some(summary.into()), usage, ..self }
    }
}

pub(crate) fn is_among(patterns: &BTreeSet<String>, tool: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, tool))
}
