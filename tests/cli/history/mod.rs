//! Looking back, checking and copying, mostly on one lane that was killed with every kind of call under way.

mod copying;
mod looking;
mod verifying;

use serde_json::{Value, json};

use crate::project::{Project, wait_until};

const CONFIG: &str = r#"
    approval = "never"
    tools.build = { command = ["sh", "-c", "echo build >> ledger; echo built"] }
    tools.fetch = { command = ["sh", "-c", "echo fetch >> ledger; echo fetching; sh gate open"], replay = "safe" }
    tools.email = { command = ["sh", "-c", "echo email >> ledger; echo sending; sh gate open"] }
    [tools.charge]
    command = ["sh", "-c", "echo charge >> ledger; relane memo set reference R-17; echo charging; sh gate open"]
    on_unknown = "hold"
    [tools.deploy]
    command = ["sh", "-c", "echo deploy >> ledger; echo deploying; sh gate open"]
    probe = ["sh", "-c", "echo probe >> ledger; echo '{\"happened\": true, \"output\": \"deployed\"}'"]
"#;
const TOOLS: [&str; 5] = ["build", "fetch", "email", "charge", "deploy"];

fn crashed() -> Project {
    let project = Project::with_config(CONFIG);
    let running = project.start(TOOLS.map(|tool| json!({"tool": tool})).into(), "--id order-17");
    wait_until(|| project.noted("deploy") == 1);
    project.wait_for_results(|results| {
        results[0]["outcome"] == "ok" && results.as_array().unwrap().iter().all(|call| call["text"] != "")
    });
    running.kill();
    project
}

fn resumed() -> Project {
    let project = crashed();
    // A call's own gate would let the killed one finish, so the gate opens once the replay has begun.
    let resuming = crate::project::Running::of(&mut project.command("resume"), "");
    wait_until(|| project.noted("fetch") == 2);
    project.write("open", "");
    resuming.finish().exits(3);
    project
}

fn starts(project: &Project) -> [usize; 6] {
    ["build", "fetch", "email", "charge", "deploy", "probe"].map(|tool| project.noted(tool))
}

fn call_of(project: &Project, tool: &str) -> String {
    project.relane(&format!("show main --tool {tool} --json")).json()["call"].as_str().unwrap().into()
}

fn field(lines: &[Value], name: &str) -> Value {
    lines.iter().map(|line| line[name].clone()).collect()
}

/// Without what differs from run to run.
fn steady(text: &str) -> String {
    [(r"\b0[0-9A-Z]{25}\b", "<id>"), (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "<time>"), (r"\b[\d.]+m?s\b *", "<took>")]
        .into_iter()
        .fold(text.into(), |text, (pattern, mark)| {
            regex::Regex::new(pattern).unwrap().replace_all(&text, mark).into()
        })
}
