//! Servers that die, hang, or would rather not.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use super::*;

fn is_all_dead(project: &Project) -> bool {
    !project.is_alive("server") && !project.is_alive("descendant")
}

/// As `kill -9` on a whole tree of processes might.
fn kill_with_its_watchdog(mut relane: Running) {
    let parent = format!("PPid:\t{}\n", relane.child().id());
    let watchdog = fs::read_dir("/proc").unwrap().flatten().find(|process| {
        let read = |file| fs::read_to_string(process.path().join(file)).unwrap_or_default();
        read("status").contains(&parent) && read("cmdline").contains("relane-watchdog")
    });
    let pid = watchdog.unwrap().file_name().to_str().unwrap().parse().unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    relane.kill();
}

#[test]
fn a_server_that_acts_and_dies_has_one_effect_and_the_next_call_restarts_it() {
    let project = with_mock("", "");
    // The descendant holds the pipes open, so the death does not show there.
    let check = bash("! grep -qs '^State:.[^Z]' /proc/$(cat descendant)/status");
    let ran =
        project.run(in_turn([act(json!({"die": true, "descend": true})), check, act(json!({}))])).exits(4);
    assert_eq!(ran.each("outcome"), json!(["unknown", "ok", "ok"]));
    assert_eq!(ran.each("reason")[0], "lost_connection");
    assert_text_has(&ran, 0, "exit status: 7");
    assert_eq!((project.noted("effect"), project.noted("started")), (2, 2));
}

#[test]
fn a_safe_call_is_sent_again_with_the_same_key() {
    let project = with_mock("old", "trust_annotations = true");
    let result = project.call("m__look", json!({"die": true, "once": true}));
    assert_eq!((&result["outcome"], &result["attempts"]), (&json!("ok"), &json!(2)));
    assert_eq!(project.read("keys"), format!("{0}\n{0}\n", result["call"].as_str().unwrap()));
}

#[test]
fn a_restart_that_fails_or_outlasts_the_calls_deadline_is_a_plain_error() {
    for (instead, why) in [("echo broken >&2; exit 3", "broken"), ("sh gate never", "not ready in time")] {
        let script = format!("[ -e acted ] && {{ {instead}; }}; exec python3 -B {SUPPORT}/mock_server.py");
        let project =
            Project::with_config(&format!("[mcp.m]\ncommand = ['sh', '-c', {script:?}]\ntimeout = '3s'"));
        let ran = project.run(in_turn([act(json!({"die": true})), act(json!({}))]));
        assert_eq!(ran.each("outcome"), json!(["unknown", "error"]));
        assert_text_has(&ran, 1, why);
    }
}

#[test]
fn a_server_that_is_stuck_in_an_abandoned_call_is_replaced() {
    let project = with_mock("serial", "[tools.m__act]\ntimeout = '1s'");
    let ran = project.run(in_turn([act(json!({"gate": "never"})), call("m__add", json!({}))]));
    assert_eq!((ran.each("outcome"), project.noted("started")), (json!(["unknown", "ok"]), 2));
}

#[test]
fn servers_that_do_not_start_cost_only_their_own_tools() {
    let others = format!(
        "[mcp.gone]\ncommand = ['./gone']\n[mcp.mute]\ncommand = {}\nstartup_timeout = '300ms'\n\
         [models.default]\nprovider = 'scripted'\n[agents.default]\ntools = ['gone__x', 'mute__*']",
        mock("mute")
    );
    let ran =
        with_mock("", &others).run(json!(["gone__x", "mute__act", "m__act"].map(|it| call(it, json!({})))));
    assert_eq!(ran.each("outcome"), json!(["not_run", "not_run", "ok"]));
    ran.says(r#""gone" are missing: "./gone" cannot be started"#)
        .says("not ready after 300ms (startup_timeout)");
}

#[test]
fn a_stubborn_server_and_its_descendants_are_dead_when_we_exit() {
    let project = with_mock("stubborn", "");
    project.run(json!([act(json!({"descend": true}))])).exits(0);
    assert!(is_all_dead(&project));
    assert_eq!(project.noted("input ended"), 1);
    assert_eq!(fs::read_dir(project.path(".relane/servers/m")).unwrap().count(), 0);
}

#[test]
fn a_stubborn_server_and_its_descendants_do_not_outlive_our_sigkill() {
    let project = with_mock("stubborn", "");
    under_way(&project, act(json!({"descend": true, "gate": "never"}))).kill();
    wait_until(|| is_all_dead(&project));
    assert_eq!(project.relane("resume --json").exits(4).each("reason"), json!(["crash"]));
    assert_eq!(project.noted("effect"), 1);
}

#[test]
fn a_server_that_was_left_over_is_dead_before_its_call_is_replayed() {
    let project = with_mock("stubborn", "trust_annotations = true");
    let args = json!({"descend": true, "gate": "never", "once": true, "survivors": true});
    kill_with_its_watchdog(under_way(&project, call("m__look", args)));
    wait_until(|| project.noted("input ended") == 1);
    assert!(project.is_alive("server") && project.is_alive("descendant"));
    project.write("old_pids", project.read("server") + &project.read("descendant"));
    assert_eq!(project.relane("resume --json").exits(0).each("text"), json!(["[]"]));
}

#[test]
fn listing_the_tools_leaves_a_running_commands_server_alone_and_none_of_its_own() {
    let project = with_mock("stubborn", "");
    let running = under_way(&project, act(json!({"gate": "go"})));
    project.relane("tools").exits(0);
    assert_eq!(project.noted("started"), 2);
    wait_until(|| !project.is_alive("server"));
    project.write("go", "");
    running.finish().exits(0);
}
