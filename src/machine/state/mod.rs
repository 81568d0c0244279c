//! A lane's state, which changes only by applying events. It is stored, so its names are part of the format.

mod call;
mod failures;
mod in_doubt;
mod joinable;
mod run;
mod turns;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::call::{Call, Handle, Interruption, Stage};
pub(crate) use self::failures::Failures;
pub(crate) use self::in_doubt::{DuplicateOf, InDoubtCalls, LateResults};
use self::joinable::JoinableRuns;
pub(crate) use self::run::{Batch, Run};
pub(crate) use self::turns::{Phase, Turns};
use crate::limits;
use crate::policy::AGENT;
use crate::record::codec::Format;
use crate::record::{
    CallId, Ending, Event, EventKind, Optional, Outcome, RunId, Source, Subject, Timestamp, Usage, Verdict,
    is_default, weight,
};

/// An event that cannot follow the ones before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct InvalidTransition(&'static str);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LaneState {
    /// The last event applied.
    pub(crate) seq: u64,
    pub(crate) updated_at: Timestamp,
    /// The unfinished runs. Only the first can have started.
    pub(crate) runs: VecDeque<Run>,
    pub(crate) ended_runs: u64,
    pub(crate) last_ending: Option<Ending>,
    /// Of the newest run that has started.
    #[serde(skip_serializing_if = "Optional::is_missing")]
    pub(crate) failures: Optional<Failures>,
    pub(crate) doubts: InDoubtCalls,
    pub(crate) added_tools: BTreeSet<String>,
    pub(crate) usage: Usage,
    /// What enters the transcript before the next request.
    pub(crate) inbox: VecDeque<Unread>,
    /// The first event that the model's context needs, once the lane has had a prompt.
    pub(crate) context_from: Option<u64>,
    /// The digest of the system prompt and tools in the last request.
    pub(crate) context_digest: String,
    /// The lane is a copy with unfinished work, and nobody has released it.
    pub(crate) held: bool,
    /// The copy may have lost whole runs, so it stays held even after its unfinished runs end.
    pub(crate) held_even_idle: bool,
    #[serde(skip_serializing_if = "Optional::is_missing")]
    pub(crate) held_because: Optional<String>,
    pub(crate) has_subagents: bool,
    /// The background jobs that have not ended, by the calls that started them. Each counts from its call's intent.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) background_jobs: BTreeMap<CallId, BackgroundJob>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) joinable: JoinableRuns,
    /// Whether its calls are of a client's function, which no tool of the same name may stand in for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_functions: bool,
    /// The newest format of any of the lane's events. Its snapshots and exports have that format.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) format: Format,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BackgroundJob {
    pub(crate) supervisor: Box<str>,
    /// The start of its command.
    pub(crate) command: String,
    pub(crate) since: Timestamp,
    /// The first event of the run that started it.
    run_seq: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unread {
    /// The run that it is meant to steer. A note has none.
    pub(crate) run: Option<RunId>,
    pub(crate) text: Arc<str>,
}

impl LaneState {
    pub(crate) fn run(&self, id: RunId) -> Option<&Run> {
        self.runs.iter().find(|run| run.id == id)
    }

    /// The run that has started and not ended.
    pub(crate) fn current(&self) -> Option<&Run> {
        self.runs.front().filter(|run| run.started)
    }

    /// A call of an open batch, with its run.
    pub(crate) fn call(&self, id: CallId) -> Option<(&Run, &Call)> {
        self.runs.iter().find_map(|run| Some((run, run.batch.as_ref()?.calls.get(&id)?)))
    }

    /// Whether it is held, its last run ended badly, or a call of its newest run has not succeeded.
    pub(crate) fn is_troubled(&self) -> bool {
        self.held
            || matches!(self.last_ending, Some(Ending::Failed(_) | Ending::Bounded(_) | Ending::Cancelled))
            || self.failures.0.is_some_and(|failures| failures.failed + failures.not_run > 0)
    }

    /// The calls of the current run's open batch.
    pub(crate) fn open_calls(&self) -> impl Iterator<Item = (CallId, &Call)> {
        let batch = self.current().and_then(|run| run.batch.as_ref());
        batch.into_iter().flat_map(|batch| &batch.calls).map(|(&id, call)| (id, call))
    }

    /// The estimated memory of the lane's open batches, with their arguments and details, and of its messages.
    pub(crate) fn weight(&self) -> usize {
        let json: usize = self.runs.iter().filter_map(|run| run.batch.as_ref()).map(Batch::weight).sum();
        json + self.weight_of_calls() + self.messages().map(|(_, text)| text.len()).sum::<usize>()
    }

