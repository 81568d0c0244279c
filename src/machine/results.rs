//! A call's one result: what the model is told, and its place in the transcript.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::Machine;
use super::state::{Batch, Call, Interruption, Stage};
use crate::limits;
use crate::record::{
    CallId, Content, Decision, EventKind, Mode, Outcome, Output, Reason, Scratch, SettledBy, Usage, Verdict,
};

#[derive(Debug)]
pub(super) struct CallResult {
    outcome: Outcome,
    reason: Option<Reason>,
    settled_by: Option<SettledBy>,
    output: Output,
    memos: BTreeMap<String, Value>,
    holder: Option<CallId>,
}

/// What may be left of an attempt that did not reach its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Remains {
    /// Nothing that could have an effect.
    Nothing,
    /// The call's processes have ended, but requests that they sent may still take effect.
    Requests,
    /// The work itself, which a server or another node may be carrying on.
    OngoingWork,
}

impl Remains {
    fn in_words(self) -> &'static str {
        match self {
            Self::Nothing => "",
            Self::Requests => {
                " Its processes have ended, but a request that they sent may still take effect later."
            }
            Self::OngoingWork => {
                " The work may still be under way, so a check made now can miss an effect that lands later."
            }
        }
    }
}

impl CallResult {
    fn new(outcome: Outcome, reason: Option<Reason>, output: Output) -> Self {
        let output = Output { is_error: outcome != Outcome::Ok, ..output };
        Self { outcome, reason, settled_by: None, output, memos: BTreeMap::new(), holder: None }
    }

    pub(super) fn returned(output: Output) -> Self {
        Self::new(if output.is_error { Outcome::Error } else { Outcome::Ok }, None, output)
    }

    pub(super) fn probed(output: Output) -> Self {
        Self { settled_by: Some(SettledBy::Probe), ..Self::returned(output) }
    }

    pub(super) fn resolved(decision: &Decision) -> Self {
        let stock = || format!("This call was interrupted, and {} by {}.", decision.verdict, decision.by);
        let mut output = Output::reported(decision.note.clone().unwrap_or_else(stock));
        output.is_error = decision.verdict != Verdict::Succeeded;
        Self { settled_by: Some(SettledBy::Person), ..Self::returned(output) }
    }

    pub(super) fn not_run(reason: Reason, why: &str) -> Self {
        let text = format!("This call did not run: {}.", brief(why).trim_end_matches('.'));
        Self::new(Outcome::NotRun, Some(reason), Output::text(text))
    }

    /// For a call whose key's `holder` has succeeded with other arguments.
    pub(super) fn duplicate(holder: CallId, key: &[String], args: &Value, result: &Output) -> Self {
        let text = format!(
            "This call did not run: call {holder} has already succeeded with the same {}.\n\
             Its arguments: {}\nIts result: {}",
            key.join(" and "),
            brief(&args.to_string()),
            brief(&result.to_text()),
        );
        Self::new(Outcome::NotRun, Some(Reason::Duplicate), Output::text(text))
    }

    /// For an interrupted call of a function that could run again, if its program were there.
    pub(super) fn abandoned() -> Self {
        let text = "This call was interrupted, and its program has not come back to run it again.";
        Self::new(Outcome::Error, Some(Reason::ToolAway), Output::text(text))
    }

    pub(super) fn for_holder(self, holder: CallId) -> Self {
        Self { holder: Some(holder), ..self }
    }

    pub(super) fn into_output(self) -> Output {
        self.output
    }

    /// A call that ends while it is planned again has run after all.
    fn after_failure(self, failure: &str) -> Self {
        let why = self.output.to_text().replacen("This call did not run", "It was not tried again", 1);
        Self::new(Outcome::Error, self.reason, Output::text(format!("{failure}\n[{why}]")))
    }

    pub(super) fn with_usage(mut self, usage: Usage) -> Self {
        self.output.usage = Some(usage).filter(|usage| usage.total() > 0);
        self
    }

    /// For a call of a run that was cut short.
    pub(super) fn never_started(reason: Reason) -> Self {
        Self::not_run(reason, in_words(reason))
    }

    pub(super) fn denied(decision: &Decision) -> Self {
        let note = decision.note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
        Self::not_run(Reason::Denied, &format!("it was denied by {}{note}", decision.by))
    }

    /// An `error` result for an interrupted replay-safe call, whose effect nobody needs to check.
    pub(super) fn cut_short(
        interruption: &Interruption,
        scratch: Option<&Scratch>,
        remains: Remains,
    ) -> Self {
        let notice = format!(
            "[This call did not finish: {}.{} Any output above may be incomplete.]",
            cause(interruption),
            remains.in_words(),
        );
        Self::new(Outcome::Error, Some(interruption.reason), partial_output(scratch, notice))
    }

    pub(super) fn unknown(
        id: CallId,
        call: &Call,
        interruption: &Interruption,
        scratch: Option<&Scratch>,
        remains: Remains,
    ) -> Self {
        let step = scratch.and_then(|scratch| scratch.steps_in_doubt().next());
        let notice = format!(
            "[This call was interrupted{}: {}.{}{}{} Any output above may be incomplete, and the external outcome is \
             unknown. Check whether it took effect before repeating it. Its id is {id}.]",
            step.map(|name| format!(" in step {name:?}")).unwrap_or_default(),
            cause(interruption),
            if call.attempts > 1 {
                format!(" It was started {} times.", call.attempts)
            } else {
                String::new()
            },
            interruption
                .probe_error
                .as_ref()
                .map(|error| format!(" Its probe failed ({error})."))
                .unwrap_or_default(),
            remains.in_words(),
        );
        let result = Self::new(Outcome::Unknown, Some(interruption.reason), partial_output(scratch, notice));
        // The memos are kept with the result, since they may hold something like a payment's reference.
        Self { memos: scratch.map(Scratch::readable_memos).unwrap_or_default(), ..result }
    }
}

