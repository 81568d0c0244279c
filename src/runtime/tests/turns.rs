//! The loop: prompt, sample, batch and answer, and input on the way.

use std::sync::Arc;

use serde_json::json;

use super::puppet::*;
use super::rig::*;
use crate::model::*;
use crate::*;

#[tokio::test(start_paused = true)]
async fn a_turn_takes_two_commits() {
    let model = Puppet::new([use_tool("a", json!({})), say("It is done.")]);
    let rig = model.rig(|agent| agent.with_system("Be brief.")).await;
    let report = rig.ask("go").await;
    assert_eq!(
        rig.trace(),
        [
            "[run_submitted, run_started, message_added, context_set, sample_started]",
            "[response_stored, batch_planned, started a]",
            "run a",
            "[finished a, placed a, batch_ended, sample_started]",
            "[text_delta, response_stored, run_ended]",
        ]
    );
    assert_eq!(
        (report.status, report.answer.as_deref(), report.steps),
        (RunStatus::Completed, Some("It is done."), 2)
    );
    assert_eq!((report.usage, report.usage_estimated), (Usage::new(20, 10), false));
    assert_eq!(model.last_seen(), ["user: go", "model: call a", "tool: {}"]);
    assert_eq!(&*model.requests()[1].system, "Be brief.");
}

#[tokio::test(start_paused = true)]
async fn errors_denials_and_missing_tools_go_back_to_the_model() {
    let model = Puppet::new([use_tools(&["broken", "a", "no.such.tool", "b"])]);
    let rig = model
        .rig_with(
            |agent| agent.with_tools(["broken", "a"]),
            |relane, world| {
                let broken = world.tool_with("broken", |_, _| async { Err(ToolError::new("it broke")) });
                relane.tool(broken.read_only()).approval(Approval::Destructive)
            },
        )
        .await;
    let run = rig.ask("go").await.run;
    rig.decide("a", Verdict::Deny).await.unwrap();
    assert_eq!(
        rig.outcomes(run).await,
        ["error", "not_run denied", "not_run missing_tool", "not_run missing_tool"]
    );
    assert_eq!(rig.report(run).await.status, RunStatus::Completed);
    assert!(model.last_seen()[2].starts_with("tool: it broke, This call did not run: it was denied by ops."));
    assert_eq!(
        Vec::from_iter(model.requests()[0].tools.iter().map(|tool| tool.name.clone())),
        ["a", "broken"]
    );
}

#[tokio::test(start_paused = true)]
async fn subscribers_see_exactly_the_journal_and_its_size_does_not_depend_on_the_pieces() {
    let mut sizes = Vec::new();
    for pieces in [10, 10_000] {
        let (piece, whole) = ("x".repeat(10_000 / pieces), "x".repeat(10_000));
        let rig =
            Puppet::new([Reply::Stream(vec![piece; pieces], say(&whole).into())]).rig(|agent| agent).await;
        let mut updates = rig.lane.subscribe(0).await.unwrap();
        assert_eq!(rig.ask("go").await.answer, Some(whole.clone()));
        let mut streamed = String::new();
        for event in rig.events().await {
            streamed += json!(event)["text"].as_str().filter(|text| *text != "go").unwrap_or_default();
            assert_eq!(updates.next().await.unwrap(), Update::Event(event));
        }
        assert_eq!(streamed, whole);
        assert!((3..8).contains(&rig.count("text_delta").await));
        sizes.push(rig.stored_bytes().await);
    }
    assert!(sizes[0].abs_diff(sizes[1]) < 200 && sizes[0] < 13_000, "{sizes:?}");
}

