//! One call's life, as a table of stage and event.

use super::*;
use crate::machine::state::InvalidTransition;
use crate::record::{Event, EventKind};

impl Call {
    pub(crate) fn apply(&mut self, event: &Event) -> Result<(), InvalidTransition> {
        if let (Stage::Interrupted(cut), EventKind::CallStarted { .. } | EventKind::RetryScheduled { .. }) =
            (&self.stage, &event.kind)
        {
            let is_in_doubt = self.key.is_some() && !cut.proven_undone && cut.resolution.is_none();
            self.earlier_doubt = is_in_doubt.then_some(cut.reason);
        }
        match (&mut self.stage, &event.kind) {
            (Stage::Planned, EventKind::CallPrepared { args, .. }) if !self.prepared => {
                self.prepared = true;
                if args.is_some() {
                    // An approval holds for the arguments that were shown, and no others.
                    self.rewritten_args.clone_from(args);
                    self.approved = false;
                    (self.repeat_approved_up_to, self.repeat_approved_of) = (0, None);
                }
            }
            (Stage::AwaitingApproval { repeats, .. }, EventKind::CallEdited { args, .. })
                if self.attempts == 0 =>
            {
                // The person was warned of what the old arguments repeat, which says nothing of the new ones.
                (*repeats, self.repeat_approved_up_to, self.repeat_approved_of) = (None, 0, None);
                self.unedited_args.get_or_insert(std::mem::replace(&mut self.issued_args, args.clone()));
                (self.rewritten_args, self.prepared) = (None, false);
            }
            (Stage::Planned, EventKind::CallJudged { rule, .. }) => {
                self.ruling.clone_from(rule);
                return Ok(());
            }
            (Stage::Planned, &EventKind::ApprovalRequested { repeats, deadline, .. }) => {
                self.stage =
                    Stage::AwaitingApproval { repeats, asked_seq: event.seq, since: event.at, deadline };
            }
            (
                &mut Stage::AwaitingApproval { repeats, asked_seq, .. },
                EventKind::CallDecided { decision, .. },
            ) if decision.verdict == Verdict::Approve => {
                self.approved = true;
                if repeats.is_some() {
                    (self.repeat_approved_up_to, self.repeat_approved_of) = (asked_seq, repeats);
                }
                self.stage = Stage::Planned;
            }
            (Stage::AwaitingApproval { .. }, EventKind::CallDecided { decision, .. })
                if decision.verdict == Verdict::Deny =>
            {
                self.stage = Stage::Denied(decision.clone());
            }
            (
                Stage::Planned | Stage::Interrupted(_),
                &EventKind::CallStarted {
                    attempt,
                    replay,
                    spawns,
                    ref incidental_args,
                    ref supervisor,
                    deferred,
                    deadline,
                    ref key,
                    ref program,
                    ..
                },
            ) if attempt == self.attempts + 1 && self.received.is_none() => {
                (self.started_at, self.last_failure) = (Optional(Some(event.at)), None);
                self.key = key.clone().or(self.key.take());
                self.handle = supervisor
                    .clone()
                    .map(Handle::Supervisor)
                    .or(program.as_deref().map(|it| Handle::Tool(it.into())));
                self.deferral = deferred.then_some(Deferral { deadline, handed_over: false });
                (self.attempts, self.subagent_waits) = (attempt, false);
                self.incidental_args.clone_from(incidental_args);
                self.stage = Stage::Running { replay, spawns };
            }
            (
                &mut Stage::Running { replay, spawns },
                &EventKind::CallInterrupted { reason, strikes, ref detail, elsewhere, .. },
            ) => {
                (self.strikes, self.handle) = (strikes, None);
                let interruption = Interruption::new(reason, event.at, replay, spawns);
                self.stage =
                    Stage::Interrupted(Interruption { detail: detail.clone(), elsewhere, ..interruption });
            }
            (Stage::Running { .. }, EventKind::CallDetached { handle, .. })
                if !matches!(self.handle, Some(Handle::Supervisor(_))) =>
            {
                self.handle = Some(Handle::Tool(handle.as_str().into()));
            }
            (Stage::Running { .. }, EventKind::AttachStarted { .. }) if self.handle.is_some() => {}
            (
                &mut (Stage::Running { replay, spawns }
                | Stage::Interrupted(Interruption { replay, spawns, .. })),
                EventKind::CallDeferred { .. },
            ) if let Some(deferral) = &mut self.deferral => {
                (deferral.handed_over, self.handle) = (true, None);
                self.stage = Stage::Running { replay, spawns };
            }
            (
                Stage::Running { .. } | Stage::Interrupted(_),
                EventKind::ResultReceived { attempt, output, .. },
            ) if *attempt == self.attempts && self.received.is_none() => {
                self.received = Some(output.clone());
                if let Stage::Interrupted(interruption) = &mut self.stage {
                    interruption.held = false;
                }
            }
            (Stage::Planned | Stage::Interrupted(_), EventKind::CallWaiting { wait, .. }) => {
                // The time runs on while only the reason changes.
                let earlier = self.wait.take().filter(|earlier| matches!(earlier.0, Wait::Tool { .. }));
                let since = earlier.map_or(event.at, |earlier| earlier.1);
                self.wait = wait.clone().map(|wait| Box::new((wait, since)));
                return Ok(());
            }
            (
                &mut (Stage::Running { replay, .. } | Stage::Interrupted(Interruption { replay, .. })),
                &EventKind::RetryScheduled { retry_at, ref why, undelivered, .. },
            ) if undelivered || replay == Replay::Safe => {
                (self.stage, self.handle, self.deferral) = (Stage::Planned, None, None);
                (self.retries, self.last_failure) =
                    (self.retries.saturating_add(1), Some(why.as_str().into()));
                self.wait = Some(Box::new((Wait::Retry { at: retry_at, why: why.clone() }, event.at)));
                return Ok(());
            }
            // After a salvage, a call that seems not to have started may only have lost its intent.
            (
                Stage::Planned | Stage::AwaitingApproval { .. },
                &EventKind::CallInterrupted { reason, ref incidental_args, .. },
            ) if reason == Reason::Salvaged || self.earlier_doubt.is_some() => {
                if !incidental_args.is_empty() {
                    self.incidental_args.clone_from(incidental_args);
                }
                self.stage = Stage::Interrupted(Interruption::new(reason, event.at, Replay::Never, false));
            }
            (Stage::Interrupted(interruption), EventKind::ProbeStarted { .. }) => {
                interruption.probes_started += 1
            }
            (Stage::Interrupted(interruption), &EventKind::ProbeAnswered { happened, ref error, .. }) => {
                interruption.probe_error.clone_from(error);
                interruption.probe_answered = true;
                interruption.proven_undone = happened == Some(false);
            }
            (Stage::Interrupted(interruption), EventKind::CallHeld { .. }) => interruption.held = true,
            (Stage::Interrupted(interruption), EventKind::CallDecided { decision, .. })
                if interruption.awaits_resolution() && !decision.verdict.is_about_approval() =>
            {
                interruption.resolution = Some(decision.clone());
            }
            (Stage::Finished { .. }, _) => return Err(InvalidTransition("its call already has an outcome")),
            (Stage::Running { .. }, EventKind::NestedPlanned { position, calls, .. })
                if !self.nested.requests.contains_key(position) =>
            {
                self.nested.requests.insert(*position, calls.iter().map(|planned| planned.call).collect());
                self.nested.unfinished += calls.len();
            }
            (_, &EventKind::SubagentWaiting { waiting, .. }) => self.subagent_waits = waiting,
            (_, EventKind::CallFinished { outcome, output, .. }) if self.nested.unfinished == 0 => {
                (self.kept_result, self.subagent_waits) =
                    (self.parent.map(|_| (*outcome, output.clone())), false);
                (self.handle, self.received) = (None, None);
                self.stage =
                    Stage::Finished { added_tools: output.added_tools.clone(), terminate: output.terminate };
            }
            _ => return Err(InvalidTransition("its call is not in a state where that can happen")),
        }
        self.wait = None;
        Ok(())
    }
}

impl Interruption {
    fn new(reason: Reason, at: Timestamp, replay: Replay, spawns: bool) -> Self {
        Self {
            reason,
            detail: None,
            at,
            replay,
            spawns,
            probes_started: 0,
            probe_answered: false,
            probe_error: None,
            proven_undone: false,
            held: false,
            resolution: None,
            elsewhere: false,
        }
    }
}
