//! Streamable HTTP.

use super::*;

fn over_http(manner: &str, more: &str) -> (Project, Running) {
    let project = Project::new();
    let mut command = Command::new("python3");
    command.args(["-B", &format!("{SUPPORT}/mock_server.py"), "http", manner]);
    let (server, url) = listening(&project, &mut command);
    project.write("relane.toml", format!("[mcp.m]\nurl = '{url}?key=hunter2'\n{more}"));
    (project, server)
}

#[test]
fn either_revision_gets_the_headers_and_the_token_which_no_program_gets() {
    for (manner, sessions) in [("new", 0), ("old", 1)] {
        let (project, _server) =
            over_http(manner, "bearer_token_env = 'PLAIN'\nheaders = { X-Team = '${USER}' }");
        let batch = json!([act(json!({})), bash("printf %s ${PLAIN:-hidden}")]);
        let ran =
            Running::of(project.command("run - --json --yes").env("PLAIN", "t0ken"), &batch.to_string());
        assert_eq!(ran.finish().exits(0).each("text"), json!(["done", "hidden"]));
        let headers = project.read("headers");
        assert!(
            headers.contains("authorization: Bearer t0ken") && headers.contains("x-team: ops"),
            "{headers}"
        );
        assert_eq!(project.noted("session ended"), sessions);
    }
}

#[test]
fn a_request_that_may_have_been_served_is_unknown_and_is_not_sent_again() {
    for (manner, args, outcome) in [
        ("new", json!({"hang_up": null}), "unknown"),
        ("new", json!({"hang_up": null, "progress": "mid-stream"}), "unknown"),
        ("old", json!({"hang_up": null, "progress": "mid-stream"}), "unknown"),
        ("new", json!({"hang_up": 502}), "unknown"),
        ("old", json!({"hang_up": 404}), "unknown"),
        ("new", json!({"hang_up": 401}), "error"),
        ("new", json!({"hang_up": 429}), "error"),
    ] {
        let (project, _server) = over_http(manner, "");
        let ran = project.run(in_turn([act(args.clone()), act(json!({}))]));
        assert_eq!((ran.each("outcome"), project.noted("effect")), (json!([outcome, "ok"]), 2), "{args}");
        assert!(!ran.stdout.contains("hunter2"), "{ran:?}");
    }
}

#[test]
fn a_call_to_a_server_that_has_gone_is_a_plain_error() {
    for manner in ["new", "old"] {
        let (project, server) = over_http(manner, "");
        let running = project.start(in_turn([bash("touch open; sh gate go"), act(json!({}))]), "--yes");
        wait_until(|| project.path("open").exists());
        server.kill();
        project.write("go", "");
        let ran = running.finish().exits(1);
        assert_text_has(&ran, 1, r#"not delivered. MCP server "m": cannot connect"#);
        assert!(!ran.stdout.contains("hunter2"), "{ran:?}");
    }
}

#[test]
fn a_session_that_expired_between_calls_costs_no_call() {
    let (project, _server) = over_http("old", "");
    project.run(in_turn([act(json!({})), bash("printf second > session"), act(json!({}))])).exits(0);
    assert_eq!(project.noted("effect"), 2);
}

#[test]
fn a_cancel_is_passed_on_in_either_revision() {
    // An old server must be told. For a new one the end of the stream says it, which its next write shows.
    for (manner, args) in
        [("old", json!({"gate": "never"})), ("new", json!({"gate": "never", "progress": ""}))]
    {
        let (project, _server) = over_http(manner, "");
        // Another lane keeps relane alive, so that its exit is not what closes the stream.
        let _owner = project.start(json!([bash("touch open; sh gate never")]), "--yes --lane other");
        wait_until(|| project.path("open").exists());
        let running = under_way(&project, act(args));
        project.relane("cancel main").exits(0);
        running.finish().exits(4);
        wait_until(|| project.noted("cancelled") == 1);
    }
}
