//! `demo`: a real kill and a real recovery, in a temporary folder.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{fs, io};

use serde_json::json;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::Ended;
use crate::cli::exit::{Exit, Failure};
use crate::cli::view::{self, Out};
use crate::{CallReport, Outcome, RunReport};

const CONFIG: &str = include_str!("../../../fixtures/demo/relane.toml");
const BATCH: &str = include_str!("../../../fixtures/demo/batch.json");
/// The one tool that has `detach`.
const DETACHED: &str = "deploy";
const DEMO_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn demo(out: &Out) -> Ended {
    let played = timeout(DEMO_TIMEOUT, kill_and_resume()).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    let (run, ledger) =
        played.map_err(|error| Failure::new(Exit::Failed, format_args!("the demo failed: {error}")))?;
    let starts = |call: &CallReport| ledger.lines().filter(|line| *line == call.tool).count();

    let mut json = json!(run);
    json["starts"] = run.results.iter().map(|call| (call.tool.clone(), starts(call))).collect();
    out.print(&json, || {
        let row = |call: &CallReport| {
            [
                call.tool.clone(),
                starts(call).to_string(),
                view::runs::status_text(call),
                what_happened(call).into(),
            ]
        };
        let table =
            view::tables::table(["TOOL", "STARTS", "OUTCOME", "WHAT HAPPENED"], run.results.iter().map(row));
        let unknown = run.results.iter().filter(|call| call.is_unresolved());
        let told = unknown.map(|call| format!("\n\nOf {}, the model is told:\n{}", call.tool, call.text));
        format!("\n{table}{}", String::from_iter(told))
    })?;
    Ok(Exit::Ok)
}

fn what_happened(call: &CallReport) -> &'static str {
    match call.outcome {
        Some(Outcome::Ok) if call.settled_by.is_some() => "settled: its probe found that it had taken effect",
        Some(Outcome::Ok) if call.attempts > 1 => "replayed: it is declared safe",
        Some(Outcome::Ok) if call.tool == DETACHED => {
            "attached: it ran on through the kill, and this is its real result"
        }
        Some(Outcome::Ok) => "kept: it had finished before the kill",
        Some(Outcome::Unknown) => "unknown: it is unsafe and has no probe, so it was not run again",
        _ => "it failed",
    }
}

/// Gives the resumed run, and the file in which each tool notes that it has started.
async fn kill_and_resume() -> io::Result<(RunReport, String)> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    fs::write(folder.join("relane.toml"), CONFIG)?;
    fs::write(folder.join("batch.json"), BATCH)?;

    view::note("Starting a relane with five calls: build, fetch, charge, email and deploy.");
    let mut child = relane(folder, &["run", "batch.json", "--yes"])?.stdout(Stdio::null()).spawn()?;
    // Each tool prints something once it has had its effect, so this waits until all of that is stored.
    while !report(folder, &["show", "main"]).await.is_ok_and(|run| {
        run.results.iter().all(|call| !call.text.is_empty()) && run.results[0].outcome.is_some()
    }) {
        if let Some(status) = child.try_wait()? {
            return Err(io::Error::other(format!("the run ended too early ({status})")));
        }
        sleep(Duration::from_millis(50)).await;
    }
    view::note(format_args!(
        "One has finished and four are running. Sending SIGKILL to process {}.",
        child.id().unwrap_or_default()
    ));
    child.kill().await?;
    fs::write(folder.join("killed"), "")?;

    view::note("Resuming in a new process.");
    Ok((report(folder, &["resume"]).await?, fs::read_to_string(folder.join("starts.log"))?))
}

fn relane(folder: &Path, arguments: &[&str]) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(arguments)
        .arg("--json")
        .current_dir(folder)
        .env_remove("RELANE_STORE")
        .env_remove("RELANE_URL");
    command.stdin(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    Ok(command)
}

async fn report(folder: &Path, arguments: &[&str]) -> io::Result<RunReport> {
    Ok(serde_json::from_slice(&relane(folder, arguments)?.output().await?.stdout)?)
}
