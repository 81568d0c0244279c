//! Deciding on calls, and ending or releasing a lane's work.

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use serde_json::{Map, Value};

use super::JsonResult;
use crate::server::extract::{Body, NoBody, NoFields};
use crate::service::Session;
use crate::service::operations::decide::{Decide, Decided, FreeKey, Freed, Probe, Probed, Release};
use crate::service::operations::end_run::{Cancel, Runs, Stop};
use crate::service::operations::lanes::GetLane;
use crate::{CallId, Decision, LaneSummary, Rejection, RunId, Verdict};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Approving {
    /// The arguments to run it with, in place of its own. A redacted one that is left as `[redacted]` keeps its value.
    args: Option<Map<String, Value>>,
    /// The request that this answers, as `/v1/pending` gives it. It is refused if the call has asked again since.
    asked: Option<u64>,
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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Freeing {
    /// Why the effect is wanted again. It is stored with the token's name.
    reason: String,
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
pub(super) struct StopQuery {
    /// By default the lane's oldest unfinished run. Name it, and the request is safe to repeat.
    run: Option<RunId>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CancelQuery {
    /// By default the lane's oldest unfinished run. Name it, and the request is safe to repeat.
    run: Option<RunId>,
    /// Every unfinished run, so that no queued one starts.
    #[serde(default)]
    all: bool,
    /// With `all`, only the runs that were submitted up to this event. That makes the request safe to repeat.
    through: Option<u64>,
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
pub(super) struct LaneQuery {
    /// Needed only if the call waits in a lane and in its copy.
    pub(super) lane: Option<String>,
}

pub(super) async fn approve(
    Extension(session): Extension<Session>,
    Path(call): Path<CallId>,
    Query(LaneQuery { lane }): Query<LaneQuery>,
    Body(Approving { args, asked }): Body<Approving>,
) -> JsonResult<Decided> {
    let args = args.map(|args| Value::Object(args).into());
    let decision = Decision { args, asked, ..Decision::new(Verdict::Approve, "") };
    Ok(Json(session.call(Decide { call, lane, decision }).await?))
}

pub(super) async fn deny(
    Extension(session): Extension<Session>,
    Path(call): Path<CallId>,
    Query(LaneQuery { lane }): Query<LaneQuery>,
    Body(Denial { reason }): Body<Denial>,
) -> JsonResult<Decided> {
    let decision = Decision { note: reason, ..Decision::new(Verdict::Deny, "") };
    Ok(Json(session.call(Decide { call, lane, decision }).await?))
}

pub(super) async fn resolve(
    Extension(session): Extension<Session>,
    Path(call): Path<CallId>,
    Query(LaneQuery { lane }): Query<LaneQuery>,
    Body(Resolving { resolution, output, attempt }): Body<Resolving>,
) -> JsonResult<Decided> {
    let verdict = match resolution {
        Resolution::Succeeded => Verdict::Succeeded,
        Resolution::Failed => Verdict::Failed,
        Resolution::Retry if output.is_none() => Verdict::Retry,
        Resolution::Retry => {
            return Err(Rejection::Invalid("a retried call makes its own output".into()).into());
        }
    };
    let decision = Decision { note: output, attempt, ..Decision::new(verdict, "") };
    Ok(Json(session.call(Decide { call, lane, decision }).await?))
}

pub(super) async fn probe(
    Extension(session): Extension<Session>,
    Path(call): Path<CallId>,
    Query(LaneQuery { lane }): Query<LaneQuery>,
    _: NoBody,
) -> JsonResult<Probed> {
    Ok(Json(session.call(Probe { call, lane }).await?))
}

pub(super) async fn free_key(
    Extension(session): Extension<Session>,
    Path(call): Path<CallId>,
    _: Query<NoFields>,
    Body(Freeing { reason }): Body<Freeing>,
) -> JsonResult<Freed> {
    Ok(Json(session.call(FreeKey { call, by: String::new(), reason }).await?))
}

pub(super) async fn cancel(
    Extension(session): Extension<Session>,
    Path(lane): Path<String>,
    Query(CancelQuery { run, all, through }): Query<CancelQuery>,
    _: NoBody,
) -> JsonResult<Ending> {
    let runs = match (run, all) {
        (Some(_), true) => return Err(Rejection::Invalid("give `run` or `all`, and not both".into()).into()),
        (_, false) if through.is_some() => {
            return Err(Rejection::Invalid("`through` needs `all`".into()).into());
        }
        (Some(run), false) => Runs::One(run),
        (None, true) => through.map_or(Runs::All, Runs::Through),
        (None, false) => Runs::Oldest,
    };
    let runs = session.call(Cancel { lane: lane.clone(), runs }).await?;
    Ok(Json(Ending { lane, run: runs.first().copied(), runs: all.then_some(runs) }))
}

pub(super) async fn stop(
    Extension(session): Extension<Session>,
    Path(lane): Path<String>,
    Query(StopQuery { run }): Query<StopQuery>,
    _: NoBody,
) -> JsonResult<Ending> {
    let run = session.call(Stop { lane: lane.clone(), run }).await?;
    Ok(Json(Ending { lane, run, runs: None }))
}

pub(super) async fn release(
    Extension(session): Extension<Session>,
    Path(lane): Path<String>,
    _: Query<NoFields>,
    _: NoBody,
) -> JsonResult<LaneSummary> {
    session.call(Release { lane: lane.clone(), by: String::new() }).await?;
    Ok(Json(session.call(GetLane { lane }).await?))
}
