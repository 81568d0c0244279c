//! `relane serve`, over HTTP and through the other commands.

mod access;
mod cluster;
mod commands;
mod crowds;
mod deciding;
mod deferred;
mod detached;
mod editing;
mod events;
mod finding;
mod harness;
mod http;
mod jobs;
mod kills;
mod mcp;
mod metering;
mod notices;
mod outsiders;
mod page;
mod privacy;
mod reloading;
mod restarts;
mod traces;
mod unattended;
mod upkeep;
mod users;
mod watching;

use serde_json::{Value, json};

pub(crate) use self::harness::Daemon;
use self::harness::{Answer, Client, each, text};
use crate::project::{Project, Running, bash, wait_until};

/// `[[pay]]` makes the model run a command, which notes "paid" in the ledger.
const SCRIPT: &str = r#"
    [[scenario]]
    marker = "[[pay]]"
    [[scenario.turns]]
    events = [{ type = "tool_use", name = "bash", input = { command = "echo paid >> ledger; sh gate paid" } }]"#;

fn with_model(config: &str) -> Project {
    let project = Project::with_config(&format!(
        "{config}\n[models.default]\nprovider = \"scripted\"\nscript = \"script.toml\""
    ));
    project.write("script.toml", SCRIPT);
    project
}

fn instant() -> Value {
    json!([{"tool": "clock.now"}])
}

/// A call that notes `name` in the ledger, and then waits for the file of that name.
fn gated(name: &str) -> Value {
    bash(&format!("echo {name} >> ledger; sh gate {name}"))
}

/// A call that is not replay-safe, so it needs approval, and notes `name` in the ledger.
fn noting(name: &str) -> Value {
    bash(&format!("echo {name} >> ledger"))
}

/// The one result of the run at this path, once the run has ended or waits.
fn result(client: &Client, run: &str) -> Value {
    client.settled(run)["results"][0].take()
}

/// The names in the store's folder of attempts.
fn attempt_files(project: &Project) -> Vec<String> {
    let entries = std::fs::read_dir(project.path(".relane/attempts")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}
