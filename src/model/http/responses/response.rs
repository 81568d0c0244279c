//! Assembling a response from the events or the body of the Responses API.

use serde_json::{Map, Value, json};

use super::output::{Output, is_call};
use crate::model::http::assembly::{self, Assembly, Context, EventProgress, items_of, text_of};
use crate::model::http::failure::Failure;
use crate::model::{Finish, Opaque, Part, Response, ToolCall, ends};
use crate::record::Usage;

#[derive(Default)]
pub(in crate::model::http) struct Items {
    shown: String,
    output: Output,
    /// The response, as its last event has it.
    last: Option<Value>,
}

impl Assembly for Items {
    fn event(&mut self, data: &str, context: &Context) -> Result<EventProgress, Failure> {
        if data == "[DONE]" {
            return Ok(EventProgress::Ended);
        }
        let Value::Object(mut event) = assembly::payload_without_arguments(data, context)? else {
            return Ok(EventProgress::Idle);
        };
        let mut take = |name| event.remove(name).unwrap_or_default();
        match text_of(&take("type")).strip_prefix("response.").unwrap_or_default() {
            // A gateway that retries in mid-stream would have us join two answers.
            "created" if !self.output.is_empty() || !self.shown.is_empty() => {
                return Err(assembly::cut_short());
            }
            "output_text.delta" | "refusal.delta" => {
                let piece = take("delta");
                self.shown.push_str(text_of(&piece));
                context.text.push(text_of(&piece));
            }
            "output_item.added" => self.output.open(&take("item"), &take("output_index")),
            "function_call_arguments.delta" => {
                self.output.add_arguments(&take("item_id"), &take("output_index"), &take("delta"))
            }
            "function_call_arguments.done" => {
                self.output.set_arguments(&take("item_id"), &take("output_index"), &take("arguments"))
            }
            "output_item.done" => self.output.close(take("item"), &take("output_index"))?,
            status @ ("completed" | "incomplete" | "failed") => {
                let Value::Object(mut response) = take("response") else { return Err(assembly::cut_short()) };
                // The response is complete only if neither the event's type nor the response's `status` says otherwise.
                if status != "completed" || response.get("status").is_none_or(Value::is_null) {
                    response.insert("status".into(), status.into());
                }
                self.last = Some(response.into());
                return Ok(EventProgress::Ended);
            }
            other if other.ends_with(".delta") => {}
            _ => return Ok(EventProgress::Idle),
        }
        Ok(EventProgress::Grew)
    }

    fn whole(&mut self, body: &str, context: &Context) -> Result<(), Failure> {
        let response = assembly::payload_without_arguments(body, context)?;
        if !response["output"].is_array() && response["status"].is_null() {
            return Err(Failure::retryable(format!("the answer is not a response: {response}")));
        }
        self.last = Some(response);
        Ok(())
    }

    fn has_stopped(&self) -> bool {
        self.last.is_some()
    }

    fn finish(self, context: &Context) -> Result<Response, Failure> {
        let mut last = self.last.ok_or_else(assembly::cut_short)?;
        if !last["error"].is_null() {
            return Err(Failure::of_payload(&last, &context.names));
        }
        let opened_calls = self.output.opened_calls();
        let mut items = self.output.items(last.get_mut("output").map(Value::take).unwrap_or_default())?;
        let usage = usage(&last["usage"]);
        let finish = match finish_of(&last, &items)? {
            // llama.cpp says "completed" even when it has hit the token limit.
            Finish::Complete
                if usage.is_some_and(|usage| Some(usage.output_tokens) == context.max_tokens) =>
            {
                Finish::Truncated
            }
            finish => finish,
        };
        let whole_calls = items.iter().filter(|item| is_call(item) && is_complete(item)).count();
        let calls = items.iter().filter(|item| is_call(item)).count().max(opened_calls);
        if finish == Finish::Complete && whole_calls < calls {
            return Err(assembly::cut_short());
        }
        forget_stored_items(&mut items);
        let mut response = Response { parts: Vec::new(), finish, usage };
        for item in items {
            push_parts(item, finish, context, &mut response.parts)?;
        }
        let text = response.text();
        match (text.strip_prefix(&self.shown), self.shown.strip_prefix(&text)) {
            (Some(unshown), _) => context.text.push(unshown),
            // Text was streamed for a message that was never closed.
            (_, Some(unclosed)) => response.parts.push(Part::text(unclosed)),
            _ => return Err(Failure::retryable("the text that it streamed is not in its response")),
        }
        Ok(response)
    }
}

