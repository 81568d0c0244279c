//! A lane's queue of runs: starting, cancelling, stopping and ending them.

use serde_json::Value;

use super::results::CallResult;
use super::schedule::Schedule;
use super::state::{Run, Stage};
use super::turn::ModelState;
use super::{Drive, Effect, Job, Machine, Ticket};
use crate::error::Rejection;
use crate::limits;
use crate::policy::KnownTool;
use crate::record::{CallId, Charge, Discard, Ending, EventKind, Reason, RunId};
use std::sync::Arc;

impl Machine {
    /// Makes this process carry the lane's work on, unless it lacks the agent or the memory for the next run.
    pub(crate) fn resume(&mut self) -> Result<(), Rejection> {
        self.check_next_agent()?;
        self.activate();
        Ok(())
    }

    pub(super) fn check_next_agent(&self) -> Result<(), Rejection> {
        self.state.runs.front().map_or(Ok(()), |run| self.check_agent(run))
    }

    fn check_agent(&self, run: &Run) -> Result<(), Rejection> {
        if self.partial_runs.contains(&run.id) && !run.is_cut_short() {
            return Err(Rejection::TooLarge(format!(
                "run {} needs more memory than relane can spare here. Give relane more, or cancel the run",
                run.id
            )));
        }
        let needed = run.agent().filter(|_| !run.is_cut_short());
        needed.map_or(Ok(()), |agent| self.rules.usable_agent(agent).map(drop))
    }

    pub(super) fn activate(&mut self) {
        if self.drive == Drive::Passive && !self.state.held {
            self.drive = Drive::Active;
            self.reconsider_all();
        }
    }

    /// Holds a copied lane that has not been resumed. `even_idle` holds it even without unfinished runs, for a copy
    /// that may have lost whole runs.
    pub(crate) fn hold(&mut self, why: String, even_idle: bool) {
        let is_new = if even_idle {
            !self.state.held_even_idle
        } else {
            !self.state.runs.is_empty() && !self.state.held
        };
        if self.drive == Drive::Passive && is_new {
            self.emit(EventKind::LaneHeld { why, even_idle, has_subagents: false });
        }
    }

    /// Gives whether the lane was held. It goes on when it is next resumed.
    pub(crate) fn release(&mut self, by: String) -> bool {
        let was_held = self.state.held;
        if was_held {
            self.emit(EventKind::LaneReleased { by });
        }
        was_held
    }

    /// Starts nothing more. Running calls and requests go on, unless `interrupt` is set. Detached attempts are left to
    /// the next process.
    pub(crate) fn drain(&mut self, interrupt: bool) {
        self.drive = Drive::Draining;
        for (job, Ticket { call, .. }) in Vec::from_iter(self.schedule.iter().flat_map(Schedule::jobs)) {
            let effect = match job {
                Job::Sweep | Job::CancelSubagent => continue,
                Job::Execute if self.position(call).is_some_and(|index| self.may_leave(index, interrupt)) => {
                    Effect::Leave(call)
                }
                Job::Execute if !interrupt => continue,
                _ => Effect::Abort(call),
            };
            self.changes.effects.push(effect);
        }
        if interrupt && self.model_state.has_job() {
            self.abandon_model_job(Discard::Shutdown);
        }
    }

    /// Cancels the given run, or else the oldest unfinished one. Gives `None` if there is no such run.
    pub(crate) fn cancel(&mut self, wanted: Option<RunId>) -> Option<RunId> {
        let run = wanted.map_or(self.state.runs.front(), |id| self.state.run(id))?;
        let (id, started) = (run.id, run.started);
        if !run.is_cut_short() {
            self.emit(EventKind::CancelRequested { run: id });
            if started { self.abort_current_run() } else { self.withdraw(id, Ending::Cancelled) }
        }
        Some(id)
    }

    /// Cancels the runs submitted up to event `seq`. Returns them, and whether older ones remain. If they have too many
    /// calls for one commit, the newest go first, so that a cancel never lets a queued one start.
    pub(crate) fn cancel_through(&mut self, seq: u64) -> (Vec<RunId>, bool) {
        let runs = self.state.runs.iter().filter(|run| run.first_seq <= seq);
        let mut runs =
            Vec::from_iter(runs.map(|run| (run.id, run.batch.as_ref().map_or(0, |batch| batch.calls.len()))));
        let mut room = limits::CALLS_IN_BATCH;
        let mut fits = |&&(_, calls): &&(RunId, usize)| {
            let had_room = room > 0;
            room = room.saturating_sub(calls);
            had_room
        };
        let newest = runs.split_off(runs.len() - runs.iter().rev().take_while(&mut fits).count());
        let cancelled = newest.into_iter().filter_map(|(run, _)| self.cancel(Some(run))).collect();
        (cancelled, !runs.is_empty())
    }

