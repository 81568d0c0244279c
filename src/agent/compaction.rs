//! Ways to keep a conversation within a model's window.

use std::sync::Arc;

use crate::model::tokens::{BYTES_PER_TOKEN, tokens_in};
use crate::model::{Finish, Message, Model, ModelError, Part, Request, TextStream};
use crate::policy::{Cut, Trigger};
use crate::record::Usage;

/// Chooses what to leave out of later requests. It is consulted between turns, and may be asked again after
/// a crash.
///
/// ```
/// use relane::agent::{Agent, Compaction, Cut, History, Trigger};
/// use relane::model::ModelError;
///
/// struct KeepNewest;
///
/// #[relane::async_trait]
/// impl Compaction for KeepNewest {
///     fn trigger(&self) -> Trigger {
///         Trigger::Tokens(50_000)
///     }
///
///     async fn compact(&self, history: History) -> Result<Cut, ModelError> {
///         Ok(Cut::dropping(history.excess(5_000)))
///     }
/// }
///
/// let agent = Agent::new("default").with_compaction(KeepNewest);
/// ```
#[async_trait::async_trait]
pub trait Compaction: Send + Sync + 'static {
    /// When to consult it. This is read once, when the executor opens.
    fn trigger(&self) -> Trigger;

    /// After an error the run goes on uncompacted, or fails if its request does not fit.
    async fn compact(&self, history: History) -> Result<Cut, ModelError>;
}

/// What a [`Compaction`] has to work with.
#[derive(Clone)]
#[non_exhaustive]
pub struct History {
    /// The conversation, starting with what stands in for any earlier cut.
    pub messages: Arc<Vec<Message>>,
    /// Set if the request does not fit: how many tokens the messages should be cut down to.
    pub target_tokens: Option<u64>,
    /// The run's model.
    pub model: Arc<dyn Model>,
}

impl History {
    /// How many of the oldest messages must go for the rest to have at most `tokens`, and to meet the target.
    /// The first of the rest is not a result.
    pub fn excess(&self, tokens: u64) -> usize {
        let mut room = tokens.min(self.target_tokens.unwrap_or(u64::MAX));
        let mut fits = |message: &&Message| {
            room.checked_sub(message.estimated_tokens()).map(|left| room = left).is_some()
        };
        let excess = self.messages.len() - self.messages.iter().rev().take_while(&mut fits).count();
        excess + usize::from(matches!(self.messages.get(excess), Some(Message::Tool { .. })))
    }
}

// Each strategy cuts well below its trigger, since every cut invalidates the provider's prompt cache.

/// Once there are more messages than the limit, drops the oldest until half the limit remain.
#[derive(Debug, Clone)]
pub struct KeepMessages(usize);

impl KeepMessages {
    /// A strategy with a limit of this many messages.
    pub const fn new(messages: usize) -> Self {
        Self(messages)
    }
}

#[async_trait::async_trait]
impl Compaction for KeepMessages {
    fn trigger(&self) -> Trigger {
        Trigger::Messages(self.0)
    }

    async fn compact(&self, history: History) -> Result<Cut, ModelError> {
        Ok(Cut::dropping(history.messages.len().saturating_sub(self.0 / 2).max(history.excess(u64::MAX))))
    }
}

/// Once there are more tokens than the limit, drops the oldest messages until half the limit remain.
#[derive(Debug, Clone)]
pub struct KeepTokens(u64);

impl KeepTokens {
    /// A strategy with a limit of this many tokens.
    pub const fn new(tokens: u64) -> Self {
        Self(tokens)
    }
}

#[async_trait::async_trait]
impl Compaction for KeepTokens {
    fn trigger(&self) -> Trigger {
        Trigger::Tokens(self.0)
    }

    async fn compact(&self, history: History) -> Result<Cut, ModelError> {
        Ok(Cut::dropping(history.excess(self.0 / 2)))
    }
}

/// Once there are more tokens than the limit, replaces older results and images by a notice, sparing the newest
/// messages up to half the limit. It drops messages only when a request does not fit.
#[derive(Debug, Clone)]
pub struct PruneResults(u64);

