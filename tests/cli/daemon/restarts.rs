//! Starting and stopping.

use relane::storage::{Commit, SledStore, Store};
use rustix::process::Signal;

use super::*;

#[test]
fn a_restart_recovers_every_lane_unasked_and_logs_what_it_did() {
    let project = Project::with_config(
        r#"
        [tools.replayed]
        command = ["sh", "-c", "echo replayed >> ledger; sh gate open"]
        replay = "safe"
        [tools.probed]
        command = ["sh", "-c", "echo probed >> ledger; sh gate never"]
        probe = ["echo", '{"happened": true, "output": "found"}']
        [tools.held]
        command = ["sh", "-c", "echo held >> ledger; sh gate never"]
        on_unknown = "hold"
        [tools.unknown]
        command = ["sh", "-c", "echo unknown >> ledger; sh gate never"]"#,
    );
    let (daemon, lanes) = (Daemon::start(&project), ["held", "probed", "replayed", "unknown"]);
    let runs = lanes.map(|lane| daemon.submit(lane, json!([{"tool": lane}])));
    wait_until(|| project.read("ledger").lines().count() == 4);
    daemon.kill();

    let daemon = Daemon::start(&project);
    wait_until(|| daemon.logged("recovered a call").len() == 4 && project.noted("replayed") == 2);
    let mut logged = daemon.logged("recovered a call");
    logged.sort_by_key(|line| text(&line["lane"]));
    assert_eq!(each(&json!(logged), "action"), json!(lanes));
    assert_eq!(daemon.logged("restored the unfinished lanes")[0]["resumed"], 4);
    project.write("open", "");
    let results = json!(runs.map(|run| daemon.settled(&run)["results"][0].take()));
    assert_eq!(each(&results, "outcome"), json!([null, "ok", "ok", "unknown"]));
    assert_eq!(each(&results, "call"), each(&json!(logged), "call"));
    assert_eq!(lanes.map(|lane| project.noted(lane)), [1, 1, 2, 1]);

    let resolve = format!("/v1/calls/{}/resolve", text(&results[0]["call"]));
    daemon.post(&resolve, json!({"as": "succeeded", "output": "by hand"})).ok();
    wait_until(|| daemon.get("/v1/lanes/held").ok()["status"] == "idle");
}

#[test]
fn sigterm_refuses_new_work_lets_a_call_finish_and_leaves_the_rest_for_the_next_start() {
    let project = Project::new();
    let mut daemon = Daemon::start(&project);
    let first = daemon.submit("main", json!({"mode": "sequential", "calls": [gated("a"), noting("b")]}));
    let queued = daemon.submit("main", json!([noting("c")]));
    let reader = daemon.stream("/v1/lanes/main/events");
    wait_until(|| project.noted("a") == 1);

    daemon.process.signal(Signal::TERM);
    wait_until(|| daemon.get("/healthz").status == 503);
    daemon.post("/v1/lanes/other/batches", instant()).refused(503, "shutting_down");
    project.write("a", "");
    daemon.process.finish().exits(0);
    assert_eq!(project.read("ledger"), "a\n");
    assert!(reader.into_iter().any(|frame| frame.data["type"] == "call_finished"));

    let daemon = Daemon::start(&project);
    assert_eq!(each(&daemon.settled(&first)["results"], "outcome"), json!(["ok", "ok"]));
    assert_eq!(daemon.settled(&queued)["status"], "completed");
    assert_eq!(project.read("ledger"), "a\nb\nc\n");
    daemon.get("/v1/lanes/other").refused(404, "not_found");
}

#[test]
fn the_end_of_the_grace_or_a_second_signal_interrupts_a_call_but_cancels_no_run() {
    for (grace, second_signal) in [("10ms", false), ("1h", true)] {
        let project = Project::with_config(&format!("[serve]\ngrace = {grace:?}"));
        let mut daemon = Daemon::start(&project);
        let run = daemon.submit("main", json!({"mode": "sequential", "calls": [gated("a"), noting("b")]}));
        wait_until(|| project.noted("a") == 1);
        daemon.process.signal(Signal::TERM);
        if second_signal {
            wait_until(|| daemon.get("/healthz").status == 503);
            daemon.process.signal(Signal::INT);
        }
        daemon.process.finish().exits(0);

        let run = Daemon::start(&project).settled(&run);
        assert_eq!(run["status"], "completed");
        assert_eq!(each(&run["results"], "outcome"), json!(["unknown", "ok"]));
        assert_eq!(project.read("ledger"), "a\nb\n");
    }
}

#[test]
fn an_approval_asked_before_a_kill_is_answered_after_it() {
    let project = Project::new();
    let (run, call) = Daemon::start(&project).await_approval("main", noting("a"));

    let daemon = Daemon::start(&project);
    assert_eq!(each(&daemon.get("/v1/pending").ok()["pending"], "call"), json!([call]));
    assert_eq!(project.noted("a"), 0);
    daemon.post(&format!("/v1/calls/{call}/approve"), "").ok();
    assert_eq!(daemon.settled(&run)["results"][0]["outcome"], "ok");
    assert_eq!(project.noted("a"), 1);
}

#[test]
fn one_broken_lane_does_not_stop_the_others() {
    let project = Project::new();
    let daemon = Daemon::start(&project);
    let [_, _, (run, call)] = ["a", "broken", "c"].map(|lane| daemon.await_approval(lane, noting(lane)));
    daemon.kill();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = SledStore::open(project.path(".relane")).unwrap();
        let mut commit = Commit::new(store.acquire("broken").await.unwrap());
        commit.put(*b"Lbroken\0", *b"\x01nonsense");
        store.commit(commit).await.unwrap();
    });

    let daemon = Daemon::start(&project);
    assert_eq!(each(&json!(daemon.logged("a lane cannot go on")), "lane"), json!(["broken"]));
    assert_eq!(each(&daemon.paged("/v1/lanes", "lanes"), "status"), json!(["waiting", "damaged", "waiting"]));
    assert_eq!(each(&daemon.paged("/v1/pending", "pending"), "lane"), json!(["a", "c"]));
    daemon.post("/v1/lanes/broken/batches", instant()).refused(500, "damaged");
    project.relane("prune --older-than 1ms").exits(0);
    project.relane("backup copy").exits(0);
    daemon.get("/metrics").ok();
    daemon.post(&format!("/v1/calls/{call}/approve"), "").ok();
    assert_eq!(daemon.settled(&run)["status"], "completed");
    assert_eq!(project.read("ledger"), "c\n");
}

#[test]
fn a_run_from_another_folder_is_held_until_it_is_released() {
    let (project, other) = (Project::new(), Project::new());
    let store = project.path(".relane");
    let waiting =
        other.start(json!([noting("a")]), &format!("--store {}", store.display())).finish().exits(3);
    project.relane(&format!("approve {}", text(&waiting.each("call")[0]))).exits(0);

    let daemon = Daemon::start(&project);
    assert_eq!(daemon.get("/v1/lanes/main").ok()["status"], "held");
    daemon.post("/v1/lanes/main/release", "").ok();
    wait_until(|| project.noted("a") == 1);
}

#[test]
fn a_daemon_whose_store_has_failed_exits_even_with_nothing_to_commit() {
    let project = Project::new();
    let mut daemon = Daemon::start(&project);
    // The swap at the end of a compaction then fails.
    std::fs::remove_dir_all(project.path(".relane/sled")).unwrap();
    project.write(".relane/sled", "");
    project.relane("compact").exits(5);
    wait_until(|| daemon.process.child().try_wait().unwrap().is_some());
    daemon.process.finish().exits(5);
}
