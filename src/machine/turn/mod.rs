//! An agent's run between its batches: what happens next, and what a model's response leads to.

mod answer;
mod failure;
mod next;
mod preamble;
mod response;
mod signature;
mod trial;

use self::next::{TurnContext, TurnStep};
pub(super) use self::preamble::Preamble;
use self::trial::Trial;
use super::state::{Phase, Run};
use super::{Drive, Effect, Machine, ModelJob, ModelReport};
use crate::model::{ModelError, Request};
use crate::policy::Cut;
use crate::record::{Bound, Discard, Ending, EventKind, RunId, Source, Timestamp};

/// What this process knows of the current run beyond its stored state.
#[derive(Debug, Default)]
pub(super) struct ModelState {
    /// The number of the model job under way.
    job: Option<u64>,
    /// The stop gates' verdict on the answer. The error is the reminder of the gate that refused it.
    review: Option<Result<(), String>>,
    /// Set if a forced compaction since the last request changed nothing. Holds its error, if it failed.
    stuck: Option<Option<ModelError>>,
    /// The size, in the trigger's unit, at which the last compaction left the transcript still over the trigger.
    incompressible: u64,
    /// The instructions read for the run, kept here until they are stored with its prompt.
    instructions: Option<Result<String, ModelError>>,
    trial: Option<Trial>,
    has_warned: bool,
}

impl ModelState {
    pub(super) fn has_job(&self) -> bool {
        self.job.is_some()
    }
}

fn withdraws_prompt(ending: &Ending) -> bool {
    matches!(ending, Ending::Cancelled | Ending::Bounded(Bound::Deadline(_)))
}

