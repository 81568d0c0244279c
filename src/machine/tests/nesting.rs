//! A call and the calls that it makes.

use super::*;

#[test]
fn a_stored_plan_starts_nothing_until_the_replay_asks_for_it_again() {
    let mut lane = Driver::running(&["script"], |rules| rules.lane_concurrency = 2);
    lane.nest("script", 0, &["fetch1", "fetch2", "pay"]);
    lane.crash();
    lane.succeeds("fetch1");
    assert_eq!(lane.starts("script"), 1, "a nested call may yet turn out unknown");
    lane.succeeds("fetch2");
    assert_eq!((lane.starts("script"), lane.starts("pay")), (2, 0));

    lane.nest("script", 0, &["fetch1", "fetch2", "pay"]);
    assert_eq!(lane.starts("pay"), 1);
}

#[test]
fn a_parents_processes_are_ended_without_waiting_for_its_calls() {
    let mut lane = Driver::running(&["script"], |rules| tool(rules, "script").spawns = true);
    lane.nest("script", 0, &["fetch"]);
    lane.crash();
    assert_eq!((lane.job("script"), lane.job("fetch")), (Some(Job::Sweep), Some(Job::Execute)));
}

#[test]
fn a_parent_of_an_unknown_is_told_so_and_is_neither_probed_nor_held() {
    let mut lane = Driver::running(&["script"], |rules| {
        let script = tool(rules, "script");
        (script.has_probe, script.on_unknown) = (true, Some(OnUnknown::Hold));
    });
    lane.nest("script", 0, &["pay"]);
    lane.cut("pay", Reason::Timeout);
    assert!(matches!(&lane.answers[..], [Err(refusal)] if refusal.is_unknown));

    lane.succeeds("script");
    assert_eq!(lane.ending("script"), Some((Outcome::Unknown, Some(Ground::NestedUnknown))));
    assert!(lane.text("script").contains("a call that it made has an unknown outcome"));
}

#[test]
fn a_safe_call_that_times_out_is_unknown_if_anything_under_it_had_an_effect() {
    for (innermost, outcome) in [("pay", Outcome::Unknown), ("fetch", Outcome::Error)] {
        let mut lane = Driver::running(&["script1"], unchanged);
        lane.nest("script1", 0, &["script2"]);
        lane.nest("script2", 0, &[innermost]);
        lane.succeeds(innermost);
        lane.succeeds("script2");
        lane.cut("script1", Reason::Timeout);
        assert_eq!(lane.outcome("script1"), Some(outcome));
    }
}

#[test]
fn an_interrupted_parent_ends_after_the_calls_that_never_started() {
    let mut lane = Driver::running(&["script"], unchanged);
    lane.nest("script", 0, &["deploy1", "deploy2"]);
    lane.cut("script", Reason::Timeout);
    assert_eq!(
        (lane.outcome("deploy2"), lane.outcome("script")),
        (Some(Outcome::NotRun), Some(Outcome::Error))
    );
    assert!(lane.text("deploy1").contains("the call that made it had ended"));
}

#[test]
fn a_parent_is_replayed_as_soon_as_none_of_its_calls_is_under_way() {
    let mut lane = Driver::running(&["script"], |rules| rules.lane_concurrency = 1);
    lane.nest("script", 0, &["fetch", "pay"]);
    lane.crash();
    lane.succeeds("fetch");
    assert_eq!((lane.starts("script"), lane.starts("pay")), (2, 0));
}

#[test]
fn a_cancelled_runs_parent_gets_no_results_to_go_on_with() {
    let mut lane = Driver::running(&["script"], unchanged);
    lane.nest("script", 0, &["fetch"]);
    lane.act(|machine| machine.cancel(None));
    lane.succeeds("fetch");
    assert!(matches!(&lane.answers[..], [Err(refusal)] if !refusal.is_unknown));
}

#[test]
fn a_shutdown_keeps_a_result_that_only_waits_for_calls_that_never_started() {
    let mut lane = Driver::running(&["script"], unchanged);
    lane.nest("script", 0, &["deploy"]);
    lane.act(|machine| machine.drain(false));
    assert!(lane.is_aborted("script") && lane.machine.is_engaged(), "its report is still to come");
    lane.succeeds("script");
    assert_eq!((lane.outcome("deploy"), lane.outcome("script")), (Some(Outcome::NotRun), Some(Outcome::Ok)));
}

#[test]
fn subagents_that_run_side_by_side_share_the_money_that_is_left() {
    let free = crate::record::Price { input: 0, cache_read: 0, cache_write: 0, output: 0 };
    let mut lane = Driver::new(|rules| _ = rules.prices.insert("default".into(), free));
    lane.ask(Prompt::new("go").with_bounds(crate::Bounds { cost_nanos: Some(900), ..Default::default() }))
        .unwrap();
    lane.model_calls(&["agent1", "fetch", "agent2", "agent3"]);
    assert_eq!(lane.target("agent3").grant.as_ref().unwrap().bounds.cost_nanos, Some(300));
}

#[test]
fn a_subagent_looks_in_its_family_for_just_what_an_unknown_there_is_known_by() {
    let mut root = Driver::running(&["pay"], unchanged);
    root.crash();
    let mut subagent = Driver::new(unchanged);
    subagent.delegate(1, crate::Bounds::default(), Funds::Unlimited).unwrap();
    subagent.model_calls(&["pay"]);

    let known_by = root.machine.state.doubts.fingerprints_of(root.id("pay")).unwrap();
    assert!(root.sought.is_empty() && subagent.sought.contains(&known_by[0]));
}
