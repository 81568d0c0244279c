//! Accepting a batch or a prompt: as a new run, as steering, or as the repeat of an earlier request.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Job, Machine};
use crate::error::Rejection;
use crate::limits;
use crate::record::{
    Bounds, Capability, Event, EventKind, Mode, PlannedCall, Replay, RunId, Task, Timestamp, TraceParent,
    weight,
};

const DEFAULT_STEPS: u64 = 32;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Submission {
    pub(crate) run: RunId,
    /// An idempotency key, with the digest of what is submitted.
    pub(crate) key: Option<(String, String)>,
    pub(crate) preapproved: bool,
    pub(crate) capability: Capability,
    pub(crate) work: SubmissionKind,
    /// For one call from a client without idempotency keys: its hash, by which a repeat joins its run.
    #[serde(default)]
    pub(crate) joinable: Option<String>,
    /// The declaration of the client's function that its one call is of.
    #[serde(default)]
    pub(crate) function: Option<std::sync::Arc<serde_json::Value>>,
    #[serde(default)]
    pub(crate) traceparent: Option<TraceParent>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum SubmissionKind {
    Batch {
        mode: Mode,
        truncated: bool,
        calls: Vec<PlannedCall>,
    },
    /// With `steer`, the prompt goes to an unfinished agent's run if there is one, and otherwise starts a run.
    Prompt {
        task: Task,
        steer: bool,
    },
}

/// What the lane's account can pay.
#[derive(Debug)]
pub(crate) enum Funds {
    /// The account has no credit lots, so its spending is not limited.
    Unlimited,
    Available,
    Exhausted(String),
}

impl Funds {
    /// Whether a new run is paid from credits. Fails if the account has none left.
    pub(super) fn is_prepaid(&self) -> Result<bool, Rejection> {
        match self {
            Self::Unlimited => Ok(false),
            Self::Available => Ok(true),
            Self::Exhausted(account) => Err(Rejection::NoCredit(account.clone())),
        }
    }
}

/// What an idempotency key was first used for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyUse {
    pub(crate) run: RunId,
    pub(crate) digest: String,
    pub(crate) seq: u64,
    pub(crate) at: Timestamp,
}

impl KeyUse {
    /// The key that an event uses up, if any.
    pub(crate) fn in_event(event: &Event) -> Option<(&str, Self)> {
        let (EventKind::RunSubmitted { run, key, digest, .. }
        | EventKind::SteerReceived { run, key, digest, .. }) = &event.kind
        else {
            return None;
        };
        Some((key.as_deref()?, Self { run: *run, digest: digest.clone()?, seq: event.seq, at: event.at }))
    }
}

impl Machine {
    /// Returns the run that takes the submission, or that already has its idempotency key. `stored` is the earlier use
    /// of that key, if the store has one.
    pub(crate) fn submit(
        &mut self,
        submission: Submission,
        stored: Option<KeyUse>,
        funds: Funds,
    ) -> Result<RunId, Rejection> {
        self.check_next_agent()?;
        let (key, preapproved) = (submission.key.as_ref(), submission.preapproved);
        let run = match stored.or_else(|| self.uncommitted_use_of(&key?.0)) {
            Some(earlier) if key.is_some_and(|(_, digest)| *digest == earlier.digest) => earlier.run,
            Some(earlier) => return Err(Rejection::KeyReused(earlier.run)),
            None if let Some(run) = self.run_to_join(&submission) => run,
            None => self.accept(submission, funds)?,
        };
        if preapproved && self.state.run(run).is_some_and(|run| !run.preapproved) {
            let waiting = self.state.open_calls().filter(|(_, call)| call.approval_deadline().is_some());
            Vec::from_iter(waiting.map(|(id, _)| id)).into_iter().for_each(|id| self.expire_approval(id));
            self.emit(EventKind::RunApproved { run });
            if self.state.current().is_some_and(|current| current.id == run) {
                self.abort_jobs(|job| job == Job::Consult);
            }
            self.reconsider_all();
        }
        self.activate();
        Ok(run)
    }

    fn run_to_join(&self, submission: &Submission) -> Option<RunId> {
        let SubmissionKind::Batch { calls, .. } = &submission.work else { return None };
        let is_safe = |call: &PlannedCall| {
            self.rules.tools.get(&call.tool).is_some_and(|it| it.spec.replay == Replay::Safe)
        };
        self.state.joinable.run_to_join(submission.joinable.as_ref()?, calls.iter().all(is_safe), self.now)
    }

    /// Once a joinable run's result is delivered, the same request is a new one.
    pub(crate) fn set_delivered(&mut self, run: RunId, delivered: bool) {
        if self.state.joinable.is_delivered(run) == Some(!delivered) {
            self.emit(EventKind::RunDelivered { run, delivered });
        }
    }

