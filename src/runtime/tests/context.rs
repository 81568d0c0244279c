//! Keeping requests within the model's window.

use crate::agent::*;

use serde_json::json;

use super::puppet::*;
use super::rig::*;
use crate::model::*;
use crate::*;

/// Its result has that many bytes, or is a picture.
fn with_big(relane: Builder, world: &World) -> Builder {
    relane.tool(world.tool_with("big", |_, call| async move {
        Ok(match call.args()["bytes"].as_u64() {
            Some(bytes) => Output::text(format!("head{}tail", "é".repeat(bytes as usize / 2))),
            None => Output {
                content: vec![Content::Image { media_type: "image/png".into(), data: "AAAA".into() }],
                ..Output::default()
            },
        })
    }))
}

fn big_turns(turns: usize) -> impl Iterator<Item = Reply> {
    (0..turns).map(|turn| use_tool("big", json!({"bytes": 1000 + turn})))
}

fn tokens(request: &Request) -> u64 {
    request.messages.iter().map(Message::estimated_tokens).sum()
}

#[tokio::test(start_paused = true)]
async fn a_message_count_keeps_the_system_prompt_the_task_and_the_history() {
    let model = Puppet::new(busy_turns("a", 12));
    let rig = model.rig(|agent| agent.with_system("Rules.").with_compaction(KeepMessages::new(7))).await;
    assert_eq!(rig.ask("the task").await.results.len(), 12);
    assert!(
        model.requests().iter().all(|request| request.messages.len() <= 7 && &*request.system == "Rules.")
    );
    assert!(model.last_seen()[0].ends_with("the task"));
    assert_eq!((rig.count("response_stored").await, rig.count("context_set").await), (13, 1));
}

#[tokio::test(start_paused = true)]
async fn a_token_threshold_drops_the_oldest_turns() {
    let model = Puppet::new(big_turns(12));
    let rig = model.rig_with(|agent| agent.with_compaction(KeepTokens::new(1200)), with_big).await;
    assert_eq!(rig.ask("go").await.status, RunStatus::Completed);
    assert!(model.requests().iter().all(|request| tokens(request) <= 1200));
    assert!((2..6).contains(&rig.count("compacted").await));
}

#[tokio::test(start_paused = true)]
async fn pruning_replaces_old_results_and_images_and_keeps_the_calls() {
    let model = Puppet::new([use_tool("big", json!({}))].into_iter().chain(big_turns(6)));
    let rig = model.rig_with(|agent| agent.with_compaction(PruneResults::new(1800)), with_big).await;
    rig.ask("go").await;
    let seen = model.last_seen();
    assert_eq!((seen.len(), seen[0].as_str()), (15, "user: go"));
    assert!(seen[2].contains("old result is left out") && seen[14].ends_with("tail"));
    assert!(!json!(model.requests().last()).to_string().contains("image/png"));
}

#[tokio::test(start_paused = true)]
async fn a_summary_stands_in_for_what_is_dropped_and_is_paid_for() {
    let model = Puppet::new(big_turns(4).chain([say("They read files.")]));
    let rig = model.rig_with(|agent| agent.with_compaction(Summarize::new(1000)), with_big).await;
    assert_eq!(rig.ask("go").await.usage, Usage::new(60, 30));
    assert!(lines(&model.requests()[4])[0].contains("Agent calls big"));
    assert!(model.last_seen()[0].contains("They read files."));
}

#[tokio::test(start_paused = true)]
async fn a_restored_lane_reads_nothing_before_its_boundary() {
    let model = Puppet::new(busy_turns("a", 12));
    let rig = model.rig(|agent| agent.with_compaction(KeepMessages::new(6))).await;
    rig.ask("go").await;
    let (journal, lane) = (&rig.relane.shared().journal, crate::record::LaneName::new("main").unwrap());
    let from = journal.load(&lane).await.unwrap().state.context_from.unwrap();
    assert!(from > rig.events().await.len() as u64 * 2 / 3);
    assert_eq!(journal.transcript(&lane, Some(from)).await, journal.transcript(&lane, Some(1)).await);
}