    /// The estimated memory of the open batches' calls, without their JSON.
    pub(crate) fn weight_of_calls(&self) -> usize {
        let batches = self.runs.iter().filter_map(|run| run.batch.as_ref());
        batches.map(|batch| batch.calls.len() * weight::CALL).sum()
    }

    /// The prompts of its runs and what is in its inbox, each with the run that it is for.
    pub(crate) fn messages(&self) -> impl Iterator<Item = (Option<RunId>, &str)> {
        let prompts =
            self.runs.iter().filter_map(|run| Some((Some(run.id), &*run.turns.as_ref()?.task.prompt)));
        prompts.chain(self.inbox.iter().map(|unread| (unread.run, &*unread.text)))
    }

    /// Computes the batches' weights after loading a snapshot, which does not store them.
    pub(crate) fn weigh(&mut self) {
        for batch in self.runs.iter_mut().filter_map(|run| run.batch.as_mut()) {
            batch.add_weight(batch.calls.values().flat_map(Call::values).map(weight::of).sum());
        }
    }

    /// The oldest event that unfinished work, an unresolved unknown, a background job or the model's context needs.
    pub(crate) fn needed_from(&self, now: Timestamp) -> Option<u64> {
        self.runs
            .iter()
            .map(|run| run.first_seq)
            .chain(self.doubts.oldest_run())
            .chain(self.background_jobs.values().map(|job| job.run_seq))
            .chain(self.joinable.oldest_undelivered(now))
            .chain(self.context_from)
            .min()
    }

    pub(crate) fn apply(&mut self, event: &Event) -> Result<(), InvalidTransition> {
        if event.seq != self.seq + 1 {
            return Err(InvalidTransition("it does not follow the event before it"));
        }
        match event.kind.subject() {
            Subject::Run(run) => self.apply_to_run(run, event)?,
            Subject::Call(call) => self.apply_to_call(call, event)?,
            Subject::Lane => {
                self.held = matches!(event.kind, EventKind::LaneHeld { .. });
                self.held_even_idle = matches!(event.kind, EventKind::LaneHeld { even_idle: true, .. });
                self.has_subagents |= matches!(event.kind, EventKind::LaneHeld { has_subagents: true, .. });
                self.held_because.0 =
                    if let EventKind::LaneHeld { why, .. } = &event.kind { Some(why.clone()) } else { None };
            }
        }
        self.format = self.format.max(event.kind.format());
        self.seq = event.seq;
        self.updated_at = event.at;
        Ok(())
    }

