//! Searching calls, and lists that put trouble first.

use super::*;

const CONFIG: &str = r#"
    [tools.refund]
    command = ["sh", "-c", "read args; echo Rückgabe $args"]
    redact = ["card"]
    [tokens.acme]
    token_file = "acme"
    account = "acme"
    role = "owner""#;

fn start() -> (Project, Daemon) {
    let project = with_model(CONFIG);
    project.write("acme", "hush-acme");
    let daemon = Daemon::start(&project);
    (project, daemon)
}

/// Every match, read `limit` at a time.
pub(super) fn found(client: &Client, query: &str, limit: usize) -> Value {
    let (mut calls, mut after) = (Vec::new(), String::new());
    loop {
        let page = client.get(&format!("/v1/calls?{query}&limit={limit}&after={after}")).ok();
        assert!(page["calls"].as_array().unwrap().len() <= limit);
        calls.extend(page["calls"].as_array().unwrap().iter().cloned());
        let Some(next) = page["next"].as_str() else { return calls.into() };
        after = next.into();
    }
}

#[test]
fn calls_are_found_by_lane_tool_outcome_and_words_within_the_account() {
    let (project, daemon) = start();
    let acme = daemon.with_token("hush-acme");
    let refund = |id: &str, order: u32| json!({"id": id, "tool": "refund", "args": {"order": order, "card": "5500-1"}});
    daemon.run("a", json!([refund("first", 4711), refund("second", 4712)]));
    let script = json!({"script": "return #tools.refund({order = 4000 + 711})"});
    let failing = json!({"id": "failing", "tool": "bash", "args": {"command": "false \"a\\b\""}});
    daemon.run("b", json!([{"id": "script", "tool": "lua", "args": script}, failing]));
    acme.run("a", json!([refund("theirs", 4711)]));

    let ids = |query: &str| each(&found(&daemon, query, 1), "id");
    assert_eq!(ids("lane=a&tool=&outcome=&q="), json!(["second", "first"]));
    assert_eq!(ids("q=ORDER+4711&lane=a"), json!(["first"]));
    assert_eq!(ids("q=R%C3%9CCKGABE+4712"), json!(["second"]));
    assert_eq!(ids("outcome=error"), json!(["failing"]));
    assert_eq!(ids("q=%22a%5Cb%22"), json!(["failing"]));
    assert_eq!(ids("q=5500"), json!([]));
    assert_eq!(each(&found(&daemon, "tool=refund&q=4711", 2), "lane"), json!(["@acme/a", "a", "b"]));
    let theirs = found(&acme, "q=4711", 5);
    assert_eq!([each(&theirs, "lane"), each(&theirs, "id")], [json!(["a"]), json!(["theirs"])]);

    let ours = format!("/v1/calls/{}", text(&found(&daemon, "q=4712", 1)[0]["call"]));
    assert_eq!(daemon.get(&ours).ok()["args"], json!({"order": 4712, "card": "[redacted]"}));
    acme.get(&ours).refused(404, "not_found");
    acme.get("/v1/calls?after=9:@other/a").ok();
    daemon.get("/v1/calls?outcome=fine").refused(400, "bad_request");
    daemon.get("/v1/calls?after=nonsense").refused(400, "invalid");

    assert_eq!(project.relane("show --grep 4711 --tool refund --json").lines().len(), 3);
    assert_eq!(project.relane("show --grep 5500").exits(0).stdout, "");
}

#[test]
fn paging_meets_each_call_once_in_wide_queued_and_waiting_batches() {
    let (_project, daemon) = start();
    let (mut numbers, mut runs) = (0.., Vec::new());
    let (_, blocker) = daemon.await_approval("main", noting("first"));
    for width in [3, 400, 1, 90, 90, 7] {
        let calls =
            numbers.by_ref().take(width).map(|id: u32| json!({"id": id.to_string(), "tool": "clock.now"}));
        runs.push(daemon.submit("main", calls.collect()));
    }
    let newest_first = Value::from_iter((0..591).rev().map(|id| id.to_string()));
    assert_eq!(each(&found(&daemon, "tool=clock.now", 250), "id"), newest_first);
    daemon.post(&format!("/v1/calls/{blocker}/approve"), "").ok();
    daemon.settled(&runs[5]);
    assert_eq!(each(&found(&daemon, "tool=clock.now&outcome=ok", 97), "id"), newest_first);
}

#[test]
fn lanes_that_need_a_person_or_went_badly_come_first_until_that_is_over() {
    let (project, daemon) = start();
    daemon.run("a-good", instant());
    daemon.run("b-failed", json!([bash("false"), instant()[0]]));
    daemon.await_approval("c-cancelled", noting("c"));
    daemon.post("/v1/lanes/c-cancelled/cancel", "").ok();
    let unknown = text(&daemon.run("d-unknown", json!([bash("kill -9 $$")]))["results"][0]["call"]);
    daemon.await_approval("e-waits", noting("e"));
    let ranked =
        |query: &str| each(&daemon.get(&format!("/v1/lanes?order=urgency{query}")).ok()["lanes"], "lane");
    assert_eq!(ranked(""), json!(["d-unknown", "e-waits", "c-cancelled", "b-failed", "a-good"]));
    assert_eq!(ranked("&limit=2&after=2"), json!(["c-cancelled", "b-failed"]));
    assert_eq!(ranked("&q=LED+"), json!(["c-cancelled", "b-failed"]));
    assert_eq!(each(&daemon.get("/v1/lanes?q=led&limit=1").ok()["lanes"], "lane"), json!(["b-failed"]));
    let table = project.relane("lanes").stdout;
    assert!(table.contains("1 call failed") && table.contains("run cancelled"), "{table}");
    assert!(table.lines().last().unwrap().starts_with("a-good"), "{table}");

    let pending = |query: &str| each(&daemon.get(&format!("/v1/pending{query}")).ok()["pending"], "lane");
    assert_eq!(
        [pending(""), pending("?unknown=true")],
        [json!(["e-waits"]), json!(["d-unknown", "e-waits"])]
    );
    daemon.post(&format!("/v1/calls/{unknown}/resolve"), json!({"as": "failed"})).ok();
    daemon.run("b-failed", instant());
    daemon.kill();
    let lanes = Daemon::start(&project).get("/v1/lanes?order=urgency").ok()["lanes"].take();
    assert_eq!(each(&lanes, "lane"), json!(["e-waits", "d-unknown", "c-cancelled", "a-good", "b-failed"]));
    assert_eq!(each(&lanes, "calls_failed"), json!([null, 1, null, null, null]));
    project.relane("verify").exits(0);
}

#[test]
fn the_list_of_tools_says_which_are_away() {
    let project = Project::with_config("[mcp.crm]\ncommand = ['false']");
    let tools = Daemon::start(&project).get("/v1/tools").ok();
    assert!(each(&tools["tools"], "name").as_array().unwrap().contains(&json!("bash")));
    assert_eq!(Vec::from_iter(tools["away"].as_object().unwrap().keys()), ["crm__*"]);
}
