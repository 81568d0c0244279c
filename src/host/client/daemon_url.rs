//! Reaching a daemon through `--url`.

use std::path::Path;

use reqwest::header::{CONNECTION, UPGRADE};
use reqwest::{StatusCode, Url};

use crate::config::operator_token;
use crate::host::{HostError, Result};
use crate::model::http::connector;
use crate::server::tunnel::{PATH, PROTOCOL};
use crate::socket::Connection;
use crate::{Rejection, ToolError};

pub(super) struct DaemonUrl {
    url: Url,
    token: String,
    client: reqwest::Client,
}

impl DaemonUrl {
    pub(super) fn new(url: &str, store: &Path) -> Result<Self, Rejection> {
        // Errors do not quote the URL, as it may hold a password.
        let bad = |why: &dyn std::fmt::Display| Rejection::at("--url", why);
        let url = Url::parse(&format!("{}{PATH}", url.trim_end_matches('/'))).ok();
        let url = url.filter(|url| ["http", "https"].contains(&url.scheme()) && url.password().is_none());
        let url = url.ok_or_else(|| bad(&"expected an address such as http://127.0.0.1:7411"))?;
        // The local store's token is sent only to a daemon on this machine.
        let is_local = matches!(url.host_str(), Some("127.0.0.1" | "localhost" | "[::1]"));
        let token = operator_token::from_environment()
            .or_else(|| operator_token::from_folder(store).ok()?.filter(|_| is_local));
        let token = token.ok_or_else(|| bad(&"set RELANE_TOKEN to one of the daemon's tokens"))?;
        Ok(Self { client: connector(&url, |client| client).map_err(|error| bad(&error))?, url, token })
    }

    /// Connects to the daemon. [`HostError::Unreachable`] may be temporary, as while the daemon restarts.
    pub(super) async fn connect(&self) -> Result<Connection> {
        let origin = self.url.origin().ascii_serialization();
        let unreachable =
            |why: String| HostError::Unreachable(format!("the daemon at {origin} cannot be reached: {why}"));
        let request = self.client.get(self.url.clone()).bearer_auth(&self.token);
        let response = request.header(CONNECTION, "upgrade").header(UPGRADE, PROTOCOL).send().await;
        let response =
            response.map_err(|error| unreachable(ToolError::from(error.without_url()).to_string()))?;
        match response.status() {
            StatusCode::SWITCHING_PROTOCOLS => {
                response.upgrade().await.map(Connection::new).map_err(|error| unreachable(error.to_string()))
            }
            StatusCode::UNAUTHORIZED => {
                Err(Rejection::at(origin, "the daemon does not accept the token in RELANE_TOKEN").into())
            }
            status if status.is_server_error() => Err(unreachable(format!("status {status}"))),
            status => {
                let why = format!("it answers {status}: it is no relane, or a proxy drops upgrades");
                Err(Rejection::at(origin, why).into())
            }
        }
    }
}