#[tokio::test(start_paused = true)]
async fn results_are_cut_to_fit_and_the_model_can_read_the_rest() {
    let calls = [100, 50_000, 60_000].map(|bytes| Part::Call(ToolCall::new("big", json!({"bytes": bytes}))));
    let mut model = Puppet::new([Reply::Respond(Response::new(calls))]);
    model.window = Some(8000);
    let rig = model.rig_with(|agent| agent, with_big).await;
    let report = rig.ask("go").await;
    assert_eq!(report.results[2].text.len(), 60_008);
    let (request, seen) = (model.requests().pop().unwrap(), model.last_seen().pop().unwrap());
    assert!(
        tokens(&request) < 2300
            && seen.matches("tail").count() == 3
            && seen.matches("call read_result").count() == 2
    );
    assert!(request.tools.iter().any(|tool| tool.name == "read_result"));

    let reader =
        Puppet::new([use_tool("read_result", json!({"call": report.results[1].call, "offset": 50_001}))]);
    let rig = Rig::open(
        rig.world.clone(),
        rig.store.after_kill(),
        Box::new(move |relane, _| relane.model("default", reader.clone())),
    )
    .await;
    assert_eq!(rig.ask("and the end?").await.results[0].text, "éétail");
}

#[tokio::test(start_paused = true)]
async fn a_request_over_nine_tenths_of_the_window_is_compacted_or_else_fails_or_goes_on() {
    let mut model = Puppet::new(big_turns(12));
    model.window = Some(2000);
    let rig = model.rig_with(|agent| agent, with_big).await;
    assert_eq!(rig.ask("go").await.status, RunStatus::Completed);
    assert!(model.requests().iter().all(|request| tokens(request) <= 1800));
    let (before, long) = (rig.count("compacted").await, "word ".repeat(2000));
    assert_eq!(failure(&rig.ask(&long).await), "terminal context_overflow");
    assert_eq!(rig.count("compacted").await, before);
    assert_eq!(rig.ask("shorter").await.status, RunStatus::Completed);
    assert_eq!(model.rig(Agent::continuing_on_overflow).await.ask(&long).await.status, RunStatus::Completed);
}

#[tokio::test(start_paused = true)]
async fn an_overflow_that_the_provider_reports_is_compacted_and_retried_once() {
    for (overflows, expected) in [(1, "no failure: completed"), (2, "terminal context_overflow")] {
        let overflows = vec![Reply::Fail(ModelError::context_overflow("too long")); overflows];
        let model = Puppet::new(big_turns(4).chain(overflows));
        assert_eq!(failure(&model.rig_with(|agent| agent, with_big).await.ask("go").await), expected);
        let requests = model.requests();
        assert!(requests.len() == 6 && tokens(&requests[5]) * 3 < tokens(&requests[4]) * 2);
    }
}