    fn accept(&mut self, submission: Submission, funds: Funds) -> Result<RunId, Rejection> {
        let Submission { run, key, capability, work, joinable, function, traceparent, .. } = submission;
        let traceparent = traceparent.map(|parent| parent.to_string().into());
        self.check_room_for(&work)?;
        let steerable =
            self.state.runs.iter().find(|run| run.turns.is_some() && !run.is_cut_short() && !run.stopping);
        let (origin, steerable) = (self.rules.origin.clone(), steerable.map(|run| (run.id, run.capability)));
        match (work, steerable) {
            (SubmissionKind::Prompt { steer: true, .. }, Some((steered, its))) if capability < its => {
                return Err(Rejection::Conflict(format!(
                    "run {steered} has the capability {its}, which steering cannot narrow"
                )));
            }
            (SubmissionKind::Prompt { task, steer: true }, Some((steered, _))) => {
                return self.steer(steered, task.prompt, key);
            }
            (SubmissionKind::Prompt { mut task, .. }, _) => {
                let prepaid = self.admit_a_run(if task.depth > 0 { Funds::Unlimited } else { funds })?;
                let agent = self.rules.usable_agent(&task.agent)?;
                let bounds = if task.depth > 0 {
                    task.bounds.tightest(agent.bounds)
                } else {
                    task.bounds.or(agent.bounds)
                };
                if let Some(model) = bounds.cost_nanos.and(self.rules.unpriced_model(agent)) {
                    let why = format!("the run's cost is bounded, and the model {model:?} has no price");
                    return Err(Rejection::Invalid(why));
                }
                task.bounds = bounds.or(Bounds::default().with_steps(DEFAULT_STEPS));
                let (capability, (key, digest)) = (capability.min(agent.capability), key.unzip());
                self.emit(EventKind::RunSubmitted {
                    run,
                    key,
                    digest,
                    capability,
                    origin,
                    prepaid,
                    task: Some(task),
                    joinable: None,
                    function: None,
                    traceparent,
                });
            }
            (SubmissionKind::Batch { mode, truncated, calls }, _) => {
                let prepaid = self.admit_a_run(funds)?;
                let (key, digest) = key.unzip();
                self.emit(EventKind::RunSubmitted {
                    run,
                    key,
                    digest,
                    capability,
                    // A function's call does not depend on any settings.
                    origin: origin.filter(|_| function.is_none()),
                    prepaid,
                    task: None,
                    joinable,
                    function,
                    traceparent,
                });
                self.emit(EventKind::BatchPlanned { run, mode, truncated, calls });
            }
        }
        if self.state.held {
            // Repeated for the new run, since its report reads no events from before its submission.
            let even_idle = self.state.held_even_idle;
            self.emit(EventKind::LaneHeld {
                why: "it was not released yet".into(),
                even_idle,
                has_subagents: false,
            });
        }
        Ok(run)
    }

    /// Refuses work that would make the lane's unfinished runs take too much memory. An idle lane never refuses.
    fn check_room_for(&self, work: &SubmissionKind) -> Result<(), Rejection> {
        let weight = match work {
            SubmissionKind::Batch { calls, .. } => {
                calls.iter().map(|planned| weight::CALL + weight::of(&planned.args)).sum()
            }
            SubmissionKind::Prompt { task, .. } => task.prompt.len(),
        };
        let (taken, most) = (self.state.weight(), self.rules.lane_weight);
        if weight > limits::LATE_RESULT_BYTES && !self.state.runs.is_empty() && taken + weight > most {
            return Err(Rejection::Busy(format!(
                "with this, the lane's unfinished runs would take over {} MiB of memory",
                most >> 20
            )));
        }
        Ok(())
    }

    fn steer(
        &mut self,
        run: RunId,
        text: Arc<str>,
        key: Option<(String, String)>,
    ) -> Result<RunId, Rejection> {
        if self.state.inbox.len() >= limits::MESSAGES_IN_INBOX {
            return Err(Rejection::Busy(format!(
                "the lane already has {} unread messages",
                limits::MESSAGES_IN_INBOX
            )));
        }
        let (key, digest) = key.unzip();
        self.emit(EventKind::SteerReceived { run, text, key, digest });
        Ok(run)
    }

    fn uncommitted_use_of(&self, wanted: &str) -> Option<KeyUse> {
        let mut uses = self.changes.events.iter().filter_map(KeyUse::in_event);
        uses.find_map(|(key, used)| (key == wanted).then_some(used))
    }

    /// Checks that the lane can take another run, and returns whether that run is prepaid.
    fn admit_a_run(&self, funds: Funds) -> Result<bool, Rejection> {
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
        funds.is_prepaid()
    }
}
