use super::rig::*;
use crate::*;

fn running(trace: Vec<String>) -> Vec<String> {
    trace.iter().filter_map(|step| step.strip_prefix("run ")).map(String::from).collect()
}

#[tokio::test(start_paused = true)]
async fn a_call_that_only_queued_for_its_lane_is_never_unknown() {
    let rig = Rig::new(|relane, world| relane.tool(world.tool("a"))).await;
    let labels: Vec<String> = (0..40).map(|number| number.to_string()).collect();
    let labels: Vec<&str> = labels.iter().map(String::as_str).collect();
    let run =
        rig.start(Batch::parallel(labels.iter().map(|label| labelled("a", label))), &labels[..32]).await;
    assert_eq!(running(rig.trace()), labels[..32]);

    let outcomes = rig.crash_and_resume().await.outcomes(run).await;
    assert_eq!(outcomes[..32], ["unknown crash"; 32]);
    assert_eq!(outcomes[32..], ["ok"; 8]);
}

#[tokio::test(start_paused = true)]
async fn the_process_limit_spans_lanes_and_comes_before_the_intent() {
    let rig = Rig::new(|relane, world| {
        relane.max_processes(1).tool(world.tool("a").with_spec(|spec| spec.spawns = true))
    })
    .await;
    rig.start(Batch::parallel([labelled("a", "first")]), &["first"]).await;
    let other = rig.relane.lane("other").unwrap();
    let run = other.submit(Batch::parallel([labelled("a", "second")])).await.unwrap();
    settle().await;
    assert_eq!(outcomes(&other.report(run).await.unwrap()), ["planned"]);

    rig.open_gate("first").await;
    assert_eq!(outcomes(&other.report(run).await.unwrap()), ["ok"]);
}

#[tokio::test(start_paused = true)]
async fn an_exclusive_call_runs_alone_and_in_its_place() {
    let rig = Rig::new(|relane, world| {
        relane.tool(world.tool("look")).tool(world.tool("edit").with_spec(|spec| spec.exclusive = true))
    })
    .await;
    let calls = [("look", "a"), ("look", "b"), ("edit", "c"), ("edit", "d"), ("look", "e")];
    rig.start(Batch::parallel(calls.map(|(tool, label)| labelled(tool, label))), &["a", "b", "c", "d"]).await;
    assert_eq!(running(rig.trace()), ["a", "b"]);
    for (finished, started) in [("b", &[][..]), ("a", &["c"]), ("c", &["d"]), ("d", &["e"])] {
        rig.open_gate(finished).await;
        assert_eq!(running(rig.trace()), started, "after {finished}");
    }
}

#[tokio::test(start_paused = true)]
async fn exclusive_calls_keep_their_order_whichever_is_approved_first() {
    let rig = Rig::new(|relane, world| {
        let edit = world.tool("edit").with_spec(|spec| spec.exclusive = true);
        relane.approval(Approval::Destructive).tool(edit).tool(world.tool("look").read_only())
    })
    .await;
    rig.run(Batch::parallel([labelled("edit", "a"), labelled("edit", "b"), call("look")])).await;
    rig.decide("b", Verdict::Approve).await.unwrap();
    assert_eq!(running(rig.trace()), ["look"]);
    rig.decide("a", Verdict::Approve).await.unwrap();
    assert_eq!(running(rig.trace()), ["a", "b"]);
}
