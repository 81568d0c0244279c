//! Commands over HTTP. The connection is upgraded, and then carries what the store's socket does.

use std::path::Path;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, UPGRADE};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use hyper_util::rt::TokioIo;
use reqwest::Url;

use super::{Desk, Problem, Service, Slot};
use crate::cli::exit::{Exit, Failure};
use crate::cli::owner::Owner;
use crate::host::token;
use crate::model::http::connector;
use crate::socket::Connection;

const PATH: &str = "v1/cli";
const PROTOCOL: &str = "relane-cli";

pub(crate) fn route(owner: Owner) -> Router<Service> {
    let upgrade = async move |Extension(desk): Extension<Desk>,
                              Extension(slot): Extension<Arc<Slot>>,
                              request: Request|
                -> Response {
        if request.headers().get(UPGRADE).is_none_or(|protocol| protocol != PROTOCOL) {
            return Problem::new(
                StatusCode::UPGRADE_REQUIRED,
                "this route is for `relane --url`, and a proxy must pass upgrades on",
            )
            .into_response();
        }
        tokio::spawn(async move {
            if let Ok(upgraded) = hyper::upgrade::on(request).await {
                owner.serve(Connection::new(TokioIo::new(upgraded)), desk, Some(slot));
            }
        });
        (StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, PROTOCOL)]).into_response()
    };
    Router::new().route(&format!("/{PATH}"), get(upgrade))
}

pub(crate) struct Remote {
    url: Url,
    token: String,
    client: reqwest::Client,
}

impl Remote {
    pub(crate) fn new(url: &str, store: &Path) -> Result<Self, Failure> {
        // Not echoed, as it may hold a password.
        let bad = |why: &dyn std::fmt::Display| Failure::bad_input("--url", why);
        let url = Url::parse(&format!("{}/{PATH}", url.trim_end_matches('/'))).ok();
        let url = url.filter(|url| ["http", "https"].contains(&url.scheme()) && url.password().is_none());
        let url = url.ok_or_else(|| bad(&"expected an address such as http://127.0.0.1:7411"))?;
        // The token in a local store is not for other machines.
        let is_local = matches!(url.host_str(), Some("127.0.0.1" | "localhost" | "[::1]"));
        let token =
            token::from_environment().or_else(|| token::from_folder(store).ok()?.filter(|_| is_local));
        let token = token.ok_or_else(|| bad(&"set RELANE_TOKEN to one of the daemon's tokens"))?;
        Ok(Self { client: connector(&url).map_err(|error| bad(&error))?, url, token })
    }

    /// The inner error may pass, as while the daemon restarts.
    pub(crate) async fn connect(&self) -> Result<Result<Connection, Failure>, Failure> {
        let origin = self.url.origin().ascii_serialization();
        let unreachable = |why: String| {
            Failure::new(Exit::Store, format_args!("the daemon at {origin} cannot be reached: {why}"))
        };
        let request = self.client.get(self.url.clone()).bearer_auth(&self.token);
        let response = match request.header(CONNECTION, "upgrade").header(UPGRADE, PROTOCOL).send().await {
            Ok(response) => response,
            Err(error) => {
                return Ok(Err(unreachable(crate::ToolError::from(error.without_url()).to_string())));
            }
        };
        match response.status() {
            StatusCode::SWITCHING_PROTOCOLS => Ok(response
                .upgrade()
                .await
                .map(Connection::new)
                .map_err(|error| unreachable(error.to_string()))),
            StatusCode::UNAUTHORIZED => {
                Err(Failure::bad_input(origin, "the daemon does not accept the token in RELANE_TOKEN"))
            }
            status if status.is_server_error() => Ok(Err(unreachable(format!("status {status}")))),
            status => Err(Failure::bad_input(
                origin,
                format_args!("it answers {status}: it is no relane, or a proxy drops upgrades"),
            )),
        }
    }
}
