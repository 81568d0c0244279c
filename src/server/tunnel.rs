//! Commands and programs over HTTP. The connection is upgraded, and then carries what one of the store's sockets does.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, UPGRADE};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;

use super::{Problem, ServerState};
use crate::service::Session;
use crate::socket::{self, Connection};

pub(crate) const PATH: &str = "/v1/cli";
pub(crate) const PROTOCOL: &str = "relane-cli";

pub(super) fn route() -> Router<ServerState> {
    let commands = |Extension(session), request| {
        upgrade(request, PROTOCOL, "`relane --url`", |stream| socket::serve(session, Connection::new(stream)))
    };
    let programs = |Extension::<Session>(session), request| {
        upgrade(request, "relane-functions", "programs that run functions", |stream| {
            socket::functions::serve(session, stream)
        })
    };
    Router::new().route(PATH, get(commands)).route("/v1/functions", get(programs))
}

async fn upgrade<F: Future + Send>(
    request: Request,
    protocol: &'static str,
    meant_for: &str,
    serve: impl FnOnce(TokioIo<Upgraded>) -> F + Send + 'static,
) -> Response {
    if request.headers().get(UPGRADE).is_none_or(|asked| asked != protocol) {
        let why = format!("this route is for {meant_for}, and a proxy must pass upgrades on");
        return Problem::new(StatusCode::UPGRADE_REQUIRED, why).into_response();
    }
    tokio::spawn(async move {
        if let Ok(upgraded) = hyper::upgrade::on(request).await {
            serve(TokioIo::new(upgraded)).await;
        }
    });
    (StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, protocol)]).into_response()
}
