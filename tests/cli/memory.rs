//! Inputs that are small as text and large once parsed, under a cap on memory.

use std::process::Command;

use serde_json::{Value, json};

use crate::project::*;

const GIGABYTE: &str = "prlimit --as=1000000000";

/// A batch of one call, whose argument is `count` small objects.
pub fn rows(tool: &str, count: usize) -> String {
    format!(r#"[{{"tool": "{tool}", "args": {{"rows": [{}]}}}}]"#, vec![r#"{"a":1}"#; count].join(","))
}

fn capped(project: &Project) -> Command {
    project.command_under(GIGABYTE, "run - --yes --json")
}

fn script(source: &str) -> Value {
    json!({"tool": "lua", "args": {"script": source}})
}

#[test]
fn a_batch_of_very_many_small_values_is_refused_before_it_is_parsed() {
    let project = Project::new();
    let as_a_string = json!({"role": "assistant", "tool_calls": vec![
        json!({"id": "a", "type": "function", "function": {"name": "list", "arguments": rows("", 100_000)}});
        16
    ]});
    for batch in [rows("list", 262_000), rows("list", 2_000_000), as_a_string.to_string()] {
        Running::of(&mut capped(&project), &batch).finish().exits(2).says("too many small values");
    }
    assert!(!project.path(".relane").exists());
}

#[test]
fn a_script_cannot_take_more_by_passing_one_table_many_times() {
    let project = Project::new();
    let source = |rows: usize, calls: usize| {
        format!(
            "local a,t={{a=1}},{{}} for i=1,{rows} do t[i]=a end for i=1,{calls} do pcall(tools.clock.now,{{x=t}}) end return 1"
        )
    };
    let batch =
        json!({"mode": "sequential", "calls": [script(&source(100_000, 3)), script(&source(50_000, 150))]});
    let ran = Running::of(&mut capped(&project), &batch.to_string()).finish().exits(1);
    assert_eq!(ran.each("outcome"), json!(["ok", "error"]));
    assert!(ran.each("text")[1].to_string().contains("too many small values"));
}

#[test]
fn scripts_that_would_not_fit_together_take_turns() {
    let project = Project::new();
    let hog = script(
        "local t = {} for i = 1, 22 do t[i] = string.rep('x', 1 << 20) .. i end for i = 1, 3e6 do end return #t",
    );
    Running::of(&mut capped(&project), &json!(vec![hog; 32]).to_string()).finish().exits(0);
}
