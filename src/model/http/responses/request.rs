//! Encoding a request for the Responses API.

use serde_json::{Value, json};

use crate::model::http::assembly::{Context, items_of};
use crate::model::http::{Endpoint, content, schema};
use crate::model::{Message, OfferedTool, Part, Request, ToolResult};
use crate::record::Content;

const ENCRYPTED_REASONING: &str = "reasoning.encrypted_content";

pub(super) fn encode(request: &Request, endpoint: &Endpoint, context: &Context) -> Value {
    let mut input = Vec::new();
    for message in request.messages.iter() {
        match message {
            Message::User { text } => {
                let content = json!([{"type": "input_text", "text": text}]);
                input.push(json!({"type": "message", "role": "user", "content": content}));
            }
            Message::Assistant { parts } => input.extend(items(parts, context)),
            Message::Tool { results } => input.extend(results.iter().map(result)),
        }
    }
    let mut body = json!({"store": false});
    body["input"] = input.into();
    if !content::is_blank(&request.system) {
        body["instructions"] = json!(request.system);
    }
    if !request.tools.is_empty() {
        body["tools"] = request.tools.iter().map(|offered| tool(offered, context)).collect();
    }
    endpoint.apply(&mut body, "max_output_tokens", None);
    let further = items_of(&body["include"]).iter().filter(|what| *what != ENCRYPTED_REASONING).cloned();
    body["include"] = further.chain([ENCRYPTED_REASONING.into()]).collect();
    content::drop_tool_settings(&mut body);
    body
}

fn tool(tool: &OfferedTool, context: &Context) -> Value {
    let (name, (description, parameters)) = (context.names.on_wire(&tool.name), schema::adapt(tool));
    // `strict` is on by default, which would make every optional argument a required one.
    json!({"type": "function", "name": name, "description": description, "parameters": parameters, "strict": false})
}

fn items(parts: &[Part], context: &Context) -> Vec<Value> {
    let object = |data: Option<&Value>| data.map(|data| context.dialect.accepted_fields(data).into());
    let (mut items, mut text_fields) = (Vec::new(), None);
    for part in parts {
        let fields = text_fields.take();
        match part {
            Part::Opaque(opaque) => {
                text_fields = object(context.own_text_fields(opaque));
                items.extend(object(context.own(opaque)));
            }
            Part::Text { text } if content::is_blank(text) => {}
            Part::Text { text } => items.push(message(text, fields)),
            Part::Call(call) => {
                let mut item =
                    object(call.extra.as_ref().and_then(|extra| context.own(extra))).unwrap_or(json!({}));
                item["type"] = "function_call".into();
                item["call_id"] = call.id.as_str().into();
                item["name"] = context.names.on_wire(&call.tool).into();
                item["arguments"] = content::arguments(&call.args).as_json().into();
                items.push(item);
            }
        }
    }
    // The server refuses a reasoning item that no other item follows.
    while items.last().is_some_and(|item| item["type"] == "reasoning") {
        items.pop();
    }
    items
}

/// `fields` is the message as it came, with one part of content that lacks its text.
fn message(text: &str, fields: Option<Value>) -> Value {
    let mut item = fields.unwrap_or(json!({}));
    (item["type"], item["role"]) = ("message".into(), "assistant".into());
    let has_id = item["id"].is_string();
    match item.pointer_mut("/content/0").filter(|part| has_id && part.is_object()) {
        Some(part) => part["text"] = text.into(),
        None => item["content"] = text.into(),
    }
    item
}

fn result(ToolResult { id, output, .. }: &ToolResult) -> Value {
    let mut parts = content::of_result(output);
    // The protocol has no error flag, so the text says it.
    match parts.first_mut().filter(|_| output.is_error) {
        Some(Content::Text { text }) => text.insert_str(0, "Error: "),
        Some(_) => parts.insert(0, Content::text("Error:")),
        None => {}
    }
    let texts = parts.iter().map(Content::as_text);
    let part = |part: &Content| match part {
        Content::Text { text } => json!({"type": "input_text", "text": text}),
        Content::Image { media_type, data } => {
            json!({"type": "input_image", "image_url": format!("data:{media_type};base64,{data}"), "detail": "auto"})
        }
    };
    let mut item = json!({"type": "function_call_output", "call_id": id});
    item["output"] = match texts.collect::<Option<Vec<_>>>() {
        Some(texts) => texts.join("\n").into(),
        None => parts.iter().map(part).collect(),
    };
    item
}
