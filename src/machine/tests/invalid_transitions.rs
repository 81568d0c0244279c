//! A journal that the machine could not have written is refused, which `verify` and `import` rest on.

use super::*;

fn fits(state: &LaneState, kind: EventKind) -> bool {
    state.clone().apply(&Event { seq: state.seq + 1, at: state.updated_at, kind, recovery: false }).is_ok()
}

fn started(call: CallId, attempt: u32) -> EventKind {
    let (replay, incidental_args) = (Replay::Never, Vec::new());
    EventKind::CallStarted {
        call,
        attempt,
        replay,
        spawns: false,
        ground: None,
        incidental_args,
        supervisor: None,
        background: false,
        deferred: false,
        deadline: None,
        key: None,
        program: None,
    }
}

fn finished(call: CallId) -> EventKind {
    let (reason, settled_by, output, memos, ground, holder, stopped) = Default::default();
    EventKind::CallFinished {
        call,
        outcome: Outcome::Ok,
        reason,
        settled_by,
        output,
        memos,
        ground,
        holder,
        stopped,
    }
}

fn decided(call: CallId, verdict: Verdict) -> EventKind {
    EventKind::CallDecided { call, decision: Decision::new(verdict, "ops") }
}

#[test]
fn no_step_of_a_call_or_run_can_be_taken_twice() {
    let mut lane = Driver::running(&["script", "deploy"], |rules| {
        (rules.has_before_hook, rules.on_unknown) = (true, OnUnknown::Hold)
    });
    let prepare = |lane: &mut Driver, label| {
        lane.report(label, Job::Prepare, Report::Prepared(Preparation::Proceed(Arc::new(json!({})))))
    };
    prepare(&mut lane, "script");
    prepare(&mut lane, "deploy");
    lane.nest("script", 0, &["pay"]);
    prepare(&mut lane, "pay");
    lane.cut("pay", Reason::Timeout);
    lane.decide("pay", Verdict::Succeeded).unwrap();
    lane.decide("deploy", Verdict::Deny).unwrap();
    lane.succeeds("script");
    assert!(lane.machine.state.runs.is_empty());

    let mut state = LaneState::default();
    for event in &lane.events {
        state.apply(event).unwrap();
        let may_repeat = matches!(event.kind, EventKind::RunSubmitted { .. } | EventKind::CallHeld { .. });
        assert!(may_repeat || !fits(&state, event.kind.clone()), "{event:?}");
    }
}

#[test]
fn nothing_starts_in_a_cancelled_run_or_a_held_lane() {
    let mut lane = Driver::running(&["fetch", "pay"], |rules| rules.lane_concurrency = 1);
    let pay = lane.id("pay");
    assert!(fits(&lane.machine.state, started(pay, 1)) && !fits(&lane.machine.state, started(pay, 2)));
    assert!(!fits(&LaneState { held: true, ..lane.machine.state.clone() }, started(pay, 1)));
    lane.machine.cancel(None);
    assert!(!fits(&lane.machine.state, started(pay, 1)));

    let mut lane = Driver::asked(unchanged);
    let run = lane.machine.cancel(None).unwrap();
    assert!(!fits(&lane.machine.state, EventKind::SampleStarted { run, model: "default".into() }));
}

#[test]
fn results_runs_and_batches_keep_their_order() {
    let mut lane = Driver::running(&["script", "pay"], unchanged);
    lane.nest("script", 0, &["fetch"]);
    lane.succeeds("pay");
    let queued = lane.ask(Prompt::new("later")).unwrap();
    let (state, pay) = (&lane.machine.state, lane.id("pay"));
    for early_or_late in [
        EventKind::CallPlaced { call: pay },
        finished(pay),
        finished(lane.id("script")),
        EventKind::BatchEnded { run: state.runs[0].id, terminate: false },
        EventKind::RunStarted { run: queued },
        EventKind::MessageAdded {
            run: queued,
            source: crate::Source::Prompt,
            text: "later".into(),
            instructions: None,
        },
    ] {
        assert!(!fits(state, early_or_late.clone()), "{early_or_late:?}");
    }

    let mut midway = state.clone();
    assert!(midway.runs[0].is_at_rest());
    for kind in [finished(lane.id("fetch")), finished(lane.id("script"))] {
        midway.apply(&Event { seq: midway.seq + 1, at: midway.updated_at, kind, recovery: false }).unwrap();
    }
    assert!(!midway.runs[0].is_at_rest(), "a result is left to be placed");
    midway.runs[0].batch.as_mut().unwrap().placed = 2;
    assert!(!fits(&midway, EventKind::CallPlaced { call: lane.id("fetch") }), "a nested call has no place");
}

#[test]
fn a_verdict_must_answer_the_question_that_was_put() {
    let mut lane = Driver::running(&["deploy", "pay"], |rules| rules.on_unknown = OnUnknown::Hold);
    lane.crash();
    assert!(!fits(&lane.machine.state, decided(lane.id("deploy"), Verdict::Retry)));
    assert!(!fits(&lane.machine.state, decided(lane.id("pay"), Verdict::Approve)));
}

#[test]
fn what_befalls_a_running_attempt_must_fit_how_it_was_started() {
    let mut lane = Driver::running(&["pay", "fetch", "deploy"], |rules| tool(rules, "fetch").detach = true);
    lane.report("fetch", Job::Reserve, Report::Reserved(Ok("supervisor".into())));
    let (state, [pay, fetch, deploy]) =
        (&lane.machine.state, ["pay", "fetch", "deploy"].map(|it| lane.id(it)));
    let received = |attempt| {
        let (by, digest, output) = Default::default();
        EventKind::ResultReceived { call: pay, attempt, by, digest, output }
    };
    let retried = |call| EventKind::RetryScheduled {
        call,
        retry_at: state.updated_at,
        why: String::new(),
        undelivered: false,
    };
    let interrupted = |call| {
        let (strikes, detail, elsewhere, incidental_args) = Default::default();
        EventKind::CallInterrupted {
            call,
            reason: Reason::Crash,
            strikes,
            detail,
            elsewhere,
            incidental_args,
        }
    };
    let detached = |call| EventKind::CallDetached { call, handle: String::new() };
    for (fitting, unfitting) in [
        (received(1), received(2)),
        (retried(fetch), retried(pay)),
        (interrupted(pay), interrupted(deploy)),
        (detached(pay), detached(fetch)),
        (EventKind::AttachStarted { call: fetch }, EventKind::AttachStarted { call: pay }),
    ] {
        assert!(fits(state, fitting) && !fits(state, unfitting.clone()), "{unfitting:?}");
    }
}
