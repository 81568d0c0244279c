//! Verdicts on single calls, from a person or from the embedder's approver.

use super::state::Stage;
use super::{Effect, Job, Machine, results};
use crate::error::{Rejection, check_name};
use crate::limits;
use crate::record::{CallId, Decision, EventKind, Verdict};

impl Machine {
    pub(crate) fn decide(&mut self, call: CallId, mut decision: Decision) -> Result<(), Rejection> {
        check_name("the name of whoever decides", &decision.by)?;
        if decision.note.as_ref().is_some_and(|note| note.len() > limits::NOTE_BYTES) {
            return Err(Rejection::TooLarge(format!("the text is longer than {} bytes", limits::NOTE_BYTES)));
        }
        if decision.args.is_some() && decision.verdict != Verdict::Approve {
            return Err(Rejection::Invalid("only an approval can have other arguments".into()));
        }
        self.expire_approval(call);
        let verdict = decision.verdict;
        let refuse = |why: &str| Err(Rejection::NotWaiting { call, verdict, why: why.into() });

        let latest = self.state.latest_attempt(call);
        if let Some((named, latest)) = decision.attempt.zip(latest).filter(|(named, latest)| named != latest)
        {
            return refuse(&format!(
                "the decision is about attempt {named}, and the call is at attempt {latest}"
            ));
        }
        if let Some(tool) = self.state.doubts.unknown_tool(call) {
            if !matches!(verdict, Verdict::Succeeded | Verdict::Failed) {
                return refuse(
                    "its outcome is already recorded as unknown. Resolve it as succeeded or failed",
                );
            }
            let text = results::resolution_note(call, tool, &decision);
            self.emit(EventKind::CallDecided { call, decision });
            self.emit(EventKind::NoteAdded { call, text });
            return Ok(());
        }
        let Some((run, open)) = self.state.call(call) else { return refuse("it has already ended") };
        match &open.stage {
            Stage::Finished { .. } => return refuse("it has already ended"),
            _ if run.is_cut_short() => return refuse("its run was cancelled"),
            _ if open.awaits_result() => return refuse("it is deferred. Complete it, or cancel its run"),
            _ if !open.needs_a_person() => return refuse("it is not waiting for a person"),
            Stage::AwaitingApproval { .. } if !verdict.is_about_approval() => {
                return refuse("it has not started. Approve or deny it");
            }
            Stage::Interrupted(_) if verdict.is_about_approval() => {
                return refuse("it was interrupted. Resolve it as succeeded, failed or retry");
            }
            &Stage::AwaitingApproval { asked_seq, .. }
                if decision.asked.is_some_and(|it| it != asked_seq) =>
            {
                return refuse("it has asked for approval again since, so look at it again");
            }
            _ => {}
        }
        if let Some(args) = decision.args.take() {
            decision.args = self.edit(call, &args)?;
        }
        self.emit(EventKind::CallDecided { call, decision });
        if let Some(index) = self.position(call) {
            self.schedule().reconsider(index);
            // An interrupted parent may be waiting for this decision.
            let parent = self.state.call(call).and_then(|(_, call)| self.position(call.parent?.0));
            parent.into_iter().for_each(|parent| self.schedule().reconsider(parent));
            if matches!(self.schedule().progress(index).job(), Some((Job::Consult, _))) {
                self.changes.effects.push(Effect::Abort(call));
            }
        }
        Ok(())
    }

    pub(super) fn consulted(&mut self, index: usize, call: CallId, decision: Option<Decision>) {
        self.schedule().progress_mut(index).consulted = true;
        if let Some(decision) = decision {
            // A person or a cancel may have come first. If the answer is unusable, the call waits for a person.
            let _ = self.decide(call, decision);
        }
    }
}

/// Judges a verdict that found its call not waiting, given the call's `earlier` ones, oldest first. The same
/// verdict on the same question is no error, so a client may repeat a request whose answer it lost.
pub(crate) fn judge_late_decision<'a>(
    refusal: Rejection,
    late: &Decision,
    earlier: impl DoubleEndedIterator<Item = &'a Decision>,
) -> Result<(), Rejection> {
    let Rejection::NotWaiting { call, verdict, why } = refusal else { return Err(refusal) };
    let Decision { attempt, asked, .. } = *late;
    let same_question =
        |decision: &&Decision| decision.verdict.is_about_approval() == verdict.is_about_approval();
    match earlier.rev().find(same_question) {
        // The retry has started a new attempt, so a decision that names an attempt is out of date.
        Some(last) if attempt.is_some() && last.verdict == Verdict::Retry => Err(Rejection::NotWaiting {
            call,
            verdict,
            why: format!("{why}; it was last retried by {}", last.by),
        }),
        Some(last) if last.verdict == verdict && last.args != late.args => {
            // A decision does not keep the redacted ones.
            let why = format!("it was already approved by {}, perhaps with other arguments", last.by);
            Err(Rejection::NotWaiting { call, verdict, why })
        }
        Some(last)
            if last.verdict == verdict
                && (attempt.is_none() || last.attempt == attempt)
                && (asked.is_none() || last.asked == asked) =>
        {
            Ok(())
        }
        Some(last) => {
            let why = format!("it was already {} by {}", last.verdict, last.by);
            Err(Rejection::NotWaiting { call, verdict, why })
        }
        None => Err(Rejection::NotWaiting { call, verdict, why }),
    }
}
