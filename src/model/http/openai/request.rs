use serde_json::{Map, Value, json};

use crate::model::http::assembly::Context;
use crate::model::http::{Endpoint, content, schema};
use crate::model::{Message, OfferedTool, Opaque, Part, Request, ToolCall, ToolResult};
use crate::record::Content;

pub(super) fn encode(request: &Request, endpoint: &Endpoint, context: &Context) -> Value {
    let mut messages = Vec::new();
    if !content::is_blank(&request.system) {
        messages.push(json!({"role": "system", "content": request.system}));
    }
    for message in request.messages.iter() {
        match message {
            Message::User { text } => messages.push(json!({"role": "user", "content": text})),
            Message::Assistant { parts } => messages.push(assistant(parts, context)),
            Message::Tool { results } => push_results(results, &mut messages),
        }
    }
    let mut body = json!({});
    body["messages"] = messages.into();
    // An empty list is refused.
    if !request.tools.is_empty() {
        body["tools"] = request.tools.iter().map(|offered| tool(offered, context)).collect();
    }
    if endpoint.stream {
        body["stream_options"] = json!({"include_usage": true});
    }
    endpoint.apply(&mut body, None);
    if let (true, Some(fields)) = (request.tools.is_empty(), body.as_object_mut()) {
        // These can come from `extra_body`, and are refused without tools.
        fields.retain(|field, _| field != "tool_choice" && field != "parallel_tool_calls");
    }
    body
}

fn tool(tool: &OfferedTool, context: &Context) -> Value {
    let (name, (description, parameters)) = (context.names.on_wire(&tool.name), schema::adapt(tool));
    json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}})
}

fn assistant(parts: &[Part], context: &Context) -> Value {
    let (mut fields, mut said, mut calls) = (Map::new(), String::new(), Vec::new());
    for part in parts {
        match part {
            Part::Text { text } => said.push_str(text),
            Part::Call(issued) => calls.push(call(issued, context)),
            Part::Opaque(opaque) => fields.extend(own_fields(opaque, context)),
        }
    }
    let mut message = Value::Object(fields);
    message["role"] = "assistant".into();
    message["content"] = if content::is_blank(&said) { Value::Null } else { said.into() };
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}

fn call(call: &ToolCall, context: &Context) -> Value {
    let extra = call.extra.as_ref().map(|extra| own_fields(extra, context));
    let mut wire = Value::Object(extra.unwrap_or_default());
    wire["id"] = call.id.as_str().into();
    wire["type"] = "function".into();
    if !wire["function"].is_object() {
        wire["function"] = json!({});
    }
    wire["function"]["name"] = context.names.on_wire(&call.tool).into();
    wire["function"]["arguments"] = content::arguments(&call.args).as_json().into();
    wire
}

fn own_fields(opaque: &Opaque, context: &Context) -> Map<String, Value> {
    opaque.data.as_object().filter(|_| opaque.provider == context.provider).cloned().unwrap_or_default()
}

/// A tool's message holds only text, and nothing may come between two. So images follow the last.
pub(in crate::model::http) fn push_results(results: &[ToolResult], messages: &mut Vec<Value>) {
    let mut images = Vec::new();
    for ToolResult { id, output, .. } in results {
        let mut lines = Vec::new();
        for part in content::of_result(output) {
            match part {
                Content::Text { text } => lines.push(text),
                Content::Image { media_type, data } => {
                    lines.push("[An image follows the results.]".into());
                    let url = format!("data:{media_type};base64,{data}");
                    images.push(json!({"type": "text", "text": format!("An image from the call {id}:")}));
                    images.push(json!({"type": "image_url", "image_url": {"url": url}}));
                }
            }
        }
        // The protocol has no flag for it.
        let verdict = if output.is_error { "Error: " } else { "" };
        let text = format!("{verdict}{}", lines.join("\n"));
        messages.push(json!({"role": "tool", "tool_call_id": id, "content": text}));
    }
    if !images.is_empty() {
        messages.push(json!({"role": "user", "content": images}));
    }
}
