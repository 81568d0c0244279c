//! What a probe may settle of a call that has already ended as unknown.

use super::*;

fn ask_again(lane: &mut Driver, delay: Option<Duration>, finding: Finding) -> Result<(), String> {
    let answer = ProbedAgain { call: lane.id("pay"), attempt: 1, asked_at: lane.machine.now, delay, finding };
    lane.act(|machine| machine.probed_again(answer)).unwrap()
}

fn verdict(lane: &Driver) -> Option<Verdict> {
    lane.events_of("pay").find_map(|kind| match kind {
        EventKind::CallDecided { decision, .. } => Some(decision.verdict),
        _ => None,
    })
}

fn crashed(change: impl FnOnce(&mut Rules)) -> Driver {
    let mut lane = Driver::running(&["pay"], change);
    lane.crash();
    lane
}

#[test]
fn what_has_happened_is_resolved_as_it_ended() {
    for (output, expected) in
        [(Output::text("paid"), Verdict::Succeeded), (Output::error("no"), Verdict::Failed)]
    {
        let mut lane = crashed(unchanged);
        ask_again(&mut lane, None, Finding::Happened(output)).unwrap();
        assert_eq!(verdict(&lane), Some(expected));
    }
}

#[test]
fn finding_nothing_counts_only_after_the_delay() {
    let mut lane = crashed(unchanged);
    lane.wait(MINUTE - MOMENT);
    assert!(ask_again(&mut lane, None, Finding::DidNotHappen).unwrap_err().contains("without a probe_delay"));
    assert!(
        ask_again(&mut lane, Some(MINUTE), Finding::DidNotHappen).unwrap_err().contains("counts only from")
    );
    lane.wait(MOMENT);
    ask_again(&mut lane, Some(MINUTE), Finding::DidNotHappen).unwrap();
    assert_eq!(verdict(&lane), Some(Verdict::Failed));
}

#[test]
fn finding_nothing_never_counts_while_some_of_the_attempt_may_live() {
    let swept = |sure| {
        let mut lane = crashed(|rules| tool(rules, "pay").spawns = true);
        lane.report("pay", Job::Sweep, Report::Swept { sure });
        lane
    };
    let mut out_of_reach = Driver::running(&["pay"], unchanged);
    out_of_reach
        .ends("pay", AttemptEnd::OutOfReach { reason: Some(Reason::Timeout), detail: None, partial: None });
    let mut with_unknown_inside = Driver::running(&["pay"], unchanged);
    with_unknown_inside.nest("pay", 0, &["pay2"]);
    with_unknown_inside.crash();
    let mut in_a_held_copy = Driver::running(&["pay"], unchanged);
    in_a_held_copy.reopen();
    in_a_held_copy.act(|machine| machine.hold("it is a copy".into(), false));
    in_a_held_copy.act(|machine| machine.cancel(None));
    let on_another_node = crashed(|rules| rules.has_other_nodes = true);

    for mut lane in [swept(false), out_of_reach, with_unknown_inside, in_a_held_copy, on_another_node] {
        let refusal = ask_again(&mut lane, Some(Duration::ZERO), Finding::DidNotHappen).unwrap_err();
        assert!(refusal.contains("may yet be finished elsewhere"), "{refusal}");
    }
    ask_again(&mut swept(true), Some(Duration::ZERO), Finding::DidNotHappen).unwrap();
}

#[test]
fn an_unknown_says_why_its_probes_answer_was_not_believed() {
    let out_of_reach: fn(&mut Driver) = |lane| {
        lane.ends(
            "pay",
            AttemptEnd::OutOfReach { reason: Some(Reason::Timeout), detail: None, partial: None },
        )
    };
    for (needs_delay, interrupt, why) in [
        (true, out_of_reach, "without a probe_delay"),
        (false, out_of_reach, "may yet be finished elsewhere"),
        (false, Driver::crash, "the node that began the call"),
    ] {
        let mut lane = Driver::running(&["pay"], |rules| {
            rules.has_other_nodes = true;
            let pay = tool(rules, "pay");
            (pay.has_probe, pay.needs_probe_delay) = (true, needs_delay);
        });
        interrupt(&mut lane);
        lane.report("pay", Job::Probe, Report::Probed(Finding::DidNotHappen));
        assert!(lane.starts("pay") == 1 && lane.text("pay").contains(why), "{}", lane.text("pay"));
    }
}
