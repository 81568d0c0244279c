//! The HTTP API, which `docs/http.md` describes.

mod connections;
mod extract;
mod openapi;
mod page;
mod problem;
mod routes;
mod streams;
pub(crate) mod tunnel;

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::any;
use axum::{Extension, Router};
use futures_util::StreamExt;
use serde_json::Value;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use tower_http::timeout::RequestBodyTimeoutLayer;

pub(crate) use self::connections::serve;
use self::problem::Problem;
use crate::limits;
use crate::service::{Caller, Service, Session};
use crate::slots::Slot;
use crate::tool::credentials::CALLBACKS;

/// The longest that a client may pause in the middle of a body.
const BODY_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone)]
struct ServerState {
    service: Arc<Service>,
    streams: streams::Streams,
    /// Gives the metrics in Prometheus's format.
    metrics: Arc<dyn Fn() -> String + Send + Sync>,
    openapi: Arc<Value>,
}

pub(crate) fn router(service: Arc<Service>, metrics: impl Fn() -> String + Send + Sync + 'static) -> Router {
    let (routes, openapi) = routes::all().finish();
    let state = ServerState {
        service,
        streams: streams::Streams::default(),
        metrics: Arc::new(metrics),
        openapi: Arc::new(openapi),
    };
    (routes.merge(page::routes()).merge(routes::for_page::routes()).merge(tunnel::route()).merge(mcp_route()))
        .layer(DefaultBodyLimit::max(limits::REQUEST_BYTES))
        .layer(from_fn_with_state(state.clone(), authenticate))
        .layer(RequestBodyTimeoutLayer::new(BODY_PAUSE))
        .layer(CatchPanicLayer::new())
        .layer(map_response(problem::as_problem))
        .layer(SetResponseHeaderLayer::overriding(
            X_CONTENT_TYPE_OPTIONS,
            HeaderValue::from_static("nosniff"),
        ))
        .layer(SetResponseHeaderLayer::overriding(CACHE_CONTROL, HeaderValue::from_static("no-store")))
        .with_state(state)
}

fn mcp_route() -> Router<ServerState> {
    let endpoint = crate::gateway::http::Endpoint::default();
    let answer = move |Extension(session): Extension<Session>, parts: Parts, body: Bytes| {
        endpoint.clone().answer(session, parts, body)
    };
    Router::new().route("/mcp", any(answer))
}

/// Whether a path needs no token: it reveals nothing about any lane, or holds a secret of its own.
fn is_open(path: &str) -> bool {
    path == "/healthz" || path.starts_with(CALLBACKS) || page::has(path)
}

/// Gives the request its [`Session`]. No body is read before this.
async fn authenticate(
    State(ServerState { service, .. }): State<ServerState>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let slot = request.extensions_mut().remove::<Arc<Slot>>();
    if is_open(request.uri().path()) {
        request.extensions_mut().insert(Session::new(service, Caller::ANONYMOUS, slot));
        return Ok(next.run(request).await);
    }
    let credentials = request
        .headers()
        .get(AUTHORIZATION)
        .and_then(|value| value.as_bytes().split_at_checked("bearer ".len()));
    let token = credentials
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "))
        .and_then(|(_, secret)| service.token(secret.trim_ascii()))
        .ok_or_else(|| {
            Problem::new(StatusCode::UNAUTHORIZED, "send a valid token as `Authorization: Bearer TOKEN`")
        })?;
    let session = Session::of_token(service, token, slot);
    let revoked = session.revoked();
    request.extensions_mut().insert(session);
    let response = next.run(request).await;
    // A stream of events would otherwise outlast its token.
    Ok(match response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "text/event-stream") {
        true => response.map(|body| Body::from_stream(body.into_data_stream().take_until(revoked))),
        false => response,
    })
}
