//! What the real servers refuse. It shares no code with the providers that it judges.

use std::collections::HashSet;

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::{Protocol, responses};

pub(super) type Verdict = Result<(), String>;

pub(super) fn check(protocol: Protocol, headers: &HeaderMap, body: &Value) -> Verdict {
    require(body["model"].is_string(), "model is required")?;
    let messages = if protocol == Protocol::Responses { &body["input"] } else { &body["messages"] };
    let last = items(messages).last().ok_or("messages must not be empty")?;
    let is_paused = protocol == Protocol::Anthropic && last.to_string().contains("server_tool_use");
    require(last["role"] != "assistant" || is_paused, "the last message must not be the assistant's")?;
    check_tools(protocol, body)?;
    match protocol {
        Protocol::OpenAi => check_openai(body),
        Protocol::Responses => responses::check(body),
        Protocol::Anthropic => {
            require(headers.contains_key("anthropic-version"), "anthropic-version is required")?;
            check_anthropic(body)
        }
    }
}

/// Binds thinking to all that came before it, but for the marks for the cache, which may move.
pub(super) fn signature(request: &Value, earlier: &[Value], thinking: &str) -> String {
    let signed = json!([request["model"], request["system"], request["tools"], earlier, thinking]);
    blake3::hash(unmarked(&signed).to_string().as_bytes()).to_string()
}

fn unmarked(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(unmarked).collect(),
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(key, _)| *key != "cache_control");
            kept.map(|(key, value)| (key.clone(), unmarked(value))).collect()
        }
        other => other.clone(),
    }
}

fn check_tools(protocol: Protocol, body: &Value) -> Verdict {
    require(body["tools"] != json!([]), "tools must not be empty")?;
    require(body["tool_choice"].is_null() || body["tools"].is_array(), "tool_choice needs tools")?;
    let mut names = HashSet::new();
    for (index, tool) in items(&body["tools"]).iter().enumerate() {
        let (name, schema, place) = match protocol {
            Protocol::OpenAi => (
                &tool["function"]["name"],
                &tool["function"]["parameters"],
                format!("tools[{index}].function.parameters"),
            ),
            Protocol::Responses => {
                require(tool["strict"] == false, "a strict tool must require all of its arguments")?;
                (&tool["name"], &tool["parameters"], format!("tools[{index}].parameters"))
            }
            Protocol::Anthropic => {
                (&tool["name"], &tool["input_schema"], format!("tools.{index}.custom.input_schema"))
            }
        };
        require(is_legal(name, 64), "illegal tool name")?;
        require(names.insert(name), "duplicate tool name")?;
        let plain = ["oneOf", "anyOf", "allOf", "enum", "not"].iter().all(|word| schema.get(word).is_none());
        require(plain && schema["type"] == "object", &format!("{place}: must be a plain object"))?;
    }
    Ok(())
}

/// Each call must be answered once, before anything else is said.
#[derive(Default)]
pub(super) struct Pairing<'a> {
    seen: HashSet<&'a Value>,
    open: HashSet<&'a Value>,
}

impl<'a> Pairing<'a> {
    pub(super) fn call(&mut self, id: &'a Value, name: &Value, args: &Value) -> Verdict {
        require(is_legal(id, 40), "illegal call id")?;
        require(is_legal(name, 64), "illegal tool name in a call")?;
        require(args.is_object(), "arguments must be a JSON object")?;
        require(self.seen.insert(id) && self.open.insert(id), "duplicate call id")
    }

    pub(super) fn result(&mut self, id: &Value) -> Verdict {
        require(self.open.remove(id), "unpaired result")
    }

    pub(super) fn settled(&self) -> Verdict {
        require(self.open.is_empty(), "unpaired call")
    }
}

fn check_openai(body: &Value) -> Verdict {
    require(body["stream_options"].is_null() || body["stream"] == true, "stream_options needs stream")?;
    let mut pairing = Pairing::default();
    for message in items(&body["messages"]) {
        let (content, calls) = (&message["content"], items(&message["tool_calls"]));
        require(message["tool_calls"] != json!([]), "empty tool_calls")?;
        if message["role"] == "tool" {
            require(
                items(content).iter().all(|part| part["type"] == "text"),
                "a tool message holds only text",
            )?;
            pairing.result(&message["tool_call_id"])?;
        } else {
            pairing.settled()?;
        }
        if calls.is_empty() || !content.is_null() {
            check_content(content)?;
        }
        for call in calls {
            let args = serde_json::from_str(call["function"]["arguments"].as_str().unwrap_or(""));
            pairing.call(&call["id"], &call["function"]["name"], &args.unwrap_or_default())?;
        }
    }
    for pair in items(&body["messages"]).windows(2) {
        let is_turn =
            pair[1]["role"] != "user" || pair[0]["role"] == "system" || pair[0]["role"] == "assistant";
        require(is_turn, "roles must alternate")?;
    }
    pairing.settled()
}

fn check_anthropic(body: &Value) -> Verdict {
    require(body["max_tokens"].is_u64(), "max_tokens is required")?;
    require(body.to_string().matches("\"cache_control\":").count() <= 4, "over 4 blocks with cache_control")?;
    body.get("system").map_or(Ok(()), check_content)?;
    let (messages, mut pairing) = (items(&body["messages"]), Pairing::default());
    require(messages[0]["role"] == "user", "the first message must be the user's")?;
    for (place, message) in messages.iter().enumerate() {
        check_content(&message["content"])?;
        let blocks = items(&message["content"]);
        let results = blocks.iter().take_while(|block| block["type"] == "tool_result").count();
        for result in &blocks[..results] {
            check_content(&result["content"])?;
            pairing.result(&result["tool_use_id"])?;
        }
        pairing.settled()?;
        for block in &blocks[results..] {
            match block["type"].as_str() {
                Some("tool_result") => return Err("unpaired result".into()),
                Some("tool_use") => {
                    require(body["tools"].is_array(), "a history with calls needs tools")?;
                    pairing.call(&block["id"], &block["name"], &block["input"])?;
                }
                Some("thinking") => {
                    let expected =
                        signature(body, &messages[..place], block["thinking"].as_str().unwrap_or(""));
                    require(block["signature"] == expected, "thinking, or what came before it, has changed")?;
                }
                Some("text" | "image" | "redacted_thinking" | "server_tool_use") => {}
                _ => return Err("unknown type of block".into()),
            }
        }
    }
    pairing.settled()
}

pub(super) fn check_content(content: &Value) -> Verdict {
    let has_text = |text: &Value| text.as_str().is_some_and(|text| !text.trim().is_empty());
    let filled = |block: &Value| block["type"] != "text" || has_text(&block["text"]);
    require(
        has_text(content) || !items(content).is_empty() && items(content).iter().all(filled),
        "empty content",
    )
}

fn is_legal(name: &Value, longest: usize) -> bool {
    let name = name.as_str().unwrap_or("");
    (1..=longest).contains(&name.len())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
}

pub(super) fn require(holds: bool, otherwise: &str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}