impl PruneResults {
    /// A strategy with a limit of this many tokens.
    pub const fn new(tokens: u64) -> Self {
        Self(tokens)
    }
}

#[async_trait::async_trait]
impl Compaction for PruneResults {
    fn trigger(&self) -> Trigger {
        Trigger::Tokens(self.0)
    }

    async fn compact(&self, history: History) -> Result<Cut, ModelError> {
        Ok(Cut { drop: history.excess(u64::MAX), ..Cut::pruning(history.excess(self.0 / 2)) })
    }
}

/// Once there are more tokens than the limit, has the run's model summarise the older messages, sparing the newest up
/// to half the limit.
#[derive(Debug, Clone)]
pub struct Summarize(u64);

impl Summarize {
    /// A strategy with a limit of this many tokens.
    pub const fn new(tokens: u64) -> Self {
        Self(tokens)
    }
}

const INSTRUCTION: &str = "Summarise the conversation above for the agent that continues it. Keep the task, what \
    was decided, what was done, names and numbers, what is left to do, and every call whose outcome is unknown.";

#[async_trait::async_trait]
impl Compaction for Summarize {
    fn trigger(&self) -> Trigger {
        Trigger::Tokens(self.0)
    }

    async fn compact(&self, history: History) -> Result<Cut, ModelError> {
        let drop = history.excess(self.0 / 2);
        if drop == 0 {
            return Ok(Cut::default());
        }
        // The summary's own request must fit where the conversation did not.
        let tokens = history
            .model
            .context_window()
            .map(|window| window / 2)
            .or(history.target_tokens)
            .unwrap_or(self.0);
        let text = as_text(&history.messages[..drop], (tokens as usize).saturating_mul(BYTES_PER_TOKEN));
        let request = Request::of_text(format!("{text}\n{INSTRUCTION}"));
        let response = match history.model.sample(request, TextStream::new(|_| {})).await {
            // Even the summary's request is too long. Drop the messages anyway, or no later prompt could ever fit.
            Err(error)
                if (error.is_context_overflow() || error.may_be_overflow)
                    && history.target_tokens.is_some() =>
            {
                return Ok(Cut::dropping(drop));
            }
            response => response?,
        };
        if response.finish == Finish::Refused {
            return Err(ModelError::terminal("the model declined to summarise"));
        }
        let summary = response.text();
        if summary.trim().is_empty() {
            return Err(ModelError::retryable("the model's summary is empty"));
        }
        let usage = response.usage.unwrap_or(Usage::new(tokens_in(text.len()), tokens_in(summary.len())));
        Ok(Cut::dropping(drop).with_summary(summary, usage))
    }
}

/// The messages as plain text, which needs no tool definitions. Past `bytes`, the longest lose their middles.
fn as_text(messages: &[Message], bytes: usize) -> String {
    let say = |part: &Part| match part {
        Part::Text { text } => Some(format!("Agent: {text}\n")),
        Part::Call(call) => Some(format!("Agent calls {} {}\n", call.tool, call.args)),
        Part::Opaque(_) => None,
    };
    let lines = messages.iter().flat_map(|message| match message {
        Message::User { text } => vec![format!("User: {text}\n")],
        Message::Assistant { parts } => parts.iter().filter_map(say).collect(),
        Message::Tool { results } => {
            results.iter().map(|result| format!("Result: {}\n", result.output.to_text())).collect()
        }
    });
    let mut lines: Vec<String> = lines.collect();
    let (mut room, count) = (bytes, lines.len());
    let mut by_length: Vec<&mut String> = lines.iter_mut().collect();
    by_length.sort_by_key(|line| line.len());
    for (done, line) in by_length.into_iter().enumerate() {
        let share = room / (count - done);
        if line.len() > share {
            line.replace_range(
                line.floor_char_boundary(share / 2)..line.ceil_char_boundary(line.len() - share / 2),
                "…",
            );
        }
        room = room.saturating_sub(line.len());
    }
    lines.concat()
}
