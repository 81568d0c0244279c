//! `prune`, `compact` and `backup`.

use super::*;

const PRUNE: &str = "prune --older-than 1ms --json";

#[test]
fn pruning_keeps_unfinished_work_unknowns_context_and_keys() {
    let project = with_model("");
    let daemon = Daemon::start(&project);
    let unknown = daemon.submit("unknown", json!([gated("a")]));
    wait_until(|| project.noted("a") == 1);
    daemon.kill();
    let daemon = Daemon::start(&project);
    let call = text(&daemon.settled(&unknown)["results"][0]["call"]);
    let (waiting, _) = daemon.await_approval("waits", noting("b"));
    daemon.ask("chat", "hello");
    let long = json!([bash("echo c >> ledger; seq 50000")]);
    let submit = || daemon.post_once("key", "/v1/lanes/done/batches?yes=true", &long).unwrap().run();
    let done = submit();
    for lane in ["unknown", "chat", "done"] {
        daemon.run(lane, instant());
    }
    daemon.submit("waits", instant());
    let kept = || ["unknown", "waits", "chat"].map(|lane| daemon.events(lane));
    let (before, files) = (kept(), || project.path(".relane/output").read_dir().unwrap().count());
    assert_eq!(project.relane("prune --older-than 1h --json").json()["events"], 0);
    assert_eq!(files(), 1);

    assert_eq!(project.relane(PRUNE).json()["lanes_held_back"], 3);
    assert_eq!((kept(), files()), (before, 0));
    daemon.get(&done).refused(404, "not_found");
    assert_eq!((submit(), project.noted("c")), (done, 1));
    assert_eq!(daemon.settled(&waiting)["status"], "waiting");

    daemon.post(&format!("/v1/calls/{call}/resolve"), json!({"as": "failed"})).ok();
    project.relane(PRUNE).exits(0);
    daemon.get(&unknown).refused(404, "not_found");
}

#[test]
fn the_daemon_prunes_by_itself_and_a_key_lasts_only_for_its_time() {
    let project = Project::with_config("[retention]\nevents = \"1ms\"\nkeys = \"1ms\"");
    let daemon = Daemon::start(&project);
    let submit = || daemon.post_once("key", "/v1/lanes/main/batches", &instant()).unwrap().run();
    let first = submit();
    daemon.run("main", instant());
    wait_until(|| submit() != first);
}

#[test]
fn a_remote_prune_keeps_keys_for_the_daemons_time() {
    let project = Project::with_config("[retention]\nevents = \"1d\"\nkeys = \"1ms\"");
    let daemon = Daemon::start(&project);
    daemon.post_once("key", "/v1/lanes/main/batches", &instant()).unwrap().run();
    daemon.run("main", instant());
    assert_eq!(daemon.relane(PRUNE, "").json()["keys"], 1);
}

/// Several of the pages in which a store is copied.
fn fill(project: &Project, daemon: &Daemon) -> Value {
    project.write("big", "a long enough line of text\n".repeat(9000));
    daemon.run("big", json!(vec![json!({"tool": "read", "args": {"path": "big", "limit": 9000}}); 32]))
}

fn path_of(run: &Value) -> String {
    format!("/v1/lanes/{}/runs/{}", text(&run["lane"]), text(&run["run"]))
}

/// Gives the runs that were made meanwhile.
fn working_beside(daemon: &Client, upkeep: impl FnOnce() + Send) -> Vec<Value> {
    let mut runs = vec![daemon.run("busy", instant())];
    std::thread::scope(|threads| {
        let upkeep = threads.spawn(upkeep);
        while !upkeep.is_finished() {
            runs.push(daemon.run("busy", instant()));
        }
    });
    runs
}

/// Kills the daemon at a moment when `is_midway` holds. The command goes by URL, or it would take the work over.
fn kill_during(project: &Project, mut daemon: Daemon, command: &str, is_midway: impl Fn(&Client) -> bool) {
    let mut command = project.command(&format!("{command} --url {}", daemon.url));
    let running = Running::of(&mut command, "");
    wait_until(|| is_midway(&daemon));
    // Frozen first, so that the command is gone before the port is free.
    daemon.process.signal(rustix::process::Signal::STOP);
    running.kill();
}

/// Kills the daemon while `draft` exists. A copy is quick, so the daemon is frozen for each look, and one that has
/// been missed is made again.
fn kill_while_copying(project: &Project, mut daemon: Daemon, command: &str, draft: &str) {
    let command = format!("{command} --url {}", daemon.url);
    let mut running = Running::of(&mut project.command(&command), "");
    let stat = format!("/proc/{}/stat", daemon.process.child().id());
    wait_until(|| {
        daemon.process.signal(rustix::process::Signal::STOP);
        wait_until(|| std::fs::read_to_string(&stat).unwrap().contains(") T "));
        if project.path(draft).exists() {
            return true;
        }
        daemon.process.signal(rustix::process::Signal::CONT);
        if running.child().try_wait().unwrap().is_some() {
            let _ = std::fs::remove_dir_all(project.path("copy"));
            running = Running::of(&mut project.command(&command), "");
        }
        false
    });
    running.kill();
}

fn start_on(project: &Project, store: &str) -> Daemon {
    Daemon::start_with(project, |command| _ = command.env("RELANE_STORE", store))
}

