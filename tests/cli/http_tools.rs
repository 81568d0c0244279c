//! Tools that are one POST, and the settings for keys, retries and probes.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::project::{Project, Running};

/// A server that gives these answers in turn, each a status line, headers and a body. An empty one is a hang-up.
pub struct Bank {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Bank {
    pub fn answering(answers: &[&str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let bank =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (requests, mut answers) =
            (bank.requests.clone(), VecDeque::from_iter(answers.iter().map(|it| it.to_string())));
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let (mut stream, mut request) = (BufReader::new(stream.unwrap()), String::new());
                while stream.read_line(&mut request).unwrap() > 2 {}
                let length = header(&request, "content-length").parse().unwrap();
                stream.by_ref().take(length).read_to_string(&mut request).unwrap();
                requests.lock().unwrap().push(request);
                if let Some((head, body)) = answers.pop_front().unwrap_or_default().split_once('|') {
                    let _ = write!(
                        stream.get_mut(),
                        "HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n{body}",
                        body.len()
                    );
                }
            }
        });
        bank
    }

    fn project(&self, more: &str) -> Project {
        Project::with_config(
            &format!("[tools.refund]\nurl = '{0}/refund'\n{more}", self.url).replace("BANK", &self.url),
        )
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

pub fn header<'a>(request: &'a str, name: &str) -> &'a str {
    request.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
}

fn refund(project: &Project) -> Value {
    project.call("refund", json!({"order": "A1"}))
}

