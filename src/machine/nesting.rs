//! Calls that a running call makes. Each is an ordinary call of the batch, but for its place in the transcript.
//!
//! A request is known by its position in the attempt, so a replay finds the calls that it made before. No call
//! ends before its nested calls have.

use super::io::Refusal;
use super::moves::{CallContext, Move};
use super::results::CallResult;
use super::state::{Call, Stage};
use super::{AttemptEnd, Drive, Effect, Job, Machine, Ticket};
use crate::limits;
use crate::record::{Bound, CallId, Ending, EventKind, Outcome, PlannedCall, Reason, json, weight};

/// How many nested calls a result lists.
const LISTED: usize = 50;
const LISTED_CHARS: usize = 120;

/// How the parent restricts a nested call that has not started. `None` if the call may go on.
pub(super) fn parent_restriction(context: &CallContext) -> Option<Move> {
    let parent = context.parent.filter(|_| !context.run.is_cut_short())?;
    let is_wanted =
        context.progress.claimed.is_some_and(|claimed| parent.job() == Some((Job::Execute, claimed)));
    if parent.closing || parent.barred.is_some() {
        Some(Move::Finish(CallResult::never_started(Reason::ParentEnded)))
    } else {
        (!is_wanted && context.call.stage == Stage::Planned).then_some(Move::Wait)
    }
}

/// Puts off an interrupted call's `next` recovery move where its nested calls must end first.
pub(super) fn after_nested_calls(context: &CallContext, next: Move) -> Move {
    let nested = || context.call.nested.calls().map(|call| &context.batch.calls[&call]);
    match next {
        _ if context.call.nested.unfinished == 0 => next,
        Move::Wait | Move::Run(Job::Sweep) => next,
        // A nested call that has started may yet end as unknown.
        _ if nested().any(|call| call.attempts > 0 && !call.is_finished()) => Move::Wait,
        // A replay would only come to wait for the same person.
        Move::Start if nested().any(Call::needs_a_person) => Move::Wait,
        Move::Start | Move::Pause(_) | Move::WaitFor(_) | Move::Run(Job::Reach) => next,
        _ if context.progress.closing => Move::Wait,
        _ => Move::Close,
    }
}

fn refusal(message: impl Into<String>) -> Refusal {
    Refusal { message: message.into(), is_unknown: false }
}

fn unknown() -> Refusal {
    Refusal { message: "a call that it made has an unknown outcome".into(), is_unknown: true }
}

/// Checks a request for nested calls. Returns `true` if it is new, and `false` if it replays a stored one.
fn check_request(context: &CallContext, position: u32, calls: &[PlannedCall]) -> Result<bool, Refusal> {
    let CallContext { rules, run, batch, call, progress, .. } = *context;
    progress.barred.clone().map_or(Ok(()), Err)?;
    if let Some(stored) = call.nested.requests.get(&position) {
        let same = stored.len() == calls.len()
            && stored.iter().zip(calls).all(|(id, again)| batch.calls[id].was_issued_as(again));
        let diverged = format!(
            "the replay diverged: its request {} is not the one that it made before the restart",
            position + 1
        );
        return if same { Ok(false) } else { Err(refusal(diverged)) };
    }
    let ancestors = std::iter::successors(Some(call), |call| Some(&batch.calls[&call.parent?.0]));
    let bytes = calls.iter().map(|planned| json::size(&planned.args)).sum::<Option<usize>>();
    if call.nested.has_unknown {
        Err(unknown())
    } else if run.is_cut_short() {
        Err(refusal("the run is ending"))
    } else if ancestors.count() > limits::NESTED_DEPTH {
        Err(refusal(format!("calls may nest {} deep", limits::NESTED_DEPTH)))
    } else if batch.calls.len() - batch.width + calls.len() > limits::NESTED_CALLS_IN_BATCH {
        Err(refusal(format!("a batch may have {} nested calls", limits::NESTED_CALLS_IN_BATCH)))
    } else if bytes.is_none_or(|bytes| {
        bytes > limits::REQUEST_BYTES
            || bytes + batch.nested_argument_bytes > limits::NESTED_ARGUMENT_BYTES_IN_BATCH
    }) {
        Err(refusal(format!("the nested calls' arguments are too large, or have {}", json::flaw())))
    } else if batch.weight() + calls.iter().map(|planned| weight::of(&planned.args)).sum::<usize>()
        > rules.batch_weight
    {
        Err(refusal(format!(
            "the nested calls' arguments are too large: the batch {}",
            weight::too_heavy(rules.batch_weight)
        )))
    } else if calls.iter().any(|planned| planned.tool.len() > limits::NAME_BYTES) {
        Err(refusal(format!("a tool's name may have {} bytes", limits::NAME_BYTES)))
    } else {
        Ok(true)
    }
}

impl Machine {
    /// The request is answered by an [`Effect::AnswerNested`], unless the attempt ends first.
    pub(crate) fn nest(&mut self, ticket: Ticket, position: u32, calls: Vec<PlannedCall>) {
        let attempt = self.job_of(ticket).filter(|&(_, job)| job == Job::Execute);
        let Some((index, (call, context))) =
            attempt.and_then(|(index, _)| Some((index, self.call_context(index)?)))
        else {
            let results = Err(refusal("only a running attempt can make calls"));
            return self.changes.effects.push(Effect::AnswerNested { ticket, position, results });
        };
        match check_request(&context, position, &calls) {
            Ok(true) => self.plan_nested(call, position, calls),
            Ok(false) => {}
            Err(refusal) => {
                self.schedule().progress_mut(index).barred = Some(refusal.clone());
                return self.changes.effects.push(Effect::AnswerNested {
                    ticket,
                    position,
                    results: Err(refusal),
                });
            }
        }
        let unfinished: Vec<usize> = self.unfinished_nested(index, Some(position));
        for &nested in &unfinished {
            self.schedule().progress_mut(nested).claimed = Some(ticket);
            self.schedule().reconsider(nested);
        }
        self.schedule().progress_mut(index).awaited.insert(position, unfinished.len());
        // The nested calls may need the slot and permits that their parent holds.
        self.release_slot_and_permits(index, call);
        self.answer_if_finished(index, position);
    }

