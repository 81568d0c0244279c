use insta::assert_snapshot;

use super::*;
use crate::mock_model::{MockModel, Reply};

#[test]
fn looking_at_a_crashed_lane_starts_and_changes_nothing() {
    let project = crashed();
    let before = project.relane("export main").stdout;
    assert_snapshot!(
        "show_crashed",
        steady(&project.relane("show main").exits(0).says("relane resume main").stdout)
    );
    assert_snapshot!("dry_run", steady(&project.relane("resume --dry-run").exits(0).stdout));
    for command in
        ["replay main", "replay main --at 4", "verify", "pending --unknown", "show", "scenario main"]
    {
        project.relane(command).exits(0);
    }
    assert_eq!((project.relane("export main").stdout, starts(&project)), (before, [1, 1, 1, 1, 1, 0]));
}

#[test]
fn the_timeline_marks_the_restart_and_explains_what_the_dry_run_foretold() {
    let project = resumed();
    let commits = project.relane("replay main --json").lines();
    assert_eq!(commits.iter().filter(|commit| commit["restart"] == true).count(), 1);
    let decisions = commits.iter().flat_map(|commit| commit["decisions"].as_array().unwrap());
    let mut decisions = Vec::from_iter(
        decisions.map(|decision| format!("{} {} {}", decision["tool"], decision["action"], decision["why"])),
    );
    decisions.sort();
    assert_snapshot!("decisions", decisions.join("\n"));
    let text = project.relane("replay main").stdout;
    assert!(
        text.contains("━ restart ━") && text.contains("→ fetch is replayed, because it is replay-safe"),
        "{text}"
    );

    let then = project.relane("replay main --at 5 --json").json();
    let states = field(then["unfinished"][0]["results"].as_array().unwrap(), "outcome");
    assert_eq!((&then["seq"], states), (&json!(5), json!([null, null, null, null, null])));
    project.relane("replay main --at 999").exits(2).says("the lane ends at event");
}

#[test]
fn calls_are_found_by_filter_and_by_the_start_of_their_id() {
    let project = resumed();
    project.start(json!([{"tool": "build"}]), "--lane other").finish().exits(0);
    assert_eq!(field(&project.relane("show --tool build --json").lines(), "lane"), json!(["main", "other"]));
    assert_eq!(project.relane("show --outcome unknown --since 1h --json").json()["tool"], "email");
    assert_eq!(project.relane("show --until 2020-01-01").exits(0).stdout, "");

    let charge = call_of(&project, "charge");
    assert_snapshot!(
        "show_call",
        steady(&project.relane(&format!("show {}", charge[..20].to_lowercase())).stdout)
    );
    project.relane(&format!("show {}", &charge[..10])).exits(2).says("more than one");
    assert_snapshot!("pending", steady(&project.relane("pending --unknown").stdout));
    project.relane(&format!("resolve {} --as failed", &charge[..20])).exits(0);
    assert_eq!(project.relane("pending --unknown --json").json()["outcome"], "unknown");
}

#[test]
fn replay_gives_the_very_request_that_was_sent_and_a_scenario_repeats_the_run() {
    for provider in ["openai", "anthropic"] {
        let script = json!({"script": "return tools.list{} .. tostring(json.null)", "unused": null});
        let turns = (0..3).map(|turn| {
            Reply::thinking("hmm").and_text("Looking.").and_call(
                "lua",
                if turn == 0 { script.clone() } else { json!({"script": format!("return {turn}")}) },
            )
        });
        let model = MockModel::start(turns.chain([Reply::text("Done.")]));
        let agent = "[agents.default]\nsystem = 'Be brief.'\ncompaction = { keep_messages = 4 }";
        let project = Project::with_config(&format!(
            "[models.default]\nprovider = '{provider}'\nname = 'm'\nbase_url = '{}'\n{agent}",
            model.url()
        ));
        let first = project.relane("ask look --json").exits(0);
        let samples = project
            .relane("events main --json")
            .lines()
            .into_iter()
            .filter(|event| event["type"] == "sample_started");
        let bodies = samples.map(|event| {
            project.relane(&format!("replay main --at {} --request --json", event["seq"])).json()["body"]
                .take()
        });
        assert_eq!(
            Vec::from_iter(bodies),
            Vec::from_iter(model.requests().into_iter().map(|request| request.body))
        );

        let offline = Project::with_config("[models.default]\nprovider = 'scripted'\nscript = 's.toml'");
        offline.write("s.toml", project.relane("scenario main").stdout);
        let again = offline.relane("ask look --json").exits(0);
        assert_eq!(
            (again.each("args"), again.each("outcome"), &again.json()["answer"]),
            (first.each("args"), first.each("outcome"), &json!("Done."))
        );
    }
}

pub(super) fn with_subagent() -> Project {
    let project = Project::with_config("[models.default]\nprovider = 'scripted'\nscript = 's.toml'");
    project.write("s.toml", r#"
        [[scenario]]
        marker = "whole"
        turns = [{ events = [{ type = "text", text = "Delegating." }, { type = "tool_use", name = "lua", input = { script = "return tools.agent{prompt = 'part'}" } }] }]
        [[scenario]]
        marker = "part"
        turns = [{ events = [{ type = "tool_use", name = "write", input = { path = "a", content = "x" } }] }, { events = [{ type = "text", text = "Written." }] }]
    "#);
    project.relane("ask whole").exits(3).says("A subagent waits");
    project
}

#[test]
fn show_has_nested_calls_and_subagents_as_a_tree() {
    let project = with_subagent();
    let waiting = project.relane("pending --json").json();
    project.relane(&format!("approve {}", waiting["call"].as_str().unwrap())).exits(0);
    assert_eq!(
        project.relane(&format!("resume {} --json", waiting["lane"].as_str().unwrap())).exits(0).json()["answer"],
        "I received: Written."
    );
    assert_snapshot!("show_tree", steady(&project.relane("show main").stdout));
}

#[test]
fn the_runbook_leads_from_a_crash_to_all_settled() {
    let project = crashed();
    project.write("open", "");
    let commands = [
        "verify",
        "lanes",
        "show main",
        "resume --dry-run",
        "resume",
        "pending --unknown",
        "resolve CALL --as succeeded --attempt 1",
        "resume",
        "pending --unknown",
        "lanes",
        "replay main",
    ];
    let mut exits = Vec::new();
    for command in commands {
        let calls = if command.contains("CALL") {
            ["charge", "email"].map(|tool| call_of(&project, tool)).into()
        } else {
            vec![String::new()]
        };
        exits.extend(calls.iter().map(|call| project.relane(&command.replace("CALL", call)).code.unwrap()));
    }
    assert_eq!(exits, [0, 0, 0, 0, 3, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(project.relane("pending --unknown").stdout, "No call waits for a person.\n");
    assert_eq!(
        (&project.relane("lanes --json").json()["status"], starts(&project)),
        (&json!("idle"), [1, 2, 1, 1, 1, 1])
    );
}
