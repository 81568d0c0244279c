//! Programs that outlive relane.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use super::*;

const DEPLOY: &str =
    "echo $$ > pid; echo $PPID > supervisor; echo start >> ledger; echo one; sh gate go; echo two; exit 3";

fn detaching(config: &str) -> Project {
    Project::with_config(&format!("detach = true\n{config}"))
}

/// Kills relane once the program has noted its start.
fn crash_during(project: &Project, call: Value) {
    let running = project.start(json!([call]), "--yes");
    wait_until(|| project.noted("start") == 1);
    running.kill();
}

fn kill_supervisor(project: &Project) {
    kill_process(Pid::from_raw(project.read("supervisor").trim().parse().unwrap()).unwrap(), Signal::KILL)
        .unwrap();
    wait_until(|| !project.is_alive("supervisor"));
}

/// Leaves the store as a crash between the intent and the supervisor's claim does.
fn crash_before_the_claim(project: &Project) {
    crash_during(project, bash(DEPLOY));
    project.write("go", "");
    wait_until(|| !project.is_alive("supervisor"));
    project.write(&format!(".relane/attempts/{}", attempt_files(project)[0]), "");
    project.write("ledger", "");
}

#[test]
fn a_call_keeps_its_exit_status_and_each_line_through_any_restart() {
    for (signal, ends_meanwhile) in [(Signal::KILL, false), (Signal::KILL, true), (Signal::TERM, false)] {
        // The test would time out if the daemon waited for the call.
        let project = detaching("[serve]\ngrace = '1h'");
        let mut daemon = Daemon::start(&project);
        let run = daemon.submit("main", json!([bash(DEPLOY)]));
        wait_until(|| project.noted("start") == 1);
        daemon.process.signal(signal);
        daemon.process.finish();
        assert!(project.is_alive("pid"));
        if ends_meanwhile {
            project.write("go", "");
            wait_until(|| !project.is_alive("supervisor"));
        }
        assert_eq!(project.relane("resume --dry-run --json").json()["action"], "attach");

        let daemon = Daemon::start(&project);
        if !ends_meanwhile {
            wait_until(|| daemon.get(&run).ok()["results"][0]["text"] == "one\n");
            assert!(project.relane("show main").stdout.contains("effect_pending, detached"));
            project.write("go", "");
        }

        let result = result(&daemon, &run);
        assert_eq!((&result["text"], &result["attempts"]), (&json!("one\ntwo\n[exit status 3]"), &json!(1)));
        assert_eq!(project.noted("start"), 1);
        assert!(project.relane("replay main").stdout.contains("bash is attached"));
        wait_until(|| attempt_files(&project).is_empty());
        project.relane("verify").exits(0);
    }
}

#[test]
fn a_tool_may_differ_from_the_general_setting() {
    let tool = |detach| format!("[tools.t]\ncommand = ['sh', '-c', '{DEPLOY}']\ndetach = {detach}");
    for (config, outcome) in [(format!("detach = true\n{}", tool(false)), "unknown"), (tool(true), "error")] {
        let project = Project::with_config(&config);
        crash_during(&project, json!({"tool": "t"}));
        project.write("go", "");
        assert_eq!(project.relane("resume --json").each("outcome"), json!([outcome]));
    }
}

#[test]
fn the_supervisor_enforces_the_timeout_while_relane_is_away() {
    let project = detaching("");
    let command = format!("setsid sh gate never & echo $! > escaped; {DEPLOY}");
    crash_during(&project, json!({"tool": "bash", "args": {"command": command, "timeout": 2}}));

    wait_until(|| ["pid", "escaped", "supervisor"].iter().all(|file| !project.is_alive(file)));

    let ran = project.relane("resume --json").exits(4);
    assert_eq!(ran.each("reason"), json!(["timeout"]));
    assert!(text(&ran.each("text")[0]).starts_with("one\n"));
}

#[test]
fn the_supervisor_bounds_its_file_and_keeps_the_head_and_the_tail() {
    let project = detaching("");
    let flood = "echo $PPID > supervisor; echo start >> ledger; sh gate go; echo head; yes | head -c 80000000; echo tail";
    crash_during(&project, bash(flood));
    project.write("go", "");
    wait_until(|| !project.is_alive("supervisor"));
    let file = project.path(".relane/attempts").join(&attempt_files(&project)[0]);
    assert!(fs::metadata(file).unwrap().len() < 65 << 20);

    let printed = text(&project.relane("resume --json").exits(0).each("text")[0]);

    assert!(printed.starts_with("head\ny\n") && printed.ends_with("y\ntail\n"));
    assert!(printed.contains(&format!("[{} bytes left out; the first 64 MiB", 80_000_010 - 65_536)));
}

#[test]
fn an_intent_that_nothing_has_claimed_is_started_once_or_withdrawn() {
    let project = detaching("");
    crash_before_the_claim(&project);
    let ran = project.relane("resume --json");
    assert_eq!((ran.each("attempts"), ran.each("outcome")), (json!([1]), json!(["error"])));
    assert_eq!(project.noted("start"), 1);

    let project = detaching("");
    crash_before_the_claim(&project);
    assert_eq!(project.relane("cancel main --json").each("outcome"), json!(["not_run"]));
    assert_eq!(project.noted("start"), 0);
}

