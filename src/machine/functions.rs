//! Calls of functions that run in a client's process.
//!
//! Such a call is the only one of its run. It starts only while its own program *attends* it, which is to say that the
//! program has asked for it and waits for the answer. Any attendant of the lane can run its probe. One that attends
//! for another call's sake does not wait for the absent program: the call is given up, and its program asks again.

use std::sync::Arc;
use std::time::Duration;

use super::moves::{CallContext, Move};
use super::results::{CallResult, Remains};
use super::state::Stage;
use super::{Job, Machine};
use crate::policy::{KnownTool, label_in};
use crate::record::{Reason, Replay, Wait};

/// How long a call waits for its program, if no other call needs it out of the way.
const WAITS_FOR_PROGRAM: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Debug, Clone)]
pub(crate) struct Attendant {
    /// Of the call that it has asked for. None if it only wants a key that a call in this lane holds.
    pub(crate) label: Option<Arc<str>>,
    /// The handle by which an attempt finds it again.
    pub(crate) program: Arc<str>,
    /// As this program declares the function, which may be newer than what the run has stored.
    pub(crate) function: Arc<KnownTool>,
}

impl<'a> CallContext<'a> {
    pub(super) fn own_attendant(&self) -> Option<&'a Attendant> {
        let (label, _) = label_in(self.call.caller_id.as_deref().filter(|_| self.run.function.is_some())?);
        self.attendants.iter().find(|attendant| attendant.label.as_deref() == Some(label))
    }

    /// None unless the call is of a client's own function.
    pub(super) fn function(&self) -> Option<&'a Arc<KnownTool>> {
        self.run.function.as_ref()?;
        let attendant = self.own_attendant().or(self.attendants.first());
        attendant.map(|attendant| &attendant.function).or(self.stored_function)
    }
}

/// Puts `next` off while it needs a program that is not there.
pub(super) fn once_program_is_here(context: &CallContext, next: Move) -> Move {
    let is_attended = !context.attendants.is_empty();
    let may_go_on = match next {
        Move::Start | Move::Run(Job::ClaimKey) => context.own_attendant().is_some(),
        Move::Run(Job::Probe | Job::LookUpKey) => is_attended,
        _ => true,
    };
    let waiting = context.call.wait.as_deref().filter(|(wait, _)| *wait == Wait::Program {});
    match waiting.map(|(_, since)| since.plus(WAITS_FOR_PROGRAM)) {
        _ if may_go_on => next,
        _ if is_attended => Move::Finish(given_up(context)),
        None => Move::WaitFor(Wait::Program {}),
        Some(end) if context.now < end => Move::WaitUntil(end),
        Some(_) => Move::Finish(given_up(context)),
    }
}

fn given_up(context: &CallContext) -> CallResult {
    let CallContext { id, call, scratch, .. } = *context;
    let Stage::Interrupted(cut) = &call.stage else {
        return CallResult::not_run(Reason::ToolAway, "its program has gone");
    };
    let is_safe =
        cut.replay == Replay::Safe && context.tool().is_some_and(|tool| tool.spec.replay == Replay::Safe);
    if cut.proven_undone || cut.resolution.is_some() || (is_safe && call.key.is_none()) {
        CallResult::abandoned()
    } else {
        CallResult::unknown(
            id,
            call,
            cut,
            scratch,
            if cut.elsewhere { Remains::OngoingWork } else { Remains::Requests },
        )
    }
}

impl Machine {
    pub(crate) fn set_attendants(&mut self, attendants: Vec<Attendant>) {
        self.attendants = attendants;
        self.reconsider_all();
    }
}
