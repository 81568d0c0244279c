//! An agent's run between its batches: what happens next, and what a model's response leads to.

mod answer;
mod next;
mod preamble;
mod response;
mod setback;
mod signature;
mod trial;

use self::next::{Scene, Step};
pub(super) use self::preamble::Preamble;
use self::trial::Trial;
use super::state::{Phase, Run};
use super::{Conclusion, Drive, Effect, Machine, Thought};
use crate::model::{ModelError, Request};
use crate::policy::Cut;
use crate::record::{Bound, Discard, Ending, EventKind, RunId, Source, Timestamp};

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
    /// What was read for the run, until that is stored with its prompt.
    instructions: Option<Result<String, ModelError>>,
    trial: Option<Trial>,
    has_warned: bool,
}

impl Mind {
    pub(super) fn is_thinking(&self) -> bool {
        self.thought.is_some()
    }
}

fn withdraws_prompt(ending: &Ending) -> bool {
    matches!(ending, Ending::Cancelled | Ending::Bounded(Bound::Deadline(_)))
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
            preamble_tokens: self.preamble.tokens,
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
            if self
                .state
                .current()
                .and_then(|run| run.turns.as_ref())
                .is_some_and(|turns| turns.phase != Phase::Opening)
                && withdraws_prompt(&ending)
            {
                let text =
                    "[The run was cancelled here. Do not go on with its task unless you are asked to.]"
                        .into();
                self.emit(EventKind::MessageAdded {
                    run: id,
                    source: Source::Cancellation,
                    text,
                    instructions: None,
                });
            }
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
                let read = self.mind.instructions.take_if(|_| source == Source::Prompt).and_then(Result::ok);
                let instructions = read.filter(|text| !text.is_empty()).map(Into::into);
                self.emit(EventKind::MessageAdded { run: id, source, text, instructions });
            }
            Step::ReadInstructions => self.think(|_, _| Thought::ReadInstructions),
            Step::End(ending, output) => self.end_run(id, ending, output),
            Step::Compact { forced } => self.think(|scene, request| Thought::Compact {
                request,
                target_tokens: forced.then(|| scene.forced_target()),
            }),
            Step::Review => self.think(|scene, request| Thought::Review {
                request,
                answer: scene.transcript.newest_text().into(),
            }),
            Step::Sample => {
                if self.preamble.digest != self.state.context_digest {
                    self.emit(self.preamble.event(id));
                }
                self.start_sample(id);
                self.think(|_, request| Thought::Sample(request));
            }
        }
        true
    }

    fn start_sample(&mut self, run: RunId) {
        let Some(model) = self.scene().map(|scene| scene.agent.model(scene.turns.model).name.clone()) else {
            return;
        };
        self.mind.stuck = None;
        self.emit(EventKind::SampleStarted { run, model });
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
        let spent = self.mind.trial.take().map(|trial| trial.spent).unwrap_or_default();
        if self.mind.thought.take().is_some() {
            self.changes.effects.push(Effect::StopThinking);
        }
        let sampling = |run: &&Run| run.turns.as_ref().is_some_and(|turns| turns.phase == Phase::Sampling);
        if let Some(run) = self.state.current().filter(sampling).map(|run| run.id) {
            self.emit(EventKind::SampleDiscarded { run, why, error: None, retry_at: None, fallback: false });
            self.record_summaries(run, spent);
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
        match (conclusion, self.mind.trial.take()) {
            (Conclusion::Instructions(read), _) => self.mind.instructions = Some(read),
            (Conclusion::Text(text), None) => self.emit(EventKind::TextDelta { run, text }),
            // The response has it too.
            (Conclusion::Text(_), trial) => self.mind.trial = trial,
            (Conclusion::Responded(response, ids), trial) => {
                trial.into_iter().for_each(|trial| self.trial_succeeded(run, trial));
                self.responded(run, response, ids)
            }
            (Conclusion::Failed(error), None) => self.sample_failed(run, error),
            (Conclusion::Failed(error), Some(trial)) => self.trial_failed(run, trial, error),
            (Conclusion::Reviewed(review), _) => self.mind.review = Some(review),
            (Conclusion::Compacted { cut, forced }, None) => self.compacted(run, cut, forced),
            (Conclusion::Compacted { cut, .. }, Some(trial)) => self.try_cut(run, trial, cut),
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
        let scene = self.scene().filter(|scene| self.drive == Drive::Active && !scene.run.is_cut_short())?;
        scene.turns.deadline().map(|(at, _)| at).into_iter().chain(self.retry_at()).min()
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
