//! The checks that a planned call must pass before its intent is stored.

use super::moves::{CallContext, Move};
use super::results::CallResult;
use super::state::DuplicateOf;
use super::{Job, Machine, Preparation, approval, background, keys, retries, subagents};
use crate::limits;
use crate::policy::{OnRepeat, ToolSpec};
use crate::record::{EventKind, Reason, json, weight};

/// Decides whether a planned call may start. It runs again just before the intent, since a duplicate may have become
/// unknown while the call was queued.
pub(super) fn screen(context: &CallContext) -> Move {
    let CallContext { rules, run, batch, call, progress, .. } = *context;
    let not_run = |reason, why: String| Move::Finish(CallResult::not_run(reason, &why));
    if let Some(reason) = run.cut_reason() {
        return Move::Finish(CallResult::never_started(reason));
    }
    if batch.truncated {
        let why = "the response reached its token limit, or did not end well, so its arguments may be incomplete. Issue it again";
        return not_run(Reason::Truncated, why.into());
    }
    if let Some(pause) = retries::pause(context) {
        return pause;
    }
    let Some(tool) = context.tool() else {
        return not_run(Reason::MissingTool, format!("no tool named {:?} is available", call.tool));
    };
    if !context.permits(tool) {
        let mode = rules.capability.min(run.capability);
        return not_run(Reason::Forbidden, format!("{:?} is not allowed in {mode} mode", call.tool));
    }
    if let Some(complaint) = (!progress.validated).then(|| tool.complaint(call.args())).flatten() {
        return not_run(Reason::InvalidArguments, format!("its arguments are invalid: {complaint}"));
    }
    if let Some(why) = &tool.spec.unusable {
        return not_run(Reason::NoContext, why.to_string());
    }
    if let Some(why) = subagents::past_a_limit(context) {
        return not_run(Reason::Forbidden, why);
    }
    if let Some(refusal) = background::refuse_past_limit(context, &tool.spec) {
        return refusal;
    }
    if rules.has_before_hook && !call.prepared {
        return Move::Run(Job::Prepare);
    }
    if let Some(ruled) = approval::apply_rules(context) {
        return ruled;
    }
    if let Some(guarded) =
        keys::screen(context, &tool.spec).or_else(|| guard_against_repeat(context, &tool.spec))
    {
        return guarded;
    }
    if approval::is_needed(context, &tool.spec) {
        return Move::RequestApproval { repeats: None };
    }
    if let Some(error) = &progress.context_error {
        return not_run(Reason::NoContext, format!("the tool context could not be resolved: {error}"));
    }
    if background::must_wait(context, &tool.spec) {
        return Move::WaitForBackgroundJobs;
    }
    if context.behind_exclusive {
        return Move::Wait;
    }
    // Claimed last, so that a holder never waits for a person or for another key while others wait for it.
    if keys::needs_claim(context, &tool.spec) { Move::Run(Job::ClaimKey) } else { Move::Start }
}

fn guard_against_repeat(context: &CallContext, tool: &ToolSpec) -> Option<Move> {
    let policy = tool.on_repeat.unwrap_or(context.rules.on_repeat);
    let CallContext { call, progress, .. } = *context;
    let duplicate = match context.doubts.duplicate_of(call, &tool.incidental_args) {
        _ if policy == OnRepeat::Allow => return None,
        Some(DuplicateOf::Unsettled(_)) => return Some(Move::WaitForDuplicate),
        Some(DuplicateOf::Unknown { since, call: duplicate }) if since > call.repeat_approved_up_to => {
            duplicate
        }
        _ if !context.has_family => return None,
        _ => match progress.family_duplicate {
            None => return Some(Move::Run(Job::CheckFamilyForRepeat)),
            Some(duplicate) => duplicate.filter(|&duplicate| Some(duplicate) != call.repeat_approved_of)?,
        },
    };
    if policy == OnRepeat::Ask {
        return Some(Move::RequestApproval { repeats: Some(duplicate) });
    }
    let why =
        format!("it repeats call {duplicate}, whose outcome is unknown. A person must resolve that first");
    Some(Move::Finish(CallResult::not_run(Reason::Repeat, &why)))
}

impl Machine {
    pub(super) fn prepared(&mut self, index: usize, preparation: Preparation) {
        let Some((call, context)) = self.call_context(index) else { return };
        match preparation {
            Preparation::Block(why) => self.finish(index, call, CallResult::not_run(Reason::Blocked, &why)),
            Preparation::Proceed(args)
                if json::size(&args).is_none_or(|bytes| bytes > limits::REQUEST_BYTES)
                    || weight::of(&args) > self.rules.batch_weight =>
            {
                let why = "a hook made its arguments too large, or unfit to be stored";
                self.finish(index, call, CallResult::not_run(Reason::InvalidArguments, why));
            }
            Preparation::Proceed(args) => {
                let args = (args != *context.call.args()).then_some(args);
                self.schedule().progress_mut(index).validated = args.is_none();
                self.emit(EventKind::CallPrepared { call, args });
            }
        }
    }
}