    /// As [`cancel`](Self::cancel), for a stop. A submitted batch is one turn, so a stop changes nothing for it.
    pub(crate) fn stop(&mut self, wanted: Option<RunId>) -> Option<RunId> {
        let run = wanted.map_or(self.state.runs.front(), |id| self.state.run(id))?;
        let (id, started) = (run.id, run.started);
        if run.turns.is_some() && !run.stopping && !run.is_cut_short() {
            self.emit(EventKind::StopRequested { run: id });
            if !started {
                self.withdraw(id, Ending::Stopped);
            }
        }
        Some(id)
    }

    /// Stops all that the current run has under way, now that it is cut short.
    pub(super) fn abort_current_run(&mut self) {
        if self.model_state.has_job() {
            self.abandon_model_job(Discard::Cancel);
        }
        self.abort_jobs(|job| job != Job::Sweep);
        self.reconsider_all();
    }

    /// Ends a queued run, without waiting for the runs ahead of it.
    fn withdraw(&mut self, run: RunId, ending: Ending) {
        if let Some(batch) = self.state.run(run).and_then(|run| run.batch.as_ref()) {
            for call in batch.calls.keys().copied().collect::<Vec<CallId>>() {
                self.store_result(call, CallResult::never_started(Reason::Cancel));
                self.emit(EventKind::CallPlaced { call });
            }
            self.emit(EventKind::BatchEnded { run, terminate: false });
        }
        self.emit(EventKind::RunEnded { run, ending, output: None, charge: None });
    }

    /// Whether there is a run for this process to work on. The next one starts if it may.
    pub(super) fn enter_run(&mut self) -> bool {
        let Some(run) = self.state.runs.front() else { return false };
        let only_ends = run.is_cut_short() || (run.stopping && run.batch.is_none());
        let ours = self.schedule.is_some()
            || only_ends
            || (self.drive == Drive::Active && self.check_agent(run).is_ok());
        if ours && !run.started {
            self.emit(EventKind::RunStarted { run: run.id });
        }
        ours
    }

    /// Whether the current run has an open batch. On first seeing a batch, this builds its schedule.
    pub(super) fn enter_batch(&mut self) -> bool {
        let Some(run) = self.state.current().filter(|_| self.schedule.is_none()) else {
            return self.schedule.is_some();
        };
        if self.state.open_calls().any(|(_, call)| call.is_under_way()) {
            self.emit(EventKind::BatchResumed { run: run.id });
            // This process has started nothing yet, so these calls were started by a process that died, and with it.
            let running = self.state.open_calls().filter(|(_, call)| {
                matches!(call.stage, Stage::Running { .. }) && call.handle.is_none() && !call.is_handed_over()
            });
            for call in running.map(|(id, _)| id).collect::<Vec<_>>() {
                let detail = self.rules.has_other_nodes.then(|| "its node died, or lost its lease".into());
                self.interrupt(call, Reason::Crash, detail);
            }
        }
        let batch = self.state.current().and_then(|run| run.batch.as_ref());
        self.schedule = batch.map(|batch| Schedule::new(batch, &self.rules));
        if let Some((schedule, run)) = self.schedule.as_mut().zip(self.state.current()) {
            let attended = self.attendants.first().map(|attendant| attendant.function.clone());
            let stored = |declaration: &Arc<_>| KnownTool::of_function(declaration).ok().map(Arc::new);
            schedule.function =
                run.function.as_ref().and_then(|declared| attended.or_else(|| stored(declared)));
        }
        self.schedule.is_some()
    }

    pub(super) fn end_batch_if_placed(&mut self) -> bool {
        let Some((run, batch)) = self.state.current().and_then(|run| Some((run, run.batch.as_ref()?))) else {
            return false;
        };
        if batch.placed < batch.width {
            return false;
        }
        let terminate = batch
            .calls
            .values()
            .take(batch.width)
            .all(|call| matches!(call.stage, Stage::Finished { terminate: true, .. }));
        let ending = run.turns.is_none().then(|| run.cut_short.clone().unwrap_or(Ending::Completed));
        let run = run.id;
        self.schedule = None;
        if self.rules.has_context {
            self.changes.effects.push(Effect::ForgetContext);
        }
        self.emit(EventKind::BatchEnded { run, terminate });
        if let Some(ending) = ending {
            self.end_run(run, ending, None);
        }
        true
    }

    pub(super) fn end_run(&mut self, run: RunId, ending: Ending, output: Option<Value>) {
        self.model_state = ModelState::default();
        // A subagent's tokens are charged with the run that started it.
        let charge = self.state.run(run).filter(|run| run.depth() == 0).and_then(|run| {
            let usage = Some(run.usage.since(run.usage_when_copied)).filter(|usage| usage.total() > 0)?;
            Some(Charge {
                usage,
                credits: usage.total().div_ceil(self.rules.tokens_per_credit),
                prepaid: run.prepaid,
            })
        });
        self.emit(EventKind::RunEnded { run, ending, output, charge });
    }
}
