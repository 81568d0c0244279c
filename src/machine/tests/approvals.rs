//! What may waive an approval, and what may be changed with one.

use super::*;
use crate::policy::{CallRules, Retry};
use crate::record::{Permission, Ruling};

/// The test says which of them match.
#[derive(Debug)]
struct RulesForEveryTool;

impl CallRules for RulesForEveryTool {
    fn are_about(&self, _: [&str; 2]) -> bool {
        true
    }

    fn matching(&self, _: [&str; 2], _: &serde_json::Value) -> Vec<Ruling> {
        unreachable!("that is the runtime's job")
    }
}

fn ruled(then: Permission, approval: Option<bool>) -> (Driver, Batch) {
    let mut lane = Driver::new(|rules| {
        rules.call_rules = Some(Arc::new(RulesForEveryTool));
        tool(rules, "deploy").approval = approval;
    });
    let batch = Batch::parallel([call("deploy")]).with_key("once");
    lane.run(batch.clone()).unwrap();
    let rule = Ruling { number: 1, text: String::new(), then, error: None };
    lane.report("deploy", Job::MatchRules, Report::RulesMatched(vec![rule]));
    (lane, batch)
}

#[test]
fn a_rule_that_allows_does_not_overrule_a_function_that_asks() {
    assert_eq!(ruled(Permission::Allow, None).0.starts("deploy"), 1);
    assert_eq!(ruled(Permission::Allow, Some(true)).0.starts("deploy"), 0);
}

#[test]
fn approving_a_whole_run_does_not_answer_a_rule_that_asks() {
    for (then, starts) in [(Permission::Allow, 1), (Permission::Ask, 0)] {
        let (mut lane, batch) = ruled(then, Some(true));
        let submission = batch.preapproved().into_submission(lane.machine.now).unwrap();
        let (earlier, stored) = (KeyUse::in_event(&lane.events[0]).unwrap().1, lane.events.len());
        lane.act(|machine| machine.submit(submission, Some(earlier), Funds::Unlimited)).unwrap();
        assert_eq!(lane.starts("deploy"), starts);
        assert!(starts == 1 || lane.events.len() == stored + 1, "it was asked for again");
    }
}

#[test]
fn a_call_is_denied_when_its_time_for_approval_is_over() {
    let mut lane = Driver::running(&["deploy"], |rules| rules.approval_timeout = Some(MINUTE));
    lane.wait(MINUTE - MOMENT);
    assert_eq!(lane.outcome("deploy"), None);
    lane.wait(MOMENT);
    assert_eq!(lane.outcome("deploy"), Some(Outcome::NotRun));
}

#[test]
fn a_call_that_has_had_an_attempt_keeps_its_arguments() {
    let mut lane =
        Driver::running(&["fetch"], |rules| tool(rules, "fetch").retry = Some(Retry::new(1, MINUTE)));
    lane.returns("fetch", Output::error("busy"));
    lane.crash_into(|rules| tool(rules, "fetch").destructive = true);
    lane.wait(MINUTE);
    let (call, edit) = (lane.id("fetch"), Decision::new(Verdict::Approve, "ops").with_args(json!({})));
    assert_refused(lane.act(|machine| machine.decide(call, edit)), "it has had an attempt");
}
