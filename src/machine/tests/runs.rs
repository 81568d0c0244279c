//! Steering, stopping and shutting down.

use super::*;
use crate::Bounds;
use crate::model::{Part, Response};

#[test]
fn steering_goes_only_to_an_agent_that_will_read_it() {
    let mut lane = Driver::running(&["fetch"], unchanged);
    let steer = |lane: &mut Driver| lane.ask(Prompt::new("left").steering()).unwrap();
    let first = steer(&mut lane);
    assert_eq!((lane.machine.state.runs.len(), steer(&mut lane)), (2, first));

    for end in [Machine::stop, Machine::cancel] {
        let mut lane = Driver::asked(unchanged);
        lane.model_calls(&["fetch"]);
        let ending = lane.act(|machine| end(machine, None));
        assert_ne!(Some(steer(&mut lane)), ending);
    }
}

#[test]
fn a_caller_with_less_capability_cannot_steer_a_run_that_has_more() {
    for (runs, steers, is_taken) in
        [(Capability::Full, Capability::ReadOnly, false), (Capability::ReadOnly, Capability::Full, true)]
    {
        let mut lane = Driver::new(unchanged);
        lane.ask(Prompt::new("go").with_capability(runs)).unwrap();
        assert_eq!(lane.ask(Prompt::new("left").steering().with_capability(steers)).is_ok(), is_taken);
    }
}

#[test]
fn a_subagent_is_paid_for_by_its_parent_and_cannot_exceed_its_agents_bounds() {
    for (depth, steps) in [(0, 9), (1, 3)] {
        let mut lane = Driver::new(|rules| {
            rules.agents.get_mut("default").unwrap().bounds = Bounds::default().with_steps(3)
        });
        let funds = if depth == 0 { Funds::Available } else { Funds::Exhausted("acme".into()) };
        lane.delegate(depth, Bounds::default().with_steps(9), funds).unwrap();
        assert_eq!(lane.machine.state.runs[0].turns.as_ref().unwrap().task.bounds.steps, Some(steps));
    }
}

#[test]
fn approving_a_run_withdraws_only_its_own_questions_to_the_approver() {
    let mut lane = Driver::new(|rules| rules.has_approver = true);
    let batch = Batch::parallel([call("deploy"), call("pay")]).with_key("order");
    lane.run(batch.clone()).unwrap();
    lane.run(Batch::parallel([call("fetch")]).preapproved()).unwrap();
    assert!(!lane.is_aborted("deploy"));

    let (_, first_use) = KeyUse::in_event(&lane.events[0]).unwrap();
    let again = batch.preapproved().into_submission(Timestamp::default()).unwrap();
    lane.act(|machine| machine.submit(again, Some(first_use), Funds::Unlimited)).unwrap();
    assert!(lane.is_aborted("deploy") && !lane.is_aborted("pay"));
}

#[test]
fn a_shutdown_gives_attempts_their_grace_and_leaves_what_it_cuts_to_the_next_process() {
    let mut lane = Driver::running(&["pay", "deploy", "fetch"], |rules| {
        rules.has_approver = true;
        tool(rules, "fetch").spawns = true;
    });
    lane.cut("fetch", Reason::LostConnection);
    lane.act(|machine| machine.drain(false));
    assert_eq!(["pay", "deploy", "fetch"].map(|label| lane.is_aborted(label)), [false, true, false]);
    lane.act(|machine| machine.drain(true));
    assert_eq!(["pay", "fetch"].map(|label| lane.is_aborted(label)), [true, false]);

    lane.cut("pay", None);
    assert_eq!(lane.outcome("pay"), None);
    lane.crash();
    assert!(lane.text("pay").contains("relane was shut down"));
}

#[test]
fn a_shutdown_gives_a_request_its_grace() {
    let mut lane = Driver::asked(unchanged);
    lane.act(|machine| machine.drain(false));
    lane.respond(Response::new([Part::text("done")]));
    assert!(matches!(lane.events.last().unwrap().kind, EventKind::ResponseStored { .. }));
}

#[test]
fn a_stop_changes_nothing_for_a_batch_or_a_cancelled_run() {
    let mut lane = Driver::running(&["fetch"], unchanged);
    let queued = lane.run(Batch::parallel([call("pay")])).unwrap();
    lane.act(|machine| machine.stop(Some(queued)));
    lane.succeeds("fetch");
    assert_eq!(lane.starts("pay"), 1);

    let mut lane = Driver::asked(unchanged);
    lane.model_calls(&["fetch"]);
    lane.act(|machine| machine.cancel(None));
    let events = lane.events.len();
    lane.act(|machine| machine.stop(None));
    assert_eq!(lane.events.len(), events);
}

