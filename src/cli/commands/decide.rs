//! `approve`, `deny`, `resolve`, `cancel`, `stop` and `release`.

use serde_json::json;

use super::show::complete;
use super::{Ended, passively};
use crate::cli::args::{Deciding, Global, Resolution};
use crate::cli::exit::Failure;
use crate::cli::view::{self, Out};
use crate::host::client::Session;
use crate::socket::{Item, Request};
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

pub(super) async fn decide(
    global: &Global,
    out: &Out,
    deciding: Deciding,
    verdict: Verdict,
    note: Option<String>,
    attempt: Option<u32>,
) -> Ended {
    if verdict == Verdict::Retry && note.is_some() {
        return Err(Failure::bad_input("--output", "a retried call makes its own output"));
    }
    let decision = Decision { verdict, by: deciding.by.unwrap_or_else(user_name), note, attempt };
    passively(global, async |session| {
        let call = complete(session, &deciding.call, false).await?;
        let request = Request::Decide { call, lane: deciding.lane, decision };
        for item in session.collect(request).await? {
            if let Item::Value(lane) = &item {
                out.print(&json!({"lane": lane, "call": call, "verdict": verdict}), || {
                    let tense = if verdict == Verdict::Retry { "is to be" } else { "is" };
                    format!("Stored: call {call} {tense} {verdict}.")
                })?;
            }
            let Some(lane) = item.lane() else { continue };
            if matches!(lane.status, LaneStatus::Paused | LaneStatus::Interrupted)
                || (lane.status == LaneStatus::Waiting && session.is_owner().await)
            {
                view::note(format_args!(
                    "To act on that:\n  {} resume {}",
                    out.relane,
                    view::shell_word(&lane.lane)
                ));
            }
        }
        Ok(())
    })
    .await
}

/// Cancels a run, or only asks it to stop.
pub(super) async fn end_run(
    session: &Session,
    out: &Out,
    lane: String,
    run: Option<String>,
    at_once: bool,
) -> Result<(), Failure> {
    let run: Option<RunId> = match run {
        Some(start) => Some(complete(session, &start, true).await?),
        None => None,
    };
    // The run is named first, so that a request that is sent twice cannot cancel the next one too.
    let summary =
        session.collect(Request::Lane { lane: lane.clone() }).await?.into_iter().find_map(Item::lane);
    let Some(run) = run.or(summary.and_then(|summary| summary.run)) else {
        view::note(format_args!("Lane {lane} has no unfinished run."));
        return Ok(());
    };
    let ended = session
        .collect(if at_once {
            Request::Cancel { lane, run, wait: true }
        } else {
            Request::Stop { lane, run }
        })
        .await?;
    ended.into_iter().filter_map(Item::run).try_for_each(|run| match run.status.has_ended() {
        true => super::follow::print_run(out, &run, false),
        false => out.print(&run, || format!("Run {} will end once its present turn is over.", run.run)),
    })
}

pub(super) async fn cancel_all(session: &Session, out: &Out, lane: String) -> Result<(), Failure> {
    let summary =
        session.collect(Request::Lane { lane: lane.clone() }).await?.into_iter().find_map(Item::lane);
    let Some(summary) = summary.filter(|summary| summary.run.is_some()) else {
        view::note(format_args!("Lane {lane} has no unfinished run."));
        return Ok(());
    };
    let cancelled = session.collect(Request::CancelAll { lane, through: summary.seq }).await?;
    for (lane, run) in cancelled.into_iter().filter_map(Item::run_id) {
        let ended = session.collect(Request::Cancel { lane, run, wait: true }).await?;
        ended
            .into_iter()
            .filter_map(Item::run)
            .try_for_each(|run| super::follow::print_run(out, &run, false))?;
    }
    Ok(())
}

pub(super) async fn release(session: &Session, out: &Out, lane: String) -> Result<(), Failure> {
    let items = session.collect(Request::Release { lane: lane.clone(), by: user_name() }).await?;
    let released = items.iter().any(|item| matches!(item, Item::Value(released) if released == true));
    out.print(&json!({"lane": lane, "released": released}), || {
        format!("Lane {lane} {}.", if released { "is released" } else { "was not held" })
    })?;
    if released && session.is_owner().await {
        view::note(format_args!("Go on with:\n  {} resume {}", out.relane, view::shell_word(&lane)));
    }
    Ok(())
}
