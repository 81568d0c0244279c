//! Every decision about a lane, without I/O, clock or randomness.
//!
//! The runtime feeds in commands and reports, then calls [`Machine::advance`], and gets [`Changes`]: what
//! to store, and what to do once that is stored.
//!
//! | file | decides |
//! | --- | --- |
//! | `intake` | which batches and prompts are accepted |
//! | `runs` | when a run starts, and how it is cancelled, stopped and ended |
//! | `turn` | what an agent's run does between batches |
//! | `transcript` | what a model is shown |
//! | `schedule`, `moves` | which call moves next, and what that move is |
//! | `screening` | whether a planned call may start |
//! | `approval` | whether it needs approval, and how long it waits for that |
//! | `redaction` | which of its arguments are hidden |
//! | `attempt` | the intent, and what an attempt's end means |
//! | `detached` | how an attempt outlives its process, and is found again |
//! | `deferred` | how a call waits for a result from outside, and which result counts |
//! | `background` | what background jobs mean for their lane |
//! | `keys` | what other calls with the same effect key mean for a call |
//! | `retries` | when a failed call is tried again, and how one waits for its tool |
//! | `recovery` | what becomes of an interrupted call |
//! | `nesting`, `subagents` | what a call's own calls may do, and what they mean for it |
//! | `decisions` | what a person's verdict does |
//! | `editing` | what it means to approve a call with other arguments |
//! | `notices` | which events a person is told of |
//! | `forecast`, `fork` | what resuming would do; what a fork does with unfinished work |
//! | `forgetting` | which lanes may be erased |
//! | `ticks` | when a schedule makes a run |
//! | `spans` | what a trace is told |
//! | `memos` | what an attempt may store for itself |
//! | `results` | what the model is told, and in which order |

mod approval;
mod attempt;
mod background;
mod decisions;
mod deferred;
mod detached;
mod editing;
mod forecast;
mod forgetting;
mod fork;
mod functions;
mod intake;
mod io;
mod jobs;
mod keys;
mod memos;
mod moves;
mod nesting;
mod notices;
mod recovery;
mod redaction;
mod results;
mod retries;
mod runs;
mod schedule;
mod screening;
mod spans;
pub(crate) mod state;
mod subagents;
#[cfg(test)]
mod tests;
pub(crate) mod ticks;
mod transcript;
mod turn;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use self::decisions::judge_late_decision;
pub(crate) use self::deferred::{Delivery, Sender};
pub(crate) use self::detached::SupervisorUse;
pub(crate) use self::forecast::Forecast;
pub(crate) use self::fork::Losses;
pub(crate) use self::functions::Attendant;
pub(crate) use self::intake::{Funds, KeyUse, Submission, SubmissionKind};
pub use self::io::Finding;
pub(crate) use self::io::{
    Attaching, AttemptEnd, Changes, Effect, Grant, Job, ModelJob, ModelReport, NestedResults, Preparation,
    Report, Target, Ticket,
};
pub(crate) use self::keys::{KeyChange, KeyEnd, KeyStanding, WantedKey};
pub(crate) use self::memos::MemoRequest;
pub(crate) use self::notices::Notice;
pub(crate) use self::recovery::ProbedAgain;
use self::schedule::Schedule;
pub(crate) use self::spans::Span;
use self::state::LaneState;
pub(crate) use self::transcript::Transcript;
use self::turn::{ModelState, Preamble};
use crate::policy::Rules;
use crate::record::{CallId, Discard, Event, EventKind, RunId, Scratch, Subject, Timestamp};

/// How much of the lane's work this process carries out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Drive {
    /// It stores decisions and carries out a cancel, but touches no tool.
    Passive,
    Active,
    /// It lets running calls finish, and starts nothing.
    Draining,
}

#[derive(Debug)]
pub(crate) struct Machine {
    rules: Arc<Rules>,
    state: LaneState,
    scratch: BTreeMap<CallId, Scratch>,
    attendants: Vec<Attendant>,
    drive: Drive,
    /// What this process is doing about the current batch, once it has taken that on.
    schedule: Option<Schedule>,
    /// Loaded only once an agent's run needs it.
    transcript: Option<Transcript>,
    preamble: Preamble,
    model_state: ModelState,
    /// The runs that were read without some of their values, for want of memory.
    partial_runs: Vec<RunId>,
    /// When the open request to a model began, if spans are wanted.
    sampling_since: Option<Timestamp>,
    tickets: u64,
    now: Timestamp,
    changes: Changes,
}

impl Machine {
    pub(crate) fn restore(rules: Arc<Rules>, state: LaneState, scratch: BTreeMap<CallId, Scratch>) -> Self {
        let now = state.updated_at;
        Self {
            rules,
            state,
            scratch,
            attendants: Vec::new(),
            drive: Drive::Passive,
            schedule: None,
            transcript: None,
            preamble: Preamble::default(),
            model_state: ModelState::default(),
            partial_runs: Vec::new(),
            sampling_since: None,
            tickets: 0,
            now,
            changes: Changes::default(),
        }
    }

    pub(crate) fn with_partial_runs(self, partial_runs: Vec<RunId>) -> Self {
        Self { partial_runs, ..self }
    }

    /// Takes new rules, and gives whether it did. It keeps the old ones while its run's agent is only in those.
    pub(crate) fn adopt(&mut self, rules: &Arc<Rules>) -> bool {
        let agent = self.state.current().and_then(|run| run.agent());
        if agent
            .is_some_and(|agent| self.rules.usable_agent(agent).is_ok() && rules.usable_agent(agent).is_err())
        {
            return false;
        }
        self.rules = rules.clone();
        self.preamble.mark_stale();
        if let Some((schedule, batch)) =
            self.schedule.as_mut().zip(self.state.current().and_then(|run| run.batch.as_ref()))
        {
            schedule.adopt(batch, rules);
        }
        true
    }

