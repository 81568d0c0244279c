use serde_json::{Value, json};

use super::calls::Calls;
use crate::model::http::assembly::{self, Assembly, Context, Step, items_of, text_of};
use crate::model::http::failure::Failure;
use crate::model::{Finish, Opaque, Part, Response};
use crate::record::Usage;

const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];

#[derive(Default)]
pub(in crate::model::http) struct Completion {
    reasoning: [String; REASONING_FIELDS.len()],
    text: String,
    refused: bool,
    calls: Calls,
    reason: Option<String>,
    usage: Option<Usage>,
}

impl Completion {
    /// Notes the usage and the finish reason, and gives the first choice.
    fn open<'a>(&mut self, payload: &'a Value, context: &Context) -> Result<&'a Value, Failure> {
        self.usage = usage(&payload["usage"]).or(self.usage);
        let is_first = |choice: &&Value| choice["index"].as_u64().unwrap_or(0) == 0;
        let choice = items_of(&payload["choices"]).iter().find(is_first).unwrap_or(&Value::Null);
        if !choice["error"].is_null() {
            return Err(Failure::of_payload(choice, &context.names));
        }
        let reason = text_of(&choice["finish_reason"]);
        // A later "stop" must not make a cut-off response look whole.
        if !reason.is_empty()
            && self.reason.as_deref().is_none_or(|old| finish_of(old) == Some(Finish::Complete))
        {
            self.reason = Some(reason.to_lowercase());
        }
        Ok(choice)
    }

    /// Takes the text and reasoning of a message or a delta, and says whether there was any.
    fn absorb(&mut self, message: &Value, context: &Context) -> bool {
        let mut grew = false;
        for (so_far, field) in self.reasoning.iter_mut().zip(REASONING_FIELDS) {
            grew |= !text_of(&message[field]).is_empty();
            so_far.push_str(text_of(&message[field]));
        }
        self.refused |= !text_of(&message["refusal"]).is_empty();
        let listed = items_of(&message["content"]).iter().map(|part| &part["text"]);
        for piece in listed.chain([&message["content"], &message["refusal"]]).map(text_of) {
            if !piece.is_empty() {
                grew = true;
                self.text.push_str(piece);
                context.text.push(piece);
            }
        }
        grew
    }
}

impl Assembly for Completion {
    fn event(&mut self, data: &str, context: &Context) -> Result<Step, Failure> {
        if data == "[DONE]" {
            return Ok(Step::Ended);
        }
        let payload = assembly::payload(data, context)?;
        let delta = &self.open(&payload, context)?["delta"];
        let mut grew = self.absorb(delta, context);
        for fragment in items_of(&delta["tool_calls"]) {
            grew |= self.calls.merge(fragment)?;
        }
        Ok(if grew { Step::Grew } else { Step::Idle })
    }

    fn whole(&mut self, body: &str, context: &Context) -> Result<(), Failure> {
        let payload = assembly::payload(body, context)?;
        let message = &self.open(&payload, context)?["message"];
        if !message.is_object() && self.reason.is_none() {
            return Err(Failure::retryable(format!("the response is not a chat completion: {payload}")));
        }
        self.reason.get_or_insert_with(|| "stop".into());
        self.absorb(message, context);
        items_of(&message["tool_calls"]).iter().try_for_each(|call| self.calls.push(call).map(drop))
    }

    fn has_stopped(&self) -> bool {
        self.reason.is_some()
    }

    fn finish(self, context: &Context) -> Result<Response, Failure> {
        // `[DONE]` is not enough: gateways send it after their upstream has died.
        let reason = self.reason.ok_or_else(assembly::cut_short)?;
        let finish =
            finish_of(&reason).ok_or_else(|| Failure::retryable(format!("the server gave up: {reason}")))?;
        let finish = if self.refused { Finish::Refused } else { finish };
        let calls = self.calls.finish(finish, context)?;
        if calls.is_empty()
            && finish == Finish::Complete
            && matches!(&*reason, "tool_calls" | "function_call")
        {
            return Err(assembly::promised_calls());
        }
        let reasoning = REASONING_FIELDS.into_iter().zip(self.reasoning).filter(|(_, text)| !text.is_empty());
        let parts = reasoning
            .map(|(field, text)| Part::Opaque(Opaque::new(context.provider, json!({field: text}))))
            .chain((!self.text.is_empty()).then(|| Part::text(self.text)))
            .chain(calls.into_iter().map(Part::Call));
        Ok(Response { parts: parts.collect(), finish, usage: self.usage })
    }
}

/// `None` if the server failed. Servers have many words for a normal end, so that is the default.
fn finish_of(reason: &str) -> Option<Finish> {
    match reason {
        "length" | "max_tokens" | "model_length" => Some(Finish::Truncated),
        "content_filter" | "refusal" | "safety" => Some(Finish::Refused),
        _ if ["error", "abort", "malformed", "insufficient"].iter().any(|word| reason.contains(word)) => None,
        _ => Some(Finish::Complete),
    }
}

fn usage(usage: &Value) -> Option<Usage> {
    let details = &usage["prompt_tokens_details"];
    Some(Usage {
        // No prompt is free, so zero means that the server did not count.
        input_tokens: usage["prompt_tokens"].as_u64().filter(|&tokens| tokens > 0)?,
        output_tokens: usage["completion_tokens"].as_u64().unwrap_or(0),
        cache_read_tokens: details["cached_tokens"].as_u64().unwrap_or(0),
        cache_write_tokens: details["cache_write_tokens"].as_u64().unwrap_or(0),
    })
}
