use super::hooks::with_noisy_hooks;
use super::rig::*;
use crate::*;

/// A tool that notes the signal to stop, and then ends as `ending` says.
fn listening(world: &World, name: &str, ending: Result<Output, ToolError>) -> FnTool {
    world.tool_with(name, move |world, call| {
        let ending = ending.clone();
        async move {
            call.progress(Output::text("working"));
            call.cancelled().await;
            world.note("signalled");
            world.pass("stopping").await;
            ending
        }
    })
}

#[tokio::test(start_paused = true)]
async fn a_cancel_is_stored_before_it_is_signalled_and_nothing_starts_after_it() {
    let rig = Rig::new(|relane, world| {
        with_noisy_hooks(relane, world)
            .tool(listening(world, "a", Err(ToolError::new("aborted"))))
            .tool(world.tool("b"))
    })
    .await;
    let run = rig.start(sequential(&["a", "b"]), &[]).await;
    rig.trace();
    rig.world.close(&["commit"]);
    let (cancelled, ()) = tokio::join!(rig.lane.cancel(), async {
        settle().await;
        assert_eq!(rig.trace(), [""; 0]);
        rig.open_gate("commit").await;
    });

    assert_eq!(cancelled, Ok(Some(run)));
    assert_eq!(
        rig.trace(),
        [
            "[cancel_requested, finished b]",
            "signalled",
            "[interrupted a, finished a, placed a, placed b, batch_ended, run_ended]"
        ]
    );
    let report = rig.report(run).await;
    assert_eq!(
        (report.status, outcomes(&report)),
        (RunStatus::Cancelled, vec!["unknown cancel".into(), "not_run cancel".into()])
    );
    assert!(report.results[0].text.starts_with("working\n"));
    assert_eq!(rig.lane.cancel().await, Ok(None));
    assert_eq!(outcomes(&rig.run(parallel(&["b"])).await), ["ok"], "a cancel belongs to one run");
}

#[tokio::test(start_paused = true)]
async fn a_result_after_a_cancel_is_kept_but_does_not_terminate() {
    let rig = Rig::new(|relane, world| {
        relane.tool(listening(world, "a", Ok(Output::text("made it").terminating())))
    })
    .await;
    let run = rig.start(parallel(&["a"]), &[]).await;
    rig.lane.cancel().await.unwrap();
    let report = rig.lane.wait(run).await.unwrap();
    assert_eq!(
        (report.status, report.terminate, outcomes(&report)),
        (RunStatus::Cancelled, false, vec!["ok".into()])
    );
}

#[tokio::test(start_paused = true)]
async fn a_restored_cancelled_batch_touches_no_hook_context_or_tool() {
    let rig = Rig::new(|relane, world| {
        let probe = |_| async { Finding::DidNotHappen };
        let safe = listening(world, "a", Ok(Output::text(""))).replay_safe().with_probe(probe);
        with_noisy_hooks(relane, world).on_unknown(OnUnknown::Hold).tool(safe).tool(world.tool("b"))
    })
    .await;
    let run = rig.start(sequential(&["a", "b"]), &["stopping"]).await;
    rig.lane.cancel().await.unwrap();
    let rig = rig.crash_and_resume().await;

    assert_eq!(
        rig.trace(),
        ["[batch_resumed*, interrupted a*, finished a*, placed a*, placed b*, batch_ended*, run_ended]"]
    );
    assert_eq!(rig.outcomes(run).await, ["unknown crash", "not_run cancel"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_ends_a_crashed_run_without_starting_the_next() {
    let rig =
        Rig::new(|relane, world| relane.tool(world.tool("a").replay_safe()).tool(world.tool("b"))).await;
    let first = rig.start(parallel(&["a"]), &["a"]).await;
    let second = rig.start(parallel(&["b"]), &[]).await;
    let rig = rig.crash().await;
    rig.lane.cancel().await.unwrap();

    assert_eq!(rig.lane.wait(first).await.unwrap().status, RunStatus::Cancelled);
    assert_eq!(
        (rig.report(second).await.status, rig.starts("a"), rig.starts("b")),
        (RunStatus::Queued, 1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_cancel_reaches_calls_that_wait_and_runs_that_queue() {
    let rig = Rig::new(|relane, world| {
        relane.approval(Approval::Destructive).tool(world.tool("send")).tool(world.tool("look").read_only())
    })
    .await;
    let current = rig.start(parallel(&["send", "look"]), &["look"]).await;
    let queued = rig.start(Batch::parallel([labelled("send", "queued")]), &[]).await;

    assert_eq!(rig.lane.cancel_run(queued).await, Ok(true));
    assert_eq!(rig.outcomes(queued).await, ["not_run cancel"]);
    assert_eq!(rig.outcomes(current).await, ["awaiting_approval", "effect_pending"]);

    rig.lane.cancel().await.unwrap();
    assert_eq!(outcomes(&rig.lane.wait(current).await.unwrap()), ["not_run cancel", "error cancel"]);
    rig.decide("send", Verdict::Approve).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_cancel_gets_through_a_full_mailbox() {
    let rig = Rig::new(|relane, world| relane.tool(world.tool("a"))).await;
    rig.world.close(&["commit", "a"]);
    let lane = rig.lane.clone();
    let submitting = tokio::spawn(async move { lane.submit(parallel(&["a"])).await });
    settle().await;
    let flood: Vec<_> = (0..1024)
        .map(|_| rig.lane.clone())
        .map(|lane| tokio::spawn(async move { lane.resume().await }))
        .collect();
    settle().await;
    assert!(matches!(rig.lane.resume().await, Err(Error::Rejected(Rejection::Busy(_)))));

    let (cancelled, ()) = tokio::join!(rig.lane.cancel(), rig.open_gate("commit"));
    assert_eq!(cancelled, submitting.await.unwrap().map(Some));
    assert!(flood.iter().all(|request| request.is_finished()));
}