    pub(crate) fn state(&self) -> &LaneState {
        &self.state
    }

    #[cfg(test)]
    pub(crate) fn scratch(&self) -> &BTreeMap<CallId, Scratch> {
        &self.scratch
    }

    #[cfg(test)]
    pub(crate) fn transcript(&self) -> Option<&Transcript> {
        self.transcript.as_ref()
    }

    /// Whether advancing again without new input would do anything. If so, the lane could stall until an input came.
    #[cfg(test)]
    pub(crate) fn has_steps_left(&mut self) -> bool {
        let changes = self.advance();
        // A shutdown repeats its aborts, which is harmless.
        let acts = changes.effects.iter().any(|effect| !matches!(effect, Effect::Abort(_)));
        acts || self.wants_transcript() || !changes.events.is_empty()
    }

    /// Whether the next [`advance`](Self::advance) needs a transcript that it does not have.
    pub(crate) fn wants_transcript(&self) -> bool {
        self.transcript.is_none() && self.has_prompt()
    }

    fn has_prompt(&self) -> bool {
        self.state.runs.iter().any(|run| run.turns.is_some())
    }

    /// Sets the transcript, built from the stored events since the last compaction, and adds the uncommitted events.
    pub(crate) fn set_transcript(&mut self, mut transcript: Transcript) {
        self.changes.events.iter().for_each(|event| transcript.apply(event));
        self.transcript = Some(transcript);
    }

    /// Sets the time of the inputs that follow.
    pub(crate) fn set_time(&mut self, now: Timestamp) {
        self.now = now;
    }

    /// Whether this process is to act on the next decision or report.
    pub(crate) fn is_engaged(&self) -> bool {
        self.has_work_under_way() || (self.drive == Drive::Active && !self.state.runs.is_empty())
    }

    pub(crate) fn has_work_under_way(&self) -> bool {
        self.is_busy() || self.schedule.as_ref().is_some_and(Schedule::has_jobs)
    }

    /// Whether the lane only waits for a person or a deferred result, and can leave memory until it is
    /// [unparked](Self::unpark). Not with an interrupted call, which would look like a restart, nor a tool context,
    /// which is resolved only once.
    pub(crate) fn can_park(&self) -> bool {
        !self.has_work_under_way()
            && !self.rules.has_context
            && !self.state.open_calls().any(|(_, call)| call.is_under_way())
    }

    /// Continues a lane that this process had parked.
    pub(crate) fn unpark(&mut self) {
        self.activate();
        if self.enter_run() && self.enter_batch() {
            let asked = self.state.open_calls().enumerate().filter(|(_, (_, call))| call.needs_a_person());
            for index in Vec::from_iter(asked.map(|(index, _)| index)) {
                // The approver was consulted before the lane was parked, and left the call to a person.
                self.schedule().progress_mut(index).consulted = true;
            }
        }
    }

    /// Whether a report, a retry or the end of a background job is awaited. If none is, only a command or a deadline
    /// moves the lane.
    pub(crate) fn is_busy(&self) -> bool {
        self.schedule.as_ref().is_some_and(Schedule::is_busy)
            || self.waits_for_background_jobs()
            || (self.drive == Drive::Active && self.schedule.as_ref().is_some_and(Schedule::has_pauses))
            || self.model_state.has_job()
            || self.retry_at().is_some()
    }

    /// What was decided so far, without taking any further step.
    pub(crate) fn into_changes(self) -> (Changes, LaneState) {
        (self.changes, self.state)
    }

    /// Takes every step that the inputs so far allow.
    pub(crate) fn advance(&mut self) -> Changes {
        while self.enter_run() {
            self.enforce_deadline();
            let moved_on = if self.enter_batch() {
                self.reconsider_overdue();
                self.move_calls();
                self.release_idle_parents();
                self.end_batch_if_placed()
            } else {
                self.advance_turn()
            };
            if !moved_on {
                break;
            }
        }
        std::mem::take(&mut self.changes)
    }

    fn emit(&mut self, mut kind: EventKind) {
        self.redact(&mut kind);
        let recovery = match kind.subject() {
            _ if matches!(
                kind,
                EventKind::BatchResumed { .. } | EventKind::SampleDiscarded { why: Discard::Crash, .. }
            ) =>
            {
                true
            }
            Subject::Lane => false,
            Subject::Call(call) => self.state.call(call).is_some_and(|(_, call)| call.recovered),
            Subject::Run(run) => {
                self.state.run(run).and_then(|run| run.batch.as_ref()).is_some_and(|batch| batch.resumed)
            }
        };
        let event = Event { seq: self.state.seq + 1, at: self.now, kind, recovery };
        self.changes.effects.extend(self.supervisor_effect_of(&event.kind));
        let span = self.span_of(&event);
        self.changes.spans.extend(span);
        self.changes.keys.extend(self.key_change_of(&event.kind));
        self.changes.notices.extend(self.notice_of(&event));
        if let Err(invalid) = self.state.apply(&event) {
            // This is a bug in relane. Panicking keeps the invalid event out of the store.
            panic!("the machine made event {} of the wrong kind: {invalid}", event.seq);
        }
        self.transcript.iter_mut().for_each(|transcript| transcript.apply(&event));
        if self.state.context_from.is_none() && matches!(event.kind, EventKind::RunEnded { .. }) {
            // A queued prompt starts in this same step, before the runtime could load a transcript for it.
            self.transcript = self.has_prompt().then(Transcript::default);
        }
        self.changes.events.push(event);
    }
}