#[tokio::test(start_paused = true)]
async fn each_request_extends_the_last_until_a_change_drops_signed_reasoning() {
    let opaque = |data: &str| Opaque::new("p", json!(data));
    let parts = [
        Part::Opaque(opaque("signed").signed()),
        Part::Opaque(opaque("plain")),
        Part::Call(ToolCall::new("safe", json!({}))),
    ];
    let model = Puppet::new([Reply::Respond(Response::new(parts))]);
    let rig = model.rig(|agent| agent).await;
    rig.begin("go", &["safe"]).await;
    let mut rig = rig.crash_and_resume().await;
    rig.open_gate("safe").await;
    rig.ask("more").await;
    for pair in model.requests().windows(2) {
        assert!(pair[1].messages.starts_with(&pair[0].messages) && pair[0].tools == pair[1].tools);
    }
    assert_eq!(model.last_seen()[1], r#"model: opaque "signed", opaque "plain", call safe"#);

    let same = model.clone();
    rig.setup = Box::new(move |relane, _| relane.model("default", same.clone()));
    rig.crash().await.ask("with no tools").await;
    assert_eq!(model.last_seen()[1], r#"model: opaque "plain", call safe"#);
}

struct Idle;

#[async_trait]
impl Compaction for Idle {
    fn trigger(&self) -> Trigger {
        Trigger::Overflow
    }

    async fn compact(&self, _: History) -> Result<Cut, ModelError> {
        Ok(Cut::default().with_summary("", Usage::new(100, 0)))
    }
}

#[tokio::test(start_paused = true)]
async fn one_forced_compaction_that_does_not_help_fails_the_run_and_is_paid_for() {
    let mut model = Puppet::new(big_turns(12));
    model.window = Some(2000);
    let report = model.rig_with(|agent| agent.with_compaction(Idle), with_big).await.ask("go").await;
    assert_eq!(
        (failure(&report).as_str(), report.usage.input_tokens),
        ("terminal context_overflow", u64::from(report.steps) * 10 + 100)
    );
}

#[tokio::test(start_paused = true)]
async fn a_picture_that_the_provider_refuses_is_not_sent_again() {
    let model =
        Puppet::new([use_tool("big", json!({})), Reply::Fail(ModelError::image_refused("not a PNG"))]);
    assert_eq!(model.rig_with(|agent| agent, with_big).await.ask("go").await.status, RunStatus::Completed);
    assert!(model.last_seen()[2].contains("A picture is left out"));
}

#[tokio::test(start_paused = true)]
async fn ever_smaller_requests_are_tried_only_while_they_are_larger_than_one_that_was_accepted() {
    let refusal = || Reply::Fail(ModelError::refused("no"));
    let model = Puppet::new(big_turns(8).chain([refusal(), refusal()]));
    let rig = model.rig_with(|agent| agent, with_big).await;
    assert_eq!(failure(&rig.ask("go").await), "terminal model");
    assert_eq!((model.requests().len(), rig.count("compacted").await), (10, 0));

    // After that failure, no size is known to work.
    let next = Puppet::new([refusal(), refusal(), Reply::Stream(vec!["do".into()], Box::new(say("done")))]);
    let (mut rig, same) = (rig, next.clone());
    rig.setup = Box::new(move |relane, _| relane.model("default", same.clone()));
    let rig = rig.crash().await;
    let report = rig.ask("again").await;
    let sizes = Vec::from_iter(next.requests().iter().map(tokens));
    assert!(sizes[0] > sizes[1] && sizes[1] > sizes[2], "{sizes:?}");
    assert_eq!(
        (report.answer.as_deref(), report.discarded, rig.count("compacted").await),
        (Some("done"), 1, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_refused_request_that_is_smaller_than_an_accepted_one_is_not_tried_again() {
    let model = Puppet::new(big_turns(4).chain([Reply::Fail(ModelError::refused("no"))]));
    let rig = model.rig_with(|agent| agent.with_compaction(KeepMessages::new(8)), with_big).await;
    assert_eq!((failure(&rig.ask("go").await).as_str(), model.requests().len()), ("terminal model", 5));
}

#[tokio::test(start_paused = true)]
async fn a_summary_for_a_trial_is_paid_for_even_if_the_run_is_cancelled() {
    let model =
        Puppet::new(big_turns(4).chain([Reply::Fail(ModelError::refused("no")), say("Sum."), Reply::Hang]));
    let rig = model.rig_with(|agent| agent.with_compaction(Summarize::new(1_000_000)), with_big).await;
    let run = rig.begin("go", &[]).await;
    rig.lane.cancel().await.unwrap();
    assert_eq!(rig.lane.wait(run).await.unwrap().usage, Usage::new(50, 25));
    rig.ask("again").await;
    assert_eq!(model.last_seen()[0], "user: go");
}

#[tokio::test(start_paused = true)]
async fn an_overflow_that_compaction_does_not_mend_is_tried_without_the_pictures() {
    let too_large = || Reply::Fail(ModelError::context_overflow("413"));
    let model = Puppet::new([use_tool("big", json!({})), too_large(), too_large()]);
    assert_eq!(model.rig_with(|agent| agent, with_big).await.ask("go").await.status, RunStatus::Completed);
    assert!(model.last_seen()[2].contains("A picture is left out"));
}
