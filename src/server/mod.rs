//! The HTTP API. `docs/http.md` describes it.

mod access;
mod api;
mod connections;
mod desk;
mod page;
mod problem;
mod routes;
mod streams;
pub(crate) mod tunnel;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::Response;
use axum::{Extension, Router};
use serde_json::Value;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use tower_http::timeout::RequestBodyTimeoutLayer;

pub(crate) use self::access::{Caller, Tokens};
pub(crate) use self::connections::serve;
pub(crate) use self::desk::Desk;
pub(crate) use self::problem::Problem;
pub(crate) use self::usage::Spending;
pub(crate) use crate::slots::{Slot, Slots};
use crate::{Relane, limits};

/// The longest that a client may pause in the middle of a body.
const BODY_PAUSE: Duration = Duration::from_secs(30);
/// They hold nothing of any lane.
const OPEN_PATHS: [&str; 1] = ["/healthz"];

#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) relane: Relane,
    pub(crate) tokens: Arc<Tokens>,
    pub(crate) streams: streams::Streams,
    /// Gives the metrics in Prometheus's format.
    pub(crate) metrics: Arc<dyn Fn() -> String + Send + Sync>,
}

#[derive(Clone)]
struct Document(Arc<Value>);

/// `more` are routes that the document leaves out. Like the others, they find a [`Desk`] as an extension.
pub(crate) fn router(service: Service, more: Router<Service>) -> Router {
    let (routes, document) = routes::all().finish();
    (routes.merge(page::routes()).merge(more))
        .layer(Extension(Document(Arc::new(document))))
        .layer(DefaultBodyLimit::max(limits::REQUEST_BYTES))
        .layer(from_fn_with_state(service.clone(), authenticate))
        .layer(RequestBodyTimeoutLayer::new(BODY_PAUSE))
        .layer(CatchPanicLayer::new())
        .layer(map_response(problem::as_problem))
        .layer(SetResponseHeaderLayer::overriding(
            X_CONTENT_TYPE_OPTIONS,
            HeaderValue::from_static("nosniff"),
        ))
        .layer(SetResponseHeaderLayer::overriding(CACHE_CONTROL, HeaderValue::from_static("no-store")))
        .with_state(service)
}

/// Every path is closed unless it is listed or is the page's, and no body is read before this.
async fn authenticate(
    State(service): State<Service>,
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
        let caller = token.and_then(|token| service.tokens.caller(token)).cloned();
        let caller = caller.ok_or_else(|| {
            Problem::new(StatusCode::UNAUTHORIZED, "send a valid token as `Authorization: Bearer TOKEN`")
        })?;
        request.extensions_mut().insert(Desk::new(service.relane, caller));
    }
    Ok(next.run(request).await)
}
