//! `approve`, `deny`, `resolve`, `complete`, `probe`, `free-key`, `cancel`, `stop` and `release`.

use std::time::Duration;

use super::follow::print_run;
use super::show::expand_id;
use super::{Ended, new_client, with_client};
use crate::cli::args::{Deciding, Global, Resolution};
use crate::cli::exit::{Exit, Failure};
use crate::cli::view::{self, Out};
use crate::config::Config;
use crate::host::Client;
use crate::service::operations::LaneRun;
use crate::service::operations::complete::{Complete, DeferredResult};
use crate::service::operations::decide::{Decide, FreeKey, Probe, Release};
use crate::service::operations::end_run::{Cancel, CancelAndWait, Runs, Stop};
use crate::service::operations::history::IdKind;
use crate::service::operations::lanes::GetLane;
use crate::service::operations::runs::GetRun;
use crate::{Decision, LaneStatus, RunId, Verdict};

impl From<Resolution> for Verdict {
    fn from(resolution: Resolution) -> Self {
        match resolution {
            Resolution::Succeeded => Self::Succeeded,
            Resolution::Failed => Self::Failed,
            Resolution::Retry => Self::Retry,
        }
    }
}

pub(super) fn user_name() -> String {
    let named = ["SUDO_USER", "USER", "LOGNAME"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|user| !user.is_empty()));
    named.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()))
}

pub(super) async fn decide(global: &Global, out: &Out, deciding: Deciding, decision: Decision) -> Ended {
    let Decision { verdict, .. } = decision;
    if verdict == Verdict::Retry && decision.note.is_some() {
        return Err(Failure::bad_input("--output", "a retried call makes its own output"));
    }
    // Only the settings have the schema that an edit must fit.
    let config = decision.args.as_ref().map(|_| Config::load(global.config.as_deref())).transpose()?;
    let decision = Decision { by: deciding.by.unwrap_or_else(user_name), ..decision };
    with_client(global, config, async |client| {
        let call = expand_id(client, &deciding.call, IdKind::Call).await?;
        let edit = if decision.args.is_some() {
            " with these arguments, unless a rule or a guard stops them"
        } else {
            ""
        };
        let decided = client.call(Decide { call, lane: deciding.lane, decision }).await?;
        let tense = if verdict == Verdict::Retry { "is to be" } else { "is" };
        out.print(&decided, || format!("Stored: call {call} {tense} {verdict}{edit}."))?;
        hint_to_resume(client, out, decided.lane).await
    })
    .await
}

pub(super) async fn complete_call(
    client: &Client,
    out: &Out,
    Deciding { call, lane, by }: Deciding,
    result: DeferredResult,
) -> Result<(), Failure> {
    let call = expand_id(client, &call, IdKind::Call).await?;
    let completed = client.call(Complete { call, lane, by: by.unwrap_or_else(user_name), result }).await?;
    out.print(&completed, || format!("Stored: call {call} has its result."))?;
    hint_to_resume(client, out, completed.lane).await
}

pub(super) async fn probe(global: &Global, out: &Out, call: &str, lane: Option<String>) -> Ended {
    let client = new_client(global, Some(Config::load(global.config.as_deref())?))?;
    let probing = async {
        let call = expand_id(&client, call, IdKind::Call).await?;
        let probed = client.call(Probe { call, lane }).await?;
        out.print(&probed, || match (probed.verdict, &probed.why_not) {
            (Some(verdict), _) => format!("Stored: by its probe, call {call} is {verdict}."),
            (None, why) => format!("The probe has settled nothing: {}.", why.as_deref().unwrap_or_default()),
        })?;
        match probed.verdict {
            Some(_) => hint_to_resume(&client, out, probed.lane).await.map(|()| Exit::Ok),
            None => Ok(Exit::Unknown),
        }
    };
    let ended = probing.await;
    client.close(Duration::MAX).await;
    ended
}

pub(super) async fn free_key(
    client: &Client,
    out: &Out,
    call: &str,
    by: Option<String>,
    reason: String,
) -> Result<(), Failure> {
    let call = expand_id(client, call, IdKind::Call).await?;
    let freed = client.call(FreeKey { call, by: by.unwrap_or_else(user_name), reason }).await?;
    out.print(&freed, || {
        format!("Stored: call {call} no longer holds its key, so the next call with it runs.")
    })
}

async fn hint_to_resume(client: &Client, out: &Out, lane: String) -> Result<(), Failure> {
    // A daemon continues the lane by itself.
    if client.has_met_daemon() {
        return Ok(());
    }
    let lane = client.call(GetLane { lane }).await?;
    if matches!(lane.status, LaneStatus::Paused | LaneStatus::Interrupted)
        || (lane.status == LaneStatus::Waiting && client.is_host().await)
    {
        view::note(format_args!("To act on that:\n  {} resume {}", out.relane, view::shell_word(&lane.lane)));
    }
    Ok(())
}

pub(super) async fn cancel(
    client: &Client,
    out: &Out,
    lane: String,
    run: Option<String>,
) -> Result<(), Failure> {
    let Some(run) = run_to_end(client, &lane, run).await? else { return Ok(()) };
    print_run(out, &client.call(CancelAndWait(LaneRun { lane, run })).await?, false)
}

pub(super) async fn stop(
    client: &Client,
    out: &Out,
    lane: String,
    run: Option<String>,
) -> Result<(), Failure> {
    let Some(run) = run_to_end(client, &lane, run).await? else { return Ok(()) };
    client.call(Stop { lane: lane.clone(), run: Some(run) }).await?;
    let report = client.call(GetRun { lane, run, wait: Duration::ZERO }).await?;
    if report.status.has_ended() {
        return print_run(out, &report, false);
    }
    out.print(&report, || format!("Run {run} will end once its present turn is over."))
}

/// The id of the run to end. The request names the run, so that sending it twice cannot end the next run too.
async fn run_to_end(client: &Client, lane: &str, named: Option<String>) -> Result<Option<RunId>, Failure> {
    let named = match named {
        Some(start) => Some(expand_id(client, &start, IdKind::Run).await?),
        None => None,
    };
    let run = named.or(client.call(GetLane { lane: lane.into() }).await?.run);
    if run.is_none() {
        view::note(format_args!("Lane {lane} has no unfinished run."));
    }
    Ok(run)
}

pub(super) async fn cancel_all(client: &Client, out: &Out, lane: String) -> Result<(), Failure> {
    let summary = client.call(GetLane { lane: lane.clone() }).await?;
    if summary.run.is_none() {
        view::note(format_args!("Lane {lane} has no unfinished run."));
        return Ok(());
    }
    for run in client.call(Cancel { lane: lane.clone(), runs: Runs::Through(summary.seq) }).await? {
        print_run(out, &client.call(CancelAndWait(LaneRun { lane: lane.clone(), run })).await?, false)?;
    }
    Ok(())
}

pub(super) async fn release(client: &Client, out: &Out, lane: String) -> Result<(), Failure> {
    let done = client.call(Release { lane: lane.clone(), by: user_name() }).await?;
    out.print(&done, || {
        format!("Lane {lane} {}.", if done.released { "is released" } else { "was not held" })
    })?;
    if done.released && client.is_host().await {
        view::note(format_args!("Go on with:\n  {} resume {}", out.relane, view::shell_word(&lane)));
    }
    Ok(())
}
