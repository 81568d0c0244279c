//! `show`: a lane, a call, or the calls that match filters.

use serde_json::json;

use crate::cli::args::{Filter, Show};
use crate::cli::exit::{Exit, Failure};
use crate::cli::view::{self, Out};
use crate::host::client::Session;
use crate::socket::{Inspection, Item, Request};
use crate::{CallReport, LaneStatus, LaneSummary};

pub(super) async fn show(
    session: &Session,
    out: &Out,
    Show { subject, filter }: Show,
) -> Result<(), Failure> {
    let Some(subject) = subject.clone().filter(|_| filter == Filter::default()) else {
        return calls(session, out, Inspection::Calls { lane: subject, filter }, view::story::call_in_a_line)
            .await;
    };
    match session.collect(Request::Lane { lane: subject.clone() }).await {
        Ok(summary) => lane(session, out, subject, summary.into_iter().find_map(Item::lane)).await,
        // Every id starts with a 0 until the year 3084.
        Err(no_lane) if no_lane.exit == Exit::BadInput && subject.starts_with('0') => {
            let call = complete(session, &subject, false).await?;
            calls(session, out, Inspection::Call { call }, view::story::call_in_full).await
        }
        Err(failure) => Err(failure),
    }
}

/// A whole id needs no search.
pub(super) async fn complete<T: std::str::FromStr<Err = crate::Rejection>>(
    session: &Session,
    start: &str,
    of_run: bool,
) -> Result<T, Failure> {
    if let Ok(whole) = start.parse() {
        return Ok(whole);
    }
    let whole = session
        .collect(Request::Complete { start: start.into(), of_run })
        .await?
        .into_iter()
        .find_map(Item::value);
    Ok(whole.unwrap_or_default().as_str().unwrap_or_default().parse()?)
}

async fn calls(
    session: &Session,
    out: &Out,
    which: Inspection,
    for_people: fn(&str, &CallReport) -> String,
) -> Result<(), Failure> {
    let mut replies = session.request(Request::Inspect(which));
    while !out.is_closed()
        && let Some(Item::Call(lane, call)) = replies.next().await?
    {
        let mut line = json!(call);
        line["lane"] = lane.as_str().into();
        out.print(&line, || for_people(&lane, &call))?;
    }
    Ok(())
}

async fn lane(
    session: &Session,
    out: &Out,
    lane: String,
    summary: Option<LaneSummary>,
) -> Result<(), Failure> {
    let request = if out.json {
        Request::Runs { lane, after: 0 }
    } else {
        Request::Inspect(Inspection::Story { lane })
    };
    let mut replies = session.request(request);
    while !out.is_closed()
        && let Some(item) = replies.next().await?
    {
        match item {
            Item::Run(run) => out.print(&run, String::new)?,
            Item::Passage(depth, passage) => out.print(&(), || view::story::passage(depth, &passage))?,
            _ => {}
        }
    }
    let Some(LaneSummary { lane, status, unknown, .. }) = summary else { return Ok(()) };
    let (relane, lane) = (&out.relane, view::shell_word(&lane));
    match status {
        LaneStatus::Interrupted | LaneStatus::Paused => {
            view::note(format_args!("\nThe lane is {status}. Go on with:\n  {relane} resume {lane}"))
        }
        LaneStatus::Held => {
            view::note(format_args!("\nThe lane is held. To let it go on:\n  {relane} release {lane}"))
        }
        _ if status == LaneStatus::Waiting || unknown > 0 => {
            view::note(format_args!("\nThe lane needs a person:\n  {relane} pending --unknown"))
        }
        _ => {}
    }
    Ok(())
}
