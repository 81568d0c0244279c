use super::*;

#[test]
fn an_export_is_whole_both_ways_and_its_import_starts_nothing() {
    let project = crashed();
    let export = project.relane("export main").exits(0).stdout;
    let elsewhere = Project::with_config(CONFIG);
    elsewhere.write("main.jsonl", format!("\u{feff}{}\r\n", export.replace('\n', "\r\n")));
    elsewhere.relane("import main.jsonl").exits(0).says("relane release main");
    let (again, lines) = (elsewhere.relane("export main").stdout, export.lines().count());
    assert_eq!(
        Vec::from_iter(again.lines().filter(|line| !line.contains("run_copied")))[..lines - 1],
        Vec::from_iter(export.lines())[..lines - 1]
    );
    elsewhere.relane("verify").exits(0);
    elsewhere.relane("import main.jsonl").exits(2).says("--to");

    elsewhere.write("open", "");
    elsewhere.relane("resume --config relane.toml").exits(3).says("held");
    assert_eq!(starts(&elsewhere), [0; 6]);
    elsewhere.relane("release main").exits(0);
    let resumed = elsewhere
        .start(TOOLS.map(|tool| json!({"tool": tool})).into(), "--id order-17 --config relane.toml")
        .finish()
        .exits(3);
    assert_eq!(
        (starts(&elsewhere), &resumed.each("memos")[3]),
        ([0, 1, 0, 0, 0, 1], &json!({"reference": "R-17"}))
    );
}

#[test]
fn a_pruned_lane_and_subagents_survive_export() {
    let project = looking::with_subagent();
    project.relane("cancel main").exits(0);
    project.relane("ask ping").exits(0);
    for _ in 0..3 {
        project.start(json!([{"tool": "list"}]), "--lane batches").finish().exits(0);
    }
    assert!(project.relane("prune --older-than 0s --json").json()["events"].as_u64() > Some(20));
    for lane in ["main", "batches"] {
        let export = project.relane(&format!("export {lane}")).stdout;
        project.write("lane.jsonl", &export);
        project.relane(&format!("import lane.jsonl --to {lane}2")).exits(0);
        assert_eq!(
            project.relane(&format!("export {lane}2")).stdout,
            export.replace(&format!("\"name\":\"{lane}"), &format!("\"name\":\"{lane}2"))
        );
    }
    assert_eq!(project.relane("verify --json").exits(0).json()["lanes"], 6);
    assert_eq!(project.relane("ask again --lane main2").exits(0).stdout, "I received: again\n");
}

