//! MCP servers: the mock in `tests/support/mcp`, and real ones.

mod calls;
mod gateway;
mod http;
mod lifetime;
mod real_clients;
mod real_servers;
mod settings;
mod tasks;

use std::process::Command;

use serde_json::{Value, json};

use crate::project::{Project, Ran, Running, bash, wait_until};

const SUPPORT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/mcp");

/// The mock's command, as a list in TOML or JSON.
pub fn mock(manners: &str) -> Value {
    let script = format!("{SUPPORT}/mock_server.py");
    ["python3", "-B", &script].into_iter().chain(manners.split_whitespace()).collect()
}

/// A project whose server `m` is the mock. `more` goes on in its table.
fn with_mock(manners: &str, more: &str) -> Project {
    Project::with_config(&format!("[mcp.m]\ncommand = {}\n{more}", mock(manners)))
}

/// Starts a server that notes its port in the file "port", and gives its URL.
fn listening(project: &Project, command: &mut Command) -> (Running, String) {
    let server = Running::of(command.current_dir(project.path(".")), "");
    wait_until(|| project.read("port").ends_with('\n'));
    (server, format!("http://127.0.0.1:{}/mcp", project.read("port").trim()))
}

fn call(tool: &str, args: Value) -> Value {
    json!({"tool": tool, "args": args})
}

fn act(args: Value) -> Value {
    call("m__act", args)
}

fn in_turn(calls: impl IntoIterator<Item = Value>) -> Value {
    json!({"mode": "sequential", "calls": Vec::from_iter(calls)})
}

/// Starts one call, and waits until it has had its effect.
fn under_way(project: &Project, call: Value) -> Running {
    let running = project.start(json!([call]), "--yes");
    wait_until(|| project.noted("effect") == 1);
    running
}

#[track_caller]
fn assert_text_has(ran: &Ran, index: usize, part: &str) {
    let text = ran.each("text")[index].take();
    assert!(text.as_str().unwrap().contains(part), "expected {part:?} in {text}");
}
