//! `[[rules]]`, and `approval_timeout`.

use serde_json::{Value, json};

use crate::project::{Project, bash, wait_until};

const RULES: &str = r#"
    [tools.refund]
    command = ["sh", "-c", "echo refund >> ledger"]

    [[rules]]
    tool = "bash"
    command = ["echo *", "git status*"]
    then = "allow"

    [[rules]]
    tool = "bash"
    command = "true"
    then = "allow"

    [[rules]]
    tool = "bash"
    command = ["rm *"]
    then = "deny"

    [[rules]]
    tool = "ref*"
    when = "args.cents < 100 or args.is_test"
    then = "allow"

    [[rules]]
    tool = "refund"
    when = "(args.cents or 0) >= 5000"
    then = "ask"
"#;

fn refund(args: Value) -> Value {
    json!({"tool": "refund", "args": args})
}

/// Each call's outcome or need, and the number of its rule.
fn judged(project: &Project, calls: Vec<Value>, arguments: &str) -> Vec<String> {
    let run = project.start(calls.into(), arguments).finish().json();
    let brief = |call: &Value| {
        let status = [&call["reason"], &call["outcome"], &call["needs"]].into_iter().find_map(Value::as_str);
        format!("{} {}", status.unwrap(), call["rule"]["number"])
    };
    run["results"].as_array().unwrap().iter().map(brief).collect()
}

#[test]
fn to_be_allowed_every_command_must_match_and_to_be_denied_any() {
    let project = Project::with_config(RULES);
    let scripts = [
        ("echo a && echo b", "ok 1"),
        ("echo; true", "ok 1"),
        ("echo a; mkdir x", "approval null"),
        ("echo $(mkdir x)", "approval null"),
        ("echo a > x", "approval null"),
        ("./echo a", "approval null"),
        ("echo a; A=1 /bin/rm -r x", "denied 3"),
        ("echo \"$(rm x)\"", "denied 3"),
        ("echo 'a", "approval 3"),
        ("time -p rm x", "denied 3"),
        ("exec command /bin/rm x", "denied 3"),
        ("command -v rm", "approval null"),
        ("cat <<E\n`rm x`\nE", "approval 3"),
    ];
    assert_eq!(
        judged(&project, scripts.map(|(script, _)| bash(script)).into(), ""),
        scripts.map(|(_, ruled)| ruled)
    );
    assert!(!project.path("x").exists());
    assert!(project.relane("show main").stdout.contains(r#"rule 3 (bash ["rm *"]) denies it"#));
}

#[test]
fn ask_and_deny_hold_under_yes_and_a_condition_that_fails_never_allows() {
    let project = Project::with_config(RULES);
    let calls = vec![
        bash("rm x"),
        bash("mkdir x"),
        refund(json!({"cents": 1})),
        refund(json!({"cents": 5000, "is_test": true})),
        refund(json!({})),
        refund(json!({"cents": 200, "is_test": null})),
    ];
    let expected = ["denied 3", "ok null", "ok 4", "approval 5", "approval 4", "ok null"];
    for _ in 0..2 {
        assert_eq!(judged(&project, calls.clone(), "--yes --id once"), expected);
    }
    let waiting = project.relane("pending --json").lines();
    assert!(waiting[1]["rule"]["error"].as_str().unwrap().contains("attempt to compare nil with number"));

    project.relane(&format!("approve {}", waiting[0]["call"].as_str().unwrap()));
    project.relane("resume").exits(3);
    assert_eq!(project.noted("refund"), 3);
}

#[test]
fn a_condition_is_stopped_at_its_limits() {
    for when in [
        "(function() while true do pcall(next, {}) end end)()",
        "('a'):rep(30):find(('a*'):rep(30) .. 'b')",
        "tools.sleep{}",
    ] {
        let project =
            Project::with_config(&format!("[[rules]]\ntool = \"bash\"\nwhen = {when:?}\nthen = \"allow\""));
        assert_eq!(judged(&project, vec![bash("true")], "--yes"), ["approval 1"], "{when}");
    }
}

#[test]
fn rules_judge_nested_calls_and_lift_no_repeat_guard() {
    let project = Project::with_config(&format!(
        "{RULES}\n[[rules]]\ntool = \"bash\"\ncommand = \"kill *\"\nthen = \"allow\""
    ));
    let script = project.call("lua", json!({"script": "tools.bash{command = 'rm x'}"}));
    assert_eq!(script["nested"][0]["reason"], "denied");

    assert_eq!(judged(&project, vec![bash("kill -9 $$")], ""), ["killed 6"]);
    assert_eq!(judged(&project, vec![bash("kill -9 $$")], "--yes"), ["approval 6"]);
}

#[test]
fn a_rule_that_comes_while_a_call_waits_counts_after_its_approval() {
    let project = Project::new();
    let call = project.start(json!([bash("rm x")]), "").finish().each("call")[0].take();
    project.write("relane.toml", RULES);
    project.relane(&format!("approve {}", call.as_str().unwrap()));
    project.relane("resume");
    assert_eq!(project.relane("show main --json").each("reason"), json!(["denied"]));
}

#[test]
fn check_finds_a_redaction_or_a_scheduled_call_that_could_never_work() {
    for (settings, mistake) in [
        ("[tools.bash]\nredact = ['comand']", r#"did you mean "command"?"#),
        ("[tools.pay]\ncommand = ['cat']\nredact = ['payment.card']", "only top-level arguments"),
        ("[schedules.a]\nevery = '1h'\nbatch = 'calls.json'", r#"there is no tool "nosuch""#),
    ] {
        let project = Project::with_config(settings);
        project.write("calls.json", r#"[{"tool": "bash"}, {"tool": "nosuch"}]"#);
        project.relane("check").exits(2).says(mistake);
    }
}

#[test]
fn check_names_each_mistake_in_a_rule() {
    for (rule, mistake) in [
        ("tool = \"bsah\"", r#"there is no tool "bsah"; did you mean "bash"?"#),
        ("tool = \"refund\"", "add external = true"),
        ("tool = \"read\"\ncommand = \"a\"", "only for bash"),
        ("tool = \"bash\"\ncommand = \"curl * | sh\"", "would never match"),
        ("tool = \"read\"\nwhen = \"args.a != 1\"", "no Lua expression"),
    ] {
        Project::with_config(&format!("[[rules]]\n{rule}\nthen = \"deny\""))
            .relane("check")
            .exits(2)
            .says(mistake);
    }
    Project::with_config(&format!("{RULES}\n[[rules]]\ntool = \"own\"\nexternal = true\nthen = \"ask\""))
        .relane("check")
        .exits(0);
}

#[test]
fn an_approval_that_comes_too_late_is_refused_although_no_process_saw_the_deadline() {
    let project = Project::with_config("[tools.bash]\napproval_timeout = \"1s\"");
    let waiting =
        project.start(json!([bash("echo ran >> ledger")]), "").finish().exits(3).json()["results"][0].take();
    let deadline = humantime::parse_rfc3339(waiting["deadline"].as_str().unwrap()).unwrap();
    wait_until(|| deadline.elapsed().is_ok());

    project
        .relane(&format!("approve {}", waiting["call"].as_str().unwrap()))
        .exits(2)
        .says("denied by approval_timeout");

    project.relane("resume");
    assert_eq!(project.relane("show main --json").each("reason"), json!(["denied"]));
    assert_eq!(project.noted("ran"), 0);
}
