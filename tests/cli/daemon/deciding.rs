//! A decision is about what its sender meant, or is refused.

use super::*;

#[test]
fn a_field_that_a_deciding_route_does_not_know_is_refused() {
    let project = Project::new();
    let daemon = Daemon::start(&project);
    let (run, call) = daemon.await_approval("main", noting("a"));
    let (call, lane) = (format!("/v1/calls/{call}"), "/v1/lanes/main");
    let paths = ["approve", "deny"].map(|action| format!("{call}/{action}"));
    for path in
        paths.into_iter().chain(["cancel", "stop", "release"].map(|action| format!("{lane}/{action}")))
    {
        daemon.post(&path, json!({"cents": 1})).refused(400, "invalid");
        daemon.post(&path, "cents=1").refused(400, "invalid");
        daemon.post(&path, "[]").refused(400, "invalid");
        daemon.post(&format!("{path}?cents=1"), "").refused(400, "bad_request");
    }
    daemon
        .post("/v1/accounts/default/credits?dry=1", json!({"id": "a", "credits": 1}))
        .refused(400, "bad_request");
    assert_eq!(daemon.get(&run).ok()["status"], "waiting");

    for body in ["", "{}", " \n"] {
        daemon.post(&format!("{call}/approve"), body).ok();
    }
    assert_eq!((&daemon.settled(&run)["status"], project.noted("a")), (&json!("completed"), 1));
}

#[test]
fn a_retry_that_is_sent_twice_runs_once_and_unknowns_are_counted_until_resolved() {
    let project = Project::with_config("[tools.bash]\non_unknown = 'hold'");
    let daemon = Daemon::start(&project);
    let run = daemon.submit("main", json!([bash("echo pay >> ledger; kill -9 $$")]));
    let path = format!("/v1/calls/{}/resolve", text(&daemon.settled(&run)["results"][0]["call"]));
    let has_unknowns = |count: usize| {
        text(&daemon.get("/metrics").ok()).contains(&format!("\nrelane_unresolved_unknowns {count}\n"))
    };
    assert_eq!(daemon.get("/v1/pending").ok()["pending"][0]["attempt"], 1);

    daemon.post(&path, json!({"as": "retry", "attempt": 1})).ok();
    daemon.settled(&run);
    daemon.post(&path, json!({"as": "retry", "attempt": 1})).refused(409, "not_waiting");
    assert!(project.noted("pay") == 2 && has_unknowns(0));

    let queued = daemon.submit("main", json!([noting("queued")]));
    assert_eq!(daemon.post("/v1/lanes/main/cancel?all=true", "").ok()["runs"].as_array().unwrap().len(), 2);
    assert_eq!([&daemon.settled(&run)["status"], &daemon.settled(&queued)["status"]], ["cancelled"; 2]);
    assert!(project.noted("queued") == 0 && has_unknowns(1));
    daemon.post(&path, json!({"as": "failed", "attempt": 2})).ok();
    assert!(has_unknowns(0));
}

#[test]
fn settings_that_are_named_are_read_and_compared_and_never_keep_anyone_from_deciding() {
    let project = Project::with_config("concurrency = 2");
    let daemon = Daemon::start(&project);
    let (_, call) = daemon.await_approval("asks", noting("a"));
    for (name, text) in [("bad", "concurency = 2"), ("other", "concurrency = 3"), ("same", "concurrency = 2")]
    {
        project.write(&format!("{name}.toml"), text);
    }
    let named = |name: &str, command: &str| format!("--config {} {command}", project.path(name).display());
    let by_socket = |arguments: &str| project.relane(arguments);
    let by_url = |arguments: &str| daemon.relane(arguments, &instant().to_string());
    let uses = |relane: &dyn Fn(&str) -> crate::project::Ran, command: &str| {
        relane(&named("bad.toml", command)).exits(2).says("bad.toml:1");
        relane(&named("missing.toml", command)).exits(2).says("missing.toml");
        relane(&named("other.toml", command)).exits(0).says("other.toml differs from the daemon's settings");
        assert!(!relane(&named("same.toml", command)).exits(0).stderr.contains("settings"));
    };
    ["tools", "prune --older-than 1d"].into_iter().for_each(|command| uses(&by_socket, command));
    ["tools", "prune --older-than 1d", "run -"].into_iter().for_each(|command| uses(&by_url, command));
    for command in ["lanes", "show asks", "pending", &format!("approve {call}")] {
        project.relane(&named("bad.toml", command)).exits(0);
    }
}

#[test]
fn the_settings_of_the_agent_tool_count() {
    let project = with_model("[tools.agent]\ndestructive = true");
    project
        .start(json!([{"tool": "agent", "args": {"prompt": "hello"}}]), "")
        .finish()
        .exits(3)
        .says("needs approval");
}