fn is_complete(item: &Value) -> bool {
    item["status"].as_str().is_none_or(|status| status == "completed")
}

fn finish_of(response: &Value, items: &[Value]) -> Result<Finish, Failure> {
    let finish = match response["status"].as_str().unwrap_or("completed") {
        "incomplete" => ends::finish_of(text_of(&response["incomplete_details"]["reason"]))
            .filter(|finish| *finish == Finish::Refused)
            .unwrap_or(Finish::Truncated),
        status => assembly::finish_of(status)?,
    };
    let mut messages = items.iter().filter(|item| item["type"] == "message");
    Ok(
        if messages.clone().flat_map(|item| items_of(&item["content"])).any(|part| part["type"] == "refusal")
        {
            Finish::Refused
        } else if finish == Finish::Complete && messages.any(|item| item["status"] == "incomplete") {
            Finish::Truncated
        } else {
            finish
        },
    )
}

/// Reasoning with nothing but an id would be looked up at the provider, which has not stored it. The items after it
/// must then lose their ids, which refer to it.
fn forget_stored_items(items: &mut Vec<Value>) {
    let mut has_forgotten = false;
    items.retain_mut(|item| {
        let is_bare = text_of(&item["encrypted_content"]).is_empty() && items_of(&item["content"]).is_empty();
        if item["type"] == "reasoning" && is_bare {
            has_forgotten = true;
            return false;
        }
        if has_forgotten && (is_call(item) || item["type"] == "message") {
            item.as_object_mut().map(|fields| fields.remove("id"));
        }
        true
    });
}

fn push_parts(item: Value, finish: Finish, context: &Context, parts: &mut Vec<Part>) -> Result<(), Failure> {
    let Value::Object(mut fields) = item else { return Err(Failure::retryable("an item is not an object")) };
    fields.retain(|_, value| !value.is_null());
    match fields.get("type").map(text_of).unwrap_or_default() {
        "function_call" => parts.extend(call(fields, finish, context)?.map(Part::Call)),
        "message" => {
            let content = fields.remove("content").unwrap_or_default();
            let pieces = items_of(&content).iter().flat_map(|part| [&part["text"], &part["refusal"]]);
            let text: String = pieces.chain([&content]).map(text_of).collect();
            let mut part = match items_of(&content) {
                [Value::Object(only)] if only.contains_key("text") => only.clone(),
                _ => {
                    Map::from_iter([("type".into(), "output_text".into()), ("annotations".into(), json!([]))])
                }
            };
            part.retain(|name, value| name != "text" && !value.is_null());
            fields.insert("content".into(), json!([part]));
            if !text.is_empty() {
                parts.extend([Part::Opaque(context.text_fields(fields.into())), Part::text(text)]);
            }
        }
        _ => parts.push(Part::Opaque(Opaque::new(context.provider, fields.into()))),
    }
    Ok(())
}

fn call(
    mut fields: Map<String, Value>,
    finish: Finish,
    context: &Context,
) -> Result<Option<ToolCall>, Failure> {
    let [_, id, name, arguments] =
        ["type", "call_id", "name", "arguments"].map(|name| fields.remove(name).unwrap_or_default());
    if text_of(&name).is_empty() {
        return if finish == Finish::Complete { Err(assembly::promised_calls()) } else { Ok(None) };
    } else if !arguments.is_string() && !arguments.is_null() {
        return Err(Failure::terminal("a call's arguments are not text, as this protocol has them"));
    }
    let args = assembly::arguments(text_of(&arguments).into(), finish);
    let mut call = ToolCall::new(context.names.ours(text_of(&name)), args).with_id(text_of(&id));
    call.extra = (!fields.is_empty()).then(|| Opaque::new(context.provider, fields.into()));
    Ok(Some(call))
}

fn usage(usage: &Value) -> Option<Usage> {
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    Some(Usage {
        input_tokens: usage["input_tokens"].as_u64().filter(|&tokens| tokens > 0)?,
        output_tokens: count(&usage["output_tokens"]),
        cache_read_tokens: count(&usage["input_tokens_details"]["cached_tokens"]),
        cache_write_tokens: count(&usage["input_tokens_details"]["cache_write_tokens"]),
        reasoning_tokens: count(&usage["output_tokens_details"]["reasoning_tokens"]),
        cost_nanos: 0,
    })
}
