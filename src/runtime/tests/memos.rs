use std::sync::Arc;

use serde_json::json;

use super::rig::*;
use crate::sync::Lock;
use crate::*;

/// A replay-safe tool with one step, which waits at the gates "in step" and "after step".
async fn stepping_rig(idempotent: bool) -> Rig {
    Rig::new(move |relane, world| {
        let order = move |world: World, call: Invocation| async move {
            let pay = async {
                world.note("pay");
                world.pass("in step").await;
                Ok(format!("receipt {}", call.attempt()))
            };
            let receipt = if idempotent {
                call.idempotent_step("pay", pay).await?
            } else {
                call.step("pay", pay).await?
            };
            world.pass("after step").await;
            Ok(Output::text(receipt))
        };
        relane.tool(world.tool_with("order", order).replay_safe())
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn a_replay_gets_the_stored_result_of_a_finished_step() {
    let rig = stepping_rig(false).await;
    let run = rig.start(parallel(&["order"]), &["after step"]).await;
    assert_eq!(rig.trace()[1..4], ["run order", "[+pay]", "pay"]);

    let rig = rig.crash_and_resume().await;
    rig.open_gate("after step").await;
    assert!(!rig.trace().contains(&"pay".into()));
    let result = rig.report(run).await.results.remove(0);
    assert_eq!((result.text.as_str(), result.attempts), ("receipt 1", 2));
}

#[tokio::test(start_paused = true)]
async fn a_crash_inside_a_step_makes_a_safe_call_unknown() {
    let rig = stepping_rig(false).await;
    let run = rig.start(parallel(&["order"]), &["in step"]).await;
    let rig = rig.crash_and_resume().await;

    let result = rig.report(run).await.results.remove(0);
    assert_eq!((result.outcome, rig.starts("order")), (Some(Outcome::Unknown), 1));
    assert!(result.text.contains(r#"in step "pay""#));
    assert_eq!(result.memos["step:pay"], "started");
}

#[tokio::test(start_paused = true)]
async fn an_idempotent_step_runs_again() {
    let rig = stepping_rig(true).await;
    let run = rig.start(parallel(&["order"]), &["in step"]).await;
    let rig = rig.crash_and_resume().await;
    rig.open_gate("in step").await;
    assert_eq!(rig.report(run).await.results[0].text, "receipt 2");
}

#[tokio::test(start_paused = true)]
async fn a_step_that_lost_its_connection_cannot_be_retried_or_glossed_over() {
    let rig = Rig::new(|relane, world| {
        let stubborn = |world: World, call: Invocation| async move {
            for _ in 0..3 {
                let pay = async {
                    world.note("pay");
                    Err::<(), _>(ToolError::lost_connection("reset"))
                };
                call.step("pay", pay).await.unwrap_err();
            }
            Ok(Output::text("all well"))
        };
        relane.tool(world.tool_with("order", stubborn).replay_safe())
    })
    .await;
    assert_eq!(outcomes(&rig.run(parallel(&["order"])).await), ["unknown unfinished_step"]);
    assert_eq!(rig.trace().iter().filter(|step| *step == "pay").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_handle_that_outlives_its_attempt_can_do_nothing() {
    let leaked = Arc::<Lock<Vec<Invocation>>>::default();
    let handles = leaked.clone();
    let rig = Rig::new(move |relane, world| {
        let leaked = leaked.clone();
        let leak = move |world: World, call: Invocation| {
            leaked.lock().push(call.clone());
            async move {
                if call.attempt() == 1 {
                    return Err(ToolError::lost_connection("reset"));
                }
                world.pass("a").await;
                Ok(Output::text(""))
            }
        };
        relane.tool(world.tool_with("a", leak).replay_safe())
    })
    .await;
    rig.start(parallel(&["a"]), &["a"]).await;
    let [first, second] = <[_; 2]>::try_from(handles.lock().clone()).ok().unwrap();
    let ended = Err(Rejection::AttemptEnded.into());

    assert_eq!(first.set_memo("late", 1).await, ended);
    assert_eq!(second.set_memo("current", 1).await, Ok(()));
    rig.open_gate("a").await;
    rig.trace();

    assert_eq!(second.set_memo("late", 1).await, ended);
    assert_eq!(second.memo::<u8>("current").await.map(drop), ended);
    second.checkpoint(Output::text("late"));
    settle().await;
    assert_eq!((rig.trace(), rig.seen().pop().unwrap()), (vec![], "run_ended".into()));
}

#[tokio::test(start_paused = true)]
async fn a_memo_over_the_limit_is_refused_and_a_step_still_counts_as_done() {
    let rig = Rig::new(|relane, world| {
        relane.tool(world.tool_with("a", |_, call| async move {
            let huge = "x".repeat((1 << 20) + 1);
            let memo = call.set_memo("huge", &huge).await.unwrap_err();
            let step = call.step("huge", async { Ok(huge) }).await.unwrap_err();
            Ok(Output::json(json!([memo.to_string(), step.to_string()])))
        }))
    })
    .await;
    let result = rig.run(parallel(&["a"])).await.results.remove(0);
    let limit = "a memo may have 1048576 bytes";
    assert_eq!(
        result.details,
        Some(json!([limit, format!("the step ran, but its result was not kept: {limit}")]))
    );
}

#[tokio::test(start_paused = true)]
async fn a_safe_call_that_is_cut_short_after_a_step_is_no_plain_error() {
    let rig = stepping_rig(false).await;
    let run = rig.start(parallel(&["order"]), &["after step"]).await;
    rig.lane.cancel().await.unwrap();

    let result = rig.lane.wait(run).await.unwrap().results.remove(0);
    assert_eq!(
        (result.outcome, &result.memos["step:pay"]),
        (Some(Outcome::Unknown), &json!({"value": "receipt 1"}))
    );
    assert_eq!(outcomes(&rig.run(parallel(&["order"])).await), ["awaiting_approval"]);
}
