//! The routes that only the page uses. They change with it, so the OpenAPI document leaves them out.

use axum::extract::{Path, Query};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;

use super::{JsonResult, decide, look, submit};
use crate::server::ServerState;
use crate::server::extract::cursor;
use crate::service::Session;
use crate::service::operations::queue::{GetQueue, Queue};
use crate::service::operations::timeline::{GetTimeline, Timeline};
use crate::{CallId, Rejection};

const MOST: usize = 1000;

/// A lane's name follows a `~`, since a browser takes the names `.` and `..` out of a path.
pub(in crate::server) fn routes() -> Router<ServerState> {
    Router::new()
        .route("/page/api/queue", get(get_queue))
        .route("/page/api/lanes/~{lane}/summary", get(look::get_lane))
        .route("/page/api/lanes/~{lane}/timeline", get(get_timeline))
        .route("/page/api/lanes/~{lane}/messages", post(submit::send_message))
        .route("/page/api/lanes/~{lane}/cancel", post(decide::cancel))
        .route("/page/api/lanes/~{lane}/stop", post(decide::stop))
        .route("/page/api/lanes/~{lane}/release", post(decide::release))
}

#[derive(Deserialize)]
struct QueueQuery {
    limit: usize,
    /// Ids, with commas between them.
    #[serde(default)]
    also: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TimelineQuery {
    at: Option<u64>,
    place: String,
    before: usize,
    from: usize,
    call: String,
}

async fn get_queue(
    Extension(session): Extension<Session>,
    Query(query): Query<QueueQuery>,
) -> JsonResult<Queue> {
    let also = query.also.split(',').filter_map(|call| call.parse().ok()).take(MOST).collect();
    Ok(Json(session.call(GetQueue { limit: query.limit.min(MOST), also }).await?))
}

async fn get_timeline(
    Extension(session): Extension<Session>,
    Path(lane): Path<String>,
    Query(TimelineQuery { at, place, before, from, call }): Query<TimelineQuery>,
) -> JsonResult<Timeline> {
    // A mistyped link still opens its lane.
    let chosen: Result<CallId, Rejection> = call.parse();
    let (before, from) = (before.min(MOST), from.min(MOST));
    let timeline = GetTimeline { lane, at, place: cursor(&place)?, before, from, chosen: chosen.ok() };
    Ok(Json(session.call(timeline).await?))
}
