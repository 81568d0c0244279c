//! Spans, as a collector gets them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use reqwest::Method;

use super::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

/// Gives its URL, and the bodies so far. Joined, they are one request.
fn collector() -> (String, Arc<Mutex<Vec<u8>>>) {
    let (listener, bodies) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<u8>>>::default());
    let (url, kept) = (format!("http://{}", listener.local_addr().unwrap()), bodies.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let head = Vec::from_iter(
                (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
            );
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            if stream.read_exact(&mut body).is_ok()
                && head.first().is_some_and(|line| line.starts_with("POST /v1/traces "))
            {
                kept.lock().unwrap().extend(body);
                let _ = stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n");
            }
        }
    });
    (url, bodies)
}

fn spans_in(bodies: &Mutex<Vec<u8>>) -> Vec<Value> {
    let mut python = Command::new("python3");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/otlp_spans.py"));
    let mut reader = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    reader.stdin.take().unwrap().write_all(&bodies.lock().unwrap()).unwrap();
    let read = reader.wait_with_output().unwrap();
    assert!(read.status.success());
    serde_json::Deserializer::from_slice(&read.stdout).into_iter().map(Result::unwrap).collect()
}

#[test]
#[ignore = "needs OpenTelemetry's Python packages"]
fn a_run_is_one_trace_from_its_caller_to_its_tools_across_a_crash() {
    let (project, (url, bodies)) = (with_model(""), collector());
    let turn = |call: &str| format!("[[scenario.turns]]\nevents = [{{ type = \"tool_use\", {call} }}]\n");
    let pay = turn(r#"name = "bash", input = { command = "echo $TRACEPARENT > ledger; sh gate secret" }"#);
    let delegate = turn(r#"name = "agent", input = { prompt = "secret" }"#);
    project.write("script.toml", format!("[[scenario]]\nmarker = \"go\"\n{pay}{delegate}"));
    let start =
        || Daemon::start_with(&project, |command| _ = command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &url));
    let first = start();
    let request =
        first.request(Method::POST, "/v1/lanes/main/messages?yes=true").body(r#"{"text": "go, secret"}"#);
    let run =
        Answer::to(request.header("traceparent", format!("00-{TRACE}-b7ad6b7169203331-01"))).unwrap().run();
    wait_until(|| project.read("ledger").ends_with('\n') && spans_in(&bodies).len() == 1);
    first.kill();

    let second = start();
    second.settled(&run);
    wait_until(|| spans_in(&bodies).len() == 8);

    let spans = spans_in(&bodies);
    let name_of =
        |id: &Value| spans.iter().find(|span| span["id"] == *id).map_or(text(id), |span| text(&span["name"]));
    let mut tree = Vec::from_iter(
        spans.iter().map(|span| format!("{} < {}", text(&span["name"]), name_of(&span["parent"]))),
    );
    tree.sort();
    tree.dedup();
    assert_eq!(
        tree,
        [
            "chat default < invoke_agent default",
            "execute_tool agent < invoke_agent default",
            "execute_tool bash < invoke_agent default",
            "invoke_agent default < b7ad6b7169203331",
            "invoke_agent default < execute_tool agent",
        ]
    );
    assert!(spans.iter().all(|span| span["trace"] == TRACE
        && span["service.name"] == "relane"
        && !span.to_string().contains("secret")));
    assert_eq!(project.read("ledger"), format!("00-{TRACE}-{}-01\n", text(&spans[1]["id"])));
    assert_eq!(spans[1]["error.type"], "unknown");
}

#[test]
fn a_command_sends_its_spans_before_it_ends_with_content_only_if_asked_and_never_a_redacted_one() {
    let (project, (url, bodies)) =
        (Project::with_config("[tools.pay]\ncommand = [\"cat\"]\nredact = \"card\""), collector());
    let mut command = project.command("run - --yes");
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", url).env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");
    command.env("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true");
    let batch = r#"[{"tool": "pay", "args": {"card": "of Ada", "order": "for Bo"}}]"#;
    Running::of(&mut command, batch).finish().exits(0);

    let sent = String::from_utf8(bodies.lock().unwrap().clone()).unwrap();
    assert!(
        sent.contains("execute_tool pay") && sent.contains("for Bo") && !sent.contains("of Ada"),
        "{sent}"
    );

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", silent.local_addr().unwrap()));
    Running::of(command.env("OTEL_EXPORTER_OTLP_TIMEOUT", "86400000"), batch).finish().exits(0);
}