#[test]
fn each_answer_gives_what_it_proves_and_only_what_was_not_delivered_is_sent_again() {
    let cases: [(&[&str], _, _); 10] = [
        (&["201 Created|receipt"], "ok", "receipt"),
        (&["429 Slow\r\nRetry-After: 0|", "200 OK|receipt"], "ok", "receipt"),
        (&["422 Bad|no such order"], "error", "HTTP 422 Unprocessable Entity: no such order"),
        (&["409 Conflict|already refunded"], "error", "already refunded"),
        (&["409 Conflict|the idempotency key is in use"], "unknown", "HTTP 409"),
        (&["408 Timeout|"], "unknown", "HTTP 408"),
        (&["503 Down|"], "unknown", "HTTP 503"),
        (&["303 Moved\r\nLocation: /receipt|"], "unknown", "HTTP 303"),
        (&["307 Moved\r\nLocation: /again|"], "unknown", "HTTP 307"),
        (&[""], "unknown", "interrupted"),
    ];
    for (answers, outcome, text) in cases {
        let bank = Bank::answering(answers);
        let result = refund(&bank.project(""));

        assert_eq!(result["outcome"], outcome, "{answers:?}");
        assert!(result["text"].as_str().unwrap().contains(text), "{result}");
        let requests = bank.requests();
        assert_eq!(requests.len(), answers.len());
        assert!(
            requests.iter().all(|it| it.starts_with("POST /refund ") && it.ends_with(r#"{"order":"A1"}"#))
        );
        assert!(requests.iter().all(|it| header(it, "idempotency-key") == result["call"]));
    }
}

#[test]
fn a_server_that_cannot_be_reached_gives_an_error_after_the_retries() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let project = Project::with_config(&format!(
        "[tools.refund]\nurl = 'http://127.0.0.1:{port}'\nretry = {{ max = 2, backoff = '1ms' }}"
    ));

    let result = refund(&project);

    assert_eq!((&result["outcome"], &result["attempts"]), (&json!("error"), &json!(3)));
}

#[test]
fn a_probes_no_counts_only_after_a_delay_that_was_set_and_a_person_can_ask_again() {
    let answers = ["", r#"200 OK|{"happened": false}"#, r#"200 OK|{"happened": true, "output": "receipt"}"#];
    let bank = Bank::answering(&answers);
    let project = bank.project("probe_url = 'BANK/find'\nkey = 'order'");
    let result = refund(&project);
    assert_eq!(result["outcome"], "unknown");
    assert!(result["text"].as_str().unwrap().contains("probe_delay"), "{result}");

    let probed =
        project.relane(&format!("probe {} --json", result["call"].as_str().unwrap())).exits(0).json();

    assert_eq!(probed["verdict"], "succeeded");
    assert!(
        bank.requests()[2].starts_with("POST /find ")
            && header(&bank.requests()[2], "idempotency-key") == result["call"]
    );
    let again = refund(&project);
    assert_eq!((&again["outcome"], &again["holder"]), (&json!("ok"), &result["call"]));

    let bank = Bank::answering(&[answers[0], answers[1], "200 OK|receipt"]);
    assert_eq!(refund(&bank.project("probe_url = 'BANK/find'\nprobe_delay = '1ms'"))["text"], "receipt");
}

#[test]
fn the_token_is_sent_and_reaches_neither_the_store_nor_other_tools() {
    let bank = Bank::answering(&["401 No|hunter2-hunter2 is wrong"]);
    let project = bank.project("bearer_token_env = 'PAY'");
    let batch = json!([{"tool": "refund"}, crate::project::bash("echo \"[$PAY]\"")]).to_string();

    let ran =
        Running::of(project.command("run - --yes --json").env("PAY", "hunter2-hunter2"), &batch).finish();

    assert_eq!(ran.each("text"), json!(["HTTP 401 Unauthorized: *** is wrong", "[]\n"]));
    assert_eq!(header(&bank.requests()[0], "authorization"), "Bearer hunter2-hunter2");
    assert!(!project.relane("export main").stdout.contains("hunter2"));
    assert_eq!(
        refund(&project)["text"],
        "The call was not sent: the variable that bearer_token_env names is not set."
    );
    project.relane("check").exits(0).says("bearer_token_env");
}

#[test]
fn a_deferred_tool_waits_after_202_and_no_other_status() {
    let bank = Bank::answering(&["200 OK|done at once", "202 Accepted|"]);
    let project = bank.project("deferred = true");

    assert_eq!(refund(&project)["text"], "done at once");
    assert_eq!(refund(&project)["deferred"], true);
    assert!(header(&bank.requests()[1], "relane-callback").contains("/v1/callbacks/"));
}

#[test]
fn a_key_is_shown_travels_with_copies_and_can_be_freed() {
    let bank = Bank::answering(&["200 OK|first", "200 OK|second"]);
    let project = bank.project("key = ['order']");
    let holder = refund(&project)["call"].as_str().unwrap().to_owned();
    assert!(project.relane("backup copy").exits(0).stdout.contains("effect keys"));
    project.relane("salvage saved").exits(0).says("Effect keys");

    for store in [".relane", "copy", "saved"] {
        let again = project
            .start(json!([{"tool": "refund", "args": {"order": "A1"}}]), &format!("--yes --store {store}"));
        assert_eq!(again.finish().exits(0).each("holder"), json!([holder]), "{store}");
    }
    assert!(project.relane("show main").stdout.contains(&format!("ok (from call {holder})")));
    project.write("main.json", project.relane("export main").stdout);
    project.relane("import main.json --store other").exits(0).says("brings no effect keys");

    project.relane(&format!("free-key {holder} --reason twice --by ops")).exits(0);
    assert!(project.relane(&format!("show {holder}")).stdout.contains("key freed by ops"));
    assert_eq!(refund(&project)["text"], "second");
    project.relane("verify").exits(0);
}

#[test]
fn an_exit_status_can_mean_that_the_answer_was_lost() {
    let project = Project::with_config(
        "[tools.send]\ncommand = ['sh', '-c', 'exit 28']\nlost_on_exit = [28]\n\
         [tools.fetch]\ncommand = ['sh', '-c', 'echo try >> ledger; exit 28']\nlost_on_exit = [28]\nreplay = 'safe'\n\
         retry = { max = 2, backoff = '1ms' }",
    );

    assert_eq!(project.call("send", json!({}))["reason"], "lost_connection");
    assert_eq!(project.call("fetch", json!({}))["outcome"], "error");
    assert_eq!(project.noted("try"), 3);
}

#[test]
fn settings_that_contradict_each_other_are_named() {
    for (table, message) in [
        ("url = 'http://a'\ncommand = ['b']", "both a command and a url"),
        ("url = 'ftp://a'", "its url is not like"),
        ("url = 'http://a'\nlost_on_exit = [1]", "only for a tool with a command"),
        ("command = ['b']\nbearer_token_env = 'T'", "need a url"),
        ("command = ['b']\nkey = []", "key: expected one or more texts"),
        ("command = ['b']\nkey_ttl = '1d'", "but no key"),
        ("command = ['b']\nkey = ['ordr']\nparameters = { properties = { order = {} } }", "\"order\""),
        ("command = ['b']\nretry = 3", "such as { max = 3"),
        ("command = ['b']\nwait_for_tool = '1m'", "belongs at the top of the file"),
        ("command = ['b']\n[serve]\nlisten = '7411'", "serve.listen: expected an address"),
    ] {
        Project::with_config(&format!("[tools.a]\n{table}")).relane("check").exits(2).says(message);
    }
}
