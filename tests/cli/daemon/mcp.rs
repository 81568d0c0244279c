//! The daemon's `/mcp`, and MCP servers that come and go under it.

use std::io::Read;

use reqwest::Method;
use reqwest::blocking::Response;

use super::*;
use crate::mcp::mock;

fn send(client: &Client, message: Value) -> Response {
    let request =
        client.request(Method::POST, "/mcp").header("Accept", "application/json, text/event-stream");
    request.header("Content-Type", "application/json").body(message.to_string()).send().unwrap()
}

fn begin(client: &Client, command: &str) -> Response {
    let params = json!({"name": "bash", "arguments": {"command": command}});
    send(client, json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}))
}

fn answer(mut response: Response) -> Value {
    let mut events = String::new();
    response.read_to_string(&mut events).unwrap();
    serde_json::from_str(events.lines().rev().find_map(|line| line.strip_prefix("data:")).unwrap()).unwrap()
}

#[test]
fn a_request_joins_its_call_until_the_result_is_delivered_within_one_account() {
    let project = Project::with_config(
        "[tokens.acme]\ntoken_file = 'acme'\naccount = 'acme'\nrole = 'owner'\n\
         [tokens.viewer]\ntoken_file = 'viewer'\nrole = 'viewer'",
    );
    ["acme", "viewer"].into_iter().for_each(|name| project.write(name, name.repeat(8)));
    let (daemon, command) = (Daemon::start(&project), "echo paid >> ledger; sh gate go; wc -l < ledger");
    let count = |client: &Client| answer(begin(client, command))["result"]["content"][0]["text"].take();
    let cancelled = begin(&daemon, command);
    wait_until(|| project.noted("paid") == 1);
    send(&daemon, json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}));
    project.write("go", "");
    answer(cancelled);

    assert_eq!(count(&daemon.with_token(&"acme".repeat(8))), "2\n");
    assert_eq!([count(&daemon), count(&daemon)], ["1\n", "3\n"]);
    assert!(answer(begin(&daemon.with_token(&"viewer".repeat(8)), command))["error"].is_object());
    assert_eq!(begin(&daemon.with_token("wrong"), command).status(), 401);
    assert_eq!(project.noted("paid"), 3);
}

/// The server starts only while the file "up" exists.
fn with_shy_server(settings: &str) -> Project {
    let mut command = mock("");
    command
        .as_array_mut()
        .unwrap()
        .splice(..0, ["sh", "-c", r#"[ -e up ] && exec "$@""#, "sh"].map(Value::from));
    Project::with_config(&format!("{settings}\n[mcp.m]\ncommand = {command}"))
}

fn await_wait_for_tool(daemon: &Daemon, run: &str) -> Value {
    let call = || daemon.get(run).ok()["results"][0].take();
    wait_until(|| call()["waits_for"]["on"] == "tool");
    call()
}

#[test]
fn a_call_waits_for_a_server_that_is_not_yet_up_or_has_died() {
    let project = with_shy_server("");
    let daemon = Daemon::start(&project);
    let act = |args: Value| daemon.submit("main", json!([{"tool": "m__act", "args": args}]));
    let run = act(json!({}));
    let waiting = await_wait_for_tool(&daemon, &run);
    assert_eq!((&waiting["state"], &waiting["attempts"]), (&json!("planned"), &json!(0)));
    assert!(project.relane("show main").stdout.contains("waits for its tool"));
    project.write("up", "");
    assert_eq!(result(&daemon, &run)["text"], "done");

    std::fs::remove_file(project.path("up")).unwrap();
    assert_eq!(result(&daemon, &act(json!({"die": true})))["outcome"], "unknown");
    let run = act(json!({"n": 2}));
    await_wait_for_tool(&daemon, &run);
    project.write("up", "");
    assert_eq!(result(&daemon, &run)["attempts"], 1);
}

#[test]
fn a_command_waits_only_if_told_to_and_gives_up_after_that_time() {
    assert_eq!(with_shy_server("").call("m__act", json!({}))["reason"], "missing_tool");
    assert_eq!(with_shy_server("wait_for_tool = '300ms'").call("m__act", json!({}))["reason"], "tool_away");
}

#[test]
fn an_mcp_tool_can_have_a_probe_and_a_route_asks_it_again() {
    let project = with_shy_server("[tools.m__act]\nprobe = ['cat', 'finding']\nkey = ['die']");
    project.write("up", "");
    let daemon = Daemon::start(&project);
    let call =
        text(&daemon.run("main", json!([{"tool": "m__act", "args": {"die": true}}]))["results"][0]["call"]);
    let probe = || daemon.post(&format!("/v1/calls/{call}/probe"), "").ok();
    assert!(probe()["verdict"].is_null());

    project.write("finding", r#"{"happened": true}"#);

    assert_eq!(probe()["verdict"], "succeeded");
    let free = || daemon.post(&format!("/v1/calls/{call}/free-key"), json!({"reason": "twice"}));
    free().ok();
    free().refused(409, "conflict");
}
