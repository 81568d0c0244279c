//! Containers, and other systems.

use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::project::*;

const AS_PID_1: &str = "unshare --pid --fork --mount-proc --kill-child";

#[test]
#[ignore = "needs root"]
fn as_pid_1_it_reaps_orphans_and_keeps_exit_statuses() {
    let project = Project::new();
    let orphan = "(sh -c 'echo $$ > orphan' &); until [ -s orphan ]; do sleep 0.02; done; exit 7";
    let is_reaped = "for n in $(seq 500); do [ -e /proc/$(cat orphan) ] || exit 0; sleep 0.02; done; exit 1";
    let batch = json!({"mode": "sequential", "calls": [bash(orphan), bash(is_reaped)]});
    let ran =
        Running::of(&mut project.command_under(AS_PID_1, "run - --yes --json"), &batch.to_string()).finish();
    assert_eq!(ran.exits(1).each("details"), json!([{"exit_code": 7}, {"exit_code": 0}]));
}

#[test]
#[ignore = "needs root"]
fn as_pid_1_it_passes_signals_on() {
    let project = Project::new();
    let batch = json!([bash("echo started >> ledger; sh gate never")]).to_string();
    let mut running = Running::of(&mut project.command_under(AS_PID_1, "run - --yes --json"), &batch);
    wait_until(|| project.noted("started") == 1);
    let unshare = running.child().id();
    let init = std::fs::read_to_string(format!("/proc/{unshare}/task/{unshare}/children")).unwrap();
    kill_process(Pid::from_raw(init.trim().parse().unwrap()).unwrap(), Signal::INT).unwrap();
    assert_eq!(running.finish().exits(4).json()["status"], "cancelled");
}

#[test]
fn a_build_for_another_system_stops_with_one_sentence() {
    let project = Project::new();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/storage/build.rs");
    let mut rustc = Command::new("rustc");
    assert!(
        rustc.args(["--edition=2024", source, "-o"]).arg(project.path("build")).status().unwrap().success()
    );
    let errors = |system: &str| {
        let output = Command::new(project.path("build")).env("CARGO_CFG_TARGET_OS", system).output().unwrap();
        String::from_utf8(output.stdout)
            .unwrap()
            .matches("cargo::error=relane builds only for Linux, because")
            .count()
    };
    assert_eq!(["linux", "macos", "windows"].map(errors), [0, 1, 1]);
}
