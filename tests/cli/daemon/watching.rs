//! Metrics, logs and notices.

use super::*;

#[test]
fn metrics_count_outcomes_recoveries_commits_waiting_calls_and_bytes() {
    let project = Project::new();
    let daemon = Daemon::start(&project);
    let interrupted = daemon.submit("main", json!([gated("a")]));
    wait_until(|| project.noted("a") == 1);
    daemon.kill();
    let daemon = Daemon::start(&project);
    daemon.settled(&interrupted);
    daemon.run("main", json!([bash("true"), bash("true"), bash("false")]));
    let (run, call) = daemon.await_approval("main", noting("b"));
    let metric = |name: &str| -> f64 {
        let metrics = text(&daemon.get("/metrics").ok());
        metrics.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).expect(&metrics)
    };
    let calls = ["ok", "error", "unknown", "not_run"]
        .map(|it| metric(&format!("relane_calls_total{{outcome={it:?}}}")));
    assert_eq!(calls, [2.0, 1.0, 1.0, 0.0]);
    assert_eq!(metric(r#"relane_recoveries_total{action="unknown"}"#), 1.0);
    assert!(
        metric(r#"relane_commit_seconds_bucket{le="+Inf"}"#) >= 4.0 && metric("relane_store_bytes") > 0.0
    );
    let waiting = || metric(r#"relane_waiting_calls{needs="approval"}"#);
    assert_eq!(waiting(), 1.0);
    daemon.post(&format!("/v1/calls/{call}/deny"), "").ok();
    daemon.settled(&run);
    assert_eq!(waiting(), 0.0);
}

#[test]
fn the_log_is_json_up_to_the_reason_for_exiting() {
    let project = Project::with_config("[serve]\nlisten = \"nonsense\"");
    let log = project.relane("serve").exits(2).stderr;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let last = lines.last().unwrap();
    assert!(last["level"] == "ERROR" && last["timestamp"].is_string(), "{last}");
    assert!(text(&last["message"]).contains("cannot listen on nonsense"));
}

#[test]
fn a_notice_is_repeated_across_a_failure_and_a_kill_until_it_is_delivered() {
    let project =
        Project::with_config("[serve]\nnotify = [\"sh\", \"page\"]\nnotify_env = [\"PAGER_TOKEN\"]");
    let start =
        || Daemon::start_with(&project, |it| _ = it.env("PAGER_TOKEN", "p").env("RELANE_TOKEN", "hush"));
    project.write("page", "echo failed >> ledger; exit 1");
    let daemon = start();
    let (_, call) = daemon.await_approval("asks", noting("a"));
    wait_until(|| project.noted("failed") >= 2);
    assert_eq!(daemon.logged("the notify command failed, and will be run again")[0]["lane"], "asks");
    daemon.submit("crashes", json!([gated("b")]));
    wait_until(|| project.noted("b") == 1);
    daemon.kill();

    project.write("page", "echo hung >> ledger; sh gate never");
    let daemon = start();
    wait_until(|| project.noted("hung") >= 1);
    daemon.kill();

    project.write("page", "echo \"$PAGER_TOKEN$RELANE_TOKEN\" > seen; cat >> notices");
    let daemon = start();
    wait_until(|| project.read("notices").lines().count() >= 2);
    // A delivered notice that came again would come before this one.
    daemon.await_approval("later", noting("c"));
    wait_until(|| project.read("notices").contains("later"));
    let notices: Value = project.read("notices").lines().map(|line| line.parse::<Value>().unwrap()).collect();
    assert_eq!(each(&notices, "lane"), json!(["asks", "crashes", "later"]));
    assert_eq!(each(&notices, "needs"), json!(["approval", "resolution", "approval"]));
    assert!(notices[0]["call"] == call && notices[0]["tool"] == "bash" && project.read("seen") == "p\n");
}