#[test]
fn a_missing_file_does_not_prove_that_the_program_never_started() {
    let project = detaching("");
    crash_during(&project, bash(DEPLOY));
    fs::remove_dir_all(project.path(".relane/attempts")).unwrap();

    project.relane("resume").exits(4);

    assert!(project.noted("start") == 1 && !project.is_alive("pid"));
}

#[test]
fn without_its_supervisor_a_program_is_swept_and_then_recovered_as_usual() {
    for (replay, outcome, starts) in [("never", "unknown", 1), ("safe", "ok", 2)] {
        let script = format!("[ $RELANE_ATTEMPT = 2 ] && echo start >> ledger && exit; {DEPLOY}");
        let project =
            detaching(&format!("[tools.t]\ncommand = ['sh', '-c', '{script}']\nreplay = '{replay}'"));
        crash_during(&project, json!({"tool": "t"}));
        kill_supervisor(&project);
        assert!(project.is_alive("pid"));

        assert_eq!(project.relane("resume --json").each("outcome"), json!([outcome]));

        assert!(project.noted("start") == starts && !project.is_alive("pid"));
    }
}

#[test]
fn a_supervisor_that_is_killed_under_a_living_relane_leaves_an_unknown() {
    let project = detaching("");
    let running = project.start(json!([bash(DEPLOY)]), "--yes");
    wait_until(|| project.noted("start") == 1);
    kill_supervisor(&project);
    assert_eq!(running.finish().exits(4).each("reason"), json!(["lost_connection"]));
    assert!(!project.is_alive("pid"));
}

#[test]
fn a_cancel_after_a_restart_stops_the_program_or_finds_its_real_result() {
    let project = detaching("");
    crash_during(&project, bash(DEPLOY));
    assert_eq!(project.relane("cancel main --json").each("reason"), json!(["cancel"]));
    assert!(!project.is_alive("pid"));

    let project = detaching("");
    crash_during(&project, bash(DEPLOY));
    project.write("go", "");
    wait_until(|| !project.is_alive("supervisor"));
    assert_eq!(project.relane("cancel main --json").each("text"), json!(["one\ntwo\n[exit status 3]"]));
}

#[test]
fn steps_and_memos_wait_for_the_next_relane() {
    let project = detaching("[tools.t]\ncommand = ['sh', 't.sh']");
    project.write(
        "t.sh",
        r#"set -e; "$RELANE_BIN" memo set first 1
        "$RELANE_BIN" step pay -- sh -c 'echo start >> ledger; sh gate go; echo paid; touch paid'
        "$RELANE_BIN" step send -- echo sent
        "$RELANE_BIN" memo get first"#,
    );
    crash_during(&project, json!({"tool": "t"}));
    project.write("go", "");
    wait_until(|| project.path("paid").exists());

    assert_eq!(project.relane("resume --json").exits(0).each("text"), json!(["paid\nsent\n1"]));
}

#[test]
fn a_copy_never_attaches_to_its_originals_attempt() {
    let project = detaching("");
    crash_during(&project, bash(DEPLOY));
    project.write("lane.jsonl", project.relane("export main").stdout);
    assert!(project.read("lane.jsonl").starts_with(r#"{"lane":{"name":"main","version":2}}"#));
    project.relane("import lane.jsonl --to imported").exits(0);
    project.relane("fork main --at 5 --to forked").exits(0);
    project.relane("backup copy").exits(0);

    for (lane, store) in [("imported", ".relane"), ("main", "copy")] {
        project.relane(&format!("release {lane} --store {store}")).exits(0);
        project.relane(&format!("resume {lane} --store {store}")).exits(4);
    }

    assert!(project.is_alive("pid"));
    project.write("go", "");
    assert_eq!(project.relane("resume main --json").each("outcome"), json!(["error"]));
    project.relane("verify").exits(0);
}

#[test]
fn the_file_of_a_call_that_has_its_outcome_is_cleared_up_later() {
    let project = detaching("");
    crash_during(&project, bash(DEPLOY));
    project.write("go", "");
    wait_until(|| !project.is_alive("supervisor"));
    let name = format!(".relane/attempts/{}", attempt_files(&project)[0]);
    let file = fs::read(project.path(&name)).unwrap();
    project.relane("resume").exits(1);
    project.write(&name, file);

    project.relane("lanes").exits(0);

    assert_eq!(attempt_files(&project), [""; 0]);
}

#[test]
fn a_program_that_cannot_start_is_an_error() {
    let result = detaching("[tools.t]\ncommand = ['./missing']").call("t", json!({}));
    assert!(result["outcome"] == "error" && text(&result["text"]).contains("cannot start"), "{result}");
}

#[test]
fn a_program_left_running_with_an_ampersand_can_go_on_printing() {
    let left = "(sh gate go; echo log; echo log >&2; echo survived >> ledger) &";
    let in_step = format!(
        r#"[tools.t]
        command = ['sh', '-c', '"$RELANE_BIN" step s -- sh -c "{left}"']"#
    );
    for (detach, call) in [(false, bash(left)), (true, bash(left)), (false, json!({"tool": "t"}))] {
        let project = Project::with_config(&format!("detach = {detach}\n{in_step}"));
        project.run(json!([call])).exits(0);
        project.write("go", "");
        wait_until(|| project.noted("survived") == 1);
    }
}
