//! What becomes of an interrupted call, and who may still speak for it.

use super::*;
use crate::limits;

fn unknown(ground: Ground) -> Option<(Outcome, Option<Ground>)> {
    Some((Outcome::Unknown, Some(ground)))
}

fn holding(rules: &mut Rules) {
    rules.on_unknown = OnUnknown::Hold;
}

#[test]
fn a_safe_call_is_not_replayed_beside_a_process_that_may_live() {
    let mut lane = Driver::running(&["fetch"], |rules| tool(rules, "fetch").spawns = true);
    lane.crash();
    lane.report("fetch", Job::Sweep, Report::Swept { sure: false });
    assert_eq!((lane.starts("fetch"), lane.ending("fetch")), (1, unknown(Ground::ProcessesMayLive)));
}

#[test]
fn did_not_happen_is_believed_only_if_nothing_can_make_it_happen_yet() {
    for (sure, shared, crashed, refusal) in [
        (true, false, true, None),
        (true, true, false, None),
        (false, false, true, Some(Ground::ProcessesMayLive)),
        (true, true, true, Some(Ground::OtherNode)),
    ] {
        let mut lane = Driver::running(&["pay"], |rules| {
            rules.has_other_nodes = shared;
            let pay = tool(rules, "pay");
            (pay.has_probe, pay.spawns) = (true, true);
        });
        if crashed {
            lane.crash()
        } else {
            lane.cut("pay", Reason::Timeout)
        }
        lane.report("pay", Job::Sweep, Report::Swept { sure });
        lane.report("pay", Job::Probe, Report::Probed(Finding::DidNotHappen));
        assert_eq!(lane.starts("pay"), if refusal.is_some() { 1 } else { 2 });
        assert_eq!(lane.ending("pay"), refusal.and_then(unknown));
        // A proof that was stored would be believed after the next restart.
        let is_proof =
            |kind: &EventKind| matches!(kind, EventKind::ProbeAnswered { happened: Some(false), .. });
        assert_eq!(lane.events_of("pay").any(is_proof), refusal.is_none());
    }
}

#[test]
fn a_probe_is_believed_when_it_finds_another_nodes_effect() {
    let mut lane = Driver::running(&["pay"], |rules| {
        rules.has_other_nodes = true;
        tool(rules, "pay").has_probe = true;
    });
    lane.crash();
    lane.report("pay", Job::Probe, Report::Probed(Finding::Happened(Output::text("paid"))));
    assert_eq!((lane.starts("pay"), lane.ending("pay")), (1, Some((Outcome::Ok, None))));
}

#[test]
fn an_unknown_says_whether_a_probe_was_asked_and_how_that_failed() {
    let mut lane = Driver::running(&["pay", "deploy"], |rules| {
        rules.approval = Approval::Never;
        tool(rules, "pay").has_probe = true;
    });
    lane.crash();
    lane.report("pay", Job::Probe, Report::Probed(Finding::Failed("no route".into())));
    assert_eq!(lane.ending("pay"), unknown(Ground::ProbeCannotTell));
    assert!(lane.text("pay").contains("Its probe failed (no route)"));
    assert_eq!(lane.ending("deploy"), unknown(Ground::NotSafe));
}

#[test]
fn an_unknown_blames_a_crash_only_after_one() {
    for reason in [Reason::Timeout, Reason::Panic, Reason::LostConnection, Reason::Killed, Reason::Shutdown] {
        let mut lane = Driver::running(&["pay"], unchanged);
        lane.cut("pay", reason);
        assert!(!lane.text("pay").contains("crashed"), "{reason:?}");
    }
    for (shared, cause) in [(false, ": relane crashed."), (true, ": its node died, or lost its lease.")] {
        let mut lane = Driver::running(&["pay"], |rules| rules.has_other_nodes = shared);
        lane.crash();
        assert!(lane.text("pay").contains(cause));
    }
}

#[test]
fn a_safe_call_is_not_replayed_in_a_mode_that_forbids_it() {
    let mut lane = Driver::running(&["fetch"], unchanged);
    lane.crash_into(|rules| rules.capability = Capability::ReadOnly);
    assert_eq!((lane.starts("fetch"), lane.ending("fetch")), (1, unknown(Ground::ToolMissing)));
}

