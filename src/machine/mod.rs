//! Every decision about a lane, without I/O, clock or randomness.
//!
//! The runtime feeds in commands and reports, then calls [`Machine::advance`], and gets [`Changes`]: what
//! to store, and what to do once that is stored.
//!
//! | file | decides |
//! | --- | --- |
//! | `runs` | which runs are accepted, started, cancelled and ended |
//! | `schedule`, `moves` | which call moves next, and what that move is |
//! | `screening` | whether a planned call may start |
//! | `attempt` | the intent, and what an attempt's end means |
//! | `recovery` | what becomes of an interrupted call |
//! | `decisions` | what a person's verdict does |
//! | `memos` | what an attempt may store for itself |
//! | `results` | what the model is told, and in which order |

mod attempt;
mod decisions;
mod io;
mod memos;
mod moves;
mod recovery;
mod results;
mod runs;
mod schedule;
mod screening;
pub(crate) mod state;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use self::decisions::judge_late_decision;
pub use self::io::Finding;
pub(crate) use self::io::{AttemptEnd, Changes, Effect, Job, Preparation, Report, Target, Ticket};
pub(crate) use self::memos::MemoRequest;
pub(crate) use self::runs::{KeyUse, Submission};
use self::schedule::Schedule;
use self::state::LaneState;
use crate::policy::Rules;
use crate::record::{CallId, Event, EventKind, Scratch, Subject, Timestamp};

/// How far this process takes the lane's work.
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
    drive: Drive,
    /// What this process is doing about the current batch, once it has taken that on.
    schedule: Option<Schedule>,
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
            drive: Drive::Passive,
            schedule: None,
            tickets: 0,
            now,
            changes: Changes::default(),
        }
    }

    pub(crate) fn state(&self) -> &LaneState {
        &self.state
    }

    #[cfg(test)]
    pub(crate) fn scratch(&self) -> &BTreeMap<CallId, Scratch> {
        &self.scratch
    }

    /// Sets the time of the inputs that follow.
    pub(crate) fn set_time(&mut self, now: Timestamp) {
        self.now = now;
    }

    /// Whether the lane must stay in memory, to act on the next decision or report.
    pub(crate) fn is_engaged(&self) -> bool {
        self.is_busy() || (self.drive == Drive::Active && !self.state.runs.is_empty())
    }

    /// Whether a report is outstanding. If none is, only a command can move the lane.
    pub(crate) fn is_busy(&self) -> bool {
        self.schedule.as_ref().is_some_and(Schedule::is_busy)
    }

    /// Takes every step that the inputs so far allow.
    pub(crate) fn advance(&mut self) -> Changes {
        while self.take_on_batch() {
            self.move_calls();
            if !self.end_batch_if_placed() {
                break;
            }
        }
        std::mem::take(&mut self.changes)
    }

    fn emit(&mut self, kind: EventKind) {
        let recovery = match kind.subject() {
            _ if matches!(kind, EventKind::BatchResumed { .. }) => true,
            Subject::Call(call) => self.state.call(call).is_some_and(|(_, call)| call.recovered),
            Subject::Run(run) => {
                self.state.run(run).and_then(|run| run.batch.as_ref()).is_some_and(|batch| batch.resumed)
            }
        };
        let event = Event { seq: self.state.seq + 1, at: self.now, kind, recovery };
        if let Err(misfit) = self.state.apply(&event) {
            // A bug of ours. Stopping keeps it out of the store.
            panic!("the machine made event {} of the wrong kind: {misfit}", event.seq);
        }
        self.changes.events.push(event);
    }
}
