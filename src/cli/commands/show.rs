//! `show`: a lane, a call, or the calls that match filters.

use std::str::FromStr;

use serde::Serialize;

use crate::cli::args::{Filter, Show};
use crate::cli::exit::Failure;
use crate::cli::view::{self, Out};
use crate::host::{Client, HostError};
use crate::service::operations::history::{
    CompleteId, FindCall, IdKind, LaneCall, ListCalls, ReadTranscript,
};
use crate::service::operations::lanes::GetLane;
use crate::service::operations::runs::ListRuns;
use crate::service::operations::search::CallFilter;
use crate::socket::Remote;
use crate::{CallReport, Error, LaneStatus, LaneSummary, Rejection};

#[derive(Serialize)]
struct CallLine<'a> {
    lane: &'a str,
    #[serde(flatten)]
    call: &'a CallReport,
}

pub(super) async fn show(client: &Client, out: &Out, Show { subject, filter }: Show) -> Result<(), Failure> {
    let Some(subject) = subject.clone().filter(|_| filter == Filter::default()) else {
        let Filter { tool, outcome, grep, since, until } = filter;
        let filter = CallFilter { tool, outcome, since, until, words: grep.unwrap_or_default() };
        let list = ListCalls { lane: subject, filter };
        return calls(client, out, list, view::transcript::call_in_a_line).await;
    };
    match client.call(GetLane { lane: subject.clone() }).await {
        // No such lane, so try the subject as a call's id. Every id starts with a 0 until the year 3084.
        Err(HostError::Executor(Error::Rejected(_))) if subject.starts_with('0') => {
            let call = expand_id(client, &subject, IdKind::Call).await?;
            calls(client, out, FindCall { call }, view::transcript::call_in_full).await
        }
        summary => lane(client, out, summary?).await,
    }
}

/// Expands the start of an id to the whole id. An id that is already whole is returned without a search.
pub(super) async fn expand_id<T: FromStr<Err = Rejection>>(
    client: &Client,
    start: &str,
    kind: IdKind,
) -> Result<T, Failure> {
    if let Ok(whole) = start.parse() {
        return Ok(whole);
    }
    Ok(client.call(CompleteId { start: start.into(), kind }).await?.parse()?)
}

async fn calls(
    client: &Client,
    out: &Out,
    operation: impl Remote<Item = LaneCall>,
    for_people: fn(&str, &CallReport) -> String,
) -> Result<(), Failure> {
    let mut calls = client.request(operation);
    while !out.is_closed()
        && let Some(LaneCall { lane, call }) = calls.next_item().await?
    {
        out.print(&CallLine { lane: &lane, call: &call }, || for_people(&lane, &call))?;
    }
    Ok(())
}

async fn lane(client: &Client, out: &Out, summary: LaneSummary) -> Result<(), Failure> {
    let LaneSummary { lane, status, unknown, waiting, deferred, jobs, .. } = summary;
    if out.json {
        let mut runs = client.request(ListRuns { lane: lane.clone(), after: 0, limit: None });
        while !out.is_closed()
            && let Some(run) = runs.next_item().await?
        {
            out.print_json(&run)?;
        }
    } else {
        let mut transcript = client.request(ReadTranscript { lane: lane.clone() });
        while !out.is_closed()
            && let Some(nested) = transcript.next_item().await?
        {
            out.print(&(), || view::transcript::item(nested.depth, &nested.item))?;
        }
    }
    let (relane, lane) = (&out.relane, view::shell_word(&lane));
    for job in jobs {
        let kill = format!("{relane} kill {}", job.id);
        view::note(format_args!("\nThe background job {:?} is running. To end it:\n  {kill}", job.command));
    }
    match status {
        LaneStatus::Interrupted | LaneStatus::Paused => {
            view::note(format_args!("\nThe lane is {status}. Go on with:\n  {relane} resume {lane}"))
        }
        LaneStatus::Held => {
            view::note(format_args!("\nThe lane is held. To let it go on:\n  {relane} release {lane}"))
        }
        LaneStatus::Waiting if deferred > 0 && waiting + unknown == 0 => {
            view::note(format_args!("\nThe lane waits for {}.", view::count(deferred, "deferred result")))
        }
        _ if status == LaneStatus::Waiting || unknown > 0 => {
            view::note(format_args!("\nThe lane needs a person:\n  {relane} pending --unknown"))
        }
        _ => {}
    }
    Ok(())
}
