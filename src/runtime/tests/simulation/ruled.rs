//! The operator's rules, with a timeout for approvals, a redacted argument, and edits.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::policy::{CallRules, Rules};
use crate::*;

#[derive(Debug)]
struct ByArguments;

impl CallRules for ByArguments {
    fn are_about(&self, _: [&str; 2]) -> bool {
        true
    }

    fn matching(&self, _: [&str; 2], args: &Value) -> Vec<Ruling> {
        let rules = [
            (Permission::Allow, allows(args), None),
            (Permission::Ask, args["ms"] == 10, None),
            (Permission::Deny, args["ending"] == "fail", None),
            (Permission::Allow, args["ending"] == "hang", Some("it failed".into())),
        ];
        let matching = rules.into_iter().zip(1..).filter(|((_, matches, _), _)| *matches);
        matching
            .map(|((then, _, error), number)| Ruling { number, text: String::new(), then, error })
            .collect()
    }
}

/// Unless a stricter rule matches too.
pub(super) fn allows(args: &Value) -> bool {
    args["ending"] != "lose"
}

pub(super) fn set(rules: &mut Rules) {
    rules.call_rules = Some(Arc::new(ByArguments));
    rules.approval_timeout = Some(Duration::from_millis(300));
    rules.redactions = super::tools::KINDS.iter().map(|&tool| (tool.into(), vec!["ending".into()])).collect();
}

/// Of the arguments as they are shown, so the redacted one must keep its value.
pub(super) fn edit(tool: &str, shown: &Value) -> Option<Arc<Value>> {
    let mut edited = shown.clone();
    edited["edited"] = true.into();
    super::tools::KINDS.contains(&tool).then(|| edited.into())
}

/// `synced` is what a power cut would leave as the call starts.
pub(super) fn check_start(call: &Invocation, synced: &[Event]) -> Result<(), String> {
    let (mut deadline, mut is_approved) = (None, false);
    for event in synced.iter().filter(|event| event.kind.call() == Some(call.id())) {
        match &event.kind {
            EventKind::ApprovalRequested { deadline: its, .. } => deadline = *its,
            EventKind::CallDecided { decision, .. } if decision.verdict == Verdict::Approve => {
                is_approved = deadline.is_some_and(|deadline| event.at < deadline);
            }
            _ => {}
        }
    }
    let args = call.args();
    let must_ask = args["ms"] == 10 || args["ending"] == "hang";
    let may_start =
        !["fail", "[redacted]"].map(Value::from).contains(&args["ending"]) && (is_approved || !must_ask);
    may_start.then_some(()).ok_or(format!("a call with {args} got past the rules"))
}

pub(super) fn met_in(event: &EventKind) -> Option<String> {
    match event {
        EventKind::CallJudged { rule: Some(rule), .. } => Some(format!("rule {}", rule.number)),
        EventKind::CallEdited { .. } => Some("edited".into()),
        EventKind::CallDecided { decision, .. } => Some(format!("decided by {}", decision.by)),
        _ => None,
    }
}
