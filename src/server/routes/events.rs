//! Server-sent events. A stream is pulled by its connection, so a slow reader only falls back on the store.

use axum::Extension;
use axum::extract::{Path, Query};
use axum::http::HeaderMap;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::server::{Desk, Problem};
use crate::{Error, Rejection, Subscription, Update};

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
    let after = match resumed.transpose()?.or(cursor.after) {
        Some(after) => after,
        None => lane.first_event().await? - 1,
    };
    let last = lane.summary().await?.seq;
    if after > last {
        // Waiting would skip the events that take those numbers.
        return Err(Rejection::Conflict(format!(
            "the lane ends at event {last}; was its store restored from a backup?"
        ))
        .into());
    }
    let until = if cursor.follow == Some(false) { last } else { u64::MAX };
    let updates = stream::unfold(Some((lane.subscribe(after).await?, after)), move |reading| async move {
        next(reading.filter(|&(_, sent)| sent < until)?, cursor.progress).await
    });
    // Some clients show nothing until the body has begun.
    let updates = stream::iter([Ok(sse::Event::default().comment(""))]).chain(updates);
    Ok(Sse::new(updates).keep_alive(KeepAlive::default()).into_response())
}

type Reading = (Subscription, u64);

async fn next(
    (mut updates, sent): Reading,
    with_progress: bool,
) -> Option<(Result<sse::Event, axum::Error>, Option<Reading>)> {
    let frame = sse::Event::default();
    loop {
        return Some(match updates.next().await {
            Ok(Update::Event(event)) => {
                (frame.id(event.seq.to_string()).json_data(&event), Some((updates, event.seq)))
            }
            Ok(Update::Progress { call, output }) if with_progress => (
                frame.event("progress").json_data(json!({"call": call, "text": output.to_text()})),
                Some((updates, sent)),
            ),
            Ok(Update::Progress { .. }) => continue,
            // The reader reconnects with its last id.
            Err(Error::ShuttingDown) => return None,
            Err(error) => (frame.event("error").json_data(Problem::from(error)), None),
        });
    }
}
