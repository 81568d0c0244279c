//! Crashes, timeouts and shutdowns, with no probe or person to help.

use std::time::Duration;

use serde_json::json;

use super::hooks::with_noisy_hooks;
use super::rig::*;
use crate::*;

#[tokio::test(start_paused = true)]
async fn finished_calls_keep_their_results_around_one_that_hung() {
    let rig = Rig::new(|relane, world| {
        relane.tool(world.tool("a")).tool(world.chatty_tool("b")).tool(world.tool("c"))
    })
    .await;
    let run = rig.start(parallel(&["a", "b", "c"]), &["b"]).await;
    let rig = rig.crash_and_resume().await;

    assert_eq!(
        rig.trace(),
        [
            "[batch_resumed*, interrupted b*, finished b*, placed b*, placed c*, batch_ended*, run_ended, -checkpoint, -reference]"
        ]
    );
    let report = rig.report(run).await;
    assert_eq!(outcomes(&report), ["ok", "unknown crash", "ok"]);
    let unknown = &report.results[1];
    assert!(
        unknown.text.starts_with("half done\n[") && unknown.text.contains("the external outcome is unknown")
    );
    assert_eq!(
        (&unknown.details, &unknown.memos["reference"]),
        (&Some(json!({"percent": 50})), &json!("R-1"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_safe_call_is_replayed_with_its_memos_once_its_old_checkpoint_is_cleared() {
    let rig = Rig::new(|relane, world| {
        let read = |world: World, call: Invocation| async move {
            if let Some(earlier) = call.memo::<String>("key").await? {
                return Ok(Output::json(json!([earlier == call.idempotency_key(), call.args()])));
            }
            call.set_memo("key", call.idempotency_key()).await?;
            call.checkpoint(Output::text("old progress"));
            world.pass("a").await;
            Ok(Output::text("first attempt"))
        };
        relane.tool(world.tool_with("read", read).replay_safe())
    })
    .await;
    let run = rig.start(Batch::parallel([labelled("read", "a")]), &["a"]).await;
    let rig = rig.crash_and_resume().await;

    assert_eq!(
        rig.trace(),
        [
            "[batch_resumed*, interrupted a*, started a*, -checkpoint]",
            "run a",
            "[finished a*, placed a*, batch_ended*, run_ended, -key]",
        ]
    );
    let result = rig.report(run).await.results.remove(0);
    assert_eq!((result.text.as_str(), result.attempts, result.reason), (r#"[true,{"label":"a"}]"#, 2, None));
}

#[tokio::test(start_paused = true)]
async fn a_replay_needs_the_tool_to_be_safe_both_then_and_now() {
    let declare =
        |world: &World, name, safe| if safe { world.tool(name).replay_safe() } else { world.tool(name) };
    let mut rig = Rig::new(move |relane, world| {
        relane
            .tool(declare(world, "was", true))
            .tool(declare(world, "is", false))
            .tool(declare(world, "gone", true))
    })
    .await;
    let run = rig.start(parallel(&["was", "is", "gone"]), &["was", "is", "gone"]).await;
    rig.setup = Box::new(move |relane, world| {
        relane.tool(declare(world, "was", false)).tool(declare(world, "is", true))
    });

    assert_eq!(rig.crash_and_resume().await.outcomes(run).await, ["unknown crash"; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_sequential_batch_goes_on_after_an_unknown() {
    let rig = Rig::new(|relane, world| relane.tool(world.tool("a")).tool(world.tool("b"))).await;
    let run = rig.start(sequential(&["a", "b"]), &["a"]).await;
    assert_eq!(rig.crash_and_resume().await.outcomes(run).await, ["unknown crash", "ok"]);
}

#[tokio::test(start_paused = true)]
async fn a_stored_outcome_is_placed_without_its_tool_or_the_context() {
    let mut rig = Rig::new(|relane, world| {
        let ready = world.tool_with("ready", |_, _| async { Ok(Output::text("kept").adding_tool("later")) });
        relane.tool(world.tool("slow")).tool(ready)
    })
    .await;
    let run = rig.start(parallel(&["slow", "ready"]), &["slow"]).await;
    rig.setup = Box::new(|relane, world| {
        with_noisy_hooks(relane, world).tool(world.tool("later").with_spec(|spec| spec.on_demand = true))
    });
    let rig = rig.crash_and_resume().await;

    assert_eq!(
        rig.trace(),
        [
            "[batch_resumed*, interrupted slow*, finished slow*, placed slow*, placed ready*, batch_ended*, run_ended]"
        ]
    );
    assert_eq!(rig.report(run).await.results[1].text, "kept");
    assert_eq!(rig.lane.tools(Capability::Full).await.unwrap()[0].name, "later");
}

#[tokio::test(start_paused = true)]
async fn looking_at_a_crashed_lane_changes_nothing() {
    let rig = Rig::new(|relane, world| relane.tool(world.chatty_tool("a").replay_safe())).await;
    let run = rig.start(parallel(&["a"]), &["a"]).await;
    assert_eq!(rig.lane.summary().await.unwrap().status, LaneStatus::Running);
    let rig = rig.crash().await;

    assert_eq!(rig.relane.lanes(None, 10).await.unwrap()[0].status, LaneStatus::Interrupted);
    let call = rig.lane.wait(run).await.unwrap().results.remove(0);
    assert_eq!((call.state, call.text.as_str()), (CallState::EffectPending, "half done"));
    assert_eq!((rig.relane.pending().await.unwrap(), rig.trace()), (vec![], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_keeps_crashing_ends_after_five_attempts_and_others_are_not_blamed() {
    let mut rig = Rig::new(|relane, world| {
        relane.tool(world.tool("guilty").replay_safe()).tool(world.tool("innocent").replay_safe())
    })
    .await;
    let other = rig.relane.lane("other").unwrap();
    let guilty = rig.start(parallel(&["guilty"]), &["guilty", "innocent"]).await;
    let innocent = other.submit(parallel(&["innocent"])).await.unwrap();
    drop(other);
    settle().await;
    for _ in 0..5 {
        rig = rig.crash_and_resume().await;
    }
    rig.open_gate("innocent").await;

    assert_eq!((rig.outcomes(guilty).await, rig.starts("guilty")), (vec!["unknown crash".into()], 5));
    let report = rig.relane.lane("other").unwrap().report(innocent).await.unwrap();
    assert_eq!((outcomes(&report), rig.starts("innocent")), (vec!["ok".into()], 3));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_stores_progress_outlasts_five_crashes() {
    let mut rig = Rig::new(|relane, world| {
        let copy = |world: World, call: Invocation| async move {
            call.set_memo("offset", call.attempt()).await?;
            world.pass("copy").await;
            Ok(Output::text(""))
        };
        relane.tool(world.tool_with("copy", copy).replay_safe())
    })
    .await;
    let run = rig.start(parallel(&["copy"]), &["copy"]).await;
    for _ in 0..7 {
        rig = rig.crash_and_resume().await;
    }
    rig.open_gate("copy").await;
    assert_eq!((rig.outcomes(run).await, rig.starts("copy")), (vec!["ok".into()], 8));
}

#[tokio::test(start_paused = true)]
async fn a_clean_shutdown_drains_cancels_nothing_and_is_no_strike() {
    let mut rig = Rig::new(|relane, world| {
        relane.tool(world.tool("quick")).tool(world.tool("long").replay_safe()).tool(world.tool("last"))
    })
    .await;
    let run = rig.start(sequential(&["quick", "long", "last"]), &["quick", "long"]).await;
    rig.trace();
    let (_, (), refused) = tokio::join!(
        rig.relane.shutdown(Duration::from_secs(9)),
        rig.open_gate("quick"),
        rig.lane.submit(parallel(&["quick"]))
    );
    assert_eq!(refused, Err(Error::ShuttingDown));
    assert_eq!(rig.trace(), ["[finished quick, placed quick]"]);

    for _ in 0..7 {
        rig = rig.crash_and_resume().await;
        rig.relane.shutdown(Duration::from_secs(9)).await;
    }
    let rig = rig.crash_and_resume().await;
    rig.open_gate("long").await;
    assert_eq!(rig.outcomes(run).await, ["ok"; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_or_a_panic_is_unknown_unless_the_tool_is_safe_or_says_how_it_ended() {
    let rig = Rig::new(|relane, world| {
        let limit = Duration::from_secs(30);
        let reports = world.tool_with("reports", |_, call| async move {
            call.cancelled().await;
            Ok(Output::error("rolled back"))
        });
        let bails = world.tool_with("bails", |_, call| async move {
            call.cancelled().await;
            Err(ToolError::new("giving up"))
        });
        let timed = [world.chatty_tool("unsafe"), world.tool("safe").replay_safe(), reports, bails];
        let relane = timed.into_iter().fold(relane, |relane, tool| relane.tool(tool.with_timeout(limit)));
        relane.tool(world.tool_with("panics", |_, _| async { panic!("a bug") }))
    })
    .await;
    rig.world.close(&["unsafe", "safe"]);
    let started = tokio::time::Instant::now();
    let report = rig.run(parallel(&["unsafe", "safe", "reports", "bails", "panics"])).await;

    assert_eq!(
        outcomes(&report),
        ["unknown timeout", "error timeout", "error", "unknown timeout", "unknown panic"]
    );
    assert!(
        report.results[0]
            .text
            .starts_with("half done\n[This call was interrupted: it timed out (after 30s).")
    );
    assert_eq!(started.elapsed().as_secs(), 30);
}

#[tokio::test(start_paused = true)]
async fn a_lasting_shortage_is_an_error_only_if_no_attempt_has_run() {
    let rig = Rig::new(|relane, world| {
        let short = |world: World, call: Invocation| async move {
            if call.args()["label"] == "replayed" && call.attempt() == 1 {
                world.pass("replayed").await;
            }
            Err(ToolError::shortage("no descriptors"))
        };
        relane.tool(world.tool_with("short", short).replay_safe().waiting_out_shortage())
    })
    .await;
    let fresh = rig.run(Batch::parallel([labelled("short", "fresh")])).await;
    assert_eq!(
        fresh.results[0].text,
        "It was not started, since relane is short of resources: no descriptors"
    );

    let run = rig.start(Batch::parallel([labelled("short", "replayed")]), &["replayed"]).await;
    let rig = rig.crash_and_resume().await;
    assert_eq!(outcomes(&rig.lane.wait(run).await.unwrap()), ["unknown lost_connection"]);
}
