//! Assembling a response from a chat completion, streamed or whole.

use serde_json::{Map, Value};

use super::calls::Calls;
use crate::model::http::assembly::{self, Assembly, Context, EventProgress, items_of, text_of};
use crate::model::http::failure::Failure;
use crate::model::http::fragments;
use crate::model::{Finish, Opaque, Part, Response, ends};
use crate::record::Usage;

/// The fields of a message that we interpret. Any other is sent back to the server as it came.
const KNOWN_FIELDS: [&str; 5] = ["role", "content", "refusal", "tool_calls", "index"];
/// A gateway may say "stop", and keep what its upstream said in `native_finish_reason`.
const NATIVE_FAILURES: [&str; 5] = ["error", "abort", "malformed", "failed", "timeout"];

#[derive(Default)]
pub(in crate::model::http) struct Completion {
    fields: Map<String, Value>,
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
        let native = text_of(&choice["native_finish_reason"]).to_lowercase();
        let is_bad = ends::finish_of(&native).is_some_and(|finish| finish != Finish::Complete)
            || NATIVE_FAILURES.iter().any(|word| native.contains(word));
        for reason in [text_of(&choice["finish_reason"]), if is_bad { &native } else { "" }] {
            // A later "stop" must not make a cut-off response look whole.
            let is_good = |old| ends::finish_of(old) == Some(Finish::Complete);
            if !reason.is_empty() && self.reason.as_deref().is_none_or(is_good) {
                self.reason = Some(reason.into());
            }
        }
        Ok(choice)
    }

    /// Takes in all but the calls of a message or a delta. Returns whether the response grew.
    fn absorb(&mut self, message: &Value, context: &Context) -> bool {
        let mut grew = false;
        let is_empty = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        for (name, piece) in message.as_object().into_iter().flatten() {
            if !KNOWN_FIELDS.contains(&name.as_str()) && !is_empty(piece) {
                grew |= piece != "" && self.fields.get(name) != Some(piece);
                fragments::join(&mut self.fields, name, piece);
            }
        }
        for other in items_of(&message["content"]).iter().filter(|part| part["text"].is_null()) {
            grew = true;
            fragments::join(&mut self.fields, "content", &vec![other.clone()].into());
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
    fn event(&mut self, data: &str, context: &Context) -> Result<EventProgress, Failure> {
        if data == "[DONE]" {
            return Ok(EventProgress::Ended);
        }
        let payload = assembly::payload(data, context)?;
        let delta = &self.open(&payload, context)?["delta"];
        let mut grew = self.absorb(delta, context);
        for fragment in items_of(&delta["tool_calls"]) {
            grew |= self.calls.merge(fragment)?;
        }
        Ok(if grew { EventProgress::Grew } else { EventProgress::Idle })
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
        let finish = assembly::finish_of(&reason)?;
        let finish = if self.refused { Finish::Refused } else { finish };
        let calls = self.calls.finish(finish, context)?;
        if calls.is_empty() && finish == Finish::Complete && ends::promises_calls(&reason) {
            return Err(assembly::promised_calls());
        }
        let fields = Some(self.fields).filter(|fields| !fields.is_empty());
        let parts = (fields.into_iter())
            .map(|fields| Part::Opaque(Opaque::new(context.provider, fields.into())))
            .chain((!self.text.is_empty()).then(|| Part::text(self.text)))
            .chain(calls.into_iter().map(Part::Call));
        Ok(Response { parts: parts.collect(), finish, usage: self.usage })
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
        reasoning_tokens: usage["completion_tokens_details"]["reasoning_tokens"].as_u64().unwrap_or(0),
        cost_nanos: 0,
    })
}
