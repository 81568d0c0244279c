//! `relane mcp`, with a client on its standard input and output.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use super::*;

/// Dropping it is a SIGKILL of the gateway.
struct Gateway {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
    /// What each request has in `_meta`, for the revision without a handshake.
    meta: Option<Value>,
    last_id: u64,
    notifications: Vec<Value>,
}

impl Gateway {
    fn start(project: &Project, wraps: bool, meta: Option<Value>) -> Self {
        let mut command = project.command("mcp");
        if wraps {
            command.arg("--").args(mock("").as_array().unwrap().iter().map(|word| word.as_str().unwrap()));
        }
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::inherit()).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output, meta, last_id: 0, notifications: Vec::new() }
    }

    fn old(project: &Project, wraps: bool, capabilities: Value) -> Self {
        let mut gateway = Self::start(project, wraps, None);
        let us = json!({"name": "test", "version": "1"});
        gateway.ask(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": us}),
        );
        gateway.write(json!({"method": "notifications/initialized"}));
        gateway
    }

    fn wrapping(project: &Project) -> Self {
        Self::old(project, true, json!({}))
    }

    fn modern(project: &Project, capabilities: Value) -> Self {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": capabilities,
        });
        Self::start(project, true, Some(meta))
    }

    fn write(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.process.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    fn send(&mut self, method: &str, mut params: Value) -> u64 {
        self.last_id += 1;
        self.meta.iter().for_each(|meta| params["_meta"] = meta.clone());
        self.write(json!({"id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    /// Every line must be a message of the protocol.
    fn read(&mut self) -> Value {
        serde_json::from_str(&self.output.next().unwrap().unwrap()).unwrap()
    }

    /// The next message that is no notification.
    fn receive(&mut self) -> Value {
        loop {
            match self.read() {
                message if message["id"].is_null() => self.notifications.push(message),
                message => return message,
            }
        }
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params);
        self.receive()
    }

    fn act(&mut self, args: &Value) -> Value {
        self.ask("tools/call", acting(args))["result"].take()
    }

    fn leave(mut self) {
        self.process.stdin = None;
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn acting(args: &Value) -> Value {
    json!({"name": "act", "arguments": args})
}

fn said(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{result}"))
}

/// A gateway whose call has had its effect, and waits for the file "go".
fn in_mid_call(project: &Project) -> (Gateway, Value) {
    let (mut gateway, args) = (Gateway::wrapping(project), json!({"gate": "go"}));
    gateway.send("tools/call", acting(&args));
    wait_until(|| project.noted("effect") == 1);
    (gateway, args)
}

#[test]
fn a_wrapped_servers_tools_results_and_resources_pass_unchanged() {
    let project = Project::new();
    let mut gateway = Gateway::wrapping(&project);
    let tools = gateway.ask("tools/list", json!({}))["result"]["tools"].take();
    assert_eq!(
        tools[2],
        json!({"name": "look", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}})
    );
    assert_eq!(tools.as_array().unwrap().len(), 4);

    let audio = json!({"type": "audio", "mimeType": "audio/wav", "data": "AAAA"});
    let result =
        json!({"content": [audio], "structuredContent": {"a": 1}, "isError": false, "_meta": {"b": 2}});
    assert_eq!(gateway.act(&json!({"result": result})), result);
    assert_eq!(
        gateway.ask("resources/read", json!({"uri": "note:1"}))["result"]["contents"][0]["text"],
        "buy milk"
    );
    assert_eq!(gateway.ask("tools/call", json!({"name": "bash"}))["error"]["code"], -32602);

    gateway.act(&json!({"grow": true}));
    while gateway.notifications.is_empty() {
        let next = gateway.read();
        gateway.notifications.push(next);
    }
    assert_eq!(gateway.notifications[0]["method"], "notifications/tools/list_changed");
    assert_eq!(said(&gateway.ask("tools/call", json!({"name": "new"}))["result"]), "done");
    assert_eq!(project.relane("lanes --json").lines().len(), 3);
}

#[test]
fn a_delivered_result_is_not_given_again_unless_the_tool_has_a_key() {
    let project = Project::new();
    let mut gateway = Gateway::wrapping(&project);
    (0..20).for_each(|_| _ = gateway.act(&json!({"order": 1})));
    gateway.leave();
    Gateway::wrapping(&project).act(&json!({"order": 1}));
    assert_eq!(project.noted("effect"), 21);

    let project = Project::with_config("[tools.act]\nkey = ['order']");
    let mut gateway = Gateway::wrapping(&project);
    gateway.act(&json!({"order": 1}));
    assert!(gateway.act(&json!({"order": 1}))["_meta"]["relane/holder"].is_string());
    assert_eq!(gateway.act(&json!({"order": 1, "note": "again"}))["isError"], true);
    assert_eq!(project.noted("effect"), 1);
}

#[test]
fn a_client_that_leaves_cancels_nothing_and_the_next_one_gets_the_result() {
    let project = Project::new();
    let (mut gateway, args) = in_mid_call(&project);
    gateway.process.stdin = None;
    let pid = rustix::process::Pid::from_child(&gateway.process);
    rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    project.write("go", "");
    gateway.leave();

    assert_eq!(said(&Gateway::wrapping(&project).act(&args)), "done");
    assert_eq!((project.noted("effect"), project.noted("cancelled")), (1, 0));
}

#[test]
fn a_cancelled_request_is_undelivered_even_if_its_answer_was_on_the_way() {
    let project = Project::new();
    let (mut gateway, args) = in_mid_call(&project);
    let cancel_last = |gateway: &mut Gateway| {
        gateway.write(json!({"method": "notifications/cancelled", "params": {"requestId": gateway.last_id}}))
    };
    cancel_last(&mut gateway);
    gateway.ask("ping", json!({}));
    project.write("go", "");

    assert_eq!(said(&gateway.act(&args)), "done");
    cancel_last(&mut gateway);
    assert_eq!(said(&gateway.act(&args)), "done");
    assert_eq!((project.noted("effect"), project.noted("cancelled")), (1, 0));
}

#[test]
fn after_a_kill_the_client_is_told_of_the_unknown_and_its_repeat_waits_for_a_person() {
    let project = Project::new();
    let (_, args) = in_mid_call(&project);
    project.write("go", "");
    let mut gateway = Gateway::old(&project, true, json!({"elicitation": {}}));

    let (unknown, repeat) = (gateway.act(&args), gateway.act(&args));

    assert!(
        unknown["isError"] == true && said(&unknown).contains("Check whether it took effect"),
        "{unknown}"
    );
    assert!(repeat["isError"] == true && said(&repeat).contains("relane approve"), "{repeat}");
    assert_eq!(project.noted("effect"), 1);
    let waiting = project.relane("pending --json").json()["call"].take();
    project.relane(&format!("approve {}", waiting.as_str().unwrap())).exits(0);
    assert_eq!(said(&gateway.act(&args)), "done");
    assert_eq!(project.noted("effect"), 2);
}

#[test]
fn two_clients_share_a_store_and_a_call_and_either_can_leave_first() {
    let project = Project::new();
    let (mut first, args) = in_mid_call(&project);
    let mut second = Gateway::wrapping(&project);
    second.send("tools/call", json!({"name": "act", "arguments": args, "_meta": {"progressToken": 7}}));
    assert_eq!(second.read()["params"]["progressToken"], 7);
    project.write("go", "");
    assert_eq!(
        [first.receive(), second.receive()].map(|it| said(&it["result"]).to_owned()),
        ["done", "done"]
    );
    assert_eq!(project.noted("effect"), 1);

    first.leave();

    assert_eq!(said(&second.act(&json!({}))), "done");
}

#[test]
fn an_approval_that_the_settings_ask_for_goes_to_the_client_or_to_pending() {
    let project = Project::with_config("approval = 'always'");
    let mut gateway = Gateway::old(&project, true, json!({"elicitation": {}}));
    for (action, text) in [("accept", "done"), ("decline", "denied")] {
        let question = gateway.ask("tools/call", acting(&json!({})));
        assert_eq!(question["method"], "elicitation/create");
        gateway.write(json!({"id": question["id"], "result": {"action": action}}));
        assert!(said(&gateway.receive()["result"]).contains(text));
    }

    let (mut modern, mut request) =
        (Gateway::modern(&project, json!({"elicitation": {}})), acting(&json!({"n": 2})));
    request["requestState"] = modern.ask("tools/call", request.clone())["result"]["requestState"].take();
    request["inputResponses"] = json!({"approval": {"action": "accept"}});
    assert_eq!(said(&modern.ask("tools/call", request)["result"]), "done");

    let mut mute = Gateway::wrapping(&project);
    mute.send("tools/call", acting(&json!({"n": 3})));
    wait_until(|| project.relane("pending --json").lines().len() == 1);
    project
        .relane(&format!("approve {}", project.relane("pending --json").json()["call"].as_str().unwrap()))
        .exits(0);
    assert_eq!(said(&mute.receive()["result"]), "done");
    assert_eq!(project.noted("effect"), 3);
}

#[test]
fn a_long_call_is_a_task_that_a_later_gateway_still_has() {
    let (project, tasks) = (Project::new(), json!({"extensions": {"io.modelcontextprotocol/tasks": {}}}));
    let mut gateway = Gateway::modern(&project, tasks.clone());
    let task = json!({"taskId": gateway.act(&json!({"gate": "go"}))["taskId"]});
    assert_eq!(gateway.ask("tasks/get", task.clone())["result"]["status"], "working");
    project.write("go", "");
    gateway.leave();

    let mut gateway = Gateway::modern(&project, tasks);
    assert_eq!(said(&gateway.ask("tasks/get", task)["result"]["result"]), "done");
    assert_eq!(gateway.ask("tasks/get", json!({"taskId": "t"}))["error"]["code"], -32602);
    gateway.act(&json!({"gate": "go"}));
    assert_eq!(project.noted("effect"), 2);
}

#[test]
fn without_a_command_it_serves_the_configured_tools() {
    let project = with_mock("", "");
    let mut gateway = Gateway::old(&project, false, json!({}));
    let mut call = |name, args: Value| {
        gateway.ask("tools/call", json!({"name": name, "arguments": args}))["result"].take()
    };

    assert_eq!(said(&call("m__act", json!({}))), "done");
    assert_eq!(call("bash", json!({"command": "exit 3"}))["isError"], true);
    let job =
        call("bash", json!({"command": "echo hi", "background": true}))["structuredContent"]["job"].take();
    assert!(said(&call("job", json!({"id": job, "action": "wait"}))).starts_with("hi\n"));
}

#[test]
fn a_server_that_cannot_start_ends_the_gateway_with_the_reason() {
    let ran = Project::new().relane("mcp -- no-such-server").exits(1).says("no-such-server");

    assert_eq!(ran.stdout, "");
}

#[test]
fn once_the_unknown_holder_is_resolved_the_same_request_gets_its_result() {
    let project = Project::with_config("[tools.act]\nkey = ['gate']");
    let (_, args) = in_mid_call(&project);
    let mut gateway = Gateway::wrapping(&project);
    assert!([gateway.act(&args), gateway.act(&args)].iter().all(|result| result["isError"] == true));
    let unknown =
        project.relane("pending --unknown --json").lines().into_iter().find(|it| it["needs"] == "resolution");

    project
        .relane(&format!(
            "resolve {} --as succeeded --output paid",
            unknown.unwrap()["call"].as_str().unwrap()
        ))
        .exits(0);

    assert_eq!(said(&gateway.act(&args)), "paid");
    assert_eq!(project.noted("effect"), 1);
}

#[test]
fn a_wrapped_server_is_for_its_own_gateways_alone() {
    let project = Project::new();
    let mut gateway = Gateway::wrapping(&project);
    gateway.act(&json!({}));
    let lane = project.relane("lanes --json").json()["lane"].take();
    let tool = format!("{}__act", lane.as_str().unwrap().split('.').next().unwrap());

    assert_eq!(project.call(&tool, json!({}))["reason"], "missing_tool");
    assert!(
        Gateway::old(&project, false, json!({})).ask("tools/call", json!({"name": tool}))["error"]
            .is_object()
    );
    let mut other = project.command("mcp --");
    other
        .args(mock("").as_array().unwrap().iter().map(|word| word.as_str().unwrap()))
        .env("PAY_TOKEN", "another's");
    Running::of(&mut other, "").finish().exits(1).says("with another PAY_TOKEN");
}

#[test]
fn a_script_does_not_get_round_an_approval_and_a_nearly_configured_command_is_refused() {
    let project = with_mock("", "[tools.m__act]\ndestructive = true");
    let mut gateway = Gateway::old(&project, false, json!({"elicitation": {}}));
    let script = json!({"name": "lua", "arguments": {"script": "return tools.m__act{}"}});

    assert_eq!(gateway.ask("tools/call", script)["method"], "elicitation/create");
    project.relane("mcp -- python3 mock_server.py").exits(1).says("[mcp.m] has nearly this command");
}
