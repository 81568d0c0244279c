//! Commands over HTTP. The connection is upgraded, and then carries what the store's socket does.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, UPGRADE};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use hyper_util::rt::TokioIo;

use super::{Problem, ServerState};
use crate::service::Session;
use crate::socket::{self, Connection};

pub(crate) const PATH: &str = "/v1/cli";
pub(crate) const PROTOCOL: &str = "relane-cli";

pub(super) fn route() -> Router<ServerState> {
    Router::new().route(PATH, get(upgrade))
}

async fn upgrade(Extension(session): Extension<Session>, request: Request) -> Response {
    if request.headers().get(UPGRADE).is_none_or(|protocol| protocol != PROTOCOL) {
        let why = "this route is for `relane --url`, and a proxy must pass upgrades on";
        return Problem::new(StatusCode::UPGRADE_REQUIRED, why).into_response();
    }
    tokio::spawn(async move {
        if let Ok(upgraded) = hyper::upgrade::on(request).await {
            let _ = socket::serve(session, Connection::new(TokioIo::new(upgraded))).await;
        }
    });
    (StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, PROTOCOL)]).into_response()
}
