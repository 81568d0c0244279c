//! A server's list of tools, and what we take each to declare.

use std::sync::Arc;

use rmcp::model::{
    ClientRequest, ListToolsRequest, PaginatedRequestParams, SubscriptionFilter, SubscriptionsListenRequest,
    SubscriptionsListenRequestParams, Tool,
};
use rmcp::{Peer, RoleClient};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{Duration, sleep};

use super::connection::as_json;
use super::failure::RequestFailure;
use crate::limits;
use crate::policy::{Access, ToolSpec};
use crate::record::{Replay, json};
use crate::sync::Lock;

/// So that a server which keeps announcing changes cannot keep relane busy.
const PAUSE_AFTER_CHANGE: Duration = Duration::from_millis(100);

/// The tools that a server has last listed. They outlast its connection.
pub(super) struct Listing {
    /// None if the server was never reached.
    pub(super) tools: Lock<Option<Arc<[Tool]>>>,
    pub(super) changed: Arc<Notify>,
}

impl Listing {
    /// Gives whether the list has changed.
    pub(super) fn replace(&self, tools: Arc<[Tool]>) -> bool {
        self.tools.lock().replace(tools.clone()) != Some(tools)
    }

    /// Fetches the list again whenever the server has `announced` a change.
    pub(super) async fn follow(self: Arc<Self>, peer: Peer<RoleClient>, announced: Arc<Notify>) {
        let subscribe = async {
            let must_subscribe = peer.peer_info().is_some_and(|info| {
                !info.protocol_version.has_initialize()
                    && info.capabilities.tools.as_ref().is_some_and(|tools| tools.list_changed == Some(true))
            });
            while must_subscribe && !peer.is_transport_closed() {
                let filter = SubscriptionFilter::builder().tools_list_changed().build();
                let request = SubscriptionsListenRequest::new(SubscriptionsListenRequestParams::new(filter));
                // It is answered when the subscription ends. Changes may be missed until the next one.
                let _ = peer.send_request(ClientRequest::SubscriptionsListenRequest(request)).await;
                sleep(Duration::from_secs(10)).await;
                announced.notify_one();
            }
        };
        let refetch = async {
            loop {
                announced.notified().await;
                if fetch(&peer).await.is_ok_and(|tools| self.replace(tools.into())) {
                    self.changed.notify_one();
                }
                sleep(PAUSE_AFTER_CHANGE).await;
            }
        };
        tokio::join!(subscribe, refetch);
    }
}

pub(super) fn request(cursor: Option<String>) -> ClientRequest {
    let mut page = PaginatedRequestParams::default();
    page.cursor = cursor;
    ClientRequest::ListToolsRequest(ListToolsRequest::with_param(page))
}

pub(super) async fn fetch(peer: &Peer<RoleClient>) -> Result<Vec<Tool>, RequestFailure> {
    let (mut tools, mut cursor, mut room) = (Vec::new(), None, limits::RESULT_BYTES);
    loop {
        let page = as_json(&peer.send_request(request(cursor)).await.map_err(RequestFailure::of)?);
        room = json::size(&page).and_then(|bytes| room.checked_sub(bytes)).ok_or_else(|| {
            RequestFailure::Unclear(format!(
                "its list of tools is over {} MiB, or has {}",
                limits::RESULT_BYTES >> 20,
                json::flaw()
            ))
        })?;
        let listed = page["tools"].as_array();
        for tool in listed.ok_or_else(|| RequestFailure::Unclear("its list of tools is malformed".into()))? {
            match Tool::deserialize(tool) {
                Ok(tool) => tools.push(tool),
                Err(_) => tracing::warn!(
                    "a malformed MCP tool is left out: {:.100}",
                    format!("{:?}", tool["name"].as_str().unwrap_or_default())
                ),
            }
        }
        cursor = page["nextCursor"].as_str().filter(|next| !next.is_empty()).map(Into::into);
        if cursor.is_none() {
            return Ok(tools);
        }
    }
}

pub(super) fn spec(prefix: &str, tool: &Tool, trusted: bool) -> ToolSpec {
    let description = tool.description.as_deref().or(tool.title.as_deref()).unwrap_or_default();
    let mut spec = ToolSpec::new(format!("{prefix}{}", tool.name), description);
    spec.parameters = Value::Object((*tool.input_schema).clone());
    spec.mcp_listing = serde_json::to_value(tool).ok().map(Arc::new);
    (spec.may_be_away, spec.needs_probe_delay) = (true, true);
    let Some(hints) = tool.annotations.as_ref().filter(|_| trusted) else { return spec };
    if hints.read_only_hint == Some(true) {
        (spec.replay, spec.access, spec.destructive) = (Replay::Safe, Access::Read, false);
        return spec;
    }
    if hints.idempotent_hint == Some(true) {
        spec.replay = Replay::Safe;
    }
    if hints.open_world_hint == Some(false) {
        spec.access = Access::Write;
    }
    spec.destructive = hints.destructive_hint != Some(false);
    spec
}
