//! The door for MCP clients, which `docs/gateway.md` describes. `rmcp` speaks the protocol.

mod backend;
mod calls;
mod delivery;
mod handler;
pub(crate) mod http;
pub(crate) mod stdio;

use std::sync::Arc;

use rmcp::ErrorData;
use rmcp::model::ServerConfig;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub(crate) use self::backend::{Backend, refusal};
use self::delivery::Deliveries;
use crate::service::operations::gateway::Wrapped;

/// Answers the requests of one client.
#[derive(Clone)]
struct Gateway<B> {
    backend: B,
    wrapped: Wrapped,
    info: Arc<ServerConfig>,
    deliveries: Arc<Deliveries>,
    /// Whether requests can be sent to a client of an older revision.
    has_session: bool,
    /// Set once no further request will come.
    input_closed: CancellationToken,
}

/// What the gateway says of itself. `wrapped` is what the server that it wraps has said.
fn server_info(wrapped: &Value) -> Result<ServerConfig, ErrorData> {
    let mut capabilities = json!({
        "tools": {"listChanged": true},
        "extensions": {rmcp::model::TASKS_EXTENSION_ID: {}},
    });
    // Subscriptions to these are not passed on, so their options are left out.
    for name in ["resources", "prompts", "completions"] {
        if wrapped["capabilities"][name].is_object() {
            capabilities[name] = json!({});
        }
    }
    let mut info = ServerConfig::default();
    info.capabilities = typed(capabilities)?;
    info.server_info = rmcp::model::Implementation::new("relane", env!("CARGO_PKG_VERSION"));
    info.instructions = wrapped["instructions"].as_str().map(Into::into);
    Ok(info)
}

fn typed<T: DeserializeOwned>(json: Value) -> Result<T, ErrorData> {
    serde_json::from_value(json).map_err(|error| {
        ErrorData::internal_error(format!("the answer does not fit the protocol: {error}"), None)
    })
}
