//! Trying smaller requests, after a refusal whose cause may be the size.
//!
//! The refused request stays open meanwhile, and nothing is stored until the trial ends. So a compaction that does not
//! help is never kept, and a crash in a trial is like a crash in that request.

use super::next::TurnContext;
use crate::machine::{Machine, ModelJob};
use crate::model::{ModelError, Request};
use crate::policy::Cut;
use crate::record::{Discard, Ending, EventKind, FailureCause, RunId, Usage};

#[derive(Debug)]
pub(super) struct Trial {
    refusal: ModelError,
    /// The tokens of the messages in the smallest request so far.
    tokens: u64,
    /// A request of this size is known to be small enough.
    enough: u64,
    /// The `Compacted` event that made the request under way smaller. It is stored only if that succeeds.
    boundary: Option<EventKind>,
    /// What the trial's summaries have cost.
    pub(super) spent: Usage,
}

impl TurnContext<'_> {
    /// The most tokens that the model has accepted. 0 if the previous run failed on the model too, since the server may
    /// have changed.
    fn size_that_works(&self, last_ending: Option<&Ending>) -> u64 {
        match last_ending {
            Some(Ending::Failed(failure)) if failure.cause == FailureCause::Model => 0,
            _ => self.transcript.most_accepted_by(&self.agent.model(self.turns.model).name),
        }
    }
}

impl Machine {
    /// Starts a trial if a smaller request might succeed, and returns whether it did.
    pub(super) fn begin_trial(&mut self, refusal: &ModelError) -> bool {
        let Some(context) = self.context() else { return false };
        let (tokens, enough) =
            (context.transcript.message_tokens(), context.size_that_works(self.state.last_ending.as_ref()));
        let is_worth_it = refusal.may_be_overflow && tokens > enough && context.transcript.can_be_cut();
        if is_worth_it {
            let (refusal, spent) = (refusal.clone(), Usage::default());
            self.model_state.trial = Some(Trial { refusal, tokens, enough, boundary: None, spent });
            self.compact_to(tokens / 2);
        }
        is_worth_it
    }

    fn compact_to(&mut self, tokens: u64) {
        self.start_model_job(|_, request| ModelJob::Compact { request, target_tokens: Some(tokens) });
    }

    pub(super) fn try_cut(&mut self, run: RunId, mut trial: Trial, cut: Result<Cut, ModelError>) {
        let Some(context) = self.context() else { return };
        let cut = match cut {
            Ok(cut) => cut,
            Err(error) => return self.end_trial(run, trial, error),
        };
        trial.spent += cut.usage;
        let cut = Cut { usage: trial.spent, ..cut };
        let (boundary, mut smaller) = (
            context.transcript.boundary(run, &context.turns.task.prompt, cut, true),
            context.transcript.clone(),
        );
        boundary.iter().for_each(|boundary| smaller.compact(boundary));
        let tokens = smaller.message_tokens();
        if tokens >= trial.tokens {
            let refusal = trial.refusal.clone();
            return self.end_trial(run, trial, refusal);
        }
        self.model_state.trial = Some(Trial { tokens, boundary, ..trial });
        self.start_model_job(|_, request| {
            ModelJob::Sample(Request { messages: smaller.messages().clone(), ..request })
        });
    }

    pub(super) fn trial_failed(&mut self, run: RunId, trial: Trial, error: ModelError) {
        if (error.may_be_overflow || error.is_context_overflow()) && trial.tokens > trial.enough {
            let target = trial.tokens / 4;
            self.model_state.trial = Some(trial);
            self.compact_to(target);
        } else {
            self.end_trial(run, trial, error);
        }
    }

    /// Gives up with the original refusal, unless the trial's last error is retryable.
    fn end_trial(&mut self, run: RunId, trial: Trial, last: ModelError) {
        let error = if last.is_retryable() { last } else { trial.refusal };
        self.give_up_request(run, error, trial.spent);
    }

    /// Records the cost of summaries that were paid for but not used.
    pub(super) fn record_summaries(&mut self, run: RunId, usage: Usage) {
        let nothing_cut = Cut { usage, ..Cut::default() };
        let boundary = self.transcript.as_ref().and_then(|it| it.boundary(run, "", nothing_cut, false));
        boundary.into_iter().for_each(|boundary| self.emit(boundary));
    }

    /// Stores what the smaller request would have stored by now, had it been an ordinary one.
    pub(super) fn trial_succeeded(&mut self, run: RunId, trial: Trial) {
        let error = Some(self.describe(&trial.refusal));
        self.emit(EventKind::SampleDiscarded {
            run,
            why: Discard::Overflow,
            error,
            retry_at: None,
            fallback: false,
        });
        trial.boundary.into_iter().for_each(|boundary| self.emit(boundary));
        self.start_sample(run);
    }
}
