//! `relane ask`, on the strict mock and on a real model.

use rustix::process::Signal;
use serde_json::json;

use crate::mock_model::{MockModel, Protocol, Reply};
use crate::project::{Project, Running, wait_until};

pub const CHARGE: &str = r#"
    [tools.charge]
    command = ["sh", "-c", "echo charge >> ledger; env > seen; sh gate paid"]"#;

pub fn project(protocol: Protocol, url: &str, more: &str) -> Project {
    let choice = protocol.settings();
    Project::with_config(&format!("[models.default]\n{choice}\nbase_url = {url:?}\nname = \"m\"\n{more}"))
}

#[test]
fn the_answer_goes_to_standard_output_and_the_calls_to_standard_error() {
    for protocol in Protocol::ALL {
        let model =
            MockModel::start([Reply::call("clock_now", json!({})), Reply::text("It is \u{1b}[2Jlate.")]);
        let ran = project(protocol, model.url(), "").relane("ask when?").exits(0).says("clock.now {} → ok");
        assert_eq!((ran.stdout.as_str(), model.refusals()), ("It is \\u001b[2Jlate.\n", vec![]));
    }
}

#[test]
fn after_a_kill_in_mid_tool_the_model_is_told_and_its_repeat_waits_for_a_person() {
    for protocol in Protocol::ALL {
        let charge = || Reply::thinking("hmm").and_call("charge", json!({"cents": 5}));
        let model = MockModel::start([charge(), charge(), Reply::text("Please check the bank.")]);
        let project = project(protocol, model.url(), CHARGE);
        let asking = Running::of(&mut project.command("ask pay --yes"), "");
        wait_until(|| project.noted("charge") == 1);
        asking.kill();

        let waiting = project.relane("resume --json").exits(3);
        assert_eq!(waiting.each("outcome"), json!(["unknown", null]));
        assert!(model.requests()[1].body.to_string().contains("the external outcome is unknown"));
        project.relane(&format!("deny {}", waiting.each("call")[1].as_str().unwrap())).exits(0);
        assert_eq!(project.relane("resume --json").exits(4).json()["answer"], "Please check the bank.");
        assert_eq!((project.noted("charge"), model.refusals()), (1, vec![]));
    }
}

#[test]
fn compaction_pictures_and_a_change_of_settings_leave_requests_valid() {
    for protocol in Protocol::ALL {
        let turns = (0..5)
            .map(|turn| Reply::thinking("hmm").and_call("read", json!({"path": "a.png", "limit": turn + 1})));
        let model =
            MockModel::start(turns.chain([Reply::thinking("so").and_text("one"), Reply::text("two")]));
        let project =
            project(protocol, model.url(), "[agents.default]\ncompaction = { keep_messages = 6 }\n");
        project.write("a.png", b"\x89PNG\r\n\x1a\n");
        project.relane("ask look").exits(0).says("compacted");
        assert!(model.requests()[1].body.to_string().contains("iVBORw0KGgo="));
        project.write("relane.toml", project.read("relane.toml") + "system = \"New rules.\"");
        assert_eq!(project.relane("ask again").exits(0).stdout, "two\n");
        assert!(model.refusals().is_empty());
    }
}

#[test]
fn the_key_reaches_neither_a_tool_nor_the_store() {
    let refusal = Reply::error(401, "authentication_error", "sk-hush-hush is no longer valid");
    let model = MockModel::start([Reply::call("charge", json!({})), refusal]);
    let project =
        project(Protocol::OpenAi, model.url(), &format!("api_key_env = \"MODEL_ACCESS\"\n{CHARGE}"));
    project.write("paid", "");
    project.relane("ask pay").exits(2).says("MODEL_ACCESS");
    let mut command = project.command("ask pay --yes");
    let ran =
        Running::of(command.env("MODEL_ACCESS", "sk-hush-hush").env("RELANE_LOG", "trace"), "").finish();
    let ran = ran.exits(1).says("failed (terminal, model)");
    assert!(project.read("seen").contains("PATH="));
    for text in [ran.stderr, project.read("seen"), project.relane("events main --json").stdout] {
        assert!(!text.contains("hush"), "{text}");
    }
}

#[test]
fn ctrl_c_cancels_in_mid_stream_and_stop_waits_for_the_turn() {
    let model = MockModel::start([Reply::text("half").hangs(), Reply::call("charge", json!({}))]);
    let project = project(Protocol::OpenAi, model.url(), CHARGE);
    let mut asking = Running::of(&mut project.command("ask one"), "");
    wait_until(|| project.relane("events main").stdout.contains("text_delta"));
    asking.signal(Signal::INT);
    asking.finish().exits(1).says("cancelled");

    let asking = Running::of(&mut project.command("ask two --yes --json"), "");
    wait_until(|| project.noted("charge") == 1);
    project.relane("stop main").exits(0);
    project.write("paid", "");
    let ran = asking.finish().exits(0);
    assert_eq!((&ran.json()["status"], ran.each("outcome")), (&json!("stopped"), json!(["ok"])));
}

#[test]
fn a_scripted_agent_reports_its_bound() {
    let project = Project::with_config(
        "[models.fake]\nprovider = \"scripted\"\nscript = \"s.toml\"\n[agents.short]\nmodel = \"fake\"\nmax_tool_calls = 0",
    );
    project.write("s.toml", "[[scenario]]\nmarker = \"go\"\n[[scenario.turns]]\nevents = [{ type = \"tool_use\", name = \"list\" }]");
    assert_eq!(project.relane("ask ping --agent short").exits(0).stdout, "I received: ping\n");
    let run = project.relane("ask go --agent short --json").exits(1).json();
    assert_eq!(
        (&run["status"], &run["bound"]),
        (&json!("bounded"), &json!({"bound": "tool_calls", "value": 0}))
    );
}

#[test]
fn missing_or_wrong_settings_are_explained_and_store_nothing() {
    let scripted = "[models.default]\nprovider = \"scripted\"\n";
    for (config, message) in [
        (String::new(), "no model is configured"),
        (String::new(), "[models.default]\nprovider = \"openai\"\napi = \"responses\""),
        (format!("{scripted}api = \"responses\""), "only provider = \"openai\" has an api"),
        (
            "[models.default]\nprovider = \"openai\"".into(),
            "relane.toml:1: [models.default]: it needs the `name`",
        ),
        (
            format!("{scripted}[agents.default]\ntools = [\"raed\"]"),
            "relane.toml:3: agent \"default\": there is no tool \"raed\"; did you mean \"read\"?",
        ),
        (format!("{scripted}[agents.default]\nmax_step = 3"), "did you mean \"max_steps\"?"),
        (format!("{scripted}script = \"gone.toml\""), "gone.toml"),
    ] {
        let project = Project::with_config(&config);
        project.relane("ask hello").exits(2).says(message);
        assert!(!project.path(".relane").exists());
    }
}

#[test]
#[ignore = "needs the model server"]
fn a_real_model_reads_a_file_over_each_protocol() {
    let url = std::env::var("RELANE_TEST_MODEL_URL").unwrap();
    for protocol in Protocol::ALL {
        let project = project(protocol, &url, "temperature = 0\n[agents.default]\ntools = [\"read\"]");
        project.write("notes.txt", "buy milk");
        let ran = Running::of(project.command("ask").arg("Read the file notes.txt"), "").finish().exits(0);
        assert_eq!(ran.stdout.trim(), "The file says: buy milk");
    }
}
