//! When a call is tried again, and how long it waits for a tool that is away.

use super::*;
use crate::policy::Retry;

fn retrying(rules: &mut Rules) {
    ["pay", "fetch"].into_iter().for_each(|name| tool(rules, name).retry = Some(Retry::new(1, MINUTE)));
}

fn undelivered() -> AttemptEnd {
    AttemptEnd::Undelivered { why: "Nothing listens.".into(), pause: None }
}

fn may_be_away(rules: &mut Rules) {
    (rules.wait_for_tool, tool(rules, "pay").may_be_away) = (Some(MINUTE), true);
}

#[test]
fn an_error_is_retried_only_if_the_tool_was_safe_and_still_is() {
    for (label, replay, starts) in
        [("fetch", Replay::Safe, 2), ("fetch", Replay::Never, 1), ("pay", Replay::Safe, 1)]
    {
        let mut lane = Driver::running(&[label], retrying);
        assert!(lane.machine.adopt(&rules(|rules| {
            retrying(rules);
            tool(rules, label).replay = replay;
        })));
        lane.returns(label, Output::error("busy"));
        assert_eq!(lane.starts(label), 1);
        lane.wait(MINUTE);
        assert_eq!(lane.starts(label), starts);
    }

    let mut lane = Driver::running(&["fetch"], retrying);
    lane.succeeds("fetch");
    assert_eq!(lane.outcome("fetch"), Some(Outcome::Ok));
}

#[test]
fn a_request_is_said_to_be_undelivered_only_if_no_earlier_one_may_have_arrived() {
    for (label, was_retried, said) in [
        ("fetch", false, "was not delivered"),
        ("pay", true, "was not delivered"),
        ("fetch", true, "could not be sent again"),
    ] {
        let mut lane = Driver::running(&[label], if was_retried { retrying } else { unchanged });
        if was_retried {
            lane.ends(label, undelivered());
            lane.wait(MINUTE);
        }
        lane.ends(label, undelivered());
        assert_eq!(lane.text(label), format!("The call {said}. Nothing listens."));
    }
}

#[test]
fn a_replay_pauses_once_the_connection_was_lost_twice_in_a_row() {
    let mut lane = Driver::running(&["fetch"], unchanged);
    (0..2).for_each(|_| lane.cut("fetch", Reason::LostConnection));
    assert_eq!(lane.starts("fetch"), 2);
    lane.wait(Duration::from_secs(1));
    assert_eq!(lane.starts("fetch"), 3);
}

#[test]
fn a_call_waits_for_its_tool_just_as_long_as_is_set_and_stores_that_once() {
    let mut lane = Driver::running(&["pay", "fetch"], may_be_away);
    assert_eq!(lane.job("fetch"), Some(Job::Execute));
    for (why, time) in [("refused", MINUTE - Duration::from_secs(1)), ("reset", Duration::from_secs(1))] {
        lane.report("pay", Job::Reach, Report::Reached(Err(why.into())));
        assert_eq!(lane.outcome("pay"), None);
        lane.wait(time);
    }
    lane.report("pay", Job::Reach, Report::Reached(Err("refused".into())));
    assert_eq!((lane.starts("pay"), lane.outcome("pay")), (0, Some(Outcome::NotRun)));
    assert_eq!(lane.events_of("pay").filter(|kind| matches!(kind, EventKind::CallWaiting { .. })).count(), 1);
}

#[test]
fn a_request_that_its_server_did_not_take_is_sent_again_once_that_is_back() {
    let mut lane = Driver::running(&["pay"], may_be_away);
    for attempt in 1..=2 {
        lane.report("pay", Job::Reach, Report::Reached(Ok(())));
        assert_eq!(lane.starts("pay"), attempt);
        lane.ends("pay", undelivered());
        lane.wait(Duration::from_secs(1));
    }
}
