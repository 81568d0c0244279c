//! Which results from outside a call takes.

use super::*;

fn deferring(rules: &mut Rules) {
    tool(rules, "pay").deferred = true;
}

fn deliver(lane: &mut Driver, label: &str, attempt: u32, sender: Sender) -> Result<(), Rejection> {
    let (call, digest, output) = (lane.id(label), String::new(), Output::text("paid"));
    lane.act(|machine| machine.deliver(Delivery { call, attempt, sender, digest, output }))
}

#[test]
fn only_the_running_attempt_of_a_deferred_call_takes_a_result_and_only_one() {
    let mut lane = Driver::running(&["pay", "fetch", "deploy"], deferring);
    assert_refused(deliver(&mut lane, "deploy", 1, Sender::Callback), "it has not started");
    assert_refused(deliver(&mut lane, "fetch", 1, Sender::Callback), "it is not deferred");
    assert_refused(deliver(&mut lane, "pay", 1, Sender::Supervisor), "it is not deferred");
    assert_refused(deliver(&mut lane, "pay", 2, Sender::Callback), "the call is at attempt 1");

    deliver(&mut lane, "pay", 1, Sender::Person("ops".into())).unwrap();
    assert!(
        lane.events_of("pay").any(|kind| matches!(kind, EventKind::ResultReceived { by, .. } if by == "ops"))
    );
    assert_refused(deliver(&mut lane, "pay", 1, Sender::Callback), "it already has one");

    lane.returns("pay", Output::error("the handover seemed to fail"));
    assert_eq!((lane.outcome("pay"), &*lane.text("pay")), (Some(Outcome::Ok), "paid"));
    assert!(!lane.machine.state.takes_callback(lane.id("pay")));
    assert_refused(deliver(&mut lane, "pay", 1, Sender::Callback), "it has already ended");
}

#[test]
fn a_persons_verdict_is_not_overturned_by_a_result_that_follows_it() {
    let mut lane = Driver::running(&["pay"], |rules| {
        (rules.on_unknown, tool(rules, "pay").timeout) = (OnUnknown::Hold, Some(MINUTE));
        deferring(rules);
    });
    lane.succeeds("pay");
    assert_refused(lane.decide("pay", Verdict::Failed), "it is deferred");
    lane.wait(MINUTE);
    lane.reopen();
    lane.decide("pay", Verdict::Retry).unwrap();
    assert_refused(deliver(&mut lane, "pay", 1, Sender::Callback), "a person has already resolved it");
}

#[test]
fn a_crash_in_the_handover_leaves_the_call_waiting_for_its_result() {
    let mut lane = Driver::running(&["pay"], deferring);
    lane.crash();
    assert_eq!((lane.starts("pay"), lane.outcome("pay")), (1, None));
    deliver(&mut lane, "pay", 1, Sender::Callback).unwrap();
    assert_eq!(lane.outcome("pay"), Some(Outcome::Ok));
}

#[test]
fn a_result_does_not_make_a_process_recover_the_calls_beside_it_unasked() {
    let mut lane = Driver::running(&["pay", "fetch"], deferring);
    lane.succeeds("pay");
    lane.reopen();
    let stored = lane.events.len();
    deliver(&mut lane, "pay", 1, Sender::Callback).unwrap();
    assert_eq!(lane.events.len(), stored + 1);
}

#[test]
fn a_supervisor_settles_an_unknown_only_if_it_was_out_of_reach() {
    for has_other_nodes in [false, true] {
        let mut lane = Driver::running(&["pay"], |rules| rules.has_other_nodes = has_other_nodes);
        lane.memo("pay", MemoRequest::Detach("handle".into())).unwrap();
        lane.crash();
        lane.ends("pay", AttemptEnd::NotFound);
        let wanted = lane.machine.state.use_of_supervisor(lane.id("pay"), "any");
        assert_eq!(wanted, if has_other_nodes { SupervisorUse::LateResult } else { SupervisorUse::None });

        assert!(deliver(&mut lane, "pay", 2, Sender::Supervisor).is_err());
        assert_eq!(deliver(&mut lane, "pay", 1, Sender::Supervisor).is_ok(), has_other_nodes);
        assert_eq!(lane.machine.state.doubts.is_unknown(lane.id("pay")), !has_other_nodes);
    }
}