#[test]
fn a_lane_that_was_not_resumed_takes_no_step_when_its_deadline_passes() {
    let (mut lane, minute) = (Driver::new(unchanged), std::time::Duration::from_secs(60));
    lane.ask(Prompt::new("go").with_bounds(Bounds::default().with_deadline(minute))).unwrap();
    lane.model_calls(&["deploy"]);
    assert!(lane.machine.is_engaged() && lane.machine.wake_at().is_some());
    lane.act(|machine| machine.drain(false));
    assert_eq!(lane.machine.wake_at(), None);

    lane.act(|machine| machine.set_time(machine.now.plus(minute)));
    assert_eq!(lane.outcome("deploy"), None);
}

#[test]
fn only_a_stop_ends_an_agents_run_in_a_process_that_does_not_carry_it_on() {
    let mut lane = Driver::asked(unchanged);
    lane.model_calls(&["fetch"]);
    lane.act(|machine| machine.drain(false));
    lane.succeeds("fetch");
    assert_eq!(lane.machine.state.last_ending, None);

    lane.machine = Machine::restore(Arc::default(), lane.machine.state.clone(), BTreeMap::new());
    lane.act(|machine| machine.stop(None));
    assert_eq!(lane.machine.state.last_ending, Some(Ending::Stopped));
}

#[test]
fn a_bound_on_calls_allows_that_many_and_says_why_the_rest_did_not_run() {
    let mut lane = Driver::new(|rules| rules.agents.get_mut("default").unwrap().loop_limit = 0);
    lane.ask(Prompt::new("go").with_bounds(Bounds::default().with_tool_calls(1))).unwrap();
    lane.model_calls(&["pay1"]);
    lane.succeeds("pay1");
    assert_eq!(lane.request().messages.len(), 3, "no reminder was added");
    lane.model_calls(&["pay2"]);
    assert!(lane.text("pay2").contains("one of its bounds"));
    let is_a_cancel = |event: &Event| {
        matches!(event.kind, EventKind::MessageAdded { source: crate::Source::Cancellation, .. })
    };
    assert!(!lane.events.iter().any(is_a_cancel));
}

#[test]
fn late_word_from_a_subagent_changes_nothing() {
    let mut lane = Driver::running(&["fetch", "agent"], unchanged);
    lane.succeeds("agent");
    let (agent, events) = (lane.id("agent"), lane.events.len());
    lane.act(|machine| machine.subagent_waits(agent, true));
    assert_eq!(lane.events.len(), events);
}

#[test]
fn trouble_counts_the_failures_of_the_newest_run_alone() {
    let in_words = |lane: &Driver| {
        let failures = lane.machine.state.failures.0.unwrap().in_words();
        assert_eq!(lane.machine.state.is_troubled(), failures.is_some());
        failures.unwrap_or_default()
    };
    let mut lane = Driver::running(&["pay1", "pay2", "fetch", "deploy"], unchanged);
    ["pay1", "pay2"].into_iter().for_each(|label| lane.cut(label, Reason::Timeout));
    assert_eq!(in_words(&lane), "");
    lane.decide("deploy", Verdict::Deny).unwrap();
    assert_eq!(in_words(&lane), "1 call did not run");
    lane.returns("fetch", Output::error("gone"));
    lane.decide("pay1", Verdict::Failed).unwrap();
    assert_eq!(in_words(&lane), "2 calls failed, 1 call did not run");

    lane.run(Batch::parallel([call("script")])).unwrap();
    lane.decide("pay2", Verdict::Failed).unwrap();
    assert_eq!(in_words(&lane), "");
    lane.act(|machine| machine.cancel(None));
    lane.succeeds("script");
    assert!(lane.machine.state.is_troubled());
}

#[test]
fn new_settings_count_for_a_call_that_has_not_started() {
    let mut lane = Driver::running(&["fetch", "deploy"], unchanged);
    assert!(lane.machine.adopt(&rules(|rules| tool(rules, "deploy").exclusive = true)));
    lane.decide("deploy", Verdict::Approve).unwrap();
    assert_eq!(lane.starts("deploy"), 0);
    lane.succeeds("fetch");
    assert_eq!(lane.starts("deploy"), 1);

    let mut lane = Driver::asked(unchanged);
    assert!(
        lane.machine.adopt(&rules(unchanged)) && !lane.machine.adopt(&rules(|rules| rules.agents.clear()))
    );
}
