//! The `bash` tool, and with it the handling of any program's output.

use serde_json::json;

use crate::project::*;

#[test]
fn one_failing_call_of_ten_leaves_nine_real_results() {
    let calls: Vec<_> = (0..10)
        .map(|n| bash(&format!("echo out {n}; echo err {n} >&2; exit $(({n} == 4 ? 7 : 0))")))
        .collect();
    let ran = Project::new().run(json!(calls)).exits(1);
    for (n, result) in ran.json()["results"].as_array().unwrap().iter().enumerate() {
        let (outcome, status) = if n == 4 { ("error", "[exit status 7]") } else { ("ok", "") };
        assert_eq!(
            (&result["outcome"], &result["text"]),
            (&json!(outcome), &json!(format!("out {n}\nerr {n}\n{status}")))
        );
    }
}

#[test]
fn a_call_ends_with_its_command_though_a_background_child_holds_the_pipe() {
    let project = Project::new();
    let result =
        project.call("bash", json!({"command": "sh gate never & echo $! > pid; cat; echo no input"}));
    assert_eq!((&result["outcome"], &result["text"]), (&json!("ok"), &json!("no input\n")));
    assert!(project.is_alive("pid"));
}

#[test]
fn a_timeout_ends_a_command_that_ignores_sigterm_and_its_descendants() {
    let project = Project::new();
    let command =
        "trap '' TERM; echo $$ > parent; setsid sh gate never & echo $! > child; echo stubborn; wait";
    let result = project.call("bash", json!({"command": command, "timeout": 1}));
    assert_eq!((&result["outcome"], &result["reason"]), (&json!("unknown"), &json!("timeout")));
    assert!(result["text"].as_str().unwrap().starts_with("stubborn\n["));
    assert!(!project.is_alive("parent") && !project.is_alive("child"));
}

#[test]
fn a_command_that_prints_for_ever_stays_bounded() {
    let project = Project::new();
    let result = project.call("bash", json!({"command": "echo first; yes", "timeout": "1500ms"}));
    let text = result["text"].as_str().unwrap();
    assert!(
        result["reason"] == "timeout" && text.starts_with("first\ny\n") && text.len() < 66_000,
        "{}",
        text.len()
    );
    let kept = project.path(&format!(".relane/output/{}.log", result["call"].as_str().unwrap()));
    assert!(kept.metadata().unwrap().len() <= 64 << 20);
    assert!(project.relane("events main --json").lines().len() < 12);
}

#[test]
fn long_output_keeps_its_head_and_tail_and_the_rest_can_be_read() {
    let project = Project::new();
    let result = project.call("bash", json!({"command": "seq 100000"}));
    let text = result["text"].as_str().unwrap();
    assert!(text.starts_with("1\n2\n") && text.ends_with("99999\n100000\n"));
    let path = text.split("all of the output is in ").nth(1).unwrap().split(']').next().unwrap();
    let middle = project.call("read", json!({"path": path, "offset": 50_000, "limit": 2}));
    assert_eq!(middle["text"], "50000\n50001\n[The file goes on; read it with offset 50002.]");
}

#[test]
fn later_output_is_checkpointed_though_nothing_follows_it() {
    let project = Project::new();
    let _running = project.start(json!([bash("echo one; sh gate next; echo two; sh gate never")]), "--yes");
    project.wait_for_results(|results| results[0]["text"] == "one\n");
    project.write("next", "");
    project.wait_for_results(|results| results[0]["text"] == "one\ntwo\n");
}

#[test]
fn output_that_is_not_clean_text_gives_a_valid_result() {
    assert_eq!(
        Project::new().call("bash", json!({"command": r"printf 'a\0b\377c'"}))["text"],
        "a\0b\u{fffd}c"
    );
}

#[test]
fn a_command_that_someone_else_kills_is_unknown() {
    let result = Project::new().call("bash", json!({"command": "echo partway; kill -9 $$"}));
    assert_eq!((&result["outcome"], &result["reason"]), (&json!("unknown"), &json!("killed")));
    assert!(result["text"].as_str().unwrap().starts_with("partway\n"));
}

#[test]
fn children_get_no_secret_that_was_not_passed_to_them() {
    let project = Project::with_config(
        "pass_env = ['SHARED_TOKEN']\n[tools.pay]\ncommand = ['env']\npass_env = ['BANK_KEY']",
    );
    let mut command = project.command("run - --yes --json");
    for name in ["OPENAI_API_KEY", "RELANE_TOKEN", "SHARED_TOKEN", "BANK_KEY", "PLAIN"] {
        command.env(name, format!("<{name}>"));
    }
    let texts =
        Running::of(&mut command, &json!([bash("env"), {"tool": "pay"}]).to_string()).finish().each("text");
    let seen = |index: usize| {
        let mut values: Vec<_> = texts[index]
            .as_str()
            .unwrap()
            .lines()
            .filter_map(|line| line.split_once("=<"))
            .map(|(name, _)| name)
            .collect();
        values.sort_unstable();
        values
    };
    assert_eq!(seen(0), ["PLAIN", "SHARED_TOKEN"]);
    assert_eq!(seen(1), ["BANK_KEY", "PLAIN", "SHARED_TOKEN"]);
}

#[test]
fn a_command_may_be_longer_than_an_argument_can() {
    let command = format!("wc -c <<'END'\n{}\nEND\ncat; exit 3", "x".repeat(200_000));
    assert_eq!(Project::new().call("bash", json!({"command": command}))["text"], "200001\n[exit status 3]");
}

#[test]
fn a_timeout_in_the_settings_is_a_ceiling_and_a_call_may_ask_for_less() {
    let project = Project::with_config("[tools.bash]\ntimeout = '1s'");
    let asking = |timeout: f64| json!({"tool": "bash", "args": {"command": format!("sh gate never {timeout}"), "timeout": timeout}});
    let texts = project.run(json!([asking(10.0), asking(0.5)])).exits(4).each("text");
    assert!(
        texts[0].to_string().contains("after 1s") && texts[1].to_string().contains("after 500ms"),
        "{texts}"
    );
}
