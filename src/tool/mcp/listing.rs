//! A server's list of tools, and what we take each to declare.

use rmcp::model::{ClientRequest, ListToolsRequest, PaginatedRequestParams, Tool};
use rmcp::{Peer, RoleClient};
use serde::Deserialize;
use serde_json::Value;

use super::connection::as_json;
use super::failure::RequestFailure;
use crate::limits;
use crate::policy::{Access, ToolSpec};
use crate::record::{Replay, json};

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