    fn apply_to_run(&mut self, id: RunId, event: &Event) -> Result<(), InvalidTransition> {
        self.joinable.follow(event);
        if matches!(event.kind, EventKind::RunDelivered { .. }) {
            return Ok(());
        }
        if let Some(run) = Run::submitted_by(event) {
            self.has_functions |= run.function.is_some();
            self.runs.push_back(run);
            return Ok(());
        }
        let position =
            self.runs.iter().position(|run| run.id == id).ok_or(InvalidTransition("its run is not open"))?;
        self.runs[position].apply(event, position == 0)?;
        match &event.kind {
            EventKind::RunStarted { .. } => {
                self.failures.0 =
                    Some(Failures { run_seq: self.runs[position].first_seq, ..Failures::default() })
            }
            EventKind::SteerReceived { text, .. } => {
                self.inbox.push_back(Unread { run: Some(id), text: text.clone() })
            }
            EventKind::MessageAdded { source, .. } => {
                self.context_from.get_or_insert(event.seq);
                if matches!(source, Source::Steer | Source::Note) {
                    self.inbox.pop_front().ok_or(InvalidTransition("the inbox is empty"))?;
                }
            }
            EventKind::ContextSet { digest, .. } => self.context_digest.clone_from(digest),
            &EventKind::Compacted { keep_from, usage, .. } => {
                self.context_from = Some(keep_from);
                self.spend(position, usage);
            }
            &EventKind::ResponseStored { usage, .. } => self.spend(position, usage),
            EventKind::RunEnded { ending, .. } => {
                if self.runs[position].turns.as_ref().is_some_and(|turns| turns.task.depth > 0) {
                    // A subagent's lane gets no second prompt, so its transcript is no longer needed.
                    self.context_from = None;
                }
                self.runs.remove(position);
                self.ended_runs += 1;
                self.held &= self.held_even_idle || !self.runs.is_empty();
                self.last_ending = Some(ending.clone());
                if *ending == Ending::Cancelled {
                    self.inbox.retain(|unread| unread.run != Some(id));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn spend(&mut self, position: usize, usage: Usage) {
        self.usage += usage.without_reasoning();
        self.runs[position].usage += usage.without_reasoning();
    }

    fn apply_to_call(&mut self, id: CallId, event: &Event) -> Result<(), InvalidTransition> {
        // These may come long after the call's batch has ended.
        match &event.kind {
            EventKind::KeyFreed { .. } => return Ok(()),
            EventKind::JobEnded { .. } => {
                return self
                    .background_jobs
                    .remove(&id)
                    .map(drop)
                    .ok_or(InvalidTransition("its call has no job"));
            }
            EventKind::ResultReceived { .. } if self.doubts.is_unknown(id) => return Ok(()),
            EventKind::NoteAdded { text, .. } => {
                // A lane that has had no prompt has no model to tell.
                if self.context_from.is_some() && self.inbox.len() < limits::UNRESOLVED_IN_LANE {
                    self.inbox.push_back(Unread { run: None, text: text.as_str().into() });
                }
                return Ok(());
            }
            EventKind::CallDecided { decision, .. } if self.doubts.is_unknown(id) => {
                if !matches!(decision.verdict, Verdict::Succeeded | Verdict::Failed) {
                    return Err(InvalidTransition(
                        "an unknown outcome can only be resolved as succeeded or failed",
                    ));
                }
                if let Some((failures, run_seq)) = self.failures.0.as_mut().zip(self.doubts.run_seq_of(id))
                    && decision.verdict == Verdict::Failed
                {
                    failures.count(run_seq, Outcome::Error);
                }
                self.doubts.remove(id);
                return Ok(());
            }
            _ => {}
        }
        let found =
            self.runs.iter_mut().find_map(|run| Some((run.batch.as_ref()?.calls.get_index_of(&id)?, run)));
        let Some((
            index,
            Run { batch: Some(batch), turns, cut_short, usage: spent, first_seq, subagents, .. },
        )) = found
        else {
            return Err(InvalidTransition("its call is not in an open batch"));
        };
        let call = &mut batch.calls[index];
        if let Some(turns) = turns {
            turns.follow_call(&call.tool, &event.kind);
        }
        match (&event.kind, &call.stage) {
            (EventKind::CallStarted { .. }, _) if cut_short.is_some() || self.held => {
                return Err(InvalidTransition("its run was cancelled, or its lane held"));
            }
            (&EventKind::UsageRecorded { usage, .. }, Stage::Finished { .. }) => {
                self.usage += usage.without_reasoning();
                *spent += usage.without_reasoning();
            }
            (EventKind::CallPlaced { .. }, Stage::Finished { added_tools, .. })
                if index == batch.placed && index < batch.width =>
            {
                batch.placed += 1;
                self.added_tools.extend(added_tools.iter().cloned());
            }
            _ => {
                self.doubts.note_stop(id, call, &event.kind);
                call.apply(event)?;
                if let EventKind::CallFinished { output, outcome, .. } = &event.kind {
                    batch.result_bytes += output.bytes();
                    self.failures.0.iter_mut().for_each(|failures| failures.count(*first_seq, *outcome));
                }
                self.doubts.follow(id, call, *first_seq, event);
                match &event.kind {
                    EventKind::CallStarted { background: true, supervisor: Some(supervisor), .. } => {
                        let args = call.shown_args();
                        let command = args["command"].as_str().unwrap_or_default();
                        let job = BackgroundJob {
                            supervisor: supervisor.clone(),
                            command: command.chars().take(limits::NAME_BYTES).collect(),
                            since: event.at,
                            run_seq: *first_seq,
                        };
                        self.background_jobs.insert(id, job);
                    }
                    EventKind::CallFinished { outcome: Outcome::Ok, .. } => {}
                    EventKind::CallFinished { .. }
                    | EventKind::CallInterrupted { .. }
                    | EventKind::RetryScheduled { .. } => {
                        self.background_jobs.remove(&id);
                    }
                    _ => {}
                }
                if call.tool == AGENT && matches!(event.kind, EventKind::CallStarted { attempt: 1, .. }) {
                    (*subagents, self.has_subagents) = (*subagents + 1, true);
                    // The subagent's calls are in another lane, so assume effects that a fresh call would repeat.
                    call.nested.had_effects = true;
                }
                batch.add_weight(event.kind.json_weight());
                batch.follow_nesting(index, &event.kind);
            }
        }
        Ok(())
    }
}
