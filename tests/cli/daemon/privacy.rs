//! `forget` and `redact`.

use reqwest::Method;

use super::*;

const CARD: &str = "4111 1111";

fn files_with(project: &Project, text: &str) -> String {
    let found = std::process::Command::new("grep").args(["-rlF", text]).arg(project.path(".relane")).output();
    String::from_utf8(found.unwrap().stdout).unwrap()
}

#[test]
fn after_forget_and_compact_no_file_has_the_lanes_text() {
    let project =
        with_model("[serve]\nnotify = [\"false\"]\n[tools.refund]\ncommand = [\"cat\"]\nkey = \"order\"");
    let daemon = Daemon::start(&project);
    let calls = json!([
        {"tool": "refund", "args": {"order": "Zebra-1"}},
        {"tool": "agent", "args": {"prompt": "about Zebra"}},
        bash("yes Zebra | head -c 200000"),
        bash("echo Zebra; kill -9 $$"),
    ]);
    let unknown = text(&daemon.run("for-Zebra", calls)["results"][3]["call"]);
    daemon.run("other", instant());
    let (usage, forget) = (daemon.get("/v1/usage").ok(), || {
        Answer::to(daemon.request(Method::DELETE, "/v1/lanes/for-Zebra")).unwrap()
    });
    assert!(files_with(&project, "Zebra").lines().count() >= 2);

    forget().refused(409, "conflict");
    project.relane(&format!("resolve {unknown} --as failed --output Zebra")).exits(0);
    assert_eq!(forget().ok()["subagents"], 1);
    project.relane("compact").exits(0);

    assert_eq!(files_with(&project, "Zebra"), "");
    assert_eq!(each(&daemon.paged("/v1/lanes", "lanes"), "lane"), json!(["other"]));
    assert_eq!(daemon.get("/v1/usage").ok(), usage);
    project.relane("verify").exits(0);
    assert_eq!(daemon.run("for-Zebra", instant())["first_seq"], 1);
}

#[test]
fn a_redacted_argument_is_shown_nowhere_and_recovery_still_has_it() {
    let project = with_model(
        r#"[tools.charge]
        command = ["sh", "-c", "read args; echo $args; relane memo set sent \"$args\"; relane step \"$args\" -- true; echo $args > charged; kill -9 $$"]
        probe = ["sh", "-c", """read args; [ -e up ] && [ "$(relane memo get sent)" = "$args" ] && grep -qF "$args" charged &&
            echo '{"happened": true, "output": "charged 4111 1111"}'"""]
        key = "order"
        redact = ["card"]

        [tokens.viewer]
        token_file = "viewer"
        role = "viewer""#,
    );
    project.write("viewer", "v".repeat(32));
    let call = r#"{ type = "tool_use", name = "charge", input = { order = 1, card = "4111 1111" } }"#;
    project.write(
        "script.toml",
        format!("[[scenario]]\nmarker = \"pay\"\n[[scenario.turns]]\nevents = [{call}]"),
    );
    let daemon = Daemon::start(&project);
    let mut shown = vec![project.relane("ask pay").stderr, project.relane("pending").stdout];
    let id = text(&project.relane("pending --json").json()["call"]);
    project.relane(&format!("approve {id}")).exits(0);
    wait_until(|| daemon.get("/v1/lanes/main").ok()["status"] == "idle");
    shown.push(project.relane("pending --unknown --json").stdout);
    assert!(shown[2].contains("[redacted]") && project.read("charged").contains(CARD));

    project.write("up", "");
    assert_eq!(project.relane(&format!("probe {id} --json")).json()["verdict"], "succeeded");
    let duplicate = project.call("charge", json!({"order": 1, "card": "5500"}));
    assert_eq!(duplicate["reason"], "duplicate");

    let commands = [
        "show main",
        "show main --json",
        "events main --json",
        "replay main",
        "replay main --request",
        "scenario main",
    ];
    shown.extend(commands.map(|command| project.relane(command).exits(0).stdout));
    shown.extend([json!(daemon.events("main")).to_string(), project.read("daemon-1.log")]);
    assert_eq!(shown.iter().find(|text| text.contains(CARD)), None);
    daemon.with_token(&"v".repeat(32)).relane("export main", "").exits(2).says("redacted");
}
