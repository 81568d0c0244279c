//! Each limit that the machine keeps, at its edge and just past it.

use serde_json::Value;

use super::*;
use crate::limits::*;
use crate::model::{Opaque, Part, Response, ToolCall};
use crate::record::PlannedCall;

/// A value that measures exactly this much.
fn of_size(bytes: usize) -> Value {
    "x".repeat(bytes - 2).into()
}

/// Whether the running `script` may make `count` such calls.
fn may_nest(lane: &mut Driver, position: u32, count: usize, tool: &str, args: &Arc<Value>) -> bool {
    let (ticket, now) = (lane.ticket("script"), lane.machine.now);
    let plan = |_| PlannedCall {
        call: CallId::mint(now),
        id: None,
        tool: tool.into(),
        args: args.clone(),
        redact: Vec::new(),
    };
    let before = lane.machine.state.seq;
    lane.machine.nest(ticket, position, (0..count).map(plan).collect());
    lane.machine.state.seq > before
}

fn script() -> Driver {
    Driver::running(&["script"], unchanged)
}

#[test]
fn a_calls_memos_are_limited_in_number_and_in_all() {
    for (bytes, most) in [(2, MEMOS_IN_CALL), (MEMO_BYTES, MEMO_BYTES_IN_CALL / MEMO_BYTES)] {
        let mut lane = script();
        let ticket = lane.ticket("script");
        let mut set =
            |name: usize| lane.machine.memo(ticket, MemoRequest::Set(name.to_string(), of_size(bytes)));
        assert_eq!((0..=most).position(|name| set(name).is_err()), Some(most));
        assert!(set(0).is_ok(), "replacing one takes no more room");
    }
}

#[test]
fn nested_calls_are_limited_in_number_depth_and_size() {
    let (empty, largest) = (Arc::new(json!({})), Arc::new(of_size(REQUEST_BYTES)));
    let mut lane = Driver::running(&["script", "fetch"], unchanged);
    assert!(may_nest(&mut lane, 0, NESTED_CALLS_IN_BATCH, "fetch", &empty));
    assert!(!may_nest(&mut lane, 1, 1, "fetch", &empty));
    assert!(!may_nest(&mut script(), 0, NESTED_CALLS_IN_BATCH + 2, "fetch", &empty));

    let (mut lane, most) = (script(), (NESTED_ARGUMENT_BYTES_IN_BATCH / REQUEST_BYTES) as u32);
    assert!((0..most).all(|position| may_nest(&mut lane, position, 1, "fetch", &largest)));
    assert!(!may_nest(&mut lane, most, 1, "fetch", &empty));
    assert!(!may_nest(&mut script(), 0, 2, "fetch", &largest));

    assert!(may_nest(&mut script(), 0, 1, &"t".repeat(NAME_BYTES), &empty));
    assert!(!may_nest(&mut script(), 0, 1, &"t".repeat(NAME_BYTES + 1), &empty));

    let mut lane = Driver::running(&["script0"], unchanged);
    for depth in 0..=NESTED_DEPTH {
        lane.nest(&format!("script{depth}"), 0, &[&format!("script{}", depth + 1)]);
        assert_eq!(lane.answers.len(), usize::from(depth == NESTED_DEPTH));
    }
}

#[test]
fn a_response_is_limited_in_size_and_in_calls() {
    let is_stored = |parts: Vec<Part>| {
        let mut lane = Driver::asked(unchanged);
        let (number, _) = lane.job.take().unwrap();
        let ids = parts.iter().map(|_| CallId::mint(lane.machine.now)).collect();
        lane.machine.model_report(number, ModelReport::Responded(Response::new(parts), ids));
        lane.machine.changes.events.iter().any(|event| matches!(event.kind, EventKind::ResponseStored { .. }))
    };
    let call = Part::Call(ToolCall::new("fetch", json!({})));
    let signed = Part::Call(ToolCall {
        extra: Some(Opaque::new("openai", of_size(10))),
        ..ToolCall::new("fetch", json!({}))
    });
    // A text counts one byte more, and that call 12.
    let with_text = |bytes: usize| vec![Part::text("x".repeat(bytes - 13)), signed.clone()];
    assert!(is_stored(with_text(RESPONSE_BYTES)) && !is_stored(with_text(RESPONSE_BYTES + 1)));
    assert!(is_stored(vec![call.clone(); CALLS_IN_BATCH]) && !is_stored(vec![call; CALLS_IN_BATCH + 1]));
    let nested = |depth| (0..depth).fold(Value::Null, |inner, _| json!([inner]));
    let with_depth = |depth| vec![Part::Call(ToolCall::new("fetch", nested(depth)))];
    assert!(is_stored(with_depth(NESTING)) && !is_stored(with_depth(NESTING + 1)));
}

