use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Answer, Paging};
use crate::inspect::Listing;
use crate::model::{ToolResult, http};
use crate::server::Desk;
use crate::server::Slot;
use crate::{CallId, CallReport, LaneSummary, Outcome, Output, Pending, Rejection, Result, RunId, RunReport};

const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// A page ends early once its calls weigh this much.
const PAGE_BYTES: usize = 8 << 20;

#[derive(Serialize, JsonSchema)]
pub(super) struct LanePage {
    lanes: Vec<LaneSummary>,
    /// Pass this as `after` for the next page. Null on the last.
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct RunPage {
    runs: Vec<RunReport>,
    /// Pass this as `after` for the next page. Null on the last.
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct PendingPage {
    pending: Vec<Pending>,
    /// Pass this as `after` for the next page. Null on the last.
    next: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Waiting {
    /// Answer once the run has ended or waits for a person, or after this many seconds (an hour at most).
    #[serde(default)]
    wait: f64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Wire {
    /// Whose messages to give. By default OpenAI's.
    format: Option<Format>,
    /// How many seconds to wait for the run to end.
    #[serde(default)]
    wait: f64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    OpenAi,
    Anthropic,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Messages {
    /// To append to the conversation as they are.
    messages: Vec<Value>,
}

pub(super) async fn list_lanes(
    Extension(desk): Extension<Desk>,
    Query(paging): Query<Paging>,
) -> Answer<LanePage> {
    let mut lanes = desk.summaries(&paging.after, paging.limit() + 1).await?;
    Ok(Json(LanePage { next: paging.end_page(&mut lanes, |last| last.lane.clone()), lanes }))
}

pub(super) async fn get_lane(
    Extension(desk): Extension<Desk>,
    Path(lane): Path<String>,
) -> Answer<LaneSummary> {
    Ok(Json(desk.shown(desk.existing_lane(&lane).await?.summary().await?)))
}

pub(super) async fn list_runs(
    Extension(desk): Extension<Desk>,
    Path(lane): Path<String>,
    Query(paging): Query<Paging>,
) -> Answer<RunPage> {
    let lane = desk.existing_lane(&lane).await?;
    let after =
        if paging.after.is_empty() { 0 } else { paging.after.parse().map_err(|_| paging.bad_cursor())? };
    let (mut reader, mut runs, mut bytes) = (lane.run_reader(after, paging.limit()).await?, Vec::new(), 0);
    while bytes <= PAGE_BYTES
        && let Some(report) = reader.next().await?
    {
        bytes +=
            report.results.iter().flat_map(CallReport::with_nested).map(CallReport::weight).sum::<usize>();
        bytes += report.prompt.as_ref().map_or(0, |text| text.len())
            + report.answer.as_ref().map_or(0, String::len);
        runs.push(desk.shown(report));
    }
    Ok(Json(RunPage { runs, next: reader.rest().await?.map(|first_seq| (first_seq - 1).to_string()) }))
}

pub(super) async fn get_run(
    Extension(desk): Extension<Desk>,
    Path((lane, run)): Path<(String, RunId)>,
    Extension(slot): Extension<Arc<Slot>>,
    Query(waiting): Query<Waiting>,
) -> Answer<RunReport> {
    Ok(Json(desk.shown(report(&desk, &slot, &lane, run, waiting.wait).await?)))
}

async fn report(desk: &Desk, slot: &Slot, lane: &str, run: RunId, seconds: f64) -> Result<RunReport> {
    let wait = Duration::try_from_secs_f64(seconds.clamp(f64::MIN, LONGEST_WAIT.as_secs_f64()));
    let (lane, wait) =
        (desk.lane(lane)?, wait.map_err(|_| Rejection::Invalid("wait is a number of seconds".into()))?);
    if !wait.is_zero() {
        let _staying = slot.stay()?;
        if let Ok(settled) = tokio::time::timeout(wait, lane.wait(run)).await {
            return settled;
        }
    }
    lane.report(run).await
}

pub(super) async fn get_result_messages(
    Extension(desk): Extension<Desk>,
    Path((lane, run)): Path<(String, RunId)>,
    Extension(slot): Extension<Arc<Slot>>,
    Query(wire): Query<Wire>,
) -> Answer<Messages> {
    let report = report(&desk, &slot, &lane, run, wire.wait).await?;
    if report.agent.is_some() {
        return Err(Rejection::Conflict(
            "this is an agent's run, whose results went to its own model".into(),
        )
        .into());
    } else if !report.status.has_ended() {
        return Err(Rejection::Conflict(format!(
            "the run is {}, so some calls have no result yet",
            report.status
        ))
        .into());
    }
    let result = |call: CallReport| {
        let text = call.text_for_model.unwrap_or(call.text);
        let mut output = Output { is_error: call.outcome != Some(Outcome::Ok), ..Output::text(text) };
        output.content.extend(call.attachments);
        ToolResult {
            id: call.id.unwrap_or_else(|| call.call.on_the_wire()),
            call: call.call,
            output: output.into(),
        }
    };
    let results: Vec<_> = report.results.into_iter().map(result).collect();
    Ok(Json(Messages {
        messages: match wire.format {
            None | Some(Format::OpenAi) => http::openai_results(&results),
            Some(Format::Anthropic) => http::anthropic_results(&results),
        },
    }))
}

/// In the order of lanes and then of ids, which no decision in between can shift.
pub(super) async fn list_pending(
    Extension(desk): Extension<Desk>,
    Query(paging): Query<Paging>,
) -> Answer<PendingPage> {
    let (mut pending, mut lane) = (Listing::default(), "");
    if !paging.after.is_empty() {
        let last;
        (last, lane) = paging.after.split_once(':').ok_or_else(|| paging.bad_cursor())?;
        let last: CallId = last.parse().map_err(|_| paging.bad_cursor())?;
        pending.extend(
            desk.lane(lane)?
                .own_pending()
                .await?
                .into_iter()
                .filter(|call| call.call > last)
                .map(|call| desk.shown(call)),
        );
    }
    let is_enough = |page: &Listing| page.calls.len() > paging.limit() || page.weight > PAGE_BYTES;
    let page = desk.pending(pending, lane, is_enough).await?;
    let (has_more, mut pending) = (is_enough(&page), page.calls);
    pending.sort_by(|a, b| (&a.lane, a.call).cmp(&(&b.lane, b.call)));
    pending.truncate(paging.limit());
    let next = pending.last().filter(|_| has_more).map(|last| format!("{}:{}", last.call, last.lane));
    Ok(Json(PendingPage { next, pending }))
}