    fn plan_nested(&mut self, call: CallId, position: u32, calls: Vec<PlannedCall>) {
        self.emit(EventKind::NestedPlanned { call, position, calls });
        let Some((run, schedule)) = self.state.current().zip(self.schedule.as_mut()) else { return };
        run.batch.iter().for_each(|batch| schedule.catch_up(batch, &self.rules));
        let exceeded = run
            .turns
            .as_ref()
            .and_then(|turns| turns.task.bounds.tool_calls.filter(|&bound| turns.tool_calls > bound));
        if let Some(bound) = exceeded {
            self.emit(EventKind::RunCutShort {
                run: run.id,
                ending: Ending::Bounded(Bound::ToolCalls(bound)),
            });
            self.abort_current_run();
        }
    }

    /// The batch indexes of the call's unfinished nested calls: those of the request at `position`, or all.
    fn unfinished_nested(&self, index: usize, position: Option<u32>) -> Vec<usize> {
        let Some((_, CallContext { batch, call, .. })) = self.call_context(index) else { return Vec::new() };
        let requests = call.nested.requests.range(position.unwrap_or(0)..=position.unwrap_or(u32::MAX));
        let nested = requests.flat_map(|(_, calls)| calls).filter_map(|id| batch.calls.get_full(id));
        nested.filter(|(_, _, call)| !call.is_finished()).map(|(index, ..)| index).collect()
    }

    /// Tells the parent, if there is one, that the call at `index` has finished.
    pub(super) fn tell_parent(&mut self, index: usize) {
        let parent = self.call_context(index).and_then(|(_, context)| context.call.parent);
        let Some((parent, position)) =
            parent.and_then(|(parent, position)| Some((self.position(parent)?, position)))
        else {
            return;
        };
        // Reconsidering a parent is linear in its nested calls, so it is not done for each one that never started.
        let had_started = self.call_context(index).is_some_and(|(_, context)| context.call.attempts > 0);
        if had_started
            || self.call_context(parent).is_some_and(|(_, context)| context.call.nested.unfinished == 0)
        {
            self.schedule().reconsider(parent);
        }
        if let Some(unfinished) = self.schedule().progress_mut(parent).awaited.get_mut(&position) {
            *unfinished -= 1;
            self.answer_if_finished(parent, position);
        }
    }

    fn answer_if_finished(&mut self, index: usize, position: u32) {
        let Some((_, CallContext { run, batch, call, progress, .. })) = self.call_context(index) else {
            return;
        };
        if let (Some(0), Some((_, ticket))) = (progress.awaited.get(&position), progress.job()) {
            let results =
                call.nested.requests[&position].iter().map(|id| match &batch.calls[id].kept_result {
                    _ if run.is_cut_short() => Err(refusal("the run is ending")),
                    Some((outcome, output)) if *outcome != Outcome::Unknown => Ok(output.clone()),
                    _ => Err(unknown()),
                });
            let results = results.collect();
            self.changes.effects.push(Effect::AnswerNested { ticket, position, results });
            self.schedule().progress_mut(index).awaited.remove(&position);
        }
        let is_blocked = !self.schedule().progress(index).awaited.is_empty();
        self.schedule().set_blocked(index, is_blocked);
    }

    pub(super) fn close_nested(&mut self, index: usize) {
        self.schedule().progress_mut(index).closing = true;
        for nested in self.unfinished_nested(index, None) {
            self.schedule().reconsider(nested);
            if let Some((Job::Consult | Job::AwaitKey, ticket)) = self.schedule().progress(nested).job() {
                self.changes.effects.push(Effect::Abort(ticket.call));
            }
        }
    }

    pub(super) fn returned_late(&mut self, index: usize) {
        if let Some(output) = self.schedule().progress_mut(index).returned.take() {
            self.attempt_ended(index, AttemptEnd::Returned(output));
            self.schedule().reconsider(index);
        }
    }

    /// During a shutdown, aborts the calls that only wait for others, which will no longer start.
    pub(super) fn release_idle_parents(&mut self) {
        if self.drive == Drive::Draining && !self.schedule().is_busy() {
            self.abort_jobs(|_| true);
        }
    }

    /// A list of the call's nested calls and their outcomes, for a result other than `ok`.
    pub(super) fn nested_summary(&self, call: CallId) -> Option<String> {
        let (run, call) = self.state.call(call).filter(|(_, call)| !call.nested.requests.is_empty())?;
        let (calls, count) = (&run.batch.as_ref()?.calls, call.nested.calls().count());
        let line = |id: CallId| {
            let (call, outcome) =
                (&calls[&id], calls[&id].kept_result.as_ref().map(|(outcome, _)| outcome.name()));
            let args: String = call.shown_args().to_string().chars().take(LISTED_CHARS).collect();
            format!("\n{} {args}: {}", call.tool, outcome.unwrap_or_default())
        };
        let lines: String = call.nested.calls().skip(count.saturating_sub(LISTED)).map(line).collect();
        let which =
            if count > LISTED { format!(", of which these are the last {LISTED}") } else { String::new() };
        Some(format!("[It made {count} call{}{which}:{lines}]", if count == 1 { "" } else { "s" }))
    }
}