#[test]
fn compaction_loses_nothing_beside_work_or_to_a_kill() {
    let project = Project::new();
    let daemon = Daemon::start(&project);
    let big = fill(&project, &daemon);
    kill_while_copying(&project, daemon, "compact", ".relane/compacting/commits");
    assert!(project.path(".relane/compacting").exists());

    let daemon = Daemon::start(&project);
    assert!(!project.path(".relane/compacting").exists());
    let runs = working_beside(&daemon, || _ = project.relane("compact").exits(0));
    daemon.kill();
    let daemon = Daemon::start(&project);
    for run in runs.iter().chain([&big]) {
        assert!(daemon.get(&path_of(run)).ok() == *run);
    }
}

#[test]
fn a_backup_appears_only_when_it_is_whole() {
    let project = Project::new();
    let daemon = Daemon::start(&project);
    let (big, backup) = (fill(&project, &daemon), format!("backup {}", project.path("copy").display()));
    kill_while_copying(&project, daemon, &backup, "copy.relane-partial/compacting/commits");
    assert!(!project.path("copy").exists());

    let daemon = Daemon::start(&project);
    let runs = working_beside(&daemon, || _ = project.relane(&backup).exits(0));
    project.relane(&backup).exits(2).says("exists");
    project.relane("backup .relane/sled/copy").exits(2).says("inside the store");
    assert!(!project.path("copy.relane-partial").exists() && !project.path("copy/token").exists());
    let original = daemon.events("busy");
    daemon.kill();
    let restored = start_on(&project, "copy");
    assert!([&big, &runs[0]].iter().all(|run| restored.get(&path_of(run)).ok() == **run));
    let mut copied = restored.events("busy");
    copied.pop_if(|event| event["type"] == "lane_held");
    assert!(original.starts_with(&copied));
}

#[test]
fn a_restored_backup_starts_nothing_until_each_lane_is_released_or_cancelled() {
    let project = Project::new();
    let daemon = Daemon::start(&project);
    let batch = |first, second| json!({"mode": "sequential", "calls": [gated(first), noting(second)]});
    let runs = [daemon.submit("kept", batch("a", "b")), daemon.submit("dropped", batch("c", "d"))];
    daemon.run("idle", instant());
    wait_until(|| project.read("ledger").lines().count() == 2);
    assert_eq!(project.relane("backup copy --json").json()["held_lanes"], 2);
    ["a", "c"].into_iter().for_each(|gate| project.write(gate, ""));
    assert!(runs.iter().all(|run| daemon.settled(run)["status"] == "completed"));
    daemon.kill();

    project.relane("resume --store copy").exits(3);
    let restored = start_on(&project, "copy");
    let queued = restored.submit("kept", instant());
    assert_eq!(restored.settled(&queued)["status"], "waiting");
    assert_eq!(each(&restored.paged("/v1/lanes", "lanes"), "status"), json!(["held", "idle", "held"]));
    assert_eq!(project.read("ledger").lines().count(), 4);

    assert_eq!(project.relane("cancel dropped --store copy --json").json()["status"], "cancelled");
    assert_eq!(restored.run("dropped", instant())["status"], "completed");
    assert_eq!(project.relane("release kept --store copy --json").json()["released"], true);
    assert_eq!(each(&restored.settled(&runs[0])["results"], "outcome"), json!(["unknown", "ok"]));
    assert_eq!(["a", "b", "c", "d"].map(|name| project.noted(name)), [1, 2, 1, 1]);
}

#[test]
fn pruning_leaves_whole_lanes_beside_work_and_after_a_kill() {
    let project = Project::new();
    let daemon = Daemon::start(&project);
    let lanes = Vec::from_iter((0..200).map(|lane| format!("{lane:03}")));
    let runs = Vec::from_iter(lanes.iter().map(|lane| daemon.submit(lane, instant())));
    runs.iter().for_each(|run| _ = daemon.settled(run));
    kill_during(&project, daemon, PRUNE, |daemon| daemon.get(&runs[0]).status == 404);

    let daemon = Daemon::start(&project);
    assert_eq!([&runs[0], &runs[199]].map(|run| daemon.get(run).status), [404, 200]);
    let prune = || _ = project.relane(PRUNE).exits(0);
    // A run may be pruned as soon as it has ended, so this work does not read its results.
    std::thread::scope(|threads| {
        threads.spawn(prune);
        (0..100).for_each(|_| _ = daemon.submit("000", instant()));
    });
    wait_until(|| daemon.get("/v1/lanes/000").ok()["status"] == "idle");
    assert_eq!(daemon.get("/v1/lanes/000").ok()["runs"], 101);
    for (lane, run) in lanes.iter().zip(&runs) {
        let events = daemon.events(lane);
        assert!(events[0]["seq"] != 1 && events[events.len() - 1]["type"] == "run_ended");
        daemon.get(run).refused(404, "not_found");
    }
}

#[test]
fn compactions_and_a_backup_at_once_take_turns() {
    let project = Project::new();
    let daemon = Daemon::start(&project);
    daemon.run("main", json!(vec![instant()[0].take(); 2000]));
    let running = ["compact", "compact", "backup b", "compact"]
        .map(|command| Running::of(&mut project.command(command), ""));
    running.into_iter().for_each(|running| drop(running.finish().exits(0)));
    project.relane("verify").exits(0);
}