#[test]
fn a_bad_export_is_refused_with_its_line_and_stores_nothing() {
    let export = resumed().relane("export main").stdout;
    let lines = Vec::from_iter(export.lines());
    let quoted = regex::Regex::new(r#""call":"(\w+)""#).unwrap();
    let ids = Vec::from_iter(quoted.captures_iter(&export).map(|found| found.get(1).unwrap().as_str()));
    let as_approval = |found: &regex::Captures| found[0].replace("run_started", "run_approved");
    for (text, message) in [
        (lines[..lines.len() - 1].join("\n"), "it is cut off"),
        ([&lines[..1], &lines[2..]].concat().join("\n"), "line 2: event"),
        (export.replacen("\"version\":1", "\"version\":3", 1), "not 3"),
        (export.replace("\"replay\":\"safe\",", ""), "is not replay-safe, and was started again"),
        (export.replace(ids[1], ids[0]), "plans a call that is planned already"),
        (
            regex::Regex::new(r#"\{[^{]*"run_started"[^}]*}"#).unwrap().replace(&export, as_approval).into(),
            "its run has not started",
        ),
        (
            export
                .replacen("\"args\":{", r#""args":{"a":1,"$serde_json::private::RawValue":1,"#, 1)
                .replace(",}", "}"),
            "a key that starts with",
        ),
        ("[".repeat(100_000), "line 1: it nests too deeply"),
    ] {
        let project = Project::new();
        project.write("x.jsonl", text);
        project.relane("import x.jsonl").exits(2).says(message);
        assert!(!project.path(".relane").exists());
    }
}

#[test]
fn an_export_without_its_subagent_or_beside_another_is_refused() {
    let project = looking::with_subagent();
    let export = project.relane("export main").stdout;
    let first_lane = &export[..export.rfind("{\"lane\"").unwrap()];
    for (text, message) in [(first_lane, "it is cut off"), (&export.repeat(2), "one at a time")] {
        project.write("x.jsonl", text);
        project.relane("import x.jsonl --to copy").exits(2).says(message);
    }
    assert_eq!(project.relane("lanes --json").lines().len(), 2);
    assert!(project.relane("show main --tool write --json").json()["lane"].as_str().unwrap().contains("/~"));
}

#[test]
fn a_fork_from_any_point_runs_none_of_its_originals_calls() {
    let project = resumed();
    let before = starts(&project);
    for commit in project.relane("replay main --json").lines() {
        let fork = format!("at{}", commit["seq"]);
        project.relane(&format!("fork main --at {} --to {fork}", commit["events"][0]["seq"])).exits(0);
        project.relane(&format!("release {fork}")).exits(0);
        project.relane(&format!("resume {fork}")).exits(0);
    }
    assert_eq!(starts(&project), before);
    project.relane("verify").exits(0);
    let (email, last) =
        (call_of(&project, "email"), project.relane("replay main --json").lines().pop().unwrap());
    project.relane(&format!("resolve {email} --as failed")).exits(2).says("name the lane to decide in");
    project.relane(&format!("resolve {email} --as failed --lane main")).exits(0);
    project
        .start(json!([{"tool": "email"}]), &format!("--lane at{}", last["seq"]))
        .finish()
        .exits(3)
        .says("repeats call");
}

#[test]
fn a_forked_agent_is_held_and_then_goes_its_own_way() {
    let project = looking::with_subagent();
    let planned = project
        .relane("events main --json")
        .lines()
        .into_iter()
        .find(|event| event["type"] == "batch_planned")
        .unwrap();
    assert_eq!(
        project.relane(&format!("fork main --at {} --to other --json", planned["seq"])).json()["status"],
        "held"
    );
    project.relane("resume other").exits(3);
    project.relane("release other").exits(0);
    assert_eq!(project.relane("resume other --json").exits(4).each("reason"), json!(["forked"]));
    assert_eq!(project.relane("pending --json").lines().len(), 1);
}

#[test]
fn cancelling_a_copy_leaves_its_originals_processes_alone() {
    let project = Project::with_config(CONFIG);
    let running = project.start(json!([{"tool": "email"}]), "");
    wait_until(|| project.noted("email") == 1);
    project.write("main.jsonl", project.relane("export main").stdout);
    project.relane("import main.jsonl --to copy").exits(0);
    project.relane("cancel copy").exits(0);
    project.write("open", "");
    assert_eq!(running.finish().exits(0).each("outcome"), json!(["ok"]));
    let shown = project.relane(&format!("show {} --json", call_of(&project, "email"))).lines();
    assert_eq!(
        (field(&shown, "lane"), field(&shown, "outcome")),
        (json!(["copy", "main"]), json!(["unknown", "ok"]))
    );
}

#[test]
fn a_fork_guards_against_a_repeat_that_differs_only_in_its_timeout() {
    let project = Project::with_config(CONFIG);
    let deploy = |timeout| json!([{"tool": "bash", "args": {"command": "true", "timeout": timeout}}]);
    project.start(deploy(10), "").finish().exits(0);
    project.relane("fork main --at 1 --to other").exits(0);
    let intent = project
        .relane("events main --json")
        .lines()
        .into_iter()
        .find(|event| event["type"] == "call_started");
    project.relane(&format!("fork main --at {} --to midway", intent.unwrap()["seq"])).exits(0);
    project.start(deploy(20), "--lane other").finish().exits(0);
    project.start(deploy(20), "--lane midway").finish().exits(3).says("repeats call");
}

#[test]
fn a_fork_has_its_subagents_and_is_charged_only_for_what_follows() {
    let project = looking::with_subagent();
    let last = project.relane("events main --json").lines().pop().unwrap();
    project.relane(&format!("fork main --at {} --to other", last["seq"])).exits(0);
    assert_eq!(
        field(&project.relane("lanes --json").lines(), "status"),
        json!(["waiting", "waiting", "held", "idle"])
    );
    project.relane("cancel other").exits(0);
    project.relane("cancel main").exits(0);
    let credits =
        |lane| project.relane(&format!("show {lane} --json")).json()["credits"].as_u64().unwrap_or(0);
    assert_eq!((credits("main"), credits("other")), (1, 0));
    project.relane("verify").exits(0);
}