#[test]
fn a_call_whose_tool_is_gone_is_held_and_cannot_be_retried() {
    let mut lane = Driver::running(&["pay"], unchanged);
    lane.crash_into(|rules| {
        holding(rules);
        rules.tools.remove("pay");
    });
    assert_eq!(lane.ending("pay"), None);
    lane.decide("pay", Verdict::Retry).unwrap();
    assert_eq!((lane.starts("pay"), lane.ending("pay")), (1, unknown(Ground::ToolMissing)));
}

#[test]
fn progress_excuses_crashes_only_up_to_the_limit_of_attempts() {
    let mut lane = Driver::running(&["fetch"], unchanged);
    for attempt in 0..limits::ATTEMPTS {
        let ticket = lane.ticket("fetch");
        lane.act(|machine| machine.memo(ticket, MemoRequest::Set("page".into(), attempt.into()))).unwrap();
        lane.crash();
    }
    assert_eq!(lane.starts("fetch"), limits::ATTEMPTS as usize);
    assert_eq!(lane.ending("fetch"), unknown(Ground::TooManyAttempts));
}

#[test]
fn a_call_that_only_waits_is_never_blamed_for_crashes() {
    let mut lane = Driver::running(&["fetch"], |rules| tool(rules, "fetch").only_waits = true);
    (0..=limits::ATTEMPTS).for_each(|_| lane.crash());
    assert_eq!(lane.job("fetch"), Some(Job::Execute));
}

#[test]
fn an_earlier_attempt_can_neither_write_nor_end_the_call() {
    let mut lane = Driver::running(&["fetch"], unchanged);
    let stale = lane.ticket("fetch");
    lane.cut("fetch", Reason::LostConnection);
    assert_eq!(lane.starts("fetch"), 2);

    let written = lane.act(|machine| machine.memo(stale, MemoRequest::Set("page".into(), 1.into())));
    assert_eq!(written, Err(Rejection::AttemptEnded));
    lane.act(|machine| machine.report(stale, Report::Executed(AttemptEnd::Returned(Output::default()))));
    assert_eq!(lane.ending("fetch"), None);
}

#[test]
fn a_twin_of_a_held_call_waits_for_its_fate() {
    let mut lane = Driver::new(|rules| {
        holding(rules);
        rules.lane_concurrency = 1;
    });
    lane.run(Batch::parallel([call("pay"), call("pay").with_id("twin")])).unwrap();
    lane.crash();
    assert_eq!(lane.starts("twin"), 0);

    lane.decide("pay", Verdict::Failed).unwrap();
    let by_a_person = |kind: &EventKind| {
        matches!(kind, EventKind::CallFinished { settled_by: Some(crate::SettledBy::Person), .. })
    };
    assert!(lane.events_of("pay").any(by_a_person));
    assert_eq!((lane.starts("pay"), lane.starts("twin")), (1, 1));
}

#[test]
fn an_interrupted_call_gets_a_slot_before_one_that_never_ran() {
    let mut lane = Driver::running(&["deploy", "fetch"], |rules| rules.lane_concurrency = 1);
    lane.decide("deploy", Verdict::Approve).unwrap();
    lane.crash();
    assert_eq!((lane.starts("deploy"), lane.starts("fetch")), (0, 2));
}

#[test]
fn a_verdict_fits_only_the_question_that_is_open() {
    let is_refused = |decided| matches!(decided, Err(Rejection::NotWaiting { .. }));
    let mut lane = Driver::running(&["deploy"], |rules| {
        holding(rules);
        tool(rules, "deploy").has_probe = true;
    });
    assert!(is_refused(lane.decide("deploy", Verdict::Succeeded)));
    assert!(is_refused(lane.decide("deploy", Verdict::Retry)));
    lane.decide("deploy", Verdict::Approve).unwrap();
    assert!(is_refused(lane.decide("deploy", Verdict::Retry)), "it is running");
    lane.crash();
    assert!(is_refused(lane.decide("deploy", Verdict::Retry)), "it is being probed");

    lane.report("deploy", Job::Probe, Report::Probed(Finding::CannotTell));
    assert!(is_refused(lane.decide("deploy", Verdict::Approve)));
    lane.machine.cancel(None);
    assert!(is_refused(lane.decide("deploy", Verdict::Retry)));
    assert_eq!(lane.starts("deploy"), 1);
}

