//! Whether a call needs approval, by the operator's rules or else by the policy, and how long it waits for that.

use std::sync::Arc;

use super::moves::{CallContext, Move};
use super::results::{CallResult, brief};
use super::state::Stage;
use super::{Job, Machine};
use crate::policy::ToolSpec;
use crate::record::{CallId, Decision, EventKind, Permission, Reason, Ruling, Verdict};

/// None once the rules have judged the call's final arguments, and do not deny it.
pub(super) fn apply_rules(context: &CallContext) -> Option<Move> {
    let CallContext { rules, call, progress, .. } = *context;
    let has_rules = rules.call_rules.as_ref().is_some_and(|it| it.are_about(rules.names_of(&call.tool)));
    match call.ruling.as_deref() {
        earlier if !progress.judged && (has_rules || earlier.is_some()) => Some(Move::Run(Job::MatchRules)),
        Some(rule) if rule.then == Permission::Deny => {
            Some(Move::Finish(CallResult::not_run(Reason::Denied, &format!("the operator's {rule}"))))
        }
        _ => None,
    }
}

pub(super) fn is_needed(context: &CallContext, tool: &ToolSpec) -> bool {
    let CallContext { rules, run, call, .. } = *context;
    match call.ruling.as_ref().map(|rule| rule.then) {
        _ if call.approved => false,
        Some(Permission::Ask | Permission::Deny) => true,
        // A function that asks for approval itself counts as a rule that asks.
        Some(Permission::Allow) if tool.approval != Some(true) => false,
        _ => rules.needs_approval(tool) && !run.preapproved,
    }
}

pub(super) fn wait(context: &CallContext, repeats: Option<CallId>) -> Move {
    let deadline = context.call.approval_deadline();
    if let Some(reason) = context.run.cut_reason() {
        Move::Finish(CallResult::never_started(reason))
    } else if deadline.is_some_and(|deadline| deadline <= context.now) {
        Move::Expire
    } else if context.rules.has_approver && !context.progress.consulted && repeats.is_none() {
        // A repeat is never put to the approver, which may be a rule that says yes to everything.
        Move::Run(Job::Consult)
    } else {
        deadline.map_or(Move::Wait, Move::WaitUntil)
    }
}

impl Machine {
    /// The strictest rule decides. One of which it is not known whether it matches leaves the call to a person.
    pub(super) fn rules_matched(&mut self, index: usize, call: CallId, matching: Vec<Ruling>) {
        let Some((_, stored)) = self.state.call(call) else { return };
        let in_effect = |mut rule: Ruling| {
            if let Some(error) = &mut rule.error {
                stored.secrets().inspect(|secrets| secrets.hide_in_text(error));
                (*error, rule.then) = (brief(error), Permission::Ask);
            }
            rule
        };
        let rule = matching.into_iter().map(in_effect).rev().max_by_key(|rule| rule.then).map(Arc::new);
        if rule != stored.ruling {
            self.emit(EventKind::CallJudged { call, rule });
        }
        self.schedule().progress_mut(index).judged = true;
    }

    pub(super) fn request_approval(&mut self, index: usize, call: CallId, repeats: Option<CallId>) {
        let own = self.call_context(index).and_then(|(_, context)| context.tool()?.spec.approval_timeout);
        let deadline = own.or(self.rules.approval_timeout).map(|timeout| self.now.plus(timeout));
        self.emit(EventKind::ApprovalRequested { call, repeats, deadline });
        // Approval may take long, so its key and the other lanes of the family are checked again afterwards.
        let progress = self.schedule().progress_mut(index);
        (progress.family_duplicate, progress.key) = (None, None);
        self.schedule().reconsider(index);
    }

    /// Denies the call if its deadline has passed. That holds even if no process was there to see it pass.
    pub(super) fn expire_approval(&mut self, id: CallId) {
        let Some((run, call)) = self.state.call(id) else { return };
        if let Stage::AwaitingApproval { since, deadline: Some(deadline), .. } = call.stage
            && deadline <= self.now
            && !run.is_cut_short()
        {
            let note =
                format!("Nobody answered within {}.", humantime::format_duration(deadline.since(since)));
            let decision = Decision::new(Verdict::Deny, "approval_timeout").with_note(note);
            self.emit(EventKind::CallDecided { call: id, decision });
            self.position(id).into_iter().for_each(|index| self.schedule().reconsider(index));
        }
    }
}
