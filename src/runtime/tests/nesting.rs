//! Calls that a call makes.

use serde_json::json;

use super::puppet::*;
use super::rig::*;
use crate::*;

/// `outer` calls the tools in its argument `steps` in turn, whatever their outcomes, and joins their texts.
fn with_outer(relane: Builder, world: &World) -> Builder {
    let outer = world.tool_with("outer", |_, outer| async move {
        let mut texts = Vec::new();
        for tool in outer.args()["steps"].as_array().unwrap() {
            texts.push(
                outer
                    .call(call(tool.as_str().unwrap()))
                    .await
                    .map_or_else(|error| error.to_string(), |output| output.to_text()),
            );
        }
        Ok(Output::text(texts.join("|")))
    });
    let exclusive = world.tool("only").with_spec(|spec| spec.exclusive = true);
    relane
        .tool(outer.read_only())
        .tool(world.tool("a"))
        .tool(world.tool("b"))
        .tool(world.tool("safe").read_only())
        .tool(exclusive)
}

fn outer(steps: &[&str]) -> Batch {
    Batch::parallel([Call::new("outer", json!({"steps": steps}))])
}

fn nested(report: &RunReport) -> Vec<String> {
    outcomes(&RunReport { results: report.results[0].nested.clone(), ..report.clone() })
}

#[tokio::test(start_paused = true)]
async fn a_nested_call_has_its_own_intent_and_needs_no_second_permit() {
    let rig = Rig::new(|relane, world| with_outer(relane, world).concurrency(1)).await;
    let report = rig.run(outer(&["a", "missing"])).await;
    assert_eq!(
        rig.trace()[1..],
        [
            "run outer",
            "[nested_planned outer, started a]",
            "run a",
            "[finished a]",
            "[nested_planned outer, finished missing]",
            "[finished outer, placed outer, batch_ended, run_ended]",
        ]
    );
    assert_eq!(
        (outcomes(&report), nested(&report)),
        (vec!["ok".into()], vec!["ok".into(), "not_run missing_tool".into()])
    );
}

#[tokio::test(start_paused = true)]
async fn a_replay_gets_the_stored_results_and_attaches_to_the_rest() {
    let rig = Rig::new(with_outer).await;
    let run = rig.start(outer(&["a", "safe", "b"]), &["safe"]).await;
    let rig = rig.crash_and_resume().await;
    rig.open_gate("safe").await;
    assert_eq!(rig.report(run).await.results[0].text, "{}|{}|{}");
    assert_eq!(["outer", "a", "safe", "b"].map(|tool| rig.starts(tool)), [2, 1, 2, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_nested_unknown_makes_its_parent_unknown_and_is_guarded() {
    let rig = Rig::new(with_outer).await;
    let run = rig.start(outer(&["a", "b", "safe"]), &["b"]).await;
    let rig = rig.crash_and_resume().await;
    let report = rig.report(run).await;
    assert_eq!(
        (outcomes(&report), nested(&report)),
        (vec!["unknown crash".into()], vec!["ok".into(), "unknown crash".into()])
    );
    assert!(report.results[0].text.starts_with("[It made 2 calls:\na {}: ok\nb {}: unknown]"));
    assert_eq!(rig.run(outer(&["b"])).await.status, RunStatus::Waiting);
    assert_eq!(["outer", "b", "safe"].map(|tool| rig.starts(tool)), [2, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_parent_that_ignores_an_unknown_can_call_nothing_more() {
    let rig = Rig::new(|relane, world| {
        with_outer(relane, world)
            .tool(world.tool_with("lossy", |_, _| async { Err(ToolError::lost_connection("reset")) }))
    })
    .await;
    assert_eq!(outcomes(&rig.run(outer(&["lossy", "lossy", "a"])).await), ["unknown nested_unknown"]);
    assert_eq!((rig.starts("lossy"), rig.starts("a")), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_replay_that_diverges_starts_nothing_new() {
    let rig = Rig::new(|relane, world| {
        let fickle = world.tool_with("fickle", |world, fickle| async move {
            fickle
                .call(call(if fickle.attempt() == 1 { "a" } else { "b" }))
                .await
                .inspect_err(|error| world.note(error.to_string()))
                .ok();
            world.pass("fickle").await;
            fickle.call(call("b")).await
        });
        with_outer(relane, world).tool(fickle.read_only())
    })
    .await;
    let run = rig.start(parallel(&["fickle"]), &["fickle"]).await;
    let rig = rig.crash_and_resume().await;
    rig.open_gate("fickle").await;
    assert!(rig.report(run).await.results[0].text.contains("the replay diverged"));
    assert_eq!((rig.outcomes(run).await, rig.starts("b")), (vec!["error".into()], 0));
}

#[tokio::test(start_paused = true)]
async fn a_nested_approval_makes_the_run_wait_across_a_shutdown() {
    let rig = Rig::new(|relane, world| with_outer(relane, world).approval(Approval::Destructive)).await;
    let report = rig.run(outer(&["safe", "a"])).await;
    assert_eq!(
        (report.status, rig.lane.summary().await.unwrap().status),
        (RunStatus::Waiting, LaneStatus::Waiting)
    );
    rig.relane.shutdown(std::time::Duration::MAX).await;
    let rig = rig.crash_and_resume().await;
    assert_eq!(
        (rig.lane.wait(report.run).await.unwrap().status, rig.starts("outer")),
        (RunStatus::Waiting, 1)
    );
    rig.decide("a", Verdict::Approve).await.unwrap();
    assert_eq!(
        (rig.outcomes(report.run).await, rig.starts("safe"), rig.starts("a")),
        (vec!["ok".into()], 1, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_ends_only_after_the_nested_calls_that_it_left_running() {
    let rig = Rig::new(|relane, world| {
        let hasty = world.tool_with("hasty", |_, hasty| async move {
            let _ = tokio::time::timeout(
                std::time::Duration::from_millis(50),
                hasty.call_all(vec![call("a"), call("b")]),
            )
            .await;
            Ok(Output::text("gone"))
        });
        with_outer(relane, world).tool(hasty).concurrency(1)
    })
    .await;
    let run = rig.start(parallel(&["hasty"]), &["a"]).await;
    assert_eq!(nested(&rig.report(run).await), ["effect_pending", "not_run parent_ended"]);
    rig.open_gate("a").await;
    assert_eq!(rig.outcomes(run).await, ["ok"]);
}

#[tokio::test(start_paused = true)]
async fn a_nested_exclusive_call_does_not_wait_for_what_waits_for_it() {
    let rig = Rig::new(with_outer).await;
    let batch = Batch::sequential([Call::new("outer", json!({"steps": ["only"]})), call("only")]);
    assert_eq!(outcomes(&rig.run(batch).await), ["ok", "ok"]);
}

#[tokio::test(start_paused = true)]
async fn nested_calls_count_against_the_budget_and_stay_out_of_the_transcript() {
    let model = Puppet::new([
        use_tool("outer", json!({"steps": ["a"]})),
        use_tool("outer", json!({"steps": ["safe", "b"]})),
    ]);
    let rig =
        model.rig_with(|agent| agent.with_bounds(Bounds::default().with_tool_calls(4)), with_outer).await;
    assert_eq!(
        (rig.ask("go").await.bound, rig.starts("safe"), rig.starts("b")),
        (Some(Bound::ToolCalls(4)), 1, 0)
    );
    assert_eq!(model.last_seen(), ["user: go", "model: call outer", "tool: {}"]);
}
