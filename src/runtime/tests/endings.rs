//! Cancel, stop, bounds, and a model's failures.

use std::time::Duration;

use super::puppet::*;
use super::rig::*;
use crate::model::*;
use crate::*;

#[tokio::test(start_paused = true)]
async fn a_cancel_acts_at_any_point_and_the_next_prompt_works() {
    let streaming = Reply::Stream(vec!["so ".into(), "far".into()], Reply::Hang.into());
    let three = || use_tools(&["a", "b", "safe"]);
    let waiting = Reply::Fail(ModelError::retry_after("later", Duration::from_secs(7200)));
    let points: [(Reply, &[&str], Approval); 7] = [
        (Reply::Hang, &[], Approval::Never),
        (streaming, &[], Approval::Never),
        (waiting, &[], Approval::Never),
        (three(), &[], Approval::Always),
        (three(), &["a", "b", "safe"], Approval::Never),
        (three(), &["a", "b"], Approval::Never),
        (three(), &["b"], Approval::Never),
    ];
    for (reply, closed, approval) in points {
        let model = Puppet::new([reply]);
        let rig = model.rig_with(|agent| agent, move |relane, _| relane.approval(approval)).await;
        let run = rig.begin("go", closed).await;
        rig.lane.send(Prompt::new("meant for that run").steering()).await.unwrap();
        assert_eq!(rig.lane.cancel().await.unwrap(), Some(run));
        settle().await;
        assert_eq!(rig.seen().last().unwrap(), "run_ended");
        let rig = rig.crash_and_resume().await;
        let report = rig.report(run).await;
        assert_eq!(
            (report.status, report.bound, report.answer, model.requests().len()),
            (RunStatus::Cancelled, None, None, 1)
        );
        assert_eq!(rig.ask("next").await.answer.as_deref(), Some("done"));
        assert!(model.last_seen().iter().nth_back(1).unwrap().contains("The run was cancelled"));
        assert!(
            !model.last_seen().concat().contains("meant for")
                && !model.last_seen().concat().contains("so far")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_cancelled_before_its_first_request_asks_nothing() {
    let model = Puppet::new([use_tools(&["a"])]);
    let rig = model.rig(|agent| agent).await;
    let (first, second) = (rig.begin("one", &["a"]).await, rig.begin("two", &[]).await);
    assert!(rig.lane.cancel_run(second).await.unwrap());
    rig.open_gate("a").await;
    assert_eq!(
        (rig.report(first).await.status, rig.report(second).await.status),
        (RunStatus::Completed, RunStatus::Cancelled)
    );
    assert!(!model.last_seen().concat().contains("two"));
}

#[tokio::test(start_paused = true)]
async fn a_stop_after_a_tool_round_keeps_its_work_and_is_no_failure() {
    let model = Puppet::new([use_tools(&["a"])]);
    let rig = model.rig(|agent| agent).await;
    let run = rig.begin("go", &["a"]).await;
    assert_eq!(rig.lane.stop().await.unwrap(), Some(run));
    rig.open_gate("a").await;
    let report = rig.report(run).await;
    assert_eq!(outcomes(&report), ["ok"]);
    assert_eq!(
        (report.status, report.failure, report.bound, model.requests().len()),
        (RunStatus::Stopped, None, None, 1)
    );
    rig.ask("go on").await;
    assert_eq!(model.last_seen(), ["user: go", "model: call a", "tool: {}", "user: go on"]);
}

#[tokio::test(start_paused = true)]
async fn each_bound_ends_the_run_with_its_value() {
    let none = Bounds::default();
    for (bounds, bound, starts) in [
        (none, Bound::Steps(32), 32),
        (none.with_steps(2), Bound::Steps(2), 2),
        (none.with_tokens(31), Bound::Tokens(31), 3),
        (none.with_tool_calls(0), Bound::ToolCalls(0), 0),
        (none.with_deadline(Duration::ZERO), Bound::Deadline(0), 0),
    ] {
        let rig = Puppet::new(busy_turns("a", 40)).rig(|agent| agent).await;
        let report = rig.lane.ask(Prompt::new("go").with_bounds(bounds)).await.unwrap();
        assert_eq!((report.status, report.bound, rig.starts("a")), (RunStatus::Bounded, Some(bound), starts));
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_would_exceed_the_bound_does_not_start() {
    let model = Puppet::new([use_tools(&["safe"]), use_tools(&["a", "b"])]);
    let rig = model.rig(|agent| agent.with_bounds(Bounds::default().with_tool_calls(2))).await;
    assert_eq!(outcomes(&rig.ask("go").await), ["ok", "not_run bound", "not_run bound"]);
    assert_eq!(rig.ask("again").await.status, RunStatus::Completed);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_survives_a_restart_and_cuts_calls_and_requests_short() {
    for (reply, expected) in [(use_tools(&["safe"]), vec!["error bound"]), (Reply::Hang, vec![])] {
        let rig = Puppet::new([reply, Reply::Hang])
            .rig(|agent| agent.with_bounds(Bounds::default().with_deadline(Duration::from_secs(100))))
            .await;
        let run = rig.begin("go", &["safe"]).await;
        tokio::time::sleep(Duration::from_secs(70)).await;
        let rig = rig.crash_and_resume().await;
        let report = rig.lane.wait(run).await.unwrap();
        assert_eq!(outcomes(&report), expected);
        assert_eq!(
            (report.bound, report.ended_at.unwrap().since(report.submitted_at).as_secs()),
            (Some(Bound::Deadline(100_000)), 100)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_and_then_fail_as_retryable() {
    let model = Puppet::new(vec![Reply::Fail(ModelError::retryable("overloaded")); 9]);
    let rig = model.rig(|agent| agent.with_retries(3)).await;
    assert_eq!(failure(&rig.ask("go").await), "retryable model");
    let pause = |event: &Event| match event.kind {
        EventKind::SampleDiscarded { retry_at, .. } => Some(retry_at?.since(event.at).as_secs()),
        _ => None,
    };
    assert_eq!(Vec::from_iter(rig.events().await.iter().filter_map(pause)), [1, 2, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_is_stored_and_visible() {
    let model = Puppet::new([Reply::Fail(ModelError::retry_after("slow down", Duration::from_secs(7200)))]);
    let rig = model.rig(|agent| agent).await;
    let run = rig.begin("go", &[]).await;
    tokio::time::sleep(Duration::from_secs(7000)).await;
    let rig = rig.crash_and_resume().await;
    assert!(rig.report(run).await.retry_at.is_some() && model.requests().len() == 1);
    let report = rig.lane.wait(run).await.unwrap();
    assert_eq!(
        (report.status, report.ended_at.unwrap().since(report.submitted_at).as_secs()),
        (RunStatus::Completed, 7200)
    );
}

#[tokio::test(start_paused = true)]
async fn a_fallback_takes_over_for_the_rest_of_the_run() {
    let (first, spare) =
        (Puppet::new([Reply::Fail(ModelError::terminal("no credit"))]), Puppet::new([use_tools(&["a"])]));
    let registered = spare.clone();
    let rig = first
        .rig_with(
            |agent| agent.with_fallback("spare"),
            move |relane, _| relane.model("spare", registered.clone()),
        )
        .await;
    assert_eq!(rig.ask("go").await.status, RunStatus::Completed);
    assert_eq!((first.requests().len(), spare.requests().len()), (1, 2));
    rig.ask("again").await;
    assert_eq!((first.requests().len(), spare.requests().len()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn failures_are_typed() {
    let ended = |finish| Reply::Respond(Response::new([Part::text("half")]).with_finish(finish));
    for (reply, expected) in [
        (Reply::Fail(ModelError::terminal("bad key")), "terminal model"),
        (Reply::Stream(vec!["other".into()], say("text").into()), "terminal model"),
        (ended(Finish::Truncated), "degraded truncated"),
        (ended(Finish::Refused), "terminal refusal"),
    ] {
        let rig = Puppet::new([reply]).rig(|agent| agent).await;
        assert_eq!(failure(&rig.ask("go").await), expected);
        assert_eq!(rig.ask("again").await.status, RunStatus::Completed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_the_provider_refuses_is_left_out() {
    let model = Puppet::new([Reply::Fail(ModelError::tool_refused("bad schema", "b"))]);
    assert_eq!(model.rig(|agent| agent).await.ask("go").await.status, RunStatus::Completed);
    assert_eq!(Vec::from_iter(model.requests().iter().map(|request| request.tools.len())), [4, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_keeps_killing_the_process_ends() {
    for replies in [vec![Reply::Hang; 9], busy_turns("a", 9).collect()] {
        let mut rig = Puppet::new(replies).rig(|agent| agent).await;
        let run = rig.begin("go", &["a"]).await;
        for _ in 0..5 {
            assert_eq!(rig.report(run).await.status, RunStatus::Running);
            rig = rig.crash_and_resume().await;
        }
        assert_eq!(failure(&rig.report(run).await), "terminal crashes");
    }
}
