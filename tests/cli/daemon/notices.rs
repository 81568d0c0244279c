//! `notify_url` and `notify_on`.

use std::process::{Command, Stdio};

use super::*;
use crate::http_tools::{Bank, header};

const SECRET: &str = "whsec_cmVsYW5lJ3MgdGVzdCBzZWNyZXQsIDMyIGJ5dGVzISE=";
const ACCEPTED: &str = "204 No Content\r\nConnection: close|";

fn start(project: &Project, receiver: &Bank) -> Daemon {
    Daemon::start_with(project, |it| {
        _ = it.env("HOOK", format!("{}/hush", receiver.url)).env("SIGNER", SECRET)
    })
}

fn notifying(more: &str) -> Project {
    with_model(&format!(
        "[tools.pay]\ncommand = ['cat']\nredact = ['card']\n[agents.default]\nmax_tool_calls = 1\n\
         [serve]\nnotify_url = '${{HOOK}}'\nnotify_secret_env = 'SIGNER'\npublic_url = 'https://ops.test'\n{more}"
    ))
}

fn body(request: &str) -> Value {
    request.split_once("\r\n\r\n").unwrap().1.parse().unwrap()
}

#[test]
fn a_notice_is_posted_until_it_is_taken_also_across_a_kill_and_holds_up_nothing() {
    let (project, down) =
        (notifying("notify = ['sh', '-c', 'cat >> notices']"), Bank::answering(&["500 Oops|"]));
    let daemon = start(&project, &down);
    let args = json!({"card": "4111-1", "memo": format!("<!channel> `x`\n{}", "long ".repeat(9000))});
    let (_, call) = daemon.await_approval("a b", json!({"tool": "pay", "args": args}));
    wait_until(|| down.requests().len() >= 3);
    let hidden = daemon.run("other", json!([bash("echo $HOOK$SIGNER")]));
    assert_eq!(hidden["results"][0]["text"], "\n");
    assert_eq!(project.read("notices").lines().count(), 1);
    assert!(!project.read("daemon-1.log").contains("hush"));
    daemon.kill();

    let up = Bank::answering(&[ACCEPTED, ACCEPTED]);
    let daemon = start(&project, &up);
    wait_until(|| up.requests().len() == 1);
    // A delivered notice that came again would come before this one.
    daemon.await_approval("later", noting("b"));
    wait_until(|| up.requests().len() == 2);
    let requests = up.requests();
    assert_eq!(body(&requests[1])["lane"], "later");
    assert_eq!(header(&requests[0], "webhook-id"), header(&down.requests()[0], "webhook-id"));

    let (notice, link) = (body(&requests[0]), format!("https://ops.test/#lane=a%20b&call={call}"));
    assert_eq!([&notice["needs"], &notice["tool"], &notice["link"]], ["approval", "pay", &link]);
    assert!(notice["args"]["card"] == "[redacted]" && requests[0].len() < 4000);
    let line = text(&notice["text"]);
    assert!(line.starts_with("`pay` in lane `a b` needs approval: `{") && line.ends_with(&link), "{line}");
    assert!(!line.contains(['<', '\n']) && line.matches('`').count() == 6, "{line}");
}

#[test]
fn notify_on_chooses_which_ends_of_runs_are_told() {
    let receiver = Bank::answering(&[ACCEPTED; 4]);
    let project = notifying("notify_on = ['failed', 'bounded', 'completed']");
    let call = r#"{ type = "tool_use", name = "clock.now" }"#;
    project.write(
        "script.toml",
        format!("[[scenario]]\nmarker = 'much'\nturns = [{{ events = [{call}, {call}] }}]"),
    );
    let daemon = start(&project, &receiver);
    daemon.await_approval("a-asks", noting("a"));
    daemon.post("/v1/lanes/a-asks/cancel", "").ok();
    daemon.run("b-fails", json!([bash("false")]));
    daemon.ask("c-bounded", "too much");
    daemon.run("d-delegates", json!([{"tool": "agent", "args": {"prompt": "hello"}}]));
    daemon.run("e-last", instant());
    wait_until(|| receiver.requests().len() == 4);
    let notices: Value = receiver.requests().iter().map(|request| body(request)).collect();
    assert_eq!(each(&notices, "lane"), json!(["b-fails", "c-bounded", "d-delegates", "e-last"]));
    assert_eq!(each(&notices, "needs"), json!(["failed", "bounded", "completed", "completed"]));
    assert_eq!(
        each(&notices, "failure"),
        json!(["1 call failed", "it reached its limit of 1 tool calls", null, null])
    );
}

#[test]
fn a_daemon_does_not_start_with_notices_that_could_not_be_sent() {
    for (settings, message) in [
        ("notify_url = 'hooks.test/a'", "serve.notify_url: expected a URL"),
        ("notify_url = '${NO_SUCH_HOOK}'", "serve.notify_url: the variable"),
        ("notify_url = 'http://127.0.0.1:9'\nnotify_secret_env = 'USER'", "whsec_ and then Base64"),
        ("notify = ['true']\nnotify_on = ['fail']", "or \\\"failed"),
    ] {
        Project::with_config(&format!("[serve]\n{settings}"))
            .relane("serve --listen 127.0.0.1:0")
            .exits(2)
            .says(message);
    }
}

#[test]
#[ignore = "needs a python3 with the standardwebhooks package"]
fn the_standards_own_library_verifies_the_signature() {
    let (project, receiver) = (notifying(""), Bank::answering(&[ACCEPTED]));
    let daemon = start(&project, &receiver);
    daemon.await_approval("größe", noting("a"));
    wait_until(|| receiver.requests().len() == 1);
    let verify = "import email, sys, standardwebhooks\n\
        head, body = sys.stdin.buffer.read().decode().split('\\r\\n', 1)[1].split('\\r\\n\\r\\n')\n\
        standardwebhooks.Webhook(sys.argv[1]).verify(body, dict(email.message_from_string(head)))";
    let request = receiver.requests().remove(0);
    for (request, status) in [(request.replace("approval", "approvaL"), 1), (request, 0)] {
        let mut python = Command::new("python3");
        python.args(["-c", verify, SECRET]).stdin(Stdio::piped()).stderr(Stdio::piped());
        Running::of(&mut python, &request).finish().exits(status);
    }
}
