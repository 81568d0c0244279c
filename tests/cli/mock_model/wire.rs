//! A reply as each protocol spells it.

use serde_json::{Value, json};

use super::reply::Piece;
use super::rules::{items, signature};
use super::{Protocol, Reply, responses};

fn message(request: &Value, content: Vec<Value>, reason: Option<&str>, usage: Value) -> Value {
    json!({
        "type": "message", "id": "msg", "model": request["model"], "role": "assistant",
        "content": content, "stop_reason": reason, "usage": usage,
    })
}

fn completion(object: &str, request: &Value, choices: Value, usage: Option<&Value>) -> Value {
    json!({"object": object, "id": "chat", "created": 1, "model": request["model"], "choices": choices, "usage": usage})
}

pub(super) fn whole(protocol: Protocol, reply: &Reply, request: &Value) -> Value {
    let (reason, usage) = ending(protocol, reply);
    if protocol == Protocol::Responses {
        return responses::whole(reply, request);
    } else if protocol == Protocol::Anthropic {
        let content = Vec::from_iter(reply.pieces.iter().map(|piece| block(piece, request)));
        return message(request, content, Some(reason), usage);
    }
    let (mut message, mut calls) = (json!({"role": "assistant", "content": null}), Vec::new());
    for piece in &reply.pieces {
        let mut append =
            |field, text| message[field] = json!(format!("{}{text}", message[field].as_str().unwrap_or("")));
        match piece {
            Piece::Thinking(text) => append("reasoning_content", text),
            Piece::Text(text) => append("content", text),
            Piece::Call { id, name, args } => calls.push(
                json!({"id": id, "type": "function", "function": {"name": name, "arguments": raw(args)}}),
            ),
        }
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    let choices = json!([{"index": 0, "message": message, "finish_reason": reason}]);
    completion("chat.completion", request, choices, Some(&usage))
}

/// The events that carry the content, and then those that close the stream.
pub(super) fn events(protocol: Protocol, reply: &Reply, request: &Value) -> (Vec<String>, String) {
    let (reason, usage) = ending(protocol, reply);
    let event = |data: Value| format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap());
    match protocol {
        Protocol::Responses => {
            let mut events = Vec::from_iter(responses::events(reply, request).into_iter().map(event));
            let closing = events.pop().unwrap();
            (events, closing)
        }
        Protocol::OpenAi => {
            let event = |choices, usage| {
                format!("data: {}\n\n", completion("chat.completion.chunk", request, choices, usage))
            };
            let mut closing = event(json!([{"index": 0, "delta": {}, "finish_reason": reason}]), None);
            if request["stream_options"]["include_usage"] == true {
                closing += &event(json!([]), Some(&usage));
            }
            let chunk = |delta| event(json!([{"index": 0, "delta": delta}]), None);
            (openai_deltas(reply).into_iter().map(chunk).collect(), closing + "data: [DONE]\n\n")
        }
        Protocol::Anthropic => {
            let so_far = json!({"input_tokens": Reply::INPUT_TOKENS, "output_tokens": 1});
            let opening = [
                json!({"type": "message_start", "message": message(request, vec![], None, so_far)}),
                json!({"type": "ping"}),
            ];
            let blocks = reply
                .pieces
                .iter()
                .enumerate()
                .flat_map(|(index, piece)| block_events(index, piece, request));
            let closing = [
                json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
                json!({"type": "message_stop"}),
            ];
            (opening.into_iter().chain(blocks).map(event).collect(), closing.map(event).concat())
        }
    }
}

fn ending(protocol: Protocol, reply: &Reply) -> (&'static str, Value) {
    let ([limit, calls, done], [input, output]) = match protocol {
        Protocol::OpenAi => (["length", "tool_calls", "stop"], ["prompt_tokens", "completion_tokens"]),
        _ => (["max_tokens", "tool_use", "end_turn"], ["input_tokens", "output_tokens"]),
    };
    let reason = match reply.pieces.iter().any(|piece| matches!(piece, Piece::Call { .. })) {
        _ if reply.truncated => limit,
        true => calls,
        false => done,
    };
    let tokens = reply.input_tokens.unwrap_or(Reply::INPUT_TOKENS);
    let mut usage = json!({input: tokens, output: Reply::OUTPUT_TOKENS});
    if protocol == Protocol::OpenAi {
        usage["total_tokens"] = (tokens + Reply::OUTPUT_TOKENS).into();
    }
    (reply.reason.unwrap_or(reason), usage)
}

fn openai_deltas(reply: &Reply) -> Vec<Value> {
    let (mut deltas, mut index) = (vec![json!({"role": "assistant", "content": ""})], 0);
    for piece in &reply.pieces {
        match piece {
            Piece::Thinking(text) => {
                deltas.extend(halves(text).map(|half| json!({"reasoning_content": half})))
            }
            Piece::Text(text) => deltas.extend(halves(text).map(|half| json!({"content": half}))),
            Piece::Call { id, name, args } => {
                let header =
                    json!({"index": index, "id": id, "type": "function", "function": {"name": name}});
                let rest =
                    halves(&raw(args)).map(|half| json!({"index": index, "function": {"arguments": half}}));
                deltas.extend([header].into_iter().chain(rest).map(|call| json!({"tool_calls": [call]})));
                index += 1;
            }
        }
    }
    deltas
}

fn block(piece: &Piece, request: &Value) -> Value {
    match piece {
        Piece::Text(text) => json!({"type": "text", "text": text}),
        Piece::Call { id, name, args } => json!({"type": "tool_use", "id": id, "name": name, "input": args}),
        Piece::Thinking(text) => {
            let signature = signature(request, items(&request["messages"]), text);
            json!({"type": "thinking", "thinking": text, "signature": signature})
        }
    }
}

fn block_events(index: usize, piece: &Piece, request: &Value) -> Vec<Value> {
    let mut opened = block(piece, request);
    let (kind, field, text, emptied) = match piece {
        Piece::Text(text) => ("text_delta", "text", text.clone(), ("text", json!(""))),
        Piece::Thinking(text) => ("thinking_delta", "thinking", text.clone(), ("thinking", json!(""))),
        Piece::Call { args, .. } => ("input_json_delta", "partial_json", raw(args), ("input", json!({}))),
    };
    opened[emptied.0] = emptied.1;
    let signature = opened.get_mut("signature").map(|signature| std::mem::replace(signature, json!("")));
    let deltas = halves(&text).map(|half| json!({"type": kind, field: half})).into_iter();
    let deltas = deltas.chain(signature.map(|it| json!({"type": "signature_delta", "signature": it})));

    let mut events = vec![json!({"type": "content_block_start", "index": index, "content_block": opened})];
    events.extend(deltas.map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})));
    events.push(json!({"type": "content_block_stop", "index": index}));
    events
}

pub(super) fn raw(args: &Value) -> String {
    args.as_str().map_or_else(|| args.to_string(), String::from)
}

pub(super) fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}
