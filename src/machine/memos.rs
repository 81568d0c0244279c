//! What a running attempt may read and store: memos, steps and its checkpoint.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Job, Machine, Ticket};
use crate::error::{Rejection, check_name};
use crate::limits;
use crate::record::{CallId, Kept, Output, Scratch, ScratchEntry, Secrets, Slot, StepResult, json, weight};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum MemoRequest {
    Get(String),
    Set(String, Value),
    /// Answered with the step's result if it has one. Otherwise the step is stored as started.
    BeginStep {
        name: String,
        idempotent: bool,
        /// Names this request, so that it can be sent again.
        #[serde(default)]
        request: Option<String>,
    },
    EndStep(String, StepResult),
    Checkpoint(Output),
    /// Stores the handle by which the tool finds the attempt again.
    Detach(String),
}

impl MemoRequest {
    pub(crate) fn hide(&mut self, secrets: &Secrets) {
        if let Self::Get(name) | Self::Set(name, _) | Self::BeginStep { name, .. } | Self::EndStep(name, _) =
            self
        {
            secrets.hide_in_name(name);
        }
        match self {
            Self::Set(_, value) | Self::EndStep(_, StepResult::Value(value)) => secrets.hide_in_memo(value),
            Self::EndStep(_, StepResult::Error(message)) => secrets.hide_in_text(message),
            _ => {}
        }
    }
}

impl Machine {
    /// Gives what is stored under the name once the request is carried out.
    pub(crate) fn memo(&mut self, ticket: Ticket, request: MemoRequest) -> Result<Option<Kept>, Rejection> {
        let call = ticket.call;
        let index = match (self.job_of(ticket), &request) {
            (Some((index, Job::Execute)), _) | (Some((index, Job::Probe)), MemoRequest::Get(_)) => index,
            (Some((_, Job::Probe)), _) => return Err(Rejection::ProbeCannotWrite),
            _ => return Err(Rejection::AttemptEnded),
        };
        match request {
            MemoRequest::Detach(handle) => self.detach(index, call, handle).map(|()| None),
            MemoRequest::Get(name) => Ok(self.kept(call, &Slot::Memo(name)).cloned()),
            MemoRequest::Set(name, value) => self.set_memo(call, name, value).map(|()| None),
            MemoRequest::BeginStep { name, idempotent, request } => {
                self.begin_step(call, name, idempotent, request)
            }
            MemoRequest::EndStep(name, result) => Ok(Some(self.end_step(call, name, result))),
            MemoRequest::Checkpoint(output) => {
                self.keep_checkpoint(call, output);
                Ok(None)
            }
        }
    }

    fn kept(&self, call: CallId, slot: &Slot) -> Option<&Kept> {
        Some(&self.scratch.get(&call)?.get(slot)?.kept)
    }

    fn set_memo(&mut self, call: CallId, name: String, value: Value) -> Result<(), Rejection> {
        check_name("a memo's name", &name)?;
        let slot = Slot::Memo(name);
        let bytes = self.check_room(call, &slot, size_of_memo(&value))?;
        self.keep(call, slot, Kept::Memo(value), bytes);
        Ok(())
    }

    fn begin_step(
        &mut self,
        call: CallId,
        name: String,
        idempotent: bool,
        request: Option<String>,
    ) -> Result<Option<Kept>, Rejection> {
        check_name("a step's name", &name)?;
        let slot = Slot::Step(name.clone());
        match self.kept(call, &slot) {
            Some(ended @ Kept::StepEnded(_)) => return Ok(Some(ended.clone())),
            Some(Kept::StepStarted { request: first @ Some(_), .. }) if *first == request => return Ok(None),
            Some(&Kept::StepStarted { idempotent: was, .. }) if !(was && idempotent) => {
                return Err(Rejection::StepInDoubt(name));
            }
            _ => {}
        }
        self.check_room(call, &slot, Some(0))?;
        self.keep(call, slot, Kept::StepStarted { idempotent, request }, 0);
        Ok(None)
    }

    /// Stores a step's result. One that does not fit is replaced by an error, not refused: the step has already run.
    fn end_step(&mut self, call: CallId, name: String, result: StepResult) -> Kept {
        let size = match &result {
            StepResult::Value(value) => size_of_memo(value),
            StepResult::Error(message) => Some(message.len()),
        };
        let slot = Slot::Step(name);
        let (result, bytes) = match self.check_room(call, &slot, size) {
            Ok(bytes) => (result, bytes),
            Err(why) => (StepResult::Error(format!("the step ran, but its result was not kept: {why}")), 0),
        };
        self.keep(call, slot, Kept::StepEnded(result.clone()), bytes);
        Kept::StepEnded(result)
    }

    fn check_room(&self, call: CallId, slot: &Slot, size: Option<usize>) -> Result<usize, Rejection> {
        let scratch = self.scratch.get(&call);
        let replaced = scratch.and_then(|scratch| scratch.get(slot));
        let others = scratch.map_or(0, Scratch::bytes) - replaced.map_or(0, |entry| entry.bytes);
        let complaint = match size {
            None => format!("a memo may not have {}", json::flaw()),
            Some(bytes) if bytes > limits::MEMO_BYTES => {
                format!("a memo may have {} bytes", limits::MEMO_BYTES)
            }
            Some(bytes) if others + bytes > limits::MEMO_BYTES_IN_CALL => {
                format!("a call's memos may have {} bytes in all", limits::MEMO_BYTES_IN_CALL)
            }
            Some(_) if replaced.is_none() && scratch.map_or(0, Scratch::len) >= limits::MEMOS_IN_CALL => {
                format!("a call may have {} memos and steps", limits::MEMOS_IN_CALL)
            }
            Some(bytes) => return Ok(bytes),
        };
        Err(Rejection::TooLarge(complaint))
    }

    pub(super) fn keep_checkpoint(&mut self, call: CallId, output: Output) {
        self.keep(call, Slot::Checkpoint, Kept::Checkpoint(output.bounded(limits::CHECKPOINT_BYTES)), 0);
    }

    fn keep(&mut self, call: CallId, slot: Slot, kept: Kept, bytes: usize) {
        // Storing the same value again is no progress, and needs no commit.
        if self.kept(call, &slot) == Some(&kept) {
            return;
        }
        let attempt = self.state.call(call).map_or(0, |(_, call)| call.attempts);
        let entry = ScratchEntry { kept, attempt, bytes };
        self.scratch.entry(call).or_default().set(slot.clone(), Some(entry.clone()));
        self.changes.scratch.push((call, slot, Some(entry)));
    }

    pub(super) fn forget(&mut self, call: CallId, slot: Slot) {
        let Some(scratch) = self.scratch.get_mut(&call).filter(|scratch| scratch.get(&slot).is_some()) else {
            return;
        };
        scratch.set(slot.clone(), None);
        if scratch.len() == 0 {
            self.scratch.remove(&call);
        }
        self.changes.scratch.push((call, slot, None));
    }

    pub(super) fn forget_all(&mut self, call: CallId) {
        let slots = self.scratch.remove(&call).into_iter().flat_map(Scratch::into_slots);
        self.changes.scratch.extend(slots.map(|slot| (call, slot, None)));
    }
}

/// The size charged for a memo. Many small values are charged by weight, so that a call's memos together take no more
/// memory than a batch may.
fn size_of_memo(value: &Value) -> Option<usize> {
    Some(json::size(value)?.max(weight::of(value) / (limits::BATCH_WEIGHT / limits::MEMO_BYTES_IN_CALL)))
}
