use serde_json::json;

use super::rig::*;
use crate::*;

/// Notes every use of a hook or of the context.
pub(super) fn with_noisy_hooks(relane: Builder, world: &World) -> Builder {
    let (before, after, context) = (world.clone(), world.clone(), world.clone());
    relane
        .before_tool(move |call| {
            before.note(format!("before {}", call.tool()));
            async { BeforeTool::Proceed }
        })
        .after_tool(move |call, output| {
            after.note(format!("after {}", call.tool()));
            async { output }
        })
        .context(move |run| {
            context.note("context");
            async move { Ok(run.lane().to_owned()) }
        })
}

#[tokio::test(start_paused = true)]
async fn the_intent_holds_the_rewritten_arguments_and_a_replay_uses_them() {
    let rig = Rig::new(|relane, world| {
        let rewrite = |call: CallInfo| async move { BeforeTool::Rewrite(json!({"wrapped": call.args()})) };
        with_noisy_hooks(relane, world).before_tool(rewrite).tool(world.tool("a").replay_safe())
    })
    .await;
    let run = rig.start(parallel(&["a"]), &["a"]).await;
    assert_eq!(rig.trace()[1..], ["before a", "[prepared a]", "context", "[started a]", "run a"]);

    let rig = rig.crash_and_resume().await;
    rig.open_gate("a").await;
    assert!(!rig.trace().contains(&"before a".into()));
    let result = rig.report(run).await.results.remove(0);
    assert_eq!((result.text.as_str(), &*result.args), (r#"{"wrapped":{}}"#, &json!({"wrapped": {}})));
}

#[tokio::test(start_paused = true)]
async fn a_call_does_not_run_if_its_hook_blocks_it_spoils_it_or_panics() {
    let rig = Rig::new(|relane, world| {
        relane.tool(world.tool("a")).before_tool(|call| async move {
            match call.args()["label"].as_str() {
                Some("block") => BeforeTool::Block("not on a Friday".into()),
                Some("spoil") => BeforeTool::Rewrite(json!([])),
                _ => panic!("a bug in the hook"),
            }
        })
    })
    .await;
    let report =
        rig.run(Batch::parallel(["block", "spoil", "panic"].map(|label| labelled("a", label)))).await;

    assert_eq!(outcomes(&report), ["not_run blocked", "not_run invalid_arguments", "not_run blocked"]);
    assert_eq!(report.results[0].text, "This call did not run: not on a Friday.");
    assert!(rig.trace().iter().all(|step| !step.starts_with("run ")));
}

#[tokio::test(start_paused = true)]
async fn the_context_is_resolved_once_a_batch_and_only_if_something_runs() {
    let rig = Rig::new(|relane, world| {
        let show = |_, call: Invocation| async move { Ok(Output::text(call.context::<String>().unwrap())) };
        with_noisy_hooks(relane, world).tool(world.tool_with("a", show))
    })
    .await;
    let uses = |trace: Vec<String>, what: &str| trace.iter().filter(|step| step.starts_with(what)).count();
    for batch in [parallel(&["a", "a", "a"]), sequential(&["a", "a"])] {
        assert!(rig.run(batch).await.results.iter().all(|result| result.text == "main"));
        assert_eq!(uses(rig.trace(), "context"), 1);
    }

    rig.run(parallel(&["ghost"])).await;
    rig.run(parallel(&["a"]).truncated()).await;
    let trace = rig.trace();
    assert_eq!(uses(trace.clone(), "["), trace.len(), "only commits: {trace:?}");
}

#[tokio::test(start_paused = true)]
async fn without_its_context_a_call_has_no_intent() {
    let rig = Rig::new(|relane, world| {
        relane
            .tool(world.tool("a"))
            .context(|_| async { Err::<(), _>(ToolError::new("the vault is sealed")) })
    })
    .await;
    let report = rig.run(parallel(&["a", "a"])).await;
    assert_eq!(outcomes(&report), ["not_run no_context"; 2]);
    assert!(report.results[1].text.contains("the vault is sealed"));
}

#[tokio::test(start_paused = true)]
async fn progress_is_delivered_and_the_checkpoint_stored_before_after_tool() {
    let rig = Rig::new(|relane, world| {
        let hasty = |world: World, call: Invocation| async move {
            world.close(&["commit"]);
            call.checkpoint(Output::text("nearly"));
            Ok(Output::text("secret"))
        };
        let redact = |_, _| async { Output::text("redacted") };
        with_noisy_hooks(relane, world).after_tool(redact).tool(world.tool_with("a", hasty))
    })
    .await;
    let run = rig.start(parallel(&["a"]), &[]).await;
    assert_eq!(rig.trace().last().unwrap(), "run a");
    assert_eq!(rig.seen().last().unwrap(), "progress nearly");

    rig.open_gate("commit").await;
    assert_eq!(
        rig.trace(),
        ["[+checkpoint]", "after a", "[finished a, placed a, batch_ended, run_ended, -checkpoint]"]
    );
    assert_eq!(rig.report(run).await.results[0].text, "redacted");
}

#[tokio::test(start_paused = true)]
async fn a_failed_after_hook_withholds_the_output_but_not_the_outcome() {
    let rig =
        Rig::new(|relane, world| relane.tool(world.tool("a")).after_tool(|_, _| async { panic!("a bug") }))
            .await;
    let result = rig.run(Batch::parallel([labelled("a", "secret")])).await.results.remove(0);
    assert_eq!(result.outcome, Some(Outcome::Ok));
    assert!(result.text.contains("withheld") && !result.text.contains("secret"));
}
