//! An agent's run between its batches: what happens next, and what a model's response leads to.

mod answer;
mod preamble;
mod response;
mod setback;

use std::sync::Arc;

use serde_json::Value;

pub(super) use self::preamble::Preamble;
use super::state::{Phase, Run, Turns};
use super::transcript::Transcript;
use super::{Conclusion, Drive, Effect, Machine, Thought};
use crate::limits;
use crate::model::{ModelError, Request};
use crate::policy::{AgentRules, Cut, Trigger};
use crate::record::{Bound, Discard, Ending, EventKind, FailureCause, FailureKind, RunId, Source, Timestamp};

/// What this process knows of the current run beyond its stored state.
#[derive(Debug, Default)]
pub(super) struct Mind {
    /// The number of the thought under way.
    thought: Option<u64>,
    /// What the stop gates made of the answer: the reminder, if one refused it.
    review: Option<Result<(), String>>,
    /// A forced compaction since the last request changed nothing, and why.
    stuck: Option<Option<ModelError>>,
    /// The size, in the trigger's unit, that the strategy last failed to get under its trigger.
    incompressible: u64,
}

impl Mind {
    pub(super) fn is_thinking(&self) -> bool {
        self.thought.is_some()
    }
}

/// The run's next step.
#[derive(Debug)]
enum Step {
    Wait,
    Add(Source, Arc<str>),
    Compact { forced: bool },
    Sample,
    Review,
    End(Ending, Option<Value>),
}

impl Step {
    fn fail(kind: FailureKind, cause: FailureCause, message: impl Into<String>) -> Self {
        Self::End(Ending::failed(kind, cause, message), None)
    }
}

/// All that the next step depends on.
#[derive(Clone, Copy)]
struct Scene<'a> {
    agent: &'a AgentRules,
    run: &'a Run,
    turns: &'a Turns,
    transcript: &'a Transcript,
    mind: &'a Mind,
    /// The oldest message in the inbox, and the run that it is for.
    unread: Option<(Option<RunId>, &'a Arc<str>)>,
    is_steered: bool,
    request_tokens: u64,
    now: Timestamp,
}