#[tokio::test(start_paused = true)]
async fn twice_the_turns_take_twice_the_bytes() {
    let mut sizes = Vec::new();
    for turns in [30, 60] {
        let rig = Puppet::new(busy_turns("a", turns))
            .rig(|agent| agent.with_bounds(Bounds::default().with_steps(99)))
            .await;
        assert_eq!(rig.ask("go").await.results.len(), turns);
        sizes.push(rig.stored_bytes().await);
    }
    assert!(sizes[1] * 10 <= sizes[0] * 21, "{sizes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_stored_response_is_not_requested_again_and_the_model_hears_what_is_unknown() {
    let model = Puppet::new([use_tools(&["a"]), use_tool("a", json!({}))]);
    let rig = model.rig(|agent| agent).await;
    let run = rig.begin("go", &["a"]).await;
    let rig = rig.crash_and_resume().await;
    assert_eq!(model.requests().len(), 2);
    assert!(model.last_seen()[2].contains("the external outcome is unknown"));
    let report = rig.report(run).await;
    assert_eq!((report.status, rig.starts("a")), (RunStatus::Waiting, 1));
    assert_eq!(report.results[1].repeats, Some(report.results[0].call));

    rig.relane.decide(report.results[0].call, Decision::new(Verdict::Succeeded, "ops")).await.unwrap();
    rig.relane.decide(report.results[1].call, Decision::new(Verdict::Deny, "ops")).await.unwrap();
    assert_eq!(rig.lane.wait(run).await.unwrap().status, RunStatus::Completed);
    assert!(model.last_seen()[5].contains("was resolved as succeeded by ops"), "{:?}", model.last_seen());
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_request_is_retried_and_counted_and_its_text_dropped() {
    let model = Puppet::new([Reply::Stream(vec!["half".into()], Reply::Hang.into()), say("whole")]);
    let rig = model.rig(|agent| agent).await;
    let run = rig.begin("go", &[]).await;
    let rig = rig.crash().await;
    assert_eq!(rig.lane.summary().await.unwrap().status, LaneStatus::Interrupted);
    rig.resume().await;
    assert_eq!(
        rig.trace(),
        ["[sample_discarded*, sample_started]", "[text_delta, response_stored, run_ended]"]
    );
    let report = rig.report(run).await;
    assert_eq!(
        (report.answer.as_deref(), report.discarded, report.usage),
        (Some("whole"), 1, Usage::new(10, 5))
    );
    assert_eq!(model.requests()[0], model.requests()[1]);
}

#[tokio::test(start_paused = true)]
async fn steering_enters_before_the_next_request_and_follow_ups_queue() {
    let model = Puppet::new([use_tools(&["a"]), say("first"), say("second")]);
    let rig = model.rig(|agent| agent).await;
    let run = rig.begin("go", &["a"]).await;
    let follow_up = rig.lane.send(Prompt::new("and then")).await.unwrap();
    for _ in 0..2 {
        assert_eq!(rig.lane.send(Prompt::new("in blue").steering().with_key("k")).await.unwrap(), run);
    }
    let rig = rig.crash_and_resume().await;
    assert_eq!(rig.report(follow_up).await.answer.as_deref(), Some("second"));
    assert_eq!(model.last_seen()[3..], ["user: in blue", "model: first", "user: and then"]);
    assert_ne!(rig.lane.send(Prompt::new("too late").steering()).await.unwrap(), run);
}

#[tokio::test(start_paused = true)]
async fn steering_during_the_last_response_is_answered_too() {
    let model = Puppet::new([Reply::Stream(vec!["a".into(); 4], say("aaaa").into())]);
    let rig = model.rig(|agent| agent).await;
    rig.begin("go", &[]).await;
    let report = rig.lane.ask(Prompt::new("wait").steering()).await.unwrap();
    assert_eq!((report.steps, report.answer.as_deref()), (2, Some("done")));
    assert_eq!(model.last_seen(), ["user: go", "model: aaaa", "user: wait"]);
}

#[tokio::test(start_paused = true)]
async fn odd_responses_leave_a_valid_transcript() {
    let call = |id: &str, args| Part::Call(ToolCall::new("a", args).with_id(id));
    let odd = [
        Part::text(" \n"),
        call("x", json!({"n": 1})),
        call("x", json!({"n": 2})),
        call("no good", json!("{\"cut")),
    ];
    let cut_off = Response::new([call("x", json!({"n": 3}))]).with_finish(Finish::Truncated);
    let model = Puppet::new([Response::new(odd), cut_off, Response::default()].map(Reply::Respond));
    let rig = model.rig(|agent| agent).await;
    let report = rig.ask("go").await;
    assert_eq!(outcomes(&report), ["ok", "ok", "not_run invalid_arguments", "not_run truncated"]);
    assert!(report.usage_estimated && report.usage.input_tokens > 0);
    assert_eq!(rig.ask("again").await.status, RunStatus::Completed);
    assert!(json!(model.requests()[3].messages)[1]["parts"][0]["id"] == "x");
}

#[tokio::test(start_paused = true)]
async fn a_submitted_batch_is_not_shown_to_the_model_and_terminate_needs_no_answer() {
    let model = Puppet::new([say("hello"), use_tools(&["last"])]);
    let rig = model
        .rig_with(
            |agent| agent,
            |relane, world| {
                relane.tool(world.tool_with("last", |_, _| async { Ok(Output::text("bye").terminating()) }))
            },
        )
        .await;
    rig.ask("one").await;
    rig.run(parallel(&["a"])).await;
    let report = rig.ask("two").await;
    assert_eq!((report.status, report.answer, report.terminate), (RunStatus::Completed, None, true));
    assert_eq!(model.last_seen(), ["user: one", "model: hello", "user: two"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_agent_is_missing_is_left_as_it_is() {
    let mut rig = Puppet::new([Reply::Hang]).rig(|agent| agent).await;
    let run = rig.begin("go", &[]).await;
    assert!(
        rig.lane
            .ask(Prompt::new("x").with_agent("defualt"))
            .await
            .unwrap_err()
            .to_string()
            .contains("did you mean")
    );
    rig.setup = Box::new(|relane, _| relane);
    let rig = rig.crash().await;
    assert_eq!(rig.lane.resume().await, Err(Rejection::NoModel.into()));
    assert!(rig.trace().is_empty());
    rig.lane.cancel().await.unwrap();
    assert_eq!(rig.report(run).await.status, RunStatus::Cancelled);
}

#[tokio::test(start_paused = true)]
async fn the_scripted_model_plays_by_marker_and_counts_words() {
    let script = r#"
        [[scenario]]
        marker = "[[tool]]"
        turns = [
            { events = [{ type = "text", text = "Looking." }, { type = "tool_use", name = "a", input = { n = 1 } }] },
            { events = [{ type = "text", text = "Found." }] },
        ]"#;
    let rig = Rig::new(move |relane, world| {
        relane.tool(world.tool("a")).model("default", toml::from_str::<Scripted>(script).unwrap())
    })
    .await;
    let report = rig.ask("ping").await;
    assert_eq!((report.answer.as_deref(), report.usage), (Some("I received: ping"), Usage::new(1, 3)));
    let report = rig.ask("now [[tool]]").await;
    assert_eq!((report.answer.as_deref(), &*report.results[0].text), (Some("Found."), r#"{"n":1}"#));
}

impl Lifecycle for World {
    fn on_start(&self, _: &RunInfo) {
        self.note("start");
    }
    fn on_done(&self, _: &RunInfo, _: &Ending) {
        self.note("done");
    }
    fn on_abort(&self, _: &RunInfo, _: &Ending) {
        self.note("abort");
    }
    fn on_error(&self, _: &RunInfo, _: &RunFailure) {
        self.note("error");
        panic!("a hook's panic stops nothing");
    }
}

#[tokio::test(start_paused = true)]
async fn hooks_spans_and_metrics_follow_the_runs() {
    let (recorder, log) = (
        metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder(),
        Arc::new(tempfile::NamedTempFile::new().unwrap()),
    );
    let _metrics = metrics::set_default_local_recorder(&recorder);
    let spans = tracing_subscriber::fmt().with_span_events(tracing_subscriber::fmt::format::FmtSpan::CLOSE);
    let _spans =
        tracing::subscriber::set_default(spans.with_writer(Arc::new(log.reopen().unwrap())).finish());
    // With one subscriber, tracing would ask whichever test's thread first reaches a span whether it is wanted.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let model =
        Puppet::new([use_tools(&["a"]), say("ok"), Reply::Fail(ModelError::terminal("no")), Reply::Hang]);
    let rig = model.rig_with(|agent| agent, |relane, world| relane.lifecycle(world.clone())).await;
    for prompt in ["one", "two", "three"] {
        rig.begin(prompt, &[]).await;
    }
    rig.lane.cancel().await.unwrap();
    let hooks: Vec<_> = rig.trace().into_iter().filter(|line| !line.contains(['[', ' '])).collect();
    assert_eq!(hooks, ["start", "done", "start", "error", "start", "abort"]);

    let log = std::fs::read_to_string(log.path()).unwrap();
    assert!(
        log.contains("}:batch:call{") && log.contains("}:sample{") && log.contains("run{lane=main"),
        "{log}"
    );
    let metrics = recorder.handle().render();
    for name in ["calls_total", "runs_total", "tokens_total", "commit_seconds", "sample_seconds"] {
        assert!(metrics.contains(&format!("relane_{name}")), "{name}");
    }
}