impl Machine {
    fn context(&self) -> Option<TurnContext<'_>> {
        let run = self.state.current()?;
        let (turns, transcript) = (run.turns.as_deref()?, self.transcript.as_ref()?);
        let agent = self.rules.usable_agent(&turns.task.agent).ok()?;
        Some(TurnContext {
            price: self.rules.prices.get(&agent.model(turns.model).name).copied(),
            agent,
            run,
            turns,
            transcript,
            model_state: &self.model_state,
            unread: self.state.inbox.front().map(|unread| (unread.run, &unread.text)),
            is_steered: self.state.inbox.iter().any(|unread| unread.run == Some(run.id)),
            preamble_tokens: self.preamble.tokens,
            request_tokens: transcript.request_tokens(self.preamble.tokens),
            now: self.now,
        })
    }

    /// Takes the next step of a current run that has no open batch. Gives whether there was one.
    pub(super) fn advance_turn(&mut self) -> bool {
        let Some(run) = self.state.current() else { return false };
        let (id, cut_short, stopping) = (run.id, run.cut_short.clone(), run.stopping);
        if self.model_state.has_job() {
            return false;
        }
        // This process has no request under way, so any open request was left by a process that died.
        self.abandon_model_job(Discard::Crash);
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
        let step = match (self.drive, self.context().map(|context| context.next_step())) {
            (Drive::Active, Some(step)) | (_, Some(step @ TurnStep::End(..))) => step,
            _ if stopping => TurnStep::End(Ending::Stopped, None),
            _ => TurnStep::Wait,
        };
        match step {
            TurnStep::Wait => return false,
            TurnStep::Add(source, text) => {
                self.model_state.review = None;
                let read =
                    self.model_state.instructions.take_if(|_| source == Source::Prompt).and_then(Result::ok);
                let instructions = read.filter(|text| !text.is_empty()).map(Into::into);
                self.emit(EventKind::MessageAdded { run: id, source, text, instructions });
            }
            TurnStep::ReadInstructions => self.start_model_job(|_, _| ModelJob::ReadInstructions),
            TurnStep::End(ending, output) => self.end_run(id, ending, output),
            TurnStep::Compact { forced } => self.start_model_job(|context, request| ModelJob::Compact {
                request,
                target_tokens: forced.then(|| context.forced_target()),
            }),
            TurnStep::Review => self.start_model_job(|context, request| ModelJob::Review {
                request,
                answer: context.transcript.newest_text().into(),
            }),
            TurnStep::Sample => {
                if self.preamble.digest != self.state.context_digest {
                    self.emit(self.preamble.event(id));
                }
                self.start_sample(id);
                self.start_model_job(|_, request| ModelJob::Sample(request));
            }
        }
        true
    }

    fn start_sample(&mut self, run: RunId) {
        let Some(model) = self.context().map(|context| context.agent.model(context.turns.model).name.clone())
        else {
            return;
        };
        self.model_state.stuck = None;
        self.emit(EventKind::SampleStarted { run, model });
    }

    fn start_model_job(&mut self, job: impl FnOnce(&TurnContext, Request) -> ModelJob) {
        self.tickets += 1;
        let Some(context @ TurnContext { agent, run, turns, transcript, .. }) = self.context() else {
            return;
        };
        let request = Request {
            system: self.preamble.system.clone(),
            tools: self.preamble.tools.clone(),
            messages: transcript.messages().clone(),
            prompt: turns.task.prompt.clone(),
            step: turns.steps,
        };
        let (agent, model) = (turns.task.agent.clone(), agent.model(turns.model).name.clone());
        let effect = Effect::StartModelJob {
            number: self.tickets,
            run: run.id,
            agent,
            model,
            job: job(&context, request),
        };
        self.changes.effects.push(effect);
        self.model_state.job = Some(self.tickets);
    }

    /// Drops the request, compaction or review under way. None of them has an effect to wait for.
    pub(super) fn abandon_model_job(&mut self, why: Discard) {
        let spent = self.model_state.trial.take().map(|trial| trial.spent).unwrap_or_default();
        if self.model_state.job.take().is_some() {
            self.changes.effects.push(Effect::AbortModelJob);
        }
        let sampling = |run: &&Run| run.turns.as_ref().is_some_and(|turns| turns.phase == Phase::Sampling);
        if let Some(run) = self.state.current().filter(sampling).map(|run| run.id) {
            self.emit(EventKind::SampleDiscarded { run, why, error: None, retry_at: None, fallback: false });
            self.record_summaries(run, spent);
        }
    }

    /// Handles a report from the model job with this number, unless that job was abandoned.
    pub(crate) fn model_report(&mut self, number: u64, mut report: ModelReport) {
        let Some(run) =
            self.state.current().filter(|_| self.model_state.job == Some(number)).map(|run| run.id)
        else {
            return;
        };
        if !matches!(report, ModelReport::Text(_)) {
            self.model_state.job = None;
        }
        if let (ModelReport::Compacted { cut: Ok(cut), .. }, Some(context)) = (&mut report, self.context()) {
            cut.usage = context.priced(cut.usage);
        }
        match (report, self.model_state.trial.take()) {
            (ModelReport::Instructions(read), _) => self.model_state.instructions = Some(read),
            (ModelReport::Text(text), None) => self.emit(EventKind::TextDelta { run, text }),
            // Text streamed in a trial is dropped, since the response will contain it.
            (ModelReport::Text(_), trial) => self.model_state.trial = trial,
            (ModelReport::Responded(response, ids), trial) => {
                trial.into_iter().for_each(|trial| self.trial_succeeded(run, trial));
                self.responded(run, response, ids)
            }
            (ModelReport::Failed(error), None) => self.sample_failed(run, error),
            (ModelReport::Failed(error), Some(trial)) => self.trial_failed(run, trial, error),
            (ModelReport::Reviewed(review), _) => self.model_state.review = Some(review),
            (ModelReport::Compacted { cut, forced }, None) => self.compacted(run, cut, forced),
            (ModelReport::Compacted { cut, .. }, Some(trial)) => self.try_cut(run, trial, cut),
        }
    }

    fn compacted(&mut self, run: RunId, cut: Result<Cut, ModelError>, forced: bool) {
        let Some(context) = self.context() else { return };
        match cut.map(|cut| context.transcript.boundary(run, &context.turns.task.prompt, cut, forced)) {
            Ok(Some(boundary)) => self.emit(boundary),
            unchanged if forced => self.model_state.stuck = Some(unchanged.err()),
            _ => {}
        }
        self.model_state.incompressible =
            self.context().and_then(|context| context.size_over_trigger()).unwrap_or(0);
    }

    /// When the current run next has something to do by itself.
    pub(crate) fn wake_at(&self) -> Option<Timestamp> {
        self.turn_deadline().into_iter().chain(self.deferral_deadline()).min()
    }

    fn turn_deadline(&self) -> Option<Timestamp> {
        let context =
            self.context().filter(|context| self.drive == Drive::Active && !context.run.is_cut_short())?;
        context.turns.deadline().map(|(at, _)| at).into_iter().chain(self.retry_at()).min()
    }

    pub(super) fn retry_at(&self) -> Option<Timestamp> {
        self.context()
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
            self.abort_current_run();
        }
    }
}
