//! The Responses API: how it spells a reply, and what it refuses.

use serde_json::{Value, json};

use super::Reply;
use super::reply::Piece;
use super::rules::{Pairing, Verdict, check_content, items, require};
use super::wire::{halves, raw};

/// It holds only for one model and one item.
fn encrypted(request: &Value, id: &str, thinking: &str) -> String {
    format!("{}|{id}|{thinking}", request["model"].as_str().unwrap())
}

fn output(reply: &Reply, request: &Value) -> Vec<Value> {
    let turn = items(&request["input"]).len();
    // An item that follows reasoning says so in its id.
    let id = |place: usize| match reply.pieces[..place].last() {
        Some(Piece::Thinking(_)) => format!("reasoned_{turn}_{place}"),
        _ => format!("item_{turn}_{place}"),
    };
    let item = |(place, piece): (usize, &Piece)| match piece {
        Piece::Thinking(text) => json!({
            "type": "reasoning", "id": id(place), "summary": [],
            "encrypted_content": encrypted(request, &id(place), text),
        }),
        Piece::Text(text) => json!({
            "type": "message", "id": id(place), "role": "assistant", "status": "completed", "phase": "final_answer",
            "content": [{"type": "output_text", "text": text, "annotations": []}],
        }),
        Piece::Call { id: call_id, name, args } => json!({
            "type": "function_call", "id": id(place), "status": "completed",
            "call_id": call_id, "name": name, "arguments": raw(args),
        }),
    };
    reply.pieces.iter().enumerate().map(item).collect()
}

pub(super) fn whole(reply: &Reply, request: &Value) -> Value {
    let input_tokens = reply.input_tokens.unwrap_or(Reply::INPUT_TOKENS);
    json!({
        "id": "resp", "object": "response", "created_at": 1, "model": request["model"], "error": null,
        "parallel_tool_calls": true, "tool_choice": "auto", "tools": items(&request["tools"]),
        "status": reply.reason.unwrap_or(if reply.truncated { "incomplete" } else { "completed" }),
        "incomplete_details": reply.truncated.then(|| json!({"reason": "max_output_tokens"})),
        "output": output(reply, request),
        "usage": {
            "input_tokens": input_tokens, "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": Reply::OUTPUT_TOKENS, "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": input_tokens + Reply::OUTPUT_TOKENS,
        },
    })
}

/// The last one closes the stream.
pub(super) fn events(reply: &Reply, request: &Value) -> Vec<Value> {
    let (response, mut opened) = (whole(reply, request), whole(&Reply::default(), request));
    (opened["status"], opened["usage"]) = ("in_progress".into(), Value::Null);
    let mut events = vec![json!({"type": "response.created", "response": opened})];
    for (index, (item, piece)) in items(&response["output"]).iter().zip(&reply.pieces).enumerate() {
        let (field, empty, kind, text) = match piece {
            Piece::Thinking(_) => ("encrypted_content", json!("partial"), "", String::new()),
            Piece::Text(text) => ("content", json!([]), "output_text", text.clone()),
            Piece::Call { args, .. } => ("arguments", json!(""), "function_call_arguments", raw(args)),
        };
        let mut added = item.clone();
        added[field] = empty;
        events.push(json!({"type": "response.output_item.added", "output_index": index, "item": added}));
        events.extend(halves(&text).into_iter().filter(|half| !half.is_empty()).map(|half| {
            json!({
                "type": format!("response.{kind}.delta"), "item_id": item["id"], "output_index": index,
                "content_index": 0, "delta": half, "logprobs": [],
            })
        }));
        events.push(json!({"type": "response.output_item.done", "output_index": index, "item": item}));
    }
    let last = if reply.truncated { "response.incomplete" } else { "response.completed" };
    events.push(json!({"type": last, "response": response}));
    events.iter_mut().enumerate().for_each(|(number, event)| event["sequence_number"] = number.into());
    events
}

pub(super) fn check(body: &Value) -> Verdict {
    require(body["store"] == false, "this account stores nothing")?;
    require(items(&body["include"]).contains(&json!("reasoning.encrypted_content")), "include is required")?;
    require(body["max_tokens"].is_null() && body["stream_options"].is_null(), "a field of chat completions")?;
    let (input, mut pairing) = (items(&body["input"]), Pairing::default());
    for (place, item) in input.iter().enumerate() {
        let id = item["id"].as_str().unwrap_or("");
        let follows_reasoning = place > 0 && input[place - 1]["type"] == "reasoning";
        require(follows_reasoning || !id.starts_with("reasoned"), "an item without its required reasoning")?;
        match item["type"].as_str() {
            Some("message") if item["role"] == "assistant" => check_content(&item["content"])?,
            Some("message") => pairing.settled().and(check_content(&item["content"]))?,
            Some("reasoning") => {
                let next = input.get(place + 1).filter(|next| next["id"].is_string());
                require(next.is_some(), "reasoning without its required following item")?;
                let start = encrypted(body, id, "");
                let is_ours = item["encrypted_content"].as_str().is_some_and(|it| it.starts_with(&start));
                require(is_ours, "the encrypted content could not be verified")?;
            }
            Some("function_call") => {
                let args = serde_json::from_str(item["arguments"].as_str().unwrap_or(""));
                pairing.call(&item["call_id"], &item["name"], &args.unwrap_or_default())?;
            }
            Some("function_call_output") => {
                pairing.result(&item["call_id"]).and(check_content(&item["output"]))?
            }
            _ => return Err("unknown type of item".into()),
        }
    }
    pairing.settled()
}
