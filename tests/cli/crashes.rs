use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::project::*;

const THREE_TOOLS: &str = r#"
[tools.fast]
command = ["sh", "-c", "echo fast >> ledger; echo fast ok"]
[tools.charge]
command = ["sh", "-c", "echo charge >> ledger; echo contacting the bank; sh gate go; echo charged"]
[tools.read]
command = ["sh", "-c", "echo read >> ledger; echo reading; sh gate go; echo read ok"]
replay = "safe"
"#;

#[test]
fn a_killed_batch_keeps_one_call_replays_one_and_leaves_the_charge_unknown() {
    let project = Project::with_config(THREE_TOOLS);
    let batch = json!({"calls": [{"tool": "fast"}, {"tool": "charge", "id": "c"}, {"tool": "read"}]});
    let running = project.start(batch.clone(), "--yes --id order-1");
    project.wait_for_results(|results| {
        results[0]["outcome"] == "ok" && results[1]["text"] != "" && results[2]["text"] != ""
    });
    running.kill();
    assert_eq!(project.relane("lanes --json").exits(0).json()["status"], "interrupted");
    project.write("go", "");

    let resumed = project.relane("resume --json").exits(4);
    assert_eq!(["fast", "charge", "read"].map(|tool| project.noted(tool)), [1, 1, 2]);
    assert_eq!(
        (resumed.each("outcome"), resumed.each("attempts")),
        (json!(["ok", "unknown", "ok"]), json!([1, 1, 2]))
    );
    let charge = &resumed.json()["results"][1];
    assert_eq!(
        (&charge["id"], &charge["state"], &charge["reason"]),
        (&json!("c"), &json!("completed"), &json!("crash"))
    );
    assert!(charge["text"].as_str().unwrap().starts_with("contacting the bank\n[This call was interrupted"));

    assert_eq!(project.start(batch, "--id order-1").finish().exits(4).stdout, resumed.stdout);
    project.start(json!([{"tool": "fast"}]), "--id order-1").finish().exits(2).says("other content");
    assert_eq!(project.relane("resume --json").exits(0).stdout, "");
    let events = project.relane("events main --json").lines();
    assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq && event["at"].is_string()));
    assert!(events.iter().any(|event| event["type"] == "call_started" && event["recovery"] == true));
}

#[test]
fn every_descendant_is_dead_before_a_replay_however_it_hides() {
    let project = Project::with_config("[tools.deploy]\ncommand = ['sh', 'deploy.sh']\nreplay = 'safe'");
    project.write(
        "deploy.sh",
        r#"
        if [ "$RELANE_ATTEMPT" = 1 ]; then
            sh gate never & echo $! > plain
            setsid env -i /bin/sh gate never & echo $! > hidden
            echo started; sh gate never
        fi
        for name in plain hidden; do grep -qs '^State:.[^Z]' /proc/$(cat $name)/status && echo "$name lives"; done
        echo replayed
        "#,
    );
    let running = project.start(json!([{"tool": "deploy"}]), "--yes");
    project.wait_for_results(|results| results[0]["text"] == "started\n");
    running.kill();
    assert!(project.is_alive("plain") && project.is_alive("hidden"));

    assert_eq!(project.relane("resume --json").exits(0).each("text"), json!(["replayed\n"]));
}

#[test]
fn a_safe_tool_that_kills_relane_every_time_ends_after_five_attempts() {
    let project = Project::with_config(
        "[tools.poison]\ncommand = ['sh', '-c', 'echo poison >> ledger; kill -9 $PPID']\nreplay = 'safe'",
    );
    assert_eq!(project.run(json!([{"tool": "poison"}])).code, None);
    for _ in 0..4 {
        assert_eq!(project.relane("resume").code, None);
    }
    assert_eq!(project.relane("resume --json").exits(4).each("attempts"), json!([5]));
    assert_eq!(project.noted("poison"), 5);
}

#[test]
fn a_sleep_keeps_its_wake_time_across_a_kill() {
    let project = Project::new();
    let running = project.start(json!([{"tool": "sleep", "args": {"seconds": 3}}]), "");
    project.wait_for_results(|results| results[0]["memos"]["wake"].is_string());
    running.kill();
    let wake = project.relane("show main --json").json()["results"][0]["memos"]["wake"].take();

    let resumed = project.relane("resume --json").exits(0);
    assert_eq!(resumed.each("text"), json!([format!("slept until {}", wake.as_str().unwrap())]));
    assert_eq!(resumed.each("attempts"), json!([2]));
}