/// The start of a message from outside, for an event or a notice.
pub(super) fn brief(message: &str) -> String {
    message.trim().chars().take(limits::MESSAGE_CHARS).collect()
}

fn partial_output(scratch: Option<&Scratch>, notice: String) -> Output {
    let Output { content, details, usage, for_model, .. } =
        scratch.and_then(Scratch::checkpoint).cloned().unwrap_or_default();
    let mut output = Output { content, details, usage, for_model, ..Output::default() };
    output.push_text(notice);
    output
}

fn in_words(reason: Reason) -> &'static str {
    match reason {
        Reason::Bound => "the run reached one of its bounds",
        Reason::Loop => "the run was ended for repeating the same calls",
        Reason::NestedUnknown => "a call that it made has an unknown outcome",
        Reason::Forked => "the lane was forked here, and the call goes on only in the original",
        Reason::Salvaged => "the store was damaged, and may have lost what became of it",
        Reason::ParentEnded => "the call that made it had ended",
        Reason::Cancel => "the run was cancelled",
        Reason::Shutdown => "relane was shut down",
        Reason::Timeout => "it timed out",
        Reason::Exception => "it raised an exception",
        Reason::Panic => "the tool panicked",
        Reason::LostConnection => "its connection was lost",
        Reason::Killed => "its process was killed",
        Reason::UnfinishedStep => "the tool returned without that step's result",
        _ => "relane crashed",
    }
}

pub(super) fn cause(interruption: &Interruption) -> String {
    let cause = in_words(interruption.reason);
    match interruption.detail.as_ref().filter(|detail| *detail != cause) {
        // On a shared store the node may only have lost its lease, so the detail replaces "relane crashed".
        Some(detail) if interruption.reason == Reason::Crash => detail.clone(),
        Some(detail) => format!("{cause} ({detail})"),
        None => cause.into(),
    }
}

pub(super) fn resolution_note(call: CallId, tool: &str, decision: &Decision) -> String {
    let Decision { verdict, by, note, .. } = decision;
    let output = note.as_ref().map(|note| format!(" Its output: {}", brief(note))).unwrap_or_default();
    format!("The {tool} call {call}, whose outcome was unknown, was {verdict} by {by}.{output}")
}

impl Machine {
    /// Stores the outcome of a call of the current batch, and places every result that no longer has an
    /// unfinished call before it.
    pub(super) fn finish(&mut self, index: usize, call: CallId, mut result: CallResult) {
        if result.outcome != Outcome::Ok
            && let Some(account) = self.nested_summary(call)
        {
            // The list of nested calls goes before the closing notice, which must stay last.
            let notices = usize::from(result.reason.is_some()).min(result.output.content.len());
            result.output.content.insert(result.output.content.len() - notices, Content::text(account));
        }
        let was_in_doubt =
            self.state.call(call).is_some_and(|(_, call)| matches!(call.stage, Stage::Interrupted(_)));
        self.store_result(call, result);
        self.release_slot_and_permits(index, call);
        self.schedule().finished(index);
        if self.state.background_jobs.is_empty() {
            self.reconsider_behind_background_jobs();
        }
        self.tell_parent(index);
        if was_in_doubt {
            self.schedule().duplicate_settled();
        }
        while let Some(batch) = self.state.current().and_then(|run| run.batch.as_ref()) {
            let (next, sequential) = (batch.placed, batch.mode == Mode::Sequential);
            match batch.calls.get_index(next).filter(|_| next < batch.width) {
                Some((&call, state)) if state.is_finished() => self.emit(EventKind::CallPlaced { call }),
                Some(_) if sequential => return self.schedule().reconsider(next),
                _ => return,
            }
        }
    }

    pub(super) fn store_result(&mut self, call: CallId, result: CallResult) {
        let CallResult { outcome, reason, settled_by, output, memos, holder } =
            match self.state.call(call).and_then(|(_, call)| call.last_failure.as_deref()) {
                Some(failure) if result.outcome == Outcome::NotRun => result.after_failure(failure),
                _ => result,
            };
        let run = self.state.call(call).map(|(run, _)| run);
        let used = run.and_then(|run| run.batch.as_ref()).map_or(0, |batch| batch.result_bytes);
        let room = limits::RESULT_BYTES_IN_BATCH
            .saturating_sub(used)
            .clamp(limits::LATE_RESULT_BYTES, limits::RESULT_BYTES);
        let weight = run.and_then(|run| run.batch.as_ref()).map_or(0, Batch::weight);
        let for_details = self.rules.batch_weight.saturating_sub(weight).max(limits::LATE_RESULT_BYTES);
        // An unknown's output is not cut: it is an already bounded checkpoint, and must keep its closing notice.
        let mut output =
            if outcome == Outcome::Unknown { output } else { output.bounded(room).lightened(for_details) };
        output.terminate &= !run.is_some_and(|run| run.is_cut_short());
        if let Some(note) = self.note_on_edits(call) {
            output.content.insert(0, Content::text(note));
            output.mcp_result = None;
        }
        let usage = output.usage.take();
        self.emit(EventKind::CallFinished {
            call,
            outcome,
            reason,
            settled_by,
            output: Arc::new(output),
            memos,
            holder,
            stopped: outcome == Outcome::Unknown && self.has_stopped(call),
            ground: self.ground(call).filter(|_| settled_by != Some(SettledBy::Probe)),
        });
        if let Some(usage) = usage {
            self.emit(EventKind::UsageRecorded { call, usage });
        }
        self.forget_all(call);
    }
}
