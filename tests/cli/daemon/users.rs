//! Who runs a store's calls.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::process::Signal;

use super::*;
use crate::project::NOBODY;

#[test]
fn a_command_that_began_with_a_daemon_waits_for_it_and_never_takes_the_store() {
    let project = Project::new();
    let mut daemon = Daemon::start(&project);
    let batch = json!({"mode": "sequential", "calls": [gated("a"), bash("echo $PPID > parent")]});
    let mut running = project.start(batch, "--yes");
    wait_until(|| project.noted("a") == 1);
    daemon.process.signal(Signal::TERM);
    wait_until(|| daemon.get("/healthz").status == 503);
    project.write("a", "");
    daemon.process.finish().exits(0);

    let mut said = String::new();
    BufReader::new(running.child().stderr.as_mut().unwrap()).read_line(&mut said).unwrap();
    assert!(said.contains("Waiting for the daemon") && !project.path("parent").exists(), "{said}");
    let mut daemon = Daemon::start(&project);
    running.finish().exits(0);
    assert_eq!(project.read("parent").trim(), daemon.process.child().id().to_string());
}

fn owners(path: &Path) -> Vec<u32> {
    let inside =
        std::fs::read_dir(path).into_iter().flatten().flat_map(|entry| owners(&entry.unwrap().path()));
    inside.chain([path.symlink_metadata().unwrap().uid()]).collect()
}

#[test]
#[ignore = "needs root"]
fn root_may_look_at_and_decide_in_another_users_store_but_runs_none_of_its_calls() {
    let project = Project::with_config("[mcp.m]\ncommand = ['true']");
    project.give_to_nobody();
    let as_nobody = |arguments: &str, input: Value| {
        Running::of(&mut project.command_as_nobody(arguments), &input.to_string()).finish()
    };
    let call = text(&as_nobody("run - --json", json!([bash("id -u")])).exits(3).each("call")[0]);
    std::fs::remove_dir_all(project.path(".relane/servers")).unwrap();

    for command in [
        "show main",
        "verify",
        "tools",
        "resume --dry-run",
        "compact",
        "backup b",
        "salvage s",
        &format!("approve {call}"),
    ] {
        project.relane(command).exits(0);
    }
    for command in ["resume", "serve --listen 127.0.0.1:0"] {
        project.relane(command).exits(2).says("belongs to another user (uid 65534)");
    }
    project.run(instant()).exits(2).says("sudo -u");

    for folder in [".relane", "b", "s"] {
        assert!(owners(&project.path(folder)).iter().all(|&owner| owner == NOBODY), "{folder}");
    }
    assert_eq!(as_nobody("resume --json", Value::Null).exits(0).each("text"), json!(["65534\n"]));
}