#[test]
fn a_hook_cannot_make_arguments_larger_than_a_request() {
    for (bytes, is_taken) in [(REQUEST_BYTES, true), (REQUEST_BYTES + 1, false)] {
        let mut lane = Driver::running(&["pay"], |rules| rules.has_before_hook = true);
        lane.report("pay", Job::Prepare, Report::Prepared(Preparation::Proceed(Arc::new(of_size(bytes)))));
        assert_eq!(
            lane.events_of("pay").any(|kind| matches!(kind, EventKind::CallPrepared { .. })),
            is_taken
        );
    }
}

#[test]
fn a_decisions_text_is_limited() {
    for (bytes, is_taken) in [(NOTE_BYTES, true), (NOTE_BYTES + 1, false)] {
        let mut lane = Driver::running(&["deploy"], unchanged);
        let decision = Decision { note: Some("x".repeat(bytes)), ..Decision::new(Verdict::Deny, "ops") };
        assert_eq!(lane.machine.decide(lane.id("deploy"), decision).is_ok(), is_taken);
    }
}

#[test]
fn results_are_cut_once_their_batch_has_had_its_share() {
    let labels =
        Vec::from_iter((0..=RESULT_BYTES_IN_BATCH / RESULT_BYTES).map(|index| format!("fetch{index}")));
    let mut lane = Driver::running(&Vec::from_iter(labels.iter().map(String::as_str)), unchanged);
    labels.iter().for_each(|label| lane.returns(label, Output::text("x".repeat(RESULT_BYTES))));
    assert!(lane.text(labels.last().unwrap()).len() < 2 * LATE_RESULT_BYTES);
}

#[test]
fn a_lane_with_too_many_unknowns_takes_no_new_run() {
    let mut lane = Driver::new(|rules| rules.lane_concurrency = UNRESOLVED_IN_LANE);
    lane.run(Batch::parallel(vec![Call::new("pay", json!({})); UNRESOLVED_IN_LANE])).unwrap();
    lane.crash();
    assert!(matches!(lane.run(Batch::parallel([call("fetch")])), Err(Rejection::Busy(_))));
}

#[test]
fn the_deepest_subagent_may_call_anything_but_another() {
    let mut lane = Driver::new(unchanged);
    lane.delegate(SUBAGENT_DEPTH, crate::Bounds::default(), Funds::Unlimited).unwrap();
    lane.model_calls(&["agent", "fetch"]);
    assert_eq!((lane.outcome("agent"), lane.outcome("fetch")), (Some(Outcome::NotRun), None));
}

#[test]
fn a_name_that_is_too_long_is_not_cut_down_to_a_real_tools() {
    let longest = "t".repeat(NAME_BYTES);
    let mut lane = Driver::asked(|rules| {
        let pay = rules.tools.remove("pay").unwrap();
        rules.tools.insert(longest.clone(), pay);
    });
    lane.respond(Response::new([Part::Call(ToolCall::new(longest.repeat(2), json!({})).with_id("long"))]));
    assert_eq!(lane.outcome("long"), Some(Outcome::NotRun));
    assert!(
        lane.events.iter().all(|event| event.kind.planned().iter().all(|call| call.tool.len() > NAME_BYTES))
    );
}

#[test]
fn a_lane_that_has_work_refuses_a_large_run_that_would_make_it_too_heavy() {
    let large =
        || Batch::parallel([Call::new("deploy", json!({"text": "x".repeat(limits::LATE_RESULT_BYTES)}))]);
    let weight = {
        let mut lane = Driver::new(unchanged);
        lane.run(large()).unwrap();
        lane.machine.state.weight()
    };
    assert!((limits::LATE_RESULT_BYTES..2 * limits::LATE_RESULT_BYTES).contains(&weight));
    for (lane_weight, has_room) in [(0, false), (2 * weight - 1, false), (2 * weight, true)] {
        let mut lane = Driver::new(|rules| rules.lane_weight = lane_weight);
        lane.run(large()).unwrap();
        assert_eq!(lane.run(large()).is_ok(), has_room);
        lane.run(Batch::parallel([call("fetch")])).unwrap();
    }
}

#[test]
fn arguments_are_not_edited_past_the_limits() {
    let mut lane = Driver::running(&["deploy"], |rules| rules.batch_weight = 10_000);
    let (call, decision) = (lane.id("deploy"), Decision::new(Verdict::Approve, "ops"));
    let too_heavy = decision.with_args(json!({"text": "x".repeat(10_000)}));
    assert_refused(lane.act(|machine| machine.decide(call, too_heavy)), "too large");
}