impl Scene<'_> {
    fn next_step(&self) -> Step {
        match (self.turns.phase, self.unread) {
            // What was left over from earlier runs came before this prompt.
            (Phase::Opening, Some((meant_for, _))) if meant_for != Some(self.run.id) => self.read_inbox(),
            (Phase::Opening, _) => Step::Add(Source::Prompt, self.turns.task.prompt.clone()),
            (Phase::Answered(_) | Phase::Terminated, _) if self.is_steered && self.may_go_on() => {
                self.read_inbox()
            }
            (Phase::Answered(finish), _) => answer::judge(self, finish),
            (Phase::Terminated, _) => Step::End(Ending::Completed, None),
            (Phase::Sampling, _) => Step::Wait,
            (Phase::Ready, _) => {
                self.ending().map_or_else(|| self.prepare_request(), |ending| Step::End(ending, None))
            }
        }
    }

    fn read_inbox(&self) -> Step {
        self.unread.map_or(Step::Wait, |(run, text)| {
            Step::Add(run.map_or(Source::Note, |_| Source::Steer), text.clone())
        })
    }

    fn may_go_on(&self) -> bool {
        self.ending().is_none()
    }

    /// Why no further request may be made.
    fn ending(&self) -> Option<Ending> {
        let Turns { task, steps, usage, setbacks, crashed_batches, .. } = self.turns;
        let reached = |bound: Option<u64>, spent: u64| bound.filter(|&bound| spent >= bound);
        if self.run.stopping {
            Some(Ending::Stopped)
        } else if let Some(bound) = reached(task.bounds.steps, u64::from(*steps)) {
            Some(Ending::Bounded(Bound::Steps(bound)))
        } else if let Some(bound) = reached(task.bounds.tokens, usage.total()) {
            Some(Ending::Bounded(Bound::Tokens(bound)))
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

    fn prepare_request(&self) -> Step {
        let Turns { setbacks, repetition, .. } = self.turns;
        let limit = self.agent.model(self.turns.model).token_limit();
        let too_long = self.request_tokens > limit;
        let looped = repetition.batches();
        if setbacks.retry_at.is_some_and(|retry_at| self.now < retry_at) {
            Step::Wait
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
            Step::Add(Source::LoopReminder, reminder.into())
        } else if self.unread.is_some() {
            self.read_inbox()
        } else if (too_long || setbacks.overflowed) && !setbacks.compacted && self.mind.stuck.is_none() {
            Step::Compact { forced: true }
        } else if (too_long && !self.agent.continue_on_overflow)
            || (setbacks.overflowed && !setbacks.compacted)
        {
            self.overflow(limit)
        } else if self.size_over_trigger().is_some_and(|size| size > self.mind.incompressible * 5 / 4) {
            Step::Compact { forced: false }
        } else {
            Step::Sample
        }
    }

    fn overflow(&self, limit: u64) -> Step {
        let size = match self.turns.setbacks.overflowed {
            true => "the model says that the request is too long".into(),
            false => format!("the request has about {} tokens, where {limit} fit", self.request_tokens),
        };
        match &self.mind.stuck {
            Some(Some(error)) => {
                let message =
                    format!("{size}, and compaction failed: {}", super::results::brief(&error.message));
                Step::fail(setback::kind_of(error), FailureCause::ContextOverflow, message)
            }
            _ => Step::fail(
                FailureKind::Terminal,
                FailureCause::ContextOverflow,
                format!("{size}, even after compaction"),
            ),
        }
    }

    fn size_over_trigger(&self) -> Option<u64> {
        let (size, most) = match self.agent.trigger {
            Trigger::Overflow => return None,
            Trigger::Messages(most) => (self.transcript.messages().len() as u64, most as u64),
            Trigger::Tokens(most) => (self.transcript.message_tokens(), most),
        };
        (size > most).then_some(size)
    }

    /// What the messages must be cut down to. Half of the room, so that the next cut is a long way off.
    fn forced_target(&self) -> u64 {
        let (ours, limit) =
            (self.transcript.message_tokens(), self.agent.model(self.turns.model).token_limit());
        // Scaled, since the provider may count more than we do.
        ours.saturating_mul(limit.min(self.request_tokens)) / self.request_tokens.max(1) / 2
    }
}

impl Machine {
    fn scene(&self) -> Option<Scene<'_>> {
        let run = self.state.current()?;
        let (turns, transcript) = (run.turns.as_deref()?, self.transcript.as_ref()?);
        Some(Scene {
            agent: self.rules.usable_agent(&turns.task.agent).ok()?,
            run,
            turns,
            transcript,
            mind: &self.mind,
            unread: self.state.inbox.front().map(|unread| (unread.run, &unread.text)),
            is_steered: self.state.inbox.iter().any(|unread| unread.run == Some(run.id)),
            request_tokens: transcript.request_tokens(self.preamble.tokens),
            now: self.now,
        })
    }

    /// Takes the next step of a current run that has no open batch. Gives whether there was one.
    pub(super) fn converse(&mut self) -> bool {
        let Some(run) = self.state.current() else { return false };
        let (id, cut_short, stopping) = (run.id, run.cut_short.clone(), run.stopping);
        if self.mind.is_thinking() {
            return false;
        }
        // No request of this process is under way, so this one was another's.
        self.abandon_thought(Discard::Crash);
        if let Some(ending) = cut_short {
            self.end_run(id, ending, None);
            return true;
        }
        self.refresh_preamble();
        let step = match (self.drive, self.scene().map(|scene| scene.next_step())) {
            (Drive::Active, Some(step)) | (_, Some(step @ Step::End(..))) => step,
            _ if stopping => Step::End(Ending::Stopped, None),
            _ => Step::Wait,
        };
        match step {
            Step::Wait => return false,
            Step::Add(source, text) => {
                self.mind.review = None;
                self.emit(EventKind::MessageAdded { run: id, source, text });
            }
            Step::End(ending, output) => self.end_run(id, ending, output),
            Step::Compact { forced } => self.think(|scene, request| Thought::Compact {
                request,
                target_tokens: forced.then(|| scene.forced_target()),
            }),
            Step::Review => self.think(|scene, request| Thought::Review {
                request,
                answer: scene.transcript.newest_text().into(),
            }),
            Step::Sample => self.sample(id),
        }
        true
    }

    fn sample(&mut self, run: RunId) {
        if self.preamble.digest != self.state.context_digest {
            self.emit(self.preamble.event(run));
        }
        let Some(model) = self.scene().map(|scene| scene.agent.model(scene.turns.model).name.clone()) else {
            return;
        };
        self.mind.stuck = None;
        self.emit(EventKind::SampleStarted { run, model });
        self.think(|_, request| Thought::Sample(request));
    }

    fn think(&mut self, thought: impl FnOnce(&Scene, Request) -> Thought) {
        self.tickets += 1;
        let Some(scene @ Scene { agent, run, turns, transcript, .. }) = self.scene() else { return };
        let request = Request {
            system: self.preamble.system.clone(),
            tools: self.preamble.tools.clone(),
            messages: transcript.messages().clone(),
            prompt: turns.task.prompt.clone(),
            step: turns.steps,
        };
        let (agent, model) = (turns.task.agent.clone(), agent.model(turns.model).name.clone());
        let effect = Effect::Think {
            number: self.tickets,
            run: run.id,
            agent,
            model,
            thought: thought(&scene, request),
        };
        self.changes.effects.push(effect);
        self.mind.thought = Some(self.tickets);
    }

    /// Drops the request, compaction or review under way. None of them has an effect to wait for.
    pub(super) fn abandon_thought(&mut self, why: Discard) {
        if self.mind.thought.take().is_some() {
            self.changes.effects.push(Effect::StopThinking);
        }
        let sampling = |run: &&Run| run.turns.as_ref().is_some_and(|turns| turns.phase == Phase::Sampling);
        if let Some(run) = self.state.current().filter(sampling) {
            self.emit(EventKind::SampleDiscarded {
                run: run.id,
                why,
                error: None,
                retry_at: None,
                fallback: false,
            });
        }
    }

    /// Takes in what the thought with this number has come to, unless it was abandoned.
    pub(crate) fn conclude(&mut self, number: u64, conclusion: Conclusion) {
        let Some(run) = self.state.current().filter(|_| self.mind.thought == Some(number)).map(|run| run.id)
        else {
            return;
        };
        if !matches!(conclusion, Conclusion::Text(_)) {
            self.mind.thought = None;
        }
        match conclusion {
            Conclusion::Text(text) => self.emit(EventKind::TextDelta { run, text }),
            Conclusion::Responded(response, ids) => self.responded(run, response, ids),
            Conclusion::Failed(error) => self.sample_failed(run, error),
            Conclusion::Reviewed(review) => self.mind.review = Some(review),
            Conclusion::Compacted { cut, forced } => self.compacted(run, cut, forced),
        }
    }

    fn compacted(&mut self, run: RunId, cut: Result<Cut, ModelError>, forced: bool) {
        let Some(scene) = self.scene() else { return };
        match cut.map(|cut| scene.transcript.boundary(run, &scene.turns.task.prompt, cut, forced)) {
            Ok(Some(boundary)) => self.emit(boundary),
            unchanged if forced => self.mind.stuck = Some(unchanged.err()),
            _ => {}
        }
        self.mind.incompressible = self.scene().and_then(|scene| scene.size_over_trigger()).unwrap_or(0);
    }

    /// When the current run next has something to do by itself.
    pub(crate) fn wake_at(&self) -> Option<Timestamp> {
        let run = self.state.current().filter(|run| self.drive == Drive::Active && !run.is_cut_short())?;
        run.turns.as_ref()?.deadline().map(|(at, _)| at).into_iter().chain(self.retry_at()).min()
    }

    pub(super) fn retry_at(&self) -> Option<Timestamp> {
        self.scene()
            .filter(|_| self.drive == Drive::Active)?
            .turns
            .setbacks
            .retry_at
            .filter(|&at| at > self.now)
    }

    pub(super) fn enforce_deadline(&mut self) {
        let Some(run) = self.state.current().filter(|run| self.drive == Drive::Active && !run.is_cut_short())
        else {
            return;
        };
        if let Some((_, after)) =
            run.turns.as_ref().and_then(|turns| turns.deadline()).filter(|&(at, _)| at <= self.now)
        {
            self.emit(EventKind::RunCutShort {
                run: run.id,
                ending: Ending::Bounded(Bound::Deadline(after)),
            });
            self.wind_up();
        }
    }
}
