//! Results that arrive from outside: those of deferred calls, and of supervisors that were out of reach.
//!
//! An attempt takes the first one. It may come while the tool still hands the work over, while the call waits, or after
//! the call has become unknown.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::moves::{CallContext, Move};
use super::results::{CallResult, brief};
use super::state::{Call, LaneState, LateResults, Stage};
use super::{Drive, Effect, Job, Machine};
use crate::error::{Rejection, check_name};
use crate::limits;
use crate::record::{CallId, Decision, EventKind, Output, Reason, Timestamp, Verdict};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Delivery {
    pub(crate) call: CallId,
    pub(crate) attempt: u32,
    pub(crate) sender: Sender,
    /// Of the output as it was sent, before any hook.
    pub(crate) digest: String,
    pub(crate) output: Output,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Sender {
    Callback,
    Person(String),
    Supervisor,
    /// The client whose function it is.
    Program,
}

impl Sender {
    fn name(&self) -> &str {
        match self {
            Self::Callback => "its callback",
            Self::Person(name) => name,
            Self::Supervisor => "its supervisor",
            Self::Program => "its program",
        }
    }
}

impl LaneState {
    /// The call's latest attempt, if it is open or in doubt.
    pub(crate) fn latest_attempt(&self, call: CallId) -> Option<u32> {
        self.call(call).map(|(_, call)| call.attempts).or(self.doubts.attempt_of(call))
    }

    /// Whether the call is deferred, and has no result yet.
    pub(crate) fn takes_callback(&self, call: CallId) -> bool {
        self.doubts.late_results_of(call) == LateResults::Callback
            || self.call(call).is_some_and(|(_, call)| call.deferral.is_some() && !call.is_finished())
    }
}

/// The next move of a call whose work is handed over.
pub(super) fn next_move(context: &CallContext) -> Move {
    let deadline = context.call.deferral.and_then(|deferral| deferral.deadline);
    match (&context.call.received, context.run.cut_reason(), deadline) {
        (Some(output), ..) => Move::Finish(CallResult::returned(Output::clone(output))),
        (_, Some(reason), _) => Move::GiveUp(reason),
        (.., Some(deadline)) if deadline <= context.now => Move::GiveUp(Reason::Timeout),
        (.., Some(deadline)) => Move::WaitUntil(deadline),
        _ => Move::Wait,
    }
}

impl Machine {
    /// The tool of a deferred call has returned `output`, which says only whether it has handed the work over.
    pub(super) fn handover_returned(&mut self, index: usize, call: CallId, output: Output) {
        match self.state.call(call).and_then(|(_, call)| call.received.clone()) {
            Some(received) => self.finish(index, call, CallResult::returned(Arc::unwrap_or_clone(received))),
            None if output.is_error => self.finish(index, call, CallResult::returned(output)),
            None => {
                // It may name the work, as a ticket's number does.
                self.keep_checkpoint(call, output);
                self.defer(index, call, false);
            }
        }
    }

    pub(super) fn defer(&mut self, index: usize, call: CallId, unconfirmed: bool) {
        self.emit(EventKind::CallDeferred { call, unconfirmed });
        self.release_slot_and_permits(index, call);
        self.schedule().reconsider(index);
        self.schedule().duplicate_settled();
    }

    pub(super) fn give_up(&mut self, index: usize, call: CallId, reason: Reason) {
        self.interrupt_elsewhere(call, reason, "no result had arrived".into());
        self.schedule().reconsider(index);
    }

    pub(super) fn deferral_deadline(&self) -> Option<Timestamp> {
        self.schedule.as_ref().filter(|_| self.drive == Drive::Active)?.next_deadline()
    }

    pub(super) fn reconsider_overdue(&mut self) {
        let now = self.now;
        self.schedule().reconsider_due_by(now);
    }

    pub(crate) fn deliver(&mut self, delivery: Delivery) -> Result<(), Rejection> {
        check_name("the name of whoever delivers", delivery.sender.name())?;
        if let Some(why) = self.objection_to(&delivery) {
            return Err(Rejection::Conflict(format!("call {} takes no result: {why}", delivery.call)));
        }
        let Delivery { call, attempt, sender, digest, output } = delivery;
        let (by, output) = (sender.name().to_owned(), Arc::new(output.bounded(limits::RESULT_BYTES)));
        self.emit(EventKind::ResultReceived {
            call,
            attempt,
            by: by.clone(),
            digest,
            output: output.clone(),
        });
        match self.state.doubts.unknown_tool(call).map(String::from) {
            Some(tool) => self.resolve_late(
                call,
                &tool,
                Decision::new(verdict_of(&output), by).with_attempt(attempt),
                &output,
            ),
            None => self.take_up_result(call),
        }
        Ok(())
    }

    fn objection_to(&self, &Delivery { call, attempt, ref sender, .. }: &Delivery) -> Option<String> {
        let open = self.state.call(call).map(|(_, call)| call).filter(|call| !call.is_finished());
        let is_resolved =
            |call: &Call| matches!(&call.stage, Stage::Interrupted(cut) if cut.resolution.is_some());
        let is_expected = match sender {
            Sender::Callback | Sender::Person(_) => self.state.takes_callback(call),
            Sender::Supervisor | Sender::Program => {
                self.state.doubts.late_results_of(call) == LateResults::Supervisor
            }
        };
        Some(match (open, self.state.latest_attempt(call)) {
            (None, _) if !self.state.doubts.is_unknown(call) => "it has already ended".into(),
            (_, Some(0)) => "it has not started".into(),
            _ if !is_expected => "it is not deferred".into(),
            (_, Some(latest)) if latest != attempt => {
                format!("this one is for attempt {attempt}, and the call is at attempt {latest}")
            }
            (Some(open), _) if open.received.is_some() => "it already has one".into(),
            (Some(open), _) if is_resolved(open) => "a person has already resolved it".into(),
            _ => return None,
        })
    }

    /// The outcome stays `unknown`, since the model has read it. A resolution and a note follow it.
    fn resolve_late(&mut self, call: CallId, tool: &str, decision: Decision, output: &Output) {
        let mut text = output.to_text();
        text.truncate(text.floor_char_boundary(limits::NOTE_BYTES));
        let how = if output.is_error { "failed" } else { "succeeded" };
        let note = format!(
            "The result of the {tool} call {call}, whose outcome was unknown, has arrived. It {how}: {}",
            brief(&text)
        );
        self.emit(EventKind::CallDecided { call, decision: decision.with_note(text) });
        self.emit(EventKind::NoteAdded { call, text: note });
    }

    fn take_up_result(&mut self, call: CallId) {
        // Storing the outcome needs no tool, so even a process that has not resumed the lane can do it.
        if !self.state.held && !self.state.open_calls().any(|(_, call)| call.is_under_way()) {
            self.enter_batch();
        }
        let Some(index) = self.position(call) else { return };
        self.schedule().reconsider(index);
        if let Some((Job::Delay(_) | Job::Probe | Job::Admit { .. }, _)) =
            self.schedule().progress(index).job()
        {
            self.changes.effects.push(Effect::Abort(call));
        }
    }
}

fn verdict_of(output: &Output) -> Verdict {
    if output.is_error { Verdict::Failed } else { Verdict::Succeeded }
}
