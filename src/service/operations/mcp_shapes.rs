//! Tools and results, in the JSON that an MCP client gets.

use serde_json::{Value, json};

use crate::{Access, CallReport, Content, Outcome, Replay, ToolSpec};

pub(super) fn tool(name: &str, spec: &ToolSpec) -> Value {
    let mut tool = match spec.mcp_listing.as_deref() {
        Some(listing) => listing.clone(),
        None => json!({"annotations": {
            "readOnlyHint": spec.access == Access::Read,
            "destructiveHint": spec.destructive,
            "idempotentHint": spec.replay == Replay::Safe,
        }}),
    };
    // The settings may have changed these two. A tool without a description was given its title.
    if !spec.description.is_empty() && tool["title"] != *spec.description {
        tool["description"] = json!(spec.description);
    }
    let mut schema = spec.parameters.as_object().cloned().unwrap_or_default();
    schema.entry("type").or_insert("object".into());
    (tool["name"], tool["inputSchema"]) = (name.into(), schema.into());
    tool
}

/// The result of a call that has ended: its server's own, if it has one.
pub(super) fn result(call: CallReport) -> Value {
    let own = call.mcp_result.as_deref().and_then(|text| serde_json::from_str::<Value>(text).ok());
    let is_sound = |own: &Value| own.is_object() && own.get("_meta").is_none_or(Value::is_object);
    let mut result = own.filter(is_sound).unwrap_or_else(|| converted(&call));
    if let Some(holder) = call.holder {
        result["_meta"]["relane/holder"] = json!(holder);
    }
    result
}

fn converted(call: &CallReport) -> Value {
    let text = Content::text(call.text_for_model.as_ref().unwrap_or(&call.text));
    let parts = std::iter::once(&text).chain(&call.attachments).map(|part| match part {
        Content::Text { text } => json!({"type": "text", "text": text}),
        Content::Image { media_type, data } => json!({"type": "image", "mimeType": media_type, "data": data}),
    });
    let mut result = json!({"content": Vec::from_iter(parts), "isError": call.outcome != Some(Outcome::Ok)});
    // A program's details only say how it exited.
    if let Some(details) = call.details.as_ref().filter(|it| it.is_object() && it.get("exit_code").is_none())
    {
        result["structuredContent"] = details.clone();
    }
    result
}

pub(super) fn error(text: String) -> Value {
    json!({"content": [{"type": "text", "text": text}], "isError": true})
}
