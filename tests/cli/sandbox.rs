//! `[sandbox]`, with the real bubblewrap.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::daemon::Daemon;
use crate::project::{Project, Running, bash, wait_until};

/// The settings lie in a folder of their own, so that a program could try to replace that.
fn project(more: &str) -> Project {
    let project = Project::new();
    project.write("work/conf/relane.toml", format!("workspace = \"..\"\n{more}\n[sandbox]\nwrite = [\".\"]"));
    project.write("outside", "kept");
    project
}

fn daemon(project: &Project) -> Daemon {
    Daemon::start_with(project, |command| {
        command.args(["--config", "work/conf/relane.toml"]).env("RELANE_STORE", "work/.relane");
    })
}

fn run(daemon: &Daemon, call: Value) -> Value {
    daemon.run("main", json!([call]))["results"][0].take()
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_program_reaches_nothing_but_its_folders() {
    let project = project("");
    let (mut daemon, listener) = (daemon(&project), TcpListener::bind("127.0.0.1:0").unwrap());
    let (settings, pid) = (project.read("work/conf/relane.toml"), daemon.process.child().id());
    for script in [
        "echo x > ../outside".into(),
        "cat .relane/token".into(),
        "test -e .relane/socket".into(),
        "touch .relane/x".into(),
        "mv .relane gone".into(),
        "umount .relane".into(),
        "echo x >> conf/relane.toml".into(),
        "touch new && mv new conf/relane.toml".into(),
        "ln conf/relane.toml link".into(),
        "mv conf gone".into(),
        format!("kill -0 {pid}"),
        format!("cat /proc/{pid}/environ"),
        format!("echo > /dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port()),
    ] {
        let result = run(&daemon, bash(&script));
        assert_eq!(result["outcome"], "error", "{script}: {result}");
        assert!(result["text"].as_str().unwrap().contains("It ran in a sandbox"), "{result}");
    }
    assert_eq!((project.read("outside"), project.read("work/conf/relane.toml")), ("kept".into(), settings));

    let works = "echo a > conf/made && echo b > /tmp/own && git init -q . && git status -s && python3 -c 'import tempfile; tempfile.mkstemp()' \
                 && cargo init -q --name it --vcs none crate && cargo check -q --offline --manifest-path crate/Cargo.toml --target-dir built";
    let result = run(&daemon, bash(works));
    assert_eq!(
        (&result["outcome"], project.read("work/conf/made")),
        (&json!("ok"), "a\n".into()),
        "{result}"
    );
    assert_eq!(run(&daemon, bash("cat /tmp/own"))["outcome"], "error");
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_network_can_be_granted_and_a_killed_program_is_still_unknown() {
    let (project, listener) =
        (Project::with_config("[sandbox]\nnetwork = true"), TcpListener::bind("127.0.0.1:0").unwrap());
    let connect = format!("echo > /dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port());
    assert_eq!(
        project.run(json!([bash(&connect), bash("kill -9 $$")])).each("outcome"),
        json!(["ok", "unknown"])
    );
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_usual_high_statuses_are_errors_for_bash_and_doubtful_for_a_command_tool() {
    let project = Project::with_config(
        "[sandbox]\n[tools.pay]\ncommand = ['sh', '-c', 'kill -PIPE $$']\nsandbox = true",
    );
    let calls = json!([bash("exit 129"), bash("set -o pipefail; yes | head -1"), {"tool": "pay"}]);
    assert_eq!(project.run(calls).each("outcome"), json!(["error", "error", "unknown"]));
}

#[test]
fn what_is_hidden_is_hidden_from_the_file_tools_too() {
    let project = Project::with_config("[sandbox]\nhide = ['.env']");
    project.write(".env", "KEY=precious");
    for (tool, args) in
        [("read", json!({"path": ".env"})), ("search", json!({"pattern": "KEY", "path": ".env"}))]
    {
        let result = project.call(tool, args);
        assert!(result["text"].as_str().unwrap().contains("the settings hide it"), "{result}");
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn steps_memos_and_detaching_work_inside_and_their_socket_takes_nothing_else() {
    let project = project(
        r#"[tools.deploy]
        sandbox = true
        detach = true
        command = ["sh", "-ec", """
            relane memo set at first
            if relane lanes || touch ../../outside; then exit 1; fi
            echo began >> ../ledger; cd ../..; sh gate go
            relane step last -- relane memo get at"""]"#,
    );
    let first = daemon(&project);
    let path = first.submit("main", json!([{"tool": "deploy"}]));
    wait_until(|| project.read("work/ledger") == "began\n");
    first.kill();
    project.write("go", "");

    let result = daemon(&project).settled(&path)["results"][0].take();
    assert_eq!((&result["text"], &result["attempts"]), (&json!("first"), &json!(1)), "{result}");
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_sweep_ends_what_a_crash_has_left_inside() {
    let project = Project::with_config("[sandbox]");
    let running = project.start(
        json!([bash("setsid flock held sh -c 'echo began >> ledger; sh gate never' & wait")]),
        "--yes",
    );
    wait_until(|| project.noted("began") == 1);
    running.kill();
    project.relane("resume").exits(4);
    std::fs::File::open(project.path("held")).unwrap().try_lock().unwrap();
}

#[test]
fn without_bubblewrap_no_call_runs_and_the_message_says_what_to_install() {
    let project = Project::with_config("[sandbox]");
    project.write("batch.json", json!([bash("echo ran >> ledger")]).to_string());
    let without =
        |arguments| Running::of(project.command(arguments).env("PATH", project.path("")), "").finish();
    project.write("bwrap", "a sandboxed program could have written this");

    without("check").exits(2).says("Install the package bubblewrap");
    let ran = without("run batch.json --yes --json");
    assert_eq!(ran.each("outcome"), json!(["not_run"]));
    assert!(ran.stdout.contains("Install the package bubblewrap") && project.noted("ran") == 0);
    Project::with_config("[tools.a]\ncommand = [\"true\"]\nsandbox = true")
        .relane("check")
        .exits(2)
        .says("no [sandbox]");
}
