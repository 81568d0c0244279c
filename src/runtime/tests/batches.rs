//! Batches that nothing interrupts.

use serde_json::{Value, json};

use super::puppet::{Puppet, use_tool};
use super::rig::*;
use crate::*;

#[tokio::test(start_paused = true)]
async fn a_turn_takes_two_commits_with_the_intents_before_the_effects() {
    let rig = Rig::new(|relane, world| relane.tool(world.tool("a")).tool(world.tool("b"))).await;
    let report = rig.run(parallel(&["a", "b"])).await;

    assert_eq!((report.status, outcomes(&report)), (RunStatus::Completed, vec!["ok".into(), "ok".into()]));
    assert_eq!(
        rig.trace(),
        [
            "[run_submitted, batch_planned, run_started, started a, started b]",
            "run a",
            "run b",
            "[finished a, placed a, finished b, placed b, batch_ended, run_ended]",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn outcomes_are_stored_as_they_come_and_placed_in_source_order() {
    let rig = Rig::new(|relane, world| relane.tool(world.tool("slow")).tool(world.tool("fast"))).await;
    let run = rig.start(parallel(&["slow", "fast"]), &["slow"]).await;
    let states: Vec<_> = rig.report(run).await.results.iter().map(|call| call.state).collect();
    assert_eq!(states, [CallState::EffectPending, CallState::OutcomeReady]);
    assert_eq!(rig.trace().last().unwrap(), "[finished fast]");

    rig.open_gate("slow").await;
    assert_eq!(rig.trace(), ["[finished slow, placed slow, placed fast, batch_ended, run_ended]"]);
}

#[tokio::test(start_paused = true)]
async fn a_sequential_call_starts_with_the_commit_of_the_outcome_before_it() {
    let rig = Rig::new(|relane, world| {
        let spends = |_, call: Invocation| async move {
            call.set_memo("note", 1).await?;
            call.checkpoint(Output::text("halfway"));
            settle().await;
            Ok(Output::error("failed").with_usage(Usage::new(1, 2)))
        };
        relane.tool(world.tool_with("first", spends)).tool(world.tool("second"))
    })
    .await;
    let report = rig.run(sequential(&["first", "second"])).await;

    assert_eq!(outcomes(&report), ["error", "ok"]);
    assert_eq!((report.usage, rig.lane.summary().await.unwrap().usage), (Usage::new(1, 2), Usage::new(1, 2)));
    assert_eq!(
        rig.trace(),
        [
            "[run_submitted, batch_planned, run_started, started first]",
            "run first",
            "[+note]",
            "[+checkpoint]",
            "[finished first, usage_recorded first, placed first, started second, -checkpoint, -note]",
            "run second",
            "[finished second, placed second, batch_ended, run_ended]",
        ]
    );
    assert_eq!(
        rig.seen()[3..7],
        ["started first", "progress halfway", "finished first", "usage_recorded first"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_missing_tool_or_bad_arguments_fail_only_their_own_call() {
    let rig = Rig::new(|relane, world| {
        let schema = json!({"properties": {"cents": {"type": "integer"}}, "required": ["cents"]});
        relane.tool(world.tool("pay").with_spec(|spec| spec.parameters = schema))
    })
    .await;
    let pay = |label: &str, args| Call::new("pay", args).with_id(label);
    let calls = [
        call("ghost"),
        pay("text", json!({"cents": "5"})),
        pay("cut", json!("{\"ce")),
        pay("good", json!({"cents": 5})),
    ];
    let report = rig.run(Batch::parallel(calls)).await;

    assert_eq!(
        outcomes(&report),
        ["not_run missing_tool", "not_run invalid_arguments", "not_run invalid_arguments", "ok"]
    );
    assert_eq!(report.results[0].text, r#"This call did not run: no tool named "ghost" is available."#);
    assert_eq!((&report.results[0].details, report.results[0].attempts), (&None, 0));
    assert!(
        report.results[1].text.contains("the value at /cents is not of type \"integer\""),
        "{}",
        report.results[1].text
    );
    assert_eq!(
        rig.trace()[..2],
        [
            "[run_submitted, batch_planned, run_started, finished ghost, placed ghost, finished text, placed text, \
             finished cut, placed cut, started good]",
            "run good",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn the_calls_of_a_truncated_response_never_run() {
    let rig = Rig::new(|relane, world| relane.tool(world.tool("a"))).await;
    let report = rig.run(parallel(&["a"]).truncated()).await;

    assert_eq!(outcomes(&report), ["not_run truncated"]);
    assert!(report.results[0].text.contains("arguments may be incomplete"));
    assert_eq!(
        rig.trace(),
        ["[run_submitted, batch_planned, run_started, finished a, placed a, batch_ended, run_ended]"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_a_result_adds_is_offered_and_dispatched_from_then_on() {
    let rig = Rig::new(|relane, world| {
        let find = world.tool_with("find", |_, _| async { Ok(Output::text("found").adding_tool("rare")) });
        relane.tool(find).tool(world.tool("rare").with_spec(|spec| spec.on_demand = true))
    })
    .await;
    let offered = async |lane: &Lane| {
        Vec::from_iter(lane.tools(Capability::Full).await.unwrap().into_iter().map(|tool| tool.name))
    };
    assert_eq!(offered(&rig.lane).await, ["find"]);

    assert_eq!(
        outcomes(&rig.run(sequential(&["rare", "find", "rare"])).await),
        ["not_run missing_tool", "ok", "ok"]
    );
    let rig = rig.crash().await;
    assert_eq!(offered(&rig.lane).await, ["find", "rare"]);
    assert_eq!(offered(&rig.relane.lane("other").unwrap()).await, ["find"]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_terminates_only_if_every_result_asks() {
    let rig = Rig::new(|relane, world| {
        relane
            .tool(world.tool_with("submit", |_, _| async { Ok(Output::text("").terminating()) }))
            .tool(world.tool("a"))
    })
    .await;
    assert!(rig.run(parallel(&["submit", "submit"])).await.terminate);
    assert!(!rig.run(parallel(&["submit", "a"])).await.terminate);
}

#[tokio::test(start_paused = true)]
async fn a_key_gives_the_same_run_across_a_crash_and_refuses_other_content() {
    let rig = Rig::new(|relane, world| relane.tool(world.tool("a"))).await;
    let keyed = |tools| parallel(tools).with_key("k");
    let (first, twin) = tokio::join!(rig.lane.submit(keyed(&["a"])), rig.lane.submit(keyed(&["a"])));
    assert_eq!(first, twin);
    settle().await;

    let rig = rig.crash().await;
    let run = first.unwrap();
    assert_eq!(rig.run(keyed(&["a"])).await.run, run);
    assert_eq!(rig.lane.submit(keyed(&["a", "a"])).await, Err(Rejection::KeyReused(run).into()));
    assert_eq!((rig.starts("a"), rig.trace()), (1, vec![]));
}

#[tokio::test(start_paused = true)]
async fn runs_queue_behind_one_another_up_to_a_limit() {
    let rig = Rig::new(|relane, world| relane.tool(world.tool("a")).tool(world.tool("b"))).await;
    rig.start(parallel(&["a"]), &["a"]).await;
    let queued = futures_util::future::join_all((0..128).map(|_| rig.lane.submit(parallel(&["b"])))).await;

    assert!(matches!(queued[127], Err(Error::Rejected(Rejection::Busy(_)))));
    assert_eq!(rig.report(queued[126].clone().unwrap()).await.status, RunStatus::Queued);
    assert_eq!(rig.starts("b"), 0);
}

#[tokio::test(start_paused = true)]
async fn an_oversized_result_is_cut_and_keeps_its_outcome() {
    let rig = Rig::new(|relane, world| {
        relane.tool(world.tool_with("a", |_, _| async { Ok(Output::text("é".repeat(9 << 20))) }))
    })
    .await;
    let result = rig.run(parallel(&["a"])).await.results.remove(0);
    assert_eq!(result.outcome, Some(Outcome::Ok));
    assert!(result.text.len() < (16 << 20) + 100 && result.text.ends_with("was cut.]"));
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_falls_behind_still_gets_every_event_once() {
    let rig = Rig::new(|relane, world| {
        relane.tool(world.tool_with("a", |_, call| async move {
            (0..500).for_each(|_| call.progress(Output::text("flood")));
            Ok(Output::text(""))
        }))
    })
    .await;
    rig.run(parallel(&["a"])).await;
    let mut slow = rig.lane.subscribe(2).await.unwrap();
    rig.run(sequential(&["a", "a"])).await;

    let (mut received, stored) = (Vec::new(), rig.lane.events(2, usize::MAX).await.unwrap());
    while let Ok(update) = tokio::time::timeout(std::time::Duration::from_secs(1), slow.next()).await {
        if let Update::Event(event) = update.unwrap() {
            received.push(event);
        }
    }
    assert_eq!(received, stored);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_serde_json_would_read_as_something_else_is_never_stored() {
    let reserved = || json!({"a": 1, "$serde_json::private::RawValue": 1});
    let sly = move || {
        tool("sly", "", move |_: Value, call: Invocation| async move {
            assert!(call.set_memo("memo", reserved()).await.is_err());
            Ok(Output::json(reserved()))
        })
        .read_only()
    };
    let model = Puppet::new([use_tool("sly", reserved()), use_tool("sly", json!({}))]);
    let rig = model.rig_with(|agent| agent, move |relane, _| relane.tool(sly())).await;

    assert!(rig.lane.submit(Batch::parallel([Call::new("sly", reserved())])).await.is_err());
    let report = rig.ask("go").await;
    let outcomes = Vec::from_iter(report.results.iter().map(|result| result.outcome));
    assert_eq!(outcomes, [Some(Outcome::NotRun), Some(Outcome::Ok)]);
    assert!(report.results[1].text.contains("its details cannot be stored"));
}
