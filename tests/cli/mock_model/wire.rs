//! A reply as each protocol spells it.

use serde_json::{Value, json};

use super::reply::Piece;
use super::rules::{items, signature};
use super::{Protocol, Reply};

pub(super) fn whole(protocol: Protocol, reply: &Reply, request: &Value) -> Value {
    let (reason, usage) = ending(protocol, reply);
    if protocol == Protocol::Anthropic {
        let content = Vec::from_iter(reply.pieces.iter().map(|piece| block(piece, request)));
        return json!({"type": "message", "role": "assistant", "content": content, "stop_reason": reason, "usage": usage});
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
    json!({"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage})
}

/// The events that carry the content, and then those that close the stream.
pub(super) fn events(protocol: Protocol, reply: &Reply, request: &Value) -> (Vec<String>, String) {
    let (reason, usage) = ending(protocol, reply);
    match protocol {
        Protocol::OpenAi => {
            let event = |data: Value| format!("data: {data}\n\n");
            let mut closing = event(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}));
            if request["stream_options"]["include_usage"] == true {
                closing += &event(json!({"choices": [], "usage": usage}));
            }
            let chunk = |delta| event(json!({"choices": [{"index": 0, "delta": delta}]}));
            (openai_deltas(reply).into_iter().map(chunk).collect(), closing + "data: [DONE]\n\n")
        }
        Protocol::Anthropic => {
            let event = |data: Value| format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap());
            let so_far = json!({"input_tokens": Reply::INPUT_TOKENS, "output_tokens": 1});
            let opening =
                [json!({"type": "message_start", "message": {"usage": so_far}}), json!({"type": "ping"})];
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
        Protocol::Anthropic => (["max_tokens", "tool_use", "end_turn"], ["input_tokens", "output_tokens"]),
    };
    let reason = match reply.pieces.iter().any(|piece| matches!(piece, Piece::Call { .. })) {
        _ if reply.truncated => limit,
        true => calls,
        false => done,
    };
    (reason, json!({input: Reply::INPUT_TOKENS, output: Reply::OUTPUT_TOKENS}))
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
    let signature = opened.as_object_mut().unwrap().remove("signature");
    let deltas = halves(&text).map(|half| json!({"type": kind, field: half})).into_iter();
    let deltas = deltas.chain(signature.map(|it| json!({"type": "signature_delta", "signature": it})));

    let mut events = vec![json!({"type": "content_block_start", "index": index, "content_block": opened})];
    events.extend(deltas.map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})));
    events.push(json!({"type": "content_block_stop", "index": index}));
    events
}

fn raw(args: &Value) -> String {
    args.as_str().map_or_else(|| args.to_string(), String::from)
}

fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}
