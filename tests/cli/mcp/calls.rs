//! What a call sends, and what becomes of the answer.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::*;

#[test]
fn servers_of_either_revision_connect_however_they_take_the_discovery() {
    for (manner, starts) in [("", 1), ("old", 1), ("silent", 1), ("touchy", 2)] {
        let project = with_mock(manner, "");
        assert_eq!(project.call("m__add", json!({}))["text"], "done", "{manner}");
        assert_eq!(project.noted("started"), starts, "{manner}");
    }
}

#[test]
fn a_silent_server_connects_although_the_deadline_is_shorter_than_the_wait_for_discovery() {
    assert_eq!(with_mock("silent", "startup_timeout = '5s'").call("m__act", json!({}))["text"], "done");
}

#[test]
fn pictures_and_structured_content_survive_and_other_parts_are_named() {
    let content = json!([
        {"type": "text", "text": "a"},
        {"type": "image", "mimeType": "image/png", "data": "AAAA"},
        {"type": "resource", "resource": {"uri": "x:1", "text": "b"}},
        {"type": "resource_link", "uri": "x:2", "name": "two"},
        {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
        {"type": "hologram"},
    ]);
    let ran = with_mock("", "").run(json!([
        act(json!({"result": {"content": content, "structuredContent": {"n": 1}}})),
        act(json!({"result": {"structuredContent": {"n": 2}}})),
    ]));
    let text = "a\nb\n[A link: two, x:2]\n[A part of type audio is left out: audio/wav]\n\
                [A part of type hologram is left out: ]";
    assert_eq!(ran.each("text"), json!([text, r#"{"n":2}"#]));
    assert_eq!(ran.each("details"), json!([{"n": 1}, {"n": 2}]));
    assert_eq!(
        ran.each("attachments")[0],
        json!([{"type": "image", "media_type": "image/png", "data": "AAAA"}])
    );
}

#[test]
fn half_an_emoji_costs_one_character_and_not_the_answer() {
    let mut codes = vec![0xd83d, 0x1f600, 0xde00];
    codes.extend(r"\ud83d".chars().map(u32::from));
    let result = with_mock("", "timeout = '10s'").call("m__act", json!({"codes": codes}));
    assert_eq!(result["text"], "\u{fffd}\u{1f600}\u{fffd}\\ud83d");
}

#[test]
fn only_the_servers_own_word_is_an_error_and_no_answer_makes_us_send_again() {
    let project = with_mock("", "");
    let ran = project.run(json!([
        act(json!({"result": {"content": [], "isError": true}})),
        act(json!({"refuse": "no such account"})),
        act(json!({"result": {"resultType": "input_required", "requestState": "halfway"}})),
        act(json!({"result": {"content": 7}})),
        act(json!({"bytes": 17 << 20})),
    ]));
    assert_eq!(ran.each("outcome"), json!(["error", "error", "unknown", "unknown", "unknown"]));
    assert_text_has(&ran, 1, "no such account");
    assert_text_has(&ran, 4, "over 16 MiB");
    assert_eq!((project.noted("effect"), project.noted("started")), (5, 1));
}

#[test]
fn progress_reaches_the_subscribers_of_its_own_call() {
    let project = with_mock("", "");
    let mut serve = project.command("serve --json --listen 127.0.0.1:0");
    let mut daemon = Running::of(serve.env("RELANE_TOKEN", "0123456789abcdef0123456789abcdef"), "");
    let banner = BufReader::new(daemon.child().stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let banner: Value = serde_json::from_str(&banner).unwrap();
    let batch = json!([act(json!({"gate": "go"})), act(json!({"gate": "go", "progress": "copying"}))]);
    let running = project.start(batch, "--yes");
    wait_until(|| project.noted("effect") == 2);

    let mut events = TcpStream::connect(banner["listen"].as_str().unwrap()).unwrap();
    events.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    let request = "GET /v1/lanes/main/events?progress=true HTTP/1.0\r\nHost: localhost\r\n\
                   Authorization: Bearer 0123456789abcdef0123456789abcdef\r\n\r\n";
    events.write_all(request.as_bytes()).unwrap();
    let line = BufReader::new(events).lines().map(Result::unwrap).find(|line| line.contains("1/4")).unwrap();
    project.write("go", "");
    let update: Value = serde_json::from_str(line.strip_prefix("data: ").unwrap()).unwrap();
    assert_eq!(update, json!({"call": running.finish().exits(0).each("call")[1], "text": "1/4 copying"}));
}

#[test]
fn a_cancel_is_passed_on() {
    let project = with_mock("", "");
    let running = under_way(&project, act(json!({"gate": "never"})));
    project.relane("cancel main").exits(0);
    assert_eq!(running.finish().exits(4).each("reason"), json!(["cancel"]));
    assert_eq!(project.noted("cancelled"), 1);
}

#[test]
fn progress_does_not_extend_the_deadline_and_a_server_that_still_answers_is_kept() {
    let project = with_mock("", "timeout = '1s'\n[tools.m__add]\ntimeout = '1m'");
    let ran =
        project.run(in_turn([act(json!({"gate": "never", "progress": "soon"})), call("m__add", json!({}))]));
    assert_eq!((ran.each("outcome"), &ran.each("reason")[0]), (json!(["unknown", "ok"]), &json!("timeout")));
    assert_eq!((project.noted("cancelled"), project.noted("started")), (1, 1));
}

#[test]
fn a_servers_text_cannot_steer_the_terminal_and_only_the_end_of_its_stderr_is_kept() {
    let project = with_mock("", "env = { API_KEY = 'hunter2-hunter2' }");
    project.write("odd_tools", "");
    let batch = in_turn([
        act(json!({"result": {"content": [{"type": "text", "text": "\u{1b}[2Jresult"}]}})),
        act(json!({"padding": 32 << 20, "stderr": "\u{1b}[2J hunter2-hunter2 last words", "die": true})),
    ]);
    let ran = Running::of(&mut project.command("run - --yes"), &batch.to_string()).finish().exits(4);
    let shown = ran.stdout + &ran.stderr;
    assert!(shown.contains("*** last words") && shown.contains("schemaless"), "{shown}");
    assert!(!shown.contains('\u{1b}') && shown.len() < 8000, "{shown:?}");
}

#[test]
fn a_server_that_has_lost_a_call_is_kept_and_only_a_safe_call_is_sent_again() {
    let project = with_mock("", "trust_annotations = true");
    let lost = |code: i32| json!({"refuse": "Connection closed", "code": code});
    let ran = project.run(in_turn([
        act(lost(-32000)),
        act(lost(-32603)),
        call("m__look", lost(-32603)),
        call("m__put", lost(-32000)),
        act(json!({"rows": 100_000})),
    ]));
    assert_eq!(ran.each("outcome"), json!(["unknown", "unknown", "error", "unknown", "unknown"]));
    assert_eq!((ran.each("attempts"), project.noted("started")), (json!([1, 1, 1, 5, 1]), 1));
    assert_text_has(&ran, 4, "too many small values");
}

#[test]
fn the_notice_of_a_timeout_says_that_the_work_may_go_on_wherever_that_matters() {
    let project = with_mock("", "trust_annotations = true\ntimeout = '1s'\n[tools.bash]\ntimeout = '1s'");
    let slow = |tool| call(tool, json!({"gate": "never"}));
    let ran = project.run(json!([slow("m__act"), slow("m__put"), slow("m__look"), bash("sh gate never")]));
    let may_go_on = Vec::from_iter(
        (0..4).map(|index| ran.each("text")[index].to_string().contains("may still be under way")),
    );
    assert_eq!(may_go_on, [true, true, false, false]);
    assert_text_has(&ran, 3, "Its processes have ended, but a request that they sent may still take effect");
}
