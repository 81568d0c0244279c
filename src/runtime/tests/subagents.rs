//! The `agent` tool.

use serde_json::json;

use super::puppet::*;
use super::rig::*;
use crate::*;

fn delegate() -> Reply {
    use_tool("agent", json!({"prompt": "part"}))
}

#[tokio::test(start_paused = true)]
async fn a_subagent_runs_in_its_own_lane_and_its_usage_rolls_up_once() {
    let model = Puppet::new([delegate(), use_tools(&["a"]), say("the part")]);
    let rig = model.rig(|agent| agent).await;
    let report = rig.ask("whole").await;
    assert_eq!(model.last_seen(), ["user: whole", "model: call agent", "tool: the part"]);
    assert_eq!(lines(&model.requests()[1]), ["user: part"]);
    let child = rig.relane.lane(&format!("main/~{}", report.results[0].call)).unwrap();
    assert_eq!(report.usage.total(), child.summary().await.unwrap().usage.total() + 30);
    let mut charged = Vec::new();
    rig.relane.journal().usage(b"", |lane, row| charged.push((lane.to_string(), row.usage))).await.unwrap();
    assert_eq!(charged, [("main".into(), report.usage)]);
    assert!(child.send(Prompt::new("more")).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_the_parent_attaches_to_the_same_child() {
    let model = Puppet::new([delegate(), use_tools(&["a"]), use_tools(&["safe"])]);
    let rig = model.rig(|agent| agent).await;
    let run = rig.begin("whole", &["safe"]).await;
    let rig = rig.crash_and_resume().await;
    rig.open_gate("safe").await;
    assert_eq!((rig.outcomes(run).await, rig.starts("a"), model.requests().len()), (vec!["ok".into()], 1, 5));
    assert_eq!(rig.relane.lanes(None, 9).await.unwrap().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_reaches_the_child_even_across_a_crash() {
    for crash in [false, true] {
        let model = Puppet::new([delegate(), use_tools(&["safe"])]);
        let mut rig = model.rig(|agent| agent).await;
        let run = rig.begin("whole", &["safe"]).await;
        if crash {
            rig = rig.crash().await;
        }
        rig.lane.cancel().await.unwrap();
        rig.resume().await;
        assert_eq!((rig.report(run).await.status, rig.starts("safe")), (RunStatus::Cancelled, 1));
        assert!(
            rig.relane.unfinished_lanes().await.unwrap().is_empty()
                && rig.report(run).await.results[0].usage.total() > 0
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_parent_waits_again_if_its_child_still_does_after_a_decision() {
    let model = Puppet::new([delegate(), use_tools(&["a", "b"])]);
    let rig = model.rig_with(|agent| agent, |relane, _| relane.approval(Approval::Destructive)).await;
    let report = rig.ask("whole").await;
    let status = async || {
        let waited = tokio::time::timeout(std::time::Duration::from_secs(9), rig.lane.wait(report.run)).await;
        waited.expect("the parent counts as busy").unwrap().status
    };

    rig.relane.decide(rig.id("b"), Decision::new(Verdict::Deny, "ops")).await.unwrap();
    assert_eq!(status().await, RunStatus::Waiting);

    // As after a probe or a repeated delivery that gives the child no event.
    rig.relane.lane(&format!("main/~{}", report.results[0].call)).unwrap().wake_parents().await.unwrap();
    assert_eq!(status().await, RunStatus::Waiting);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_waits_for_a_person_makes_its_parent_wait() {
    let model = Puppet::new([delegate(), use_tools(&["a"])]);
    let rig = model.rig_with(|agent| agent, |relane, _| relane.approval(Approval::Destructive)).await;
    let report = rig.ask("whole").await;
    assert_eq!(
        (report.status, rig.lane.pending().await.unwrap().len(), rig.relane.pending().await.unwrap().len()),
        (RunStatus::Waiting, 1, 1)
    );
    rig.relane.shutdown(std::time::Duration::MAX).await;
    let rig = rig.crash_and_resume().await;
    rig.relane.decide(rig.id("a"), Decision::new(Verdict::Approve, "ops")).await.unwrap();
    assert_eq!(rig.lane.wait(report.run).await.unwrap().status, RunStatus::Completed);
}

#[tokio::test(start_paused = true)]
async fn a_child_has_at_most_its_parents_tools_and_budget_and_inherits_its_approval() {
    let model = Puppet::new([
        use_tool("agent", json!({"agent": "wide", "prompt": "part"})),
        use_tools(&["a", "b"]),
        use_tools(&["a"]),
    ]);
    let narrow =
        |agent: Agent| agent.with_tools(["agent", "a"]).with_bounds(Bounds::default().with_tool_calls(3));
    let rig = model
        .rig_with(narrow, |relane, _| relane.agent(Agent::new("wide")).approval(Approval::Destructive))
        .await;
    let report = rig.lane.ask(Prompt::new("whole").preapproved()).await.unwrap();
    assert_eq!((rig.starts("a"), rig.starts("b"), model.requests()[1].tools.len()), (1, 0, 2));
    assert!(report.results[0].text.contains("ended as bounded"));
    let plan =
        Batch::parallel([Call::new("agent", json!({"prompt": "x"}))]).with_capability(Capability::Plan);
    assert_eq!(outcomes(&rig.run(plan).await), ["not_run forbidden"]);
}

#[tokio::test(start_paused = true)]
async fn depth_and_fan_out_are_limited() {
    let model = Puppet::new(vec![delegate(); 4]);
    let rig = model.rig(|agent| agent).await;
    rig.ask("whole").await;
    assert!(lines(&model.requests()[4])[2].contains("subagents may nest 3 deep"));
    let wide = Batch::parallel((0..34).map(|n| Call::new("agent", json!({"prompt": n.to_string()}))));
    assert_eq!(outcomes(&rig.run(wide).await).iter().filter(|outcome| *outcome == "ok").count(), 32);
}

#[tokio::test(start_paused = true)]
async fn the_repeat_guard_covers_the_whole_family() {
    // The unknown is first the child's, and then the parent's.
    for replies in [
        [delegate(), use_tools(&["a"]), say("unsure"), use_tools(&["a"])],
        [use_tools(&["a"]), say(""), delegate(), use_tools(&["a"])],
    ] {
        let rig = Puppet::new(replies).rig(|agent| agent).await;
        rig.begin("whole", &["a"]).await;
        let rig = rig.crash_and_resume().await;
        rig.begin("go on", &[]).await;
        let [repeat] = rig.relane.pending().await.unwrap().try_into().unwrap();
        assert!(repeat.repeats.is_some() && rig.starts("a") == 1);
        rig.relane.decide(repeat.call, Decision::new(Verdict::Approve, "ops")).await.unwrap();
        rig.open_gate("a").await;
        assert_eq!(rig.starts("a"), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_subagent_that_cannot_be_run_any_more_is_not_tried_for_ever() {
    let model = Puppet::new([use_tool("agent", json!({"agent": "other", "prompt": "part"})), Reply::Hang]);
    let mut rig = model.rig_with(|agent| agent, |relane, _| relane.agent(Agent::new("other"))).await;
    let run = rig.begin("whole", &[]).await;
    rig.setup = Box::new(move |relane, _| relane.model("default", model.clone()));
    let rig = rig.crash_and_resume().await;
    assert_eq!(outcomes(&rig.lane.wait(run).await.unwrap()), ["unknown lost_connection"]);
    assert!(rig.relane.unfinished_lanes().await.unwrap().is_empty());
}
