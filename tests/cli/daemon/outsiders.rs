//! The daemon as other people's programs see it. `tests/support/requirements.txt` has the Python ones.

use std::process::{Command, Stdio};

use super::*;
use crate::project::Ran;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn run_in(project: &Project, command: &mut Command) -> Ran {
    command.current_dir(project.path("")).env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1");
    Running::of(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()), "").finish()
}

#[test]
#[ignore = "needs schemathesis on PATH"]
fn schemathesis_finds_no_server_error_and_no_answer_that_breaks_the_document() {
    let project = with_model("capability = \"read-only\"\napproval = \"always\"\nworkspace = \"empty\"");
    project.write("empty/file", "text");
    let daemon = Daemon::start(&project);
    daemon.ask("main", "hello");
    let run = text(&daemon.run("main", instant())["run"]);
    let (_, call) = daemon.await_approval("asks", instant()[0].take());
    // Random names would hardly get past a 404. A stream that follows would never end.
    let aimed =
        format!("[parameters]\n\"path.lane\" = \"main\"\n\"path.run\" = {run:?}\n\"path.call\" = {call:?}\n");
    let probe = |settings: &str, choice: &str| {
        project.write("schemathesis.toml", format!("{settings}\"query.follow\" = \"false\""));
        let mut command = Command::new("schemathesis");
        command.args(["run", &format!("{}/openapi.json", daemon.url)]);
        command.args([choice, "DELETE"]);
        command.args(["--header", &format!("Authorization: Bearer {}", daemon.token)]);
        command.args(["--checks", "not_a_server_error,content_type_conformance,response_schema_conformance"]);
        command.args(
            "--phases coverage,fuzzing --max-examples 25 --generation-deterministic --no-color".split(' '),
        );
        let ran = run_in(&project, &mut command);
        assert_eq!(ran.code, Some(0), "{}{}", ran.stdout, ran.stderr);
    };
    let both = [aimed.as_str(), "[parameters]\n"];
    // It takes lanes' names from the answers, so it may make no lane of its own.
    let runs = || -> u64 {
        let lanes = daemon.paged("/v1/lanes", "lanes");
        lanes.as_array().unwrap().iter().map(|lane| lane["runs"].as_u64().unwrap()).sum()
    };
    let before = runs();
    both.iter().for_each(|settings| probe(settings, "--exclude-method"));
    assert!(runs() > before, "no generated submission was accepted");
    // Last, since it erases lanes.
    both.iter().for_each(|settings| probe(settings, "--include-method"));
}

#[test]
#[ignore = "needs the model server, and a python3 with the openai package"]
fn the_openai_example_hands_a_real_models_calls_to_the_daemon() {
    let project = Project::new();
    project.write("notes.txt", "buy milk");
    let daemon = Daemon::start(&project);
    let mut command = Command::new("python3");
    command.args([&format!("{ROOT}/examples/openai_loop.py"), "smollm2", "Read the file notes.txt"]);
    command
        .env("OPENAI_BASE_URL", std::env::var("RELANE_TEST_MODEL_URL").unwrap())
        .env("OPENAI_API_KEY", "none");
    command.env("RELANE_URL", &daemon.url).env("RELANE_TOKEN", &daemon.token);
    assert_eq!(run_in(&project, &mut command).exits(0).stdout, "The file says: buy milk\n");
    assert_eq!(
        each(&daemon.paged("/v1/lanes/openai/runs", "runs")[0]["results"], "text"),
        json!(["buy milk"])
    );
}

#[test]
#[ignore = "needs systemd-analyze"]
fn the_documented_systemd_unit_verifies() {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/operations.md")).unwrap();
    let unit = page.split_once("```ini\n").unwrap().1.split_once("```").unwrap().0;
    let project = Project::new();
    // The program must exist.
    project.write("relane.service", unit.replace("/usr/local/bin/relane", env!("CARGO_BIN_EXE_relane")));
    let ran = run_in(&project, Command::new("systemd-analyze").args(["verify", "./relane.service"])).exits(0);
    // A misspelt key is only a warning.
    assert!(!ran.stderr.contains("relane.service"), "{}", ran.stderr);
}
