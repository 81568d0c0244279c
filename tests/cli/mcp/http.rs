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
        ("new", json!({"hang_up": 408}), "unknown"),
        ("new", json!({"hang_up": 499}), "unknown"),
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

#[test]
fn an_error_in_the_body_is_final_only_if_it_proves_how_the_call_ended() {
    let cases = [
        (200, -32000, "Connection closed", "unknown"),
        (500, -32603, "Session terminated before the request completed", "unknown"),
        (504, -32001, "Request timed out", "unknown"),
        (502, 7, "Upstream failed", "unknown"),
        (400, -32000, "Bad Request: No valid session ID provided", "error"),
        (200, -32602, "Unknown tool", "error"),
        (200, 7, "Card declined", "error"),
    ];
    for manner in ["new", "old"] {
        let (project, _server) = over_http(manner, "");
        let calls = cases.map(|(status, code, message, _)| {
            act(json!({"hang_up": status, "body": {"error": {"code": code, "message": message}}}))
        });
        let ran = project.run(in_turn(calls.clone()));
        assert_eq!(ran.each("outcome"), json!(cases.map(|case| case.3)), "{manner}");
        assert_eq!(ran.each("reason").as_array().unwrap()[..4], ["lost_connection"; 4]);
        cases.iter().enumerate().for_each(|(index, case)| assert_text_has(&ran, index, case.2));

        project.run(json!([calls[0]])).exits(3).says("may already have taken effect");
        assert_eq!(project.noted("effect"), cases.len());
    }
}

#[test]
fn an_answer_in_plain_json_is_read_and_one_with_too_many_values_is_not_parsed() {
    let (project, _server) = over_http("new", "");
    let plain = json!({"hang_up": 200, "body": {"result": {"content": [{"type": "text", "text": "plain"}]}}});
    let ran = project.run(in_turn([act(plain), act(json!({"rows": 100_000}))]));
    assert_eq!((ran.each("outcome"), &ran.each("text")[0]), (json!(["ok", "unknown"]), &json!("plain")));
    assert_text_has(&ran, 1, "too many small values");
}

#[test]
fn plain_http_needs_no_certificates() {
    let (project, _server) = over_http("new", "");
    // The mock stands in as the proxy, so the name is never looked up.
    let proxy = format!("http://127.0.0.1:{}", project.read("port").trim());
    project.write("relane.toml", "[mcp.m]\nurl = 'http://tools.invalid/mcp'");
    project.write("no-certificates/empty.pem", "");
    let mut command = project.command("run - --json --yes");
    command.env("SSL_CERT_FILE", "no-certificates/empty.pem").env("SSL_CERT_DIR", "no-certificates");
    command.env("HTTP_PROXY", &proxy).env("http_proxy", &proxy);
    Running::of(&mut command, &json!([act(json!({}))]).to_string()).finish().exits(0);
}
