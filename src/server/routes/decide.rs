use axum::extract::{Path, Query};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, NoFields, parse};
use crate::server::Desk;
use crate::{CallId, Decision, LaneSummary, Rejection, RunId, Verdict};

/// The decision is on stable storage.
#[derive(Serialize, JsonSchema)]
pub(super) struct Decided {
    lane: String,
    call: CallId,
    verdict: Verdict,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Denial {
    /// What to tell the model.
    reason: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Resolving {
    #[serde(rename = "as")]
    resolution: Resolution,
    /// What to give the model as the call's output.
    output: Option<String>,
    /// The attempt that this is about, as `/v1/pending` gives it. It is refused if the call has had another since.
    attempt: Option<u32>,
}

/// Only a held call can be retried.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Resolution {
    Succeeded,
    Failed,
    Retry,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Which {
    /// By default the lane's oldest unfinished run. Name it, and the request is safe to repeat.
    run: Option<RunId>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Cancelling {
    /// By default the lane's oldest unfinished run. Name it, and the request is safe to repeat.
    run: Option<RunId>,
    /// Every unfinished run, so that no queued one starts.
    #[serde(default)]
    all: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Ending {
    lane: String,
    /// The run that is to end. Null if there was no such unfinished run.
    run: Option<RunId>,
    /// With `all`, each run that is to end, oldest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    runs: Option<Vec<RunId>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Place {
    /// Needed only if the call waits in a lane and in its copy.
    lane: Option<String>,
}

async fn decide(desk: &Desk, call: CallId, place: Place, decision: Decision) -> Answer<Decided> {
    let verdict = decision.verdict;
    let lane = desk.decide(call, place.lane.as_deref(), decision).await?;
    Ok(Json(Decided { lane: desk.shown(lane.name().to_owned()), call, verdict }))
}

pub(super) async fn approve(
    Extension(desk): Extension<Desk>,
    Path(call): Path<CallId>,
    Query(place): Query<Place>,
    body: String,
) -> Answer<Decided> {
    parse::<NoFields>(&body)?;
    decide(&desk, call, place, Decision::new(Verdict::Approve, "")).await
}

pub(super) async fn deny(
    Extension(desk): Extension<Desk>,
    Path(call): Path<CallId>,
    Query(place): Query<Place>,
    body: String,
) -> Answer<Decided> {
    let note = parse::<Denial>(&body)?.reason;
    decide(&desk, call, place, Decision { note, ..Decision::new(Verdict::Deny, "") }).await
}

pub(super) async fn resolve(
    Extension(desk): Extension<Desk>,
    Path(call): Path<CallId>,
    Query(place): Query<Place>,
    body: String,
) -> Answer<Decided> {
    let Resolving { resolution, output, attempt } = parse(&body)?;
    let verdict = match resolution {
        Resolution::Succeeded => Verdict::Succeeded,
        Resolution::Failed => Verdict::Failed,
        Resolution::Retry if output.is_none() => Verdict::Retry,
        Resolution::Retry => {
            return Err(Rejection::Invalid("a retried call makes its own output".into()).into());
        }
    };
    decide(&desk, call, place, Decision { note: output, attempt, ..Decision::new(verdict, "") }).await
}

pub(super) async fn cancel(
    Extension(desk): Extension<Desk>,
    Path(lane): Path<String>,
    Query(which): Query<Cancelling>,
    body: String,
) -> Answer<Ending> {
    parse::<NoFields>(&body)?;
    let handle = desk.as_owner()?.existing_lane(&lane).await?;
    let run = match (which.run, which.all) {
        (Some(_), true) => return Err(Rejection::Invalid("give `run` or `all`, and not both".into()).into()),
        (None, true) => {
            let runs = handle.cancel_all().await?;
            return Ok(Json(Ending { lane, run: runs.first().copied(), runs: Some(runs) }));
        }
        (Some(run), false) => handle.cancel_run(run).await?.then_some(run),
        (None, false) => handle.cancel().await?,
    };
    Ok(Json(Ending { lane, run, runs: None }))
}

pub(super) async fn stop(
    Extension(desk): Extension<Desk>,
    Path(lane): Path<String>,
    Query(which): Query<Which>,
    body: String,
) -> Answer<Ending> {
    parse::<NoFields>(&body)?;
    let handle = desk.as_owner()?.existing_lane(&lane).await?;
    let run = match which.run {
        Some(run) => handle.stop_run(run).await?.then_some(run),
        None => handle.stop().await?,
    };
    Ok(Json(Ending { lane, run, runs: None }))
}

pub(super) async fn release(
    Extension(desk): Extension<Desk>,
    Path(lane): Path<String>,
    _: Query<NoFields>,
    body: String,
) -> Answer<LaneSummary> {
    parse::<NoFields>(&body)?;
    let lane = desk.as_owner()?.existing_lane(&lane).await?;
    lane.release(&desk.signature("")).await?;
    lane.resume().await?;
    Ok(Json(desk.shown(lane.summary().await?)))
}
