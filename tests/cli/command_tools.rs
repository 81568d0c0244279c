use serde_json::json;

use crate::project::*;

fn project_with_script(script: &str, settings: &str) -> Project {
    let project = Project::with_config(&format!("[tools.order]\ncommand = ['sh', 'order.sh']\n{settings}"));
    project.write("order.sh", script);
    project
}

/// Kills relane once the tool has printed "waiting", lets the tool's gate open, and resumes.
fn kill_and_resume(project: &Project) -> Ran {
    let running = project.start(json!([{"tool": "order", "args": {"cents": 5}}]), "--yes");
    project.wait_for_results(|results| results[0]["text"].as_str().unwrap().contains("waiting"));
    running.kill();
    project.relane("resume --json")
}

#[test]
fn a_tool_gets_its_arguments_on_stdin_and_runs_beside_its_config() {
    let project = Project::new();
    project.write(
        "conf/tools.toml",
        "workspace = '..'\n[tools.echo]\ncommand = ['sh', 'echo.sh']\nparameters = {required = ['n']}",
    );
    project.write(
        "conf/echo.sh",
        "read -r line; echo \"$line $RELANE_IDEMPOTENCY_KEY\"; echo noise >&2; [ $line = '{\"n\":1}' ]",
    );
    let batch =
        json!([{"tool": "echo", "args": {"n": 1}}, {"tool": "echo", "args": {"n": 2}}, {"tool": "echo"}]);
    let ran = project.start(batch, "--yes --config conf/tools.toml").finish().exits(1);

    let [first, second] = [0, 1].map(|index| ran.each("call")[index].as_str().unwrap().to_owned());
    assert_eq!(ran.each("outcome"), json!(["ok", "error", "not_run"]));
    assert_eq!(ran.each("text")[0], format!("{{\"n\":1}} {first}\n"));
    assert_eq!(ran.each("details")[0], json!({"exit_code": 0, "stderr": "noise\n"}));
    assert_eq!(ran.each("text")[1], format!("{{\"n\":2}} {second}\nnoise\n[exit status 1]"));
}

#[test]
fn a_probe_settles_a_call_only_with_a_clear_answer() {
    let script = "echo $RELANE_IDEMPOTENCY_KEY >> ledger; relane memo set ref R-9; [ $RELANE_ATTEMPT = 1 ] || exit 0; echo waiting; sh gate never";
    for (probe, outcome, starts) in [
        (
            r#"grep -q $RELANE_IDEMPOTENCY_KEY ledger && grep -q cents && echo "{\"happened\": true, \"output\": \"$(relane memo get ref)\"}""#,
            "ok",
            1,
        ),
        (r#"echo '{"happened": false}'"#, "ok", 2),
        (r#"echo '{"happened": false}'; exit 1"#, "unknown", 1),
        ("echo no", "unknown", 1),
    ] {
        let project = project_with_script(script, "probe = ['sh', 'probe.sh']");
        project.write("probe.sh", probe);
        let result = kill_and_resume(&project).json()["results"][0].take();
        assert_eq!(
            (&result["outcome"], project.noted(result["call"].as_str().unwrap())),
            (&json!(outcome), starts),
            "{probe}"
        );
        assert_eq!(result["settled_by"] == "probe", result["text"] == "R-9");
        assert_eq!(result["text"].as_str().unwrap().contains("Its probe failed"), outcome == "unknown");
        assert_eq!(result["memos"]["ref"] == "R-9", outcome == "unknown");
    }
}

#[test]
fn a_replay_gets_the_output_and_status_of_a_finished_step() {
    let script = r#"
        receipt=$(relane step pay -- sh -c 'sh gate never & echo pay >> ledger; echo receipt $RELANE_ATTEMPT; exit 3'); status=$?
        relane step binary -- printf '\377\001' > binary-$RELANE_ATTEMPT
        relane memo get seen || { printf 'from stdin' | relane memo set seen; echo waiting; sh gate never; }
        echo ", $receipt, $status"
    "#;
    let project = project_with_script(script, "replay = 'safe'");
    assert_eq!(kill_and_resume(&project).exits(0).each("text"), json!(["from stdin, receipt 1, 3\n"]));
    assert_eq!((project.noted("pay"), std::fs::read(project.path("binary-2")).unwrap()), (1, vec![0xff, 1]));
}

#[test]
fn a_kill_inside_a_step_is_unknown_unless_it_is_idempotent() {
    for (flag, outcome, payments) in [("", "unknown", 1), ("--idempotent", "ok", 2)] {
        let script = format!(
            "relane step pay {flag} -- sh -c 'echo pay >> ledger; echo waiting; [ $RELANE_ATTEMPT = 2 ] || sh gate never'"
        );
        let project = project_with_script(&script, "replay = 'safe'");
        assert_eq!(
            (kill_and_resume(&project).each("outcome"), project.noted("pay")),
            (json!([outcome]), payments)
        );
    }
}

#[test]
fn a_credential_is_good_for_one_attempt() {
    let project = project_with_script("printf %s $RELANE_CREDENTIAL > credential", "");
    let _owner = project.start(
        json!({"mode": "sequential", "calls": [{"tool": "order"}, bash("echo up; sh gate never")]}),
        "--yes",
    );
    project.wait_for_results(|results| results[1]["text"] == "up\n");

    for late in ["memo set late 1", "step late -- touch ran"] {
        let mut command = project.command(late);
        Running::of(command.env("RELANE_CREDENTIAL", project.read("credential")), "")
            .finish()
            .exits(2)
            .says("attempt has ended");
    }
    assert!(!project.path("ran").exists());
    project.relane("memo get x").exits(2).says("only inside a command tool");
}

#[test]
fn a_script_gets_a_table_whether_the_tool_its_probe_or_a_person_gives_the_json() {
    let project = Project::with_config(
        r#"on_unknown = "hold"
        [tools.direct]
        command = ["echo", '{"id": 1}']
        [tools.probed]
        command = ["sh", "-c", "kill -9 $$"]
        probe = ["echo", '{"happened": true, "output": "{\"id\": 2}"}']
        [tools.held]
        command = ["sh", "-c", "kill -9 $$"]"#,
    );
    let script = "return {tools.direct{}.id, tools.probed{}.id, tools.held{}.id}";
    project.run(json!([{"tool": "lua", "args": {"script": script}}])).exits(3);
    let held = project.relane("pending --json").json()["call"].take();
    project
        .relane(&format!(r#"resolve {} --as succeeded --output {{"id":3}}"#, held.as_str().unwrap()))
        .exits(0);
    assert_eq!(project.relane("resume --json").exits(0).each("text"), json!(["[1,2,3]"]));
}
