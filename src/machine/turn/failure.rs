//! What follows a request that failed: a stored wait, a smaller request, another model, or the end.

use std::time::Duration;

use crate::machine::Machine;
use crate::machine::results::brief;
use crate::model::{Fault, ModelError};
use crate::record::{Discard, Ending, EventKind, FailureCause, FailureKind, RunId, Usage};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// The longest backoff. If a provider asks for a longer wait, the run moves to a fallback model, if it has one.
const LONG_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(7 * 24 * 3600);

enum Next {
    Retry(Duration),
    Compact,
    Withhold(String),
    DropImages,
    FallBack,
    Fail(FailureCause),
}

pub(super) fn kind_of(error: &ModelError) -> FailureKind {
    if matches!(error.fault, Fault::Retryable { .. }) {
        FailureKind::Retryable
    } else {
        FailureKind::Terminal
    }
}

/// Exponential backoff, with up to 25% jitter from the run's id, so that lanes do not all retry at once.
fn backoff(run: RunId, errors: u32) -> Duration {
    let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(errors)).min(LONG_PAUSE);
    pause + pause * u32::from(run.random_byte()) / 1024
}

impl Machine {
    pub(super) fn sample_failed(&mut self, run: RunId, error: ModelError) {
        let is_last_try = matches!(self.next_after(run, &error), Some(Next::FallBack | Next::Fail(_)));
        if !(is_last_try && self.begin_trial(&error)) {
            self.give_up_request(run, error, Usage::default());
        }
    }

    fn next_after(&self, run: RunId, error: &ModelError) -> Option<Next> {
        let context = self.context()?;
        let (agent, setbacks) = (context.agent, &context.turns.setbacks);
        let has_fallback = context.turns.model + 1 < agent.models.len();
        Some(match &error.fault {
            Fault::Overflow if !setbacks.overflowed && context.transcript.can_be_cut() => Next::Compact,
            Fault::ImageRefused if context.transcript.has_images() => Next::DropImages,
            Fault::ToolRefused(tool) if self.preamble.tools.iter().any(|offered| offered.name == *tool) => {
                Next::Withhold(tool.clone())
            }
            Fault::Retryable { after: Some(pause) } if *pause > LONG_PAUSE && has_fallback => Next::FallBack,
            Fault::Retryable { after } if setbacks.errors < agent.retries => Next::Retry(
                after.map_or_else(|| backoff(run, setbacks.errors), |pause| pause.min(LONGEST_PAUSE)),
            ),
            _ if has_fallback => Next::FallBack,
            // One picture in the newest turn, which compaction keeps, can exceed the provider's limit on bytes.
            Fault::Overflow if context.transcript.has_images() => Next::DropImages,
            Fault::Overflow => Next::Fail(FailureCause::ContextOverflow),
            _ => Next::Fail(FailureCause::Model),
        })
    }

    pub(super) fn describe(&self, error: &ModelError) -> String {
        let model = self.context().map(|context| context.agent.model(context.turns.model).name.as_str());
        brief(&format!("model {:?}: {error}", model.unwrap_or_default()))
    }

    /// Records the failed request and what follows it. `spent` is the cost of summaries that did not help.
    pub(super) fn give_up_request(&mut self, run: RunId, error: ModelError, spent: Usage) {
        let (Some(next), message) = (self.next_after(run, &error), self.describe(&error)) else { return };
        self.emit(EventKind::SampleDiscarded {
            run,
            why: if error.is_context_overflow() && !matches!(next, Next::DropImages) {
                Discard::Overflow
            } else {
                Discard::Error
            },
            error: Some(message.clone()),
            retry_at: if let Next::Retry(pause) = next { Some(self.now.plus(pause)) } else { None },
            fallback: matches!(next, Next::FallBack),
        });
        self.record_summaries(run, spent);
        match next {
            Next::Withhold(tool) => self.emit(EventKind::ToolWithheld { run, tool }),
            Next::DropImages => self.emit(EventKind::ImagesWithheld { run }),
            Next::Fail(cause) => self.end_run(run, Ending::failed(kind_of(&error), cause, message), None),
            Next::Retry(_) | Next::Compact | Next::FallBack => {}
        }
    }
}
