//! What an agent's run does next, given its phase.

use std::sync::Arc;

use serde_json::Value;

use super::{ModelState, answer, failure};
use crate::limits;
use crate::machine::results::brief;
use crate::machine::state::{Phase, Run, Turns};
use crate::machine::transcript::Transcript;
use crate::model::tokens::tokens_in;
use crate::policy::{AgentRules, Trigger};
use crate::record::{Bound, Ending, FailureCause, FailureKind, Price, RunId, Source, Timestamp, Usage};

/// The run's next step.
#[derive(Debug)]
pub(super) enum TurnStep {
    Wait,
    ReadInstructions,
    Add(Source, Arc<str>),
    Compact { forced: bool },
    Sample,
    Review,
    End(Ending, Option<Value>),
}

impl TurnStep {
    pub(super) fn fail(kind: FailureKind, cause: FailureCause, message: impl Into<String>) -> Self {
        Self::End(Ending::failed(kind, cause, message), None)
    }
}

/// All that the next step depends on.
#[derive(Clone, Copy)]
pub(super) struct TurnContext<'a> {
    pub(super) agent: &'a AgentRules,
    pub(super) run: &'a Run,
    pub(super) turns: &'a Turns,
    pub(super) transcript: &'a Transcript,
    pub(super) model_state: &'a ModelState,
    /// The oldest message in the inbox, and the run that it is for.
    pub(super) unread: Option<(Option<RunId>, &'a Arc<str>)>,
    pub(super) is_steered: bool,
    pub(super) preamble_tokens: u64,
    pub(super) request_tokens: u64,
    /// Of the model that the run now asks.
    pub(super) price: Option<Price>,
    pub(super) now: Timestamp,
}

