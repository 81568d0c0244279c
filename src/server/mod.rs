//! The HTTP API, which `docs/http.md` describes.

mod connections;
mod extract;
mod openapi;
mod page;
mod problem;
mod routes;
mod streams;
mod tokens;
pub(crate) mod tunnel;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::Response;
use serde_json::Value;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use tower_http::timeout::RequestBodyTimeoutLayer;

pub(crate) use self::connections::serve;
use self::problem::Problem;
pub(crate) use self::tokens::Tokens;
use crate::limits;
use crate::service::{Service, Session};
use crate::slots::Slot;

/// The longest that a client may pause in the middle of a body.
const BODY_PAUSE: Duration = Duration::from_secs(30);
/// Paths that need no token, since they reveal nothing about any lane.
const OPEN_PATHS: [&str; 1] = ["/healthz"];

#[derive(Clone)]
struct ServerState {
    service: Arc<Service>,
    tokens: Arc<Tokens>,
    streams: streams::Streams,
    /// Gives the metrics in Prometheus's format.
    metrics: Arc<dyn Fn() -> String + Send + Sync>,
    openapi: Arc<Value>,
}

pub(crate) fn router(
    service: Arc<Service>,
    tokens: Tokens,
    metrics: impl Fn() -> String + Send + Sync + 'static,
) -> Router {
    let (routes, openapi) = routes::all().finish();
    let state = ServerState {
        service,
        tokens: Arc::new(tokens),
        streams: streams::Streams::default(),
        metrics: Arc::new(metrics),
        openapi: Arc::new(openapi),
    };
    (routes.merge(page::routes()).merge(tunnel::route()))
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

/// Gives the request its [`Session`]. Every path needs one unless it is listed or is the page's. No body is read
/// before this.
async fn authenticate(
    State(state): State<ServerState>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let path = request.uri().path();
    if !OPEN_PATHS.contains(&path) && !page::has(path) {
        let credentials = request
            .headers()
            .get(AUTHORIZATION)
            .and_then(|value| value.as_bytes().split_at_checked("bearer ".len()));
        let token = credentials
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "))
            .map(|(_, token)| token.trim_ascii());
        let caller = token.and_then(|token| state.tokens.caller(token)).cloned();
        let caller = caller.ok_or_else(|| {
            Problem::new(StatusCode::UNAUTHORIZED, "send a valid token as `Authorization: Bearer TOKEN`")
        })?;
        let slot = request.extensions_mut().remove::<Arc<Slot>>();
        request.extensions_mut().insert(Session::new(state.service, caller, slot));
    }
    Ok(next.run(request).await)
}
