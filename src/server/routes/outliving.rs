//! Work that outlives its call's tool: deferred results, and background jobs.

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Serialize;

use super::JsonResult;
use super::decide::LaneQuery;
use crate::server::Problem;
use crate::server::extract::{Body, NoBody, NoFields};
use crate::service::Session;
use crate::service::operations::complete::{CallBack, Complete, Completed, DeferredResult};
use crate::service::operations::jobs::{EndedJob, KillJob};
use crate::{CallId, limits};

type ResultBody = Body<DeferredResult, { limits::DELIVERED_BYTES }>;

/// The result is on stable storage.
#[derive(Serialize, JsonSchema)]
pub(super) struct Received {
    call: CallId,
}

pub(super) async fn call_back(
    Extension(session): Extension<Session>,
    Path(token): Path<String>,
    Body(result): ResultBody,
) -> JsonResult<Received> {
    let call = session.call(CallBack { token, result }).await?;
    Ok(Json(Received {
        call: call.ok_or(Problem::new(StatusCode::NOT_FOUND, "no call has this callback URL"))?,
    }))
}

pub(super) async fn complete(
    Extension(session): Extension<Session>,
    Path(call): Path<CallId>,
    Query(LaneQuery { lane }): Query<LaneQuery>,
    Body(result): ResultBody,
) -> JsonResult<Completed> {
    Ok(Json(session.call(Complete { call, lane, by: String::new(), result }).await?))
}

pub(super) async fn kill_job(
    Extension(session): Extension<Session>,
    Path(job): Path<CallId>,
    _: Query<NoFields>,
    _: NoBody,
) -> JsonResult<EndedJob> {
    Ok(Json(session.call(KillJob { job }).await?))
}