impl TurnContext<'_> {
    pub(super) fn priced(&self, usage: Usage) -> Usage {
        Usage { cost_nanos: self.price.map_or(0, |price| price.of(usage)), ..usage }
    }

    pub(super) fn next_step(&self) -> TurnStep {
        match (self.turns.phase, self.unread) {
            // Messages left in the inbox by earlier runs enter the transcript before this prompt.
            (Phase::Opening, Some((meant_for, _))) if meant_for != Some(self.run.id) => self.read_inbox(),
            (Phase::Opening, _) => self.open(),
            (Phase::Answered(_) | Phase::Terminated, _) if self.is_steered => {
                self.ending().map_or_else(|| self.read_inbox(), |ending| TurnStep::End(ending, None))
            }
            (Phase::Answered(finish), _) => answer::judge(self, finish),
            (Phase::Terminated, _) => TurnStep::End(Ending::Completed, None),
            (Phase::Sampling, _) => TurnStep::Wait,
            (Phase::Ready, _) => {
                self.ending().map_or_else(|| self.prepare_request(), |ending| TurnStep::End(ending, None))
            }
        }
    }

    fn read_inbox(&self) -> TurnStep {
        self.unread.map_or(TurnStep::Wait, |(run, text)| {
            TurnStep::Add(run.map_or(Source::Note, |_| Source::Steer), text.clone())
        })
    }

    /// Adds the prompt to the transcript. One that can never fit fails the run, or it would displace all history.
    fn open(&self) -> TurnStep {
        let (prompt, limit) = (&self.turns.task.prompt, self.agent.model(0).token_limit());
        let instructions = match &self.model_state.instructions {
            None if self.agent.has_instructions => return TurnStep::ReadInstructions,
            None => "",
            Some(Ok(text)) => text,
            Some(Err(error)) => {
                let is_huge = error.is_context_overflow();
                let cause = if is_huge { FailureCause::ContextOverflow } else { FailureCause::Model };
                return TurnStep::fail(FailureKind::Terminal, cause, brief(&error.message));
            }
        };
        let (own, preamble) = (tokens_in(prompt.len()), self.preamble_tokens + tokens_in(instructions.len()));
        if own + preamble <= limit || self.agent.continue_on_overflow {
            return TurnStep::Add(Source::Prompt, prompt.clone());
        }
        let named = instructions.lines().next().map(|heading| format!(" ({heading})")).unwrap_or_default();
        let message = format!(
            "the prompt has about {own} tokens, and the system prompt{named} and tools {preamble}, where {limit} fit"
        );
        TurnStep::fail(FailureKind::Terminal, FailureCause::ContextOverflow, message)
    }

    /// Why no further request may be made.
    fn ending(&self) -> Option<Ending> {
        let Turns { task, steps, setbacks, crashed_batches, .. } = self.turns;
        let reached = |bound: Option<u64>, spent: u64| bound.filter(|&bound| spent >= bound);
        if self.run.stopping {
            Some(Ending::Stopped)
        } else if let Some(bound) = reached(task.bounds.steps, u64::from(*steps)) {
            Some(Ending::Bounded(Bound::Steps(bound)))
        } else if let Some(bound) = reached(task.bounds.tokens, self.run.usage.total()) {
            Some(Ending::Bounded(Bound::Tokens(bound)))
        } else if let Some(bound) = reached(task.bounds.cost_nanos, self.run.usage.cost_nanos) {
            Some(Ending::Bounded(Bound::Cost(bound)))
        } else if task.bounds.cost_nanos.is_some() && self.price.is_none() {
            let message = "the run's cost is bounded, and its model no longer has a price";
            Some(Ending::failed(FailureKind::Terminal, FailureCause::Model, message))
        } else if setbacks.crashes.max(crashed_batches.0) >= limits::CRASHES_IN_RUN {
            let message = format!(
                "relane crashed {} times during this run, which may be the cause",
                limits::CRASHES_IN_RUN
            );
            Some(Ending::failed(FailureKind::Terminal, FailureCause::Crashes, message))
        } else {
            None
        }
    }

    fn prepare_request(&self) -> TurnStep {
        let Turns { setbacks, repetition, .. } = self.turns;
        let limit = self.agent.model(self.turns.model).token_limit();
        let too_long = self.request_tokens > limit;
        let looped = repetition.batches();
        if setbacks.retry_at.is_some_and(|retry_at| self.now < retry_at) {
            TurnStep::Wait
        } else if self.agent.loop_limit > 0
            && looped > 0
            && looped >= self.agent.loop_limit / 2
            && !repetition.reminded
        {
            let reminder = format!(
                "[Your last {looped} turns have repeated the same calls. Try something else, or answer with what \
                 you have. The run ends if that reaches {}.]",
                self.agent.loop_limit
            );
            TurnStep::Add(Source::LoopReminder, reminder.into())
        } else if self.unread.is_some() {
            self.read_inbox()
        } else if (too_long || setbacks.overflowed)
            && !setbacks.compacted
            && self.model_state.stuck.is_none()
            && self.transcript.can_be_cut()
        {
            TurnStep::Compact { forced: true }
        } else if (too_long && !self.agent.continue_on_overflow)
            || (setbacks.overflowed && !setbacks.compacted)
        {
            self.overflow(limit)
        } else if self.size_over_trigger().is_some_and(|size| size > self.model_state.incompressible * 5 / 4)
        {
            TurnStep::Compact { forced: false }
        } else {
            TurnStep::Sample
        }
    }

    fn overflow(&self, limit: u64) -> TurnStep {
        let size = match self.turns.setbacks.overflowed {
            true => "the model says that the request is too long".into(),
            false => format!("the request has about {} tokens, where {limit} fit", self.request_tokens),
        };
        match &self.model_state.stuck {
            Some(Some(error)) => {
                let message = format!("{size}, and compaction failed: {}", brief(&error.message));
                TurnStep::fail(failure::kind_of(error), FailureCause::ContextOverflow, message)
            }
            _ => TurnStep::fail(
                FailureKind::Terminal,
                FailureCause::ContextOverflow,
                format!("{size}, even after compaction"),
            ),
        }
    }

    pub(super) fn size_over_trigger(&self) -> Option<u64> {
        let (size, most) = match self.agent.trigger {
            Trigger::Overflow => return None,
            Trigger::Messages(most) => (self.transcript.messages().len() as u64, most as u64),
            Trigger::Tokens(most) => (self.transcript.message_tokens(), most),
        };
        (size > most && self.transcript.can_be_cut()).then_some(size)
    }

    /// The token target of a forced compaction: half of what fits, so that the next one is not needed soon.
    pub(super) fn forced_target(&self) -> u64 {
        let (ours, limit) =
            (self.transcript.message_tokens(), self.agent.model(self.turns.model).token_limit());
        // Scaled, since the provider may count more than we do.
        ours.saturating_mul(limit.min(self.request_tokens)) / self.request_tokens.max(1) / 2
    }
}