#[test]
fn kills_at_any_moment_apply_each_edit_once_and_no_unsafe_call_twice() {
    const STEPS: usize = 25;
    let project = Project::new();
    project.write("list.txt", "END");
    let step = |n| {
        [
            json!({"tool": "edit", "args": {"path": "list.txt", "old": "END", "new": format!("{n} END")}}),
            bash(&format!("echo {n} >> ledger")),
        ]
    };
    let batch = json!({"mode": "sequential", "calls": (0..STEPS).flat_map(step).collect::<Vec<Value>>()});
    let mut rng = fastrand::Rng::with_seed(7);
    for kill in 0..20 {
        let before = project.read("list.txt");
        let mut running = project.start(batch.clone(), "--yes --id list");
        // The first kills land in the store's creation and opening, and the others among the calls.
        if kill >= 6 {
            wait_until(|| {
                project.read("list.txt") != before || running.child().try_wait().unwrap().is_some()
            });
        }
        std::thread::sleep(Duration::from_micros(rng.u64(..if kill >= 6 { 15_000 } else { 400_000 })));
        running.kill();
        assert!(project.read("list.txt").ends_with("END"), "a kill left half a file");
    }

    let outcomes = project.start(batch, "--yes --id list").finish().each("outcome");
    assert_eq!(project.read("list.txt"), (0..STEPS).map(|n| format!("{n} ")).collect::<String>() + "END");
    for n in 0..STEPS {
        let (edit, append, lines) = (&outcomes[2 * n], &outcomes[2 * n + 1], project.noted(&n.to_string()));
        assert!(
            edit == "ok" && ((append == "ok" && lines == 1) || (append == "unknown" && lines <= 1)),
            "{n}: {outcomes}"
        );
    }
    assert!(
        std::fs::read_dir(project.path("")).unwrap().all(|entry| !entry
            .unwrap()
            .file_name()
            .to_string_lossy()
            .ends_with(".tmp"))
    );
}

#[test]
fn ctrl_c_cancels_and_sigterm_leaves_the_run_to_be_resumed() {
    let batch = json!({"mode": "sequential", "calls": [bash("echo $$ > pid; echo working; sh gate go"), bash("echo next >> ledger")]});
    let signalled = |signal| {
        let project = Project::new();
        let mut running = project.start(batch.clone(), "--yes");
        project.wait_for_results(|results| results[0]["text"] == "working\n");
        running.signal(signal);
        (project, running)
    };

    let (project, running) = signalled(Signal::INT);
    let cancelled = running.finish().exits(4);
    assert_eq!(
        (&cancelled.json()["status"], cancelled.each("outcome")),
        (&json!("cancelled"), json!(["unknown", "not_run"]))
    );
    assert!(!project.is_alive("pid"));

    let (project, running) = signalled(Signal::TERM);
    running.finish().exits(143);
    assert!(!project.is_alive("pid") && project.noted("next") == 0);
    let resumed = project.relane("resume --json").exits(4);
    assert_eq!(
        (resumed.each("outcome"), resumed.each("reason")),
        (json!(["unknown", "ok"]), json!(["shutdown", null]))
    );
}

#[test]
fn a_new_run_first_finishes_the_interrupted_one_and_says_what_it_left() {
    let project = Project::new();
    assert_eq!(project.run(json!([bash("kill -9 $PPID")])).code, None);
    project.run(json!([bash("true")])).exits(0).says("goes first").says("may or may not have taken effect");
}

#[test]
fn a_store_that_lost_commits_runs_nothing() {
    let project = Project::new();
    project.run(json!([bash("echo once >> ledger")])).exits(0);
    project.write(".relane/sled/db", "");
    project.write(".relane/commits", "");
    project.run(json!([bash("echo once >> ledger")])).exits(5).says("the store is damaged");
    assert_eq!(project.noted("once"), 1);
}

#[test]
fn a_run_is_not_continued_from_another_folder_by_accident() {
    let project = Project::with_config("[tools.mine]\ncommand = ['touch', 'ran']");
    project.write("elsewhere/file", "");
    project.run(json!({"mode": "sequential", "calls": [bash("kill -9 $PPID"), {"tool": "mine"}]}));
    let from_elsewhere = |arguments| {
        Running::of(project.command(arguments).current_dir(project.path("elsewhere")), "").finish()
    };

    from_elsewhere("resume --store ../.relane").exits(2).says("pass --config");
    from_elsewhere("resume --store ../.relane --config ../relane.toml").exits(4);
    assert!(project.path("ran").exists());
}
