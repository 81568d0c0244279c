//! A lane's queue of runs: accepting, starting, cancelling and ending them.

use serde::{Deserialize, Serialize};

use super::results::CallResult;
use super::schedule::Schedule;
use super::state::Stage;
use super::{Drive, Effect, Job, Machine};
use crate::error::Rejection;
use crate::limits;
use crate::record::{CallId, Capability, Ending, EventKind, Mode, PlannedCall, Reason, RunId};

#[derive(Debug)]
pub(crate) struct Submission {
    pub(crate) run: RunId,
    /// An idempotency key, with the digest of what is submitted.
    pub(crate) key: Option<(String, String)>,
    pub(crate) preapproved: bool,
    pub(crate) capability: Capability,
    pub(crate) mode: Mode,
    pub(crate) truncated: bool,
    pub(crate) calls: Vec<PlannedCall>,
}

/// What an idempotency key was first used for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyUse {
    pub(crate) run: RunId,
    pub(crate) digest: String,
}

impl Machine {
    /// Queues a run, or finds the one that already has its key. `stored` is that key's stored use.
    pub(crate) fn submit(
        &mut self,
        submission: Submission,
        stored: Option<KeyUse>,
    ) -> Result<RunId, Rejection> {
        let Submission { run, key, preapproved, capability, mode, truncated, calls } = submission;
        let (key, digest) = key.unzip();
        let run = match stored.or_else(|| self.uncommitted_use_of(key.as_deref()?)) {
            Some(earlier) if Some(&earlier.digest) == digest.as_ref() => earlier.run,
            Some(earlier) => return Err(Rejection::KeyReused(earlier.run)),
            None => {
                self.check_room_for_a_run()?;
                let origin = self.rules.origin.clone();
                self.emit(EventKind::RunSubmitted { run, key, digest, capability, origin });
                self.emit(EventKind::BatchPlanned { run, mode, truncated, calls });
                run
            }
        };
        if preapproved && self.state.run(run).is_some_and(|run| !run.preapproved) {
            self.emit(EventKind::RunApproved { run });
            if self.state.current().is_some_and(|current| current.id == run) {
                self.abort_jobs(|job| job == Job::Consult);
            }
            self.reconsider_all();
        }
        self.resume();
        Ok(run)
    }

    fn uncommitted_use_of(&self, wanted: &str) -> Option<KeyUse> {
        self.changes.events.iter().find_map(|event| match &event.kind {
            EventKind::RunSubmitted { run, key: Some(key), digest: Some(digest), .. } if key == wanted => {
                Some(KeyUse { run: *run, digest: digest.clone() })
            }
            _ => None,
        })
    }

    fn check_room_for_a_run(&self) -> Result<(), Rejection> {
        if self.state.runs.len() >= limits::RUNS_IN_LANE {
            let message = format!("the lane already has {} unfinished runs", limits::RUNS_IN_LANE);
            return Err(Rejection::Busy(message));
        }
        if self.state.doubts.len() >= limits::UNRESOLVED_IN_LANE {
            let limit = limits::UNRESOLVED_IN_LANE;
            return Err(Rejection::Busy(format!(
                "the lane has {limit} unknown outcomes; resolve some first"
            )));
        }
        Ok(())
    }

    /// Makes this process carry the lane's work on.
    pub(crate) fn resume(&mut self) {
        if self.drive == Drive::Passive {
            self.drive = Drive::Active;
            self.reconsider_all();
        }
    }

    /// Starts nothing more. Running calls go on, unless `interrupt` is set.
    pub(crate) fn drain(&mut self, interrupt: bool) {
        self.drive = Drive::Draining;
        self.abort_jobs(|job| job != Job::Sweep && (interrupt || job != Job::Execute));
    }

    /// Cancels the given run, or else the oldest unfinished one. Gives `None` if there is no such run.
    pub(crate) fn cancel(&mut self, wanted: Option<RunId>) -> Option<RunId> {
        let run = wanted.map_or(self.state.runs.front(), |id| self.state.run(id))?;
        let (id, started) = (run.id, run.started);
        if run.cancelled {
            return Some(id);
        }
        self.emit(EventKind::CancelRequested { run: id });
        if started {
            self.abort_jobs(|job| job != Job::Sweep);
            self.reconsider_all();
        } else {
            self.withdraw(id);
        }
        Some(id)
    }

    /// Ends a queued run, without waiting for the runs ahead of it.
    fn withdraw(&mut self, run: RunId) {
        let batch = self.state.run(run).and_then(|run| run.batch.as_ref());
        let calls: Vec<CallId> = batch.into_iter().flat_map(|batch| batch.calls.keys().copied()).collect();
        for call in calls {
            self.store_result(call, CallResult::cancelled_before_start());
            self.emit(EventKind::CallPlaced { call });
        }
        self.emit(EventKind::BatchEnded { run, terminate: false });
        self.emit(EventKind::RunEnded { run, ending: Ending::Cancelled });
    }

    /// Whether there is a batch for this process to work on. The next run starts if it may.
    pub(super) fn take_on_batch(&mut self) -> bool {
        if self.schedule.is_some() {
            return true;
        }
        let Some(run) = self.state.runs.front().filter(|run| self.drive == Drive::Active || run.cancelled)
        else {
            return false;
        };
        let id = run.id;
        if !run.started {
            self.emit(EventKind::RunStarted { run: id });
        }
        if self.state.open_calls().any(|(_, call)| call.is_under_way()) {
            self.emit(EventKind::BatchResumed { run: id });
            let running =
                self.state.open_calls().filter(|(_, call)| matches!(call.stage, Stage::Running { .. }));
            // This process has started nothing yet, so they belong to one that died.
            for call in running.map(|(id, _)| id).collect::<Vec<_>>() {
                self.interrupt(call, Reason::Crash, None);
            }
        }
        let batch = self.state.current().and_then(|run| run.batch.as_ref());
        self.schedule = batch.map(|batch| Schedule::new(batch, &self.rules));
        self.schedule.is_some()
    }

    pub(super) fn end_batch_if_placed(&mut self) -> bool {
        let Some((run, batch)) = self.state.current().and_then(|run| Some((run, run.batch.as_ref()?))) else {
            return false;
        };
        if batch.placed < batch.calls.len() {
            return false;
        }
        let terminate =
            batch.calls.values().all(|call| matches!(call.stage, Stage::Finished { terminate: true, .. }));
        let (run, ending) = (run.id, if run.cancelled { Ending::Cancelled } else { Ending::Completed });
        self.schedule = None;
        if self.rules.has_context {
            self.changes.effects.push(Effect::ForgetContext);
        }
        self.emit(EventKind::BatchEnded { run, terminate });
        self.emit(EventKind::RunEnded { run, ending });
        true
    }
}
