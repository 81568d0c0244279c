//! Lanes that are copies: held until released, or cut loose from their originals.

use super::*;

fn hold(lane: &mut Driver, even_idle: bool) {
    lane.act(|machine| machine.hold("it is a copy".into(), even_idle));
}

#[test]
fn a_held_lane_starts_nothing_until_it_is_released() {
    let mut lane = Driver::running(&["fetch1"], unchanged);
    hold(&mut lane, false);
    assert!(!lane.machine.state.held, "it is at work");
    lane.reopen();
    hold(&mut lane, false);

    lane.run(Batch::parallel([call("fetch2")])).unwrap();
    lane.act(|machine| machine.cancel(None));
    lane.crash();
    assert_eq!((lane.starts("fetch1"), lane.starts("fetch2")), (1, 0));

    assert!(lane.act(|machine| machine.release("ops".into())));
    lane.crash();
    assert_eq!(lane.starts("fetch2"), 1);
}

#[test]
fn an_idle_lane_is_held_only_if_it_may_have_lost_runs() {
    for even_idle in [false, true] {
        let mut lane = Driver::new(unchanged);
        hold(&mut lane, even_idle);
        lane.run(Batch::parallel([call("pay")])).unwrap();
        assert_eq!(lane.starts("pay"), usize::from(!even_idle));
    }
}

#[test]
fn cancelling_a_copys_last_run_releases_it_unless_it_may_have_lost_runs() {
    for even_idle in [false, true] {
        let mut lane = Driver::running(&["fetch"], unchanged);
        lane.reopen();
        hold(&mut lane, even_idle);
        lane.act(|machine| machine.cancel(None));
        assert_eq!(lane.machine.state.held, even_idle);
    }
}

#[test]
fn a_fork_runs_none_of_its_originals_calls_and_a_salvage_doubts_even_the_planned_ones() {
    for (reason, ground, of_planned) in [
        (Reason::Forked, Ground::Forked, Outcome::NotRun),
        (Reason::Salvaged, Ground::Salvaged, Outcome::Unknown),
    ] {
        let mut lane = Driver::running(&["script", "deploy1", "deploy2"], unchanged);
        lane.nest("script", 0, &["pay"]);
        lane.run(Batch::parallel([call("fetch")])).unwrap();
        lane.ask(Prompt::new("later")).unwrap();
        lane.reopen();
        lane.decide("deploy2", Verdict::Deny).unwrap();
        lane.act(|machine| machine.end_open_work_for_copy(reason));

        assert!(lane.machine.state.runs.is_empty());
        assert_eq!(lane.ending("pay"), Some((Outcome::Unknown, Some(ground))));
        assert_eq!(lane.outcome("script"), Some(Outcome::Unknown));
        assert!(!lane.text("script").contains("crashed"));
        assert_eq!((lane.outcome("deploy1"), lane.outcome("fetch")), (Some(of_planned), Some(of_planned)));
        assert!(lane.text("deploy2").contains("denied by ops"));
    }
}

#[test]
fn a_forked_agent_goes_on_at_its_new_accounts_cost_but_a_forked_subagent_ends() {
    for depth in [0, 1] {
        let mut lane = Driver::new(unchanged);
        lane.delegate(depth, crate::Bounds::default(), Funds::Unlimited).unwrap();
        lane.model_calls(&["pay"]);
        lane.reopen();
        let adopted = lane.machine.charge_runs_to_copy(&Funds::Exhausted("acme".into()));
        assert_eq!(adopted.is_err(), depth == 0);

        lane.act(|machine| machine.end_open_work_for_copy(Reason::Forked));
        lane.crash();
        assert_eq!((lane.starts("pay"), lane.job.is_some()), (1, depth == 0));
    }
}