#[test]
fn a_step_in_doubt_starts_again_only_if_it_was_and_is_idempotent() {
    for (was, is) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut lane = Driver::running(&["fetch"], unchanged);
        let ticket = lane.ticket("fetch");
        let mut begin = |idempotent| {
            lane.machine
                .memo(ticket, MemoRequest::BeginStep { name: "pay".into(), idempotent, request: None })
        };
        begin(was).unwrap();
        assert_eq!(begin(is).is_ok(), was && is);
    }
}

#[test]
fn a_notice_is_stored_for_each_thing_that_needs_a_person_if_asked_for() {
    use crate::policy::NoticeKind;
    for notifies in [true, false] {
        let mut lane = Driver::running(&["deploy", "pay", "fetch"], |rules| {
            rules.notify_on.extend(NoticeKind::USUAL.into_iter().filter(|_| notifies))
        });
        lane.crash();
        let needs = Vec::from_iter(lane.notices.iter().map(|notice| notice.needs));
        assert_eq!(needs, if notifies { &NoticeKind::USUAL[..] } else { &[] });
    }
}

#[test]
fn a_forecast_names_what_a_replay_depends_on() {
    let mut lane = Driver::running(&["script", "agent", "fetch", "pay"], unchanged);
    lane.nest("script", 0, &["fetch2"]);
    lane.reopen();
    let forecasts = lane.machine.forecast("main");
    let provisos = Vec::from_iter(forecasts.iter().map(|forecast| forecast.why.contains("unless a call")));
    assert_eq!(provisos, [true, true, false, false, false]);
}

#[test]
fn a_cancelled_attempt_keeps_what_it_had_spent() {
    let mut lane = Driver::running(&["pay"], unchanged);
    lane.act(|machine| machine.cancel(None));
    let partial = Some(Output::default().with_usage(crate::Usage::new(3, 4)));
    lane.report(
        "pay",
        Job::Execute,
        Report::Executed(AttemptEnd::CutShort { reason: None, detail: None, partial }),
    );
    assert!(lane.text("pay").contains("the run was cancelled"));
    assert_eq!(lane.machine.state.usage.total(), 7);
}

#[test]
fn an_interrupted_call_is_said_to_have_left_nothing_only_if_it_just_reads() {
    use crate::policy::Access::{Read, Write};
    for (label, access, is_ongoing) in [("fetch", Read, false), ("fetch", Write, true), ("pay", Read, true)] {
        let mut lane = Driver::running(&[label], |rules| tool(rules, label).access = access);
        lane.cut(label, Reason::Timeout);
        assert_eq!(lane.text(label).contains("may still be under way"), is_ongoing, "{}", lane.text(label));
    }
}

#[test]
fn a_sweep_is_said_to_have_ended_a_calls_processes_only_if_they_were_on_this_node() {
    for (has_other_nodes, crashes, have_ended) in
        [(false, true, true), (true, false, true), (true, true, false)]
    {
        let mut lane = Driver::running(&["pay"], |rules| {
            (rules.has_other_nodes, tool(rules, "pay").spawns) = (has_other_nodes, true)
        });
        if crashes {
            lane.crash()
        } else {
            lane.cut("pay", Reason::Timeout)
        }
        lane.report("pay", Job::Sweep, Report::Swept { sure: true });
        assert_eq!(lane.text("pay").contains("Its processes have ended"), have_ended);
    }
}

#[test]
fn a_step_may_be_begun_twice_only_by_the_same_request() {
    let mut lane = Driver::running(&["fetch"], unchanged);
    let mut begin = |request: &str| {
        let (name, request) = ("charge".into(), Some(request.into()));
        lane.memo("fetch", MemoRequest::BeginStep { name, idempotent: false, request })
    };
    assert_eq!([begin("first"), begin("first")], [Ok(None), Ok(None)]);
    assert_eq!(begin("second"), Err(Rejection::StepInDoubt("charge".into())));
}

#[test]
fn a_lane_leaves_memory_only_while_it_has_nothing_to_lose() {
    assert!(Driver::running(&["deploy"], unchanged).machine.can_park());
    assert!(!Driver::running(&["deploy"], |rules| rules.has_context = true).machine.can_park());
    let mut lane = Driver::running(&["pay"], unchanged);
    assert!(!lane.machine.can_park());
    lane.reopen();
    assert!(!lane.machine.can_park());
}
