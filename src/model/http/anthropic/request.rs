//! Encoding a request for Anthropic's Messages API.

use serde_json::{Value, json};

use crate::model::http::assembly::Context;
use crate::model::http::{Endpoint, content, names, schema};
use crate::model::{Message, OfferedTool, Part, Request, ToolResult};
use crate::record::Content;

const DEFAULT_MAX_TOKENS: u64 = 8192;

pub(super) fn encode(request: &Request, endpoint: &Endpoint, context: &Context) -> Value {
    let mut body = json!({});
    // Consecutive messages of one role are not merged: that would change a message that was already sent.
    body["messages"] = request.messages.iter().map(|said| message(said, context)).collect();
    if !content::is_blank(&request.system) {
        body["system"] = json!([text(&request.system)]);
    }
    if !request.tools.is_empty() {
        body["tools"] = request.tools.iter().map(|offered| tool(offered, context)).collect();
    }
    if endpoint.prompt_caching {
        mark_for_cache(&mut body);
    }
    endpoint.apply(&mut body, "max_tokens", Some(DEFAULT_MAX_TOKENS));
    if request.tools.is_empty() {
        forbid_calls(&mut body, names::called(request).next().is_some());
    }
    body
}

/// For a request without tools. A history with calls can be refused unless some tool is defined, so this adds a fixed
/// placeholder tool and forbids calling it.
fn forbid_calls(body: &mut Value, has_calls: bool) {
    if has_calls {
        let schema = json!({"type": "object", "properties": {}});
        body["tools"] =
            json!([{"name": "no_tools", "description": "Never call this.", "input_schema": schema}]);
        body["tool_choice"] = json!({"type": "none"});
    } else if let Some(fields) = body.as_object_mut() {
        fields.remove("tool_choice");
    }
}

/// Sets cache breakpoints after the system prompt and tools, this request, and the previous request. The last is needed
/// because the cache looks back only so many blocks from a breakpoint, and one large batch has more.
fn mark_for_cache(body: &mut Value) {
    let mark = |blocks: Option<&mut Value>| {
        if let Some(last) = blocks.and_then(Value::as_array_mut).and_then(|blocks| blocks.last_mut()) {
            last["cache_control"] = json!({"type": "ephemeral"});
        }
    };
    let fixed = if body["system"].is_null() { "tools" } else { "system" };
    mark(body.get_mut(fixed));
    let Some(messages) = body["messages"].as_array_mut() else { return };
    let answered = messages.iter().rposition(|message| message["role"] == "assistant");
    for end in answered.into_iter().chain([messages.len()]) {
        let last = messages[..end].last_mut().filter(|message| message["role"] == "user");
        mark(last.map(|message| &mut message["content"]));
    }
}

fn tool(tool: &OfferedTool, context: &Context) -> Value {
    let (description, schema) = schema::adapt(tool);
    let mut wire = json!({"name": context.names.on_wire(&tool.name), "input_schema": schema});
    if !content::is_blank(&description) {
        wire["description"] = description.into();
    }
    wire
}

fn message(message: &Message, context: &Context) -> Value {
    let (role, blocks) = match message {
        Message::User { text: said } => ("user", vec![text(said)]),
        Message::Tool { results } => ("user", results.iter().map(result).collect()),
        Message::Assistant { parts } => {
            let before = [None].into_iter().chain(parts.iter().map(Some));
            (
                "assistant",
                before.zip(parts).filter_map(|(before, part)| block(part, before, context)).collect(),
            )
        }
    };
    let mut wire = json!({"role": role});
    wire["content"] = blocks.into();
    wire
}

fn block(part: &Part, before: Option<&Part>, context: &Context) -> Option<Value> {
    let object =
        |data: Option<&Value>| Value::Object(context.dialect.accepted_fields(data.unwrap_or(&Value::Null)));
    match part {
        Part::Text { text: said } if content::is_blank(said) => None,
        Part::Text { text: said } => {
            let mut wire =
                object(before.and_then(Part::as_opaque).and_then(|it| context.own_text_fields(it)));
            (wire["type"], wire["text"]) = ("text".into(), said.as_str().into());
            Some(wire)
        }
        Part::Opaque(opaque) => context.own(opaque).cloned(),
        Part::Call(call) => {
            let mut wire = object(call.extra.as_ref().and_then(|extra| context.own(extra)));
            wire["type"] = "tool_use".into();
            wire["id"] = call.id.as_str().into();
            wire["name"] = context.names.on_wire(&call.tool).into();
            wire["input"] = content::arguments(&call.args).to_value();
            Some(wire)
        }
    }
}

pub(in crate::model::http) fn result(ToolResult { id, output, .. }: &ToolResult) -> Value {
    let blocks = content::of_result(output).into_iter().map(|part| match part {
        Content::Text { text: said } => text(&said),
        Content::Image { media_type, data } => {
            json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}})
        }
    });
    let mut blocks: Vec<_> = blocks.collect();
    let mut wire = json!({"type": "tool_result", "tool_use_id": id});
    // A result that is flagged as an error may hold only text.
    if output.is_error && blocks.iter().any(|block| block["type"] == "image") {
        blocks.insert(0, text("Error:"));
    } else if output.is_error {
        wire["is_error"] = true.into();
    }
    wire["content"] = blocks.into();
    wire
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}
