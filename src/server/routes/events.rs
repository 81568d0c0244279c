//! Where a stream of server-sent events begins and ends.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Rejection;
use crate::server::Slot;
use crate::server::streams::Stream;
use crate::server::{Desk, Problem, Service};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Cursor {
    /// Start after this event. By default, with the oldest that is kept.
    after: Option<u64>,
    /// Also send running calls' output, as events named `progress` that have no id.
    #[serde(default)]
    progress: bool,
    /// With `false`, end after the last stored event.
    follow: Option<bool>,
}

pub(super) async fn stream_events(
    Extension(desk): Extension<Desk>,
    Extension(slot): Extension<Arc<Slot>>,
    State(service): State<Service>,
    Path(lane): Path<String>,
    Query(cursor): Query<Cursor>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let resumed = headers.get("last-event-id").filter(|id| !id.is_empty()).map(|id| {
        id.to_str()
            .ok()
            .and_then(|id| id.parse().ok())
            .ok_or(Rejection::Invalid("Last-Event-ID is not an event's number".into()))
    });
    let lane = desk.existing_lane(&lane).await?;
    let first = lane.first_event().await?;
    let after = resumed.transpose()?.or(cursor.after).unwrap_or(first - 1);
    if after < first - 1 {
        return Err(Rejection::Pruned { first }.into());
    }
    let last = service.streams.in_turn(lane.summary()).await?.seq;
    if after > last {
        // Waiting would skip the events that take those numbers.
        return Err(Rejection::Conflict(format!(
            "the lane ends at event {last}; was its store restored from a backup?"
        ))
        .into());
    }
    let until = if cursor.follow == Some(false) { last } else { u64::MAX };
    let staying = slot.stay()?;
    let mut pieces = service.streams.start(Stream { lane, after, until, with_progress: cursor.progress });
    let body = Body::from_stream(stream::poll_fn(move |context| {
        let _until_the_body_is_dropped = &staying;
        pieces.poll_recv(context).map(|piece| piece.map(Ok::<_, Infallible>))
    }));
    Ok(([(CONTENT_TYPE, "text/event-stream")], body).into_response())
}
