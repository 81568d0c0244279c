//! Encoding a request for chat completions.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use crate::model::http::assembly::Context;
use crate::model::http::{Endpoint, content, schema};
use crate::model::{Message, OfferedTool, Opaque, Part, Request, ToolCall, ToolResult};
use crate::record::Content;

/// A filler assistant message. Strict servers refuse a user message that directly follows tool results.
const AFTER_RESULTS: &str = "I have the results.";
/// The placeholder signature that Gemini accepts for a call that it did not make.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

pub(super) fn encode(request: &Request, endpoint: &Endpoint, context: &Context) -> Value {
    let (mut messages, ids) = (Vec::new(), Ids::of(request, context));
    if !content::is_blank(&request.system) {
        messages.push(json!({"role": "system", "content": request.system}));
    }
    for message in request.messages.iter() {
        match message {
            Message::User { text } => push_user(json!(text), &mut messages),
            Message::Assistant { parts } => messages.push(assistant(parts, &ids, context)),
            Message::Tool { results: given } => {
                let (results, images) = results(given, |id| ids.on_wire(id));
                messages.extend(results);
                if !images.is_empty() {
                    push_user(images.into(), &mut messages);
                }
            }
        }
    }
    messages
        .iter_mut()
        .filter(|message| message["role"] == "assistant")
        .for_each(|said| complete(said, context));
    let mut body = json!({});
    body["messages"] = messages.into();
    // Servers refuse an empty list of tools.
    if !request.tools.is_empty() {
        body["tools"] = request.tools.iter().map(|offered| tool(offered, context)).collect();
    }
    if endpoint.stream {
        body["stream_options"] = json!({"include_usage": true});
    }
    endpoint.apply(&mut body, "max_tokens", None);
    content::drop_tool_settings(&mut body);
    body
}

/// The ids that this model gave its calls. Any other becomes nine letters and digits, which every server takes.
struct Ids<'a>(HashSet<&'a str>);

impl<'a> Ids<'a> {
    fn of(request: &'a Request, context: &Context) -> Self {
        let mut own = HashSet::new();
        for message in request.messages.iter() {
            let is_own =
                |call: &&ToolCall| call.extra.as_ref().is_some_and(|it| it.provider == context.provider);
            own.extend(message.parts().iter().filter_map(Part::as_call).filter(is_own).map(|call| &*call.id));
            if let Message::Tool { results } = message {
                for renamed in results.iter().filter(|result| result.id == result.call.on_the_wire()) {
                    own.remove(&*renamed.id);
                }
            }
        }
        Self(own)
    }

    fn on_wire(&self, id: &str) -> String {
        const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
        if self.0.contains(id) {
            return id.into();
        }
        let hash = blake3::hash(id.as_bytes());
        hash.as_bytes()[..9].iter().map(|&byte| char::from(ALPHABET[usize::from(byte % 32)])).collect()
    }
}

/// Keeps the roles alternating. `content` is text, or a list of parts if it follows results.
fn push_user(content: Value, messages: &mut Vec<Value>) {
    match (messages.last_mut(), content.as_str()) {
        (Some(last), Some(text)) if last["role"] == "user" => match &mut last["content"] {
            Value::String(earlier) => earlier.extend(["\n\n", text]),
            Value::Array(parts) => parts.push(json!({"type": "text", "text": text})),
            _ => {}
        },
        (last, _) => {
            if last.is_some_and(|last| last["role"] == "tool") {
                messages.push(json!({"role": "assistant", "content": AFTER_RESULTS}));
            }
            messages.push(json!({"role": "user", "content": content}));
        }
    }
}

fn tool(tool: &OfferedTool, context: &Context) -> Value {
    let (name, (description, parameters)) = (context.names.on_wire(&tool.name), schema::adapt(tool));
    json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}})
}

fn assistant(parts: &[Part], ids: &Ids, context: &Context) -> Value {
    let (mut fields, mut said, mut calls) = (Map::new(), String::new(), Vec::new());
    for part in parts {
        match part {
            Part::Text { text } => said.push_str(text),
            Part::Call(issued) => calls.push(call(issued, ids, context)),
            Part::Opaque(opaque) => fields.extend(own_fields(opaque, context)),
        }
    }
    let (mut message, said) = (Value::Object(fields), Some(said).filter(|said| !content::is_blank(said)));
    message["role"] = "assistant".into();
    match &mut message["content"] {
        Value::Array(thinking) => thinking.extend(said.map(|said| json!({"type": "text", "text": said}))),
        content => *content = said.into(),
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}

/// Adds what the server demands of a message that it did not write.
fn complete(message: &mut Value, context: &Context) {
    if context.dialect.needs_reasoning && message["reasoning_content"].as_str().is_none_or(str::is_empty) {
        message["reasoning_content"] = " ".into();
    }
    if let Some(first) = message.pointer_mut("/tool_calls/0").filter(|_| context.dialect.needs_signatures)
        && first["extra_content"].is_null()
    {
        first["extra_content"] = json!({"google": {"thought_signature": NO_SIGNATURE}});
    }
}

fn call(call: &ToolCall, ids: &Ids, context: &Context) -> Value {
    let extra = call.extra.as_ref().map(|extra| own_fields(extra, context));
    let mut wire = Value::Object(extra.unwrap_or_default());
    wire["id"] = ids.on_wire(&call.id).into();
    wire["type"] = "function".into();
    if !wire["function"].is_object() {
        wire["function"] = json!({});
    }
    wire["function"]["name"] = context.names.on_wire(&call.tool).into();
    wire["function"]["arguments"] = content::arguments(&call.args).as_json().into();
    wire
}

fn own_fields(opaque: &Opaque, context: &Context) -> Map<String, Value> {
    context.own(opaque).map(|data| context.dialect.accepted_fields(data)).unwrap_or_default()
}

/// The results' messages and, separately, their images: a tool message holds only text, and no other message may come
/// between two of them.
pub(in crate::model::http) fn results(
    results: &[ToolResult],
    on_wire: impl Fn(&str) -> String,
) -> (Vec<Value>, Vec<Value>) {
    let (mut messages, mut images) = (Vec::new(), Vec::new());
    for ToolResult { id, output, .. } in results {
        let (id, mut lines) = (on_wire(id), Vec::new());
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
        // The protocol has no error flag, so the text says it.
        let verdict = if output.is_error { "Error: " } else { "" };
        let text = format!("{verdict}{}", lines.join("\n"));
        messages.push(json!({"role": "tool", "tool_call_id": id, "content": text}));
    }
    (messages, images)
}
