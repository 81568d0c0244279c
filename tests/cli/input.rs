//! Files as people write them.

use serde_json::json;

use crate::project::*;

#[test]
fn a_bad_batch_names_its_file_and_place_and_stores_nothing() {
    let project = Project::new();
    let oversized = format!(r#"[{{"tool": "write", "args": {{"content": "{}"}}}}]"#, "x".repeat(16 << 20));
    for (content, message) in [
        (&b"[\n{\"tool\": \"list\"}\n{}]"[..], "batch.json: line 3, column 1: not valid JSON"),
        (
            br#"{"calls": [{"tool": "list"}, {"tol": "list"}]}"#,
            r#"batch.json: calls[1]: unknown key "tol"; did you mean "tool"?"#,
        ),
        (b"[\n{\"tool\": \"caf\xe9\"}]", "batch.json: line 2 is not UTF-8 text"),
        (oversized.as_bytes(), "batch.json: it is over the limit of 16 MiB"),
    ] {
        project.write("batch.json", content);
        assert_eq!(project.relane("run batch.json --yes --json").exits(2).says(message).stdout, "");
    }
    project.relane("run none.json").exits(2).says("none.json: No such file");
    project.start(json!([{"tool": "list"}]), "--lane \u{1b}").finish().exits(2).says("control character");
    assert!(!project.path(".relane").exists());
}

#[test]
fn a_bad_config_names_its_line_and_the_nearest_key() {
    let project = Project::new();
    for (config, message) in [
        (
            "\n[tools.charge]\ncommand = ['a']\nreplay_safe = true",
            r#"relane.toml:4: unknown key "replay_safe" in [tools.charge]; did you mean "replay"?"#,
        ),
        ("aproval = 'never'", r#"relane.toml:1: unknown key "aproval"; did you mean "approval"?"#),
        (
            "\non_unknown = 'wait'",
            r#"relane.toml:2: on_unknown: expected "continue" or "hold", found "wait""#,
        ),
        (
            "[tools.a]\ncommand = 'sh a.sh'",
            "relane.toml:2: tools.a.command: expected a program and its arguments",
        ),
        (
            "[tools.a]\ncommand = ['a']\nreplay = true",
            "relane.toml:3: tools.a.replay: expected a word in quotes",
        ),
        (
            "[tools.a]\ncommand = ['a']\ntimeout = 500",
            "relane.toml:3: tools.a.timeout: expected a time with its unit",
        ),
        (
            "[tools.a]\ncommand = ['a']\nparameters = {type = 'thing'}",
            "relane.toml:3: tools.a.parameters: not a JSON Schema",
        ),
        ("\n[tools.a]\nreplay = 'safe'", "relane.toml:2: [tools.a]: it is no built-in tool"),
        ("[tools.bash]\nreplay = 'safe'", r#"relane.toml:1: [tools.bash]: "replay" cannot be changed"#),
        ("workspace = 'gate'", r#"relane.toml:1: the workspace "gate" is not a folder"#),
        ("concurrency = 0", "relane.toml:1: concurrency: expected a number from 1"),
        ("\n\napproval = ", "relane.toml:3: not valid TOML"),
    ] {
        project.write("relane.toml", config);
        project.run(json!([{"tool": "list"}])).exits(2).says(message);
    }
    project.relane("tools --config none.toml").exits(2).says("none.toml: No such file");
    assert!(!project.path(".relane").exists());
}

#[test]
fn files_saved_on_windows_mean_the_same() {
    let utf16 =
        |text: &str| Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    let project = Project::new();
    project.write(
        "relane.toml",
        "\u{feff}[tools.say]\r\ncommand = ['sh', '-c', '''\r\ncat\r\necho said\r\n''']\r\n",
    );
    project.write("batch.json", utf16("[\r\n{\"tool\": \"say\", \"args\": {\"word\": \"café\"}}\r\n]\r\n"));
    assert_eq!(
        project.relane("run batch.json --yes --json").exits(0).each("text"),
        json!(["{\"word\":\"café\"}\nsaid\n"])
    );
}

#[test]
fn a_providers_response_runs_as_it_was_saved() {
    let call = |id, arguments| json!({"id": id, "type": "function", "function": {"name": "bash", "arguments": arguments}});
    let message = json!({"role": "assistant", "content": null, "tool_calls": [call("c1", r#"{"command": "echo hi"}"#), call("c2", r#"{"command": "ec"#)]});
    let ran = Project::new().run(json!({"object": "chat.completion", "choices": [{"finish_reason": "tool_calls", "message": message}]}));
    assert_eq!(
        (ran.each("id"), ran.each("reason")),
        (json!(["c1", "c2"]), json!([null, "invalid_arguments"]))
    );
}

#[test]
fn arguments_as_deep_as_allowed_survive_the_store_and_the_socket() {
    let project = Project::with_config("[tools.cat]\ncommand = ['cat']");
    let args = format!(r#"{{"a":{}{}}}"#, "[".repeat(124), "]".repeat(124));
    project.write("batch.json", format!(r#"[{{"tool": "cat", "args": {args}}}]"#));
    project.relane("run batch.json --yes").exits(0);
    assert!(project.relane("events main --json").exits(0).stdout.contains(&args));
}
