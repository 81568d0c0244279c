//! Where a stream of server-sent events begins and ends.

use std::convert::Infallible;

use axum::Extension;
use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::server::openapi::{Describe, Route};
use crate::server::streams::Stream;
use crate::server::{Problem, ServerState};
use crate::service::Session;
use crate::service::operations::events::{EventFeed, OpenEventFeed};
use crate::{Event, Rejection};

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

pub(super) struct LastEventId(Option<u64>);

impl<S: Sync> FromRequestParts<S> for LastEventId {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let Some(id) = parts.headers.get("last-event-id").filter(|id| !id.is_empty()) else {
            return Ok(Self(None));
        };
        let seq = id.to_str().ok().and_then(|id| id.parse().ok());
        Ok(Self(Some(seq.ok_or(Rejection::Invalid("Last-Event-ID is not an event's number".into()))?)))
    }
}

impl Describe for LastEventId {
    fn describe(route: &mut Route<'_>) {
        route.header("Last-Event-ID", "Start after this event. It goes before `after`.");
    }
}

pub(super) struct EventStream(Body);

impl IntoResponse for EventStream {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "text/event-stream")], self.0).into_response()
    }
}

impl Describe for EventStream {
    fn describe(route: &mut Route<'_>) {
        route.streams::<Event>();
    }
}

pub(super) async fn stream_events(
    Extension(session): Extension<Session>,
    State(state): State<ServerState>,
    Path(lane): Path<String>,
    LastEventId(last_seen): LastEventId,
    Query(cursor): Query<Cursor>,
) -> Result<EventStream, Problem> {
    let opening = session.call(OpenEventFeed { lane, after: last_seen.or(cursor.after) });
    let EventFeed { lane, after, last } = state.streams.with_permit(opening).await?;
    let until = if cursor.follow == Some(false) { last } else { u64::MAX };
    let permit = session.wait_permit()?;
    let mut pieces = state.streams.start(Stream { lane, after, until, with_progress: cursor.progress });
    Ok(EventStream(Body::from_stream(stream::poll_fn(move |context| {
        let _held_until_the_body_is_dropped = &permit;
        pieces.poll_recv(context).map(|piece| piece.map(Ok::<_, Infallible>))
    }))))
}
