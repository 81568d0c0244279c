//! Assembling a response from the blocks of Anthropic's Messages API.

use serde_json::{Map, Value};

use crate::limits;
use crate::model::http::assembly::{self, Assembly, Context, EventProgress, items_of, text_of};
use crate::model::http::failure::Failure;
use crate::model::http::fragments;
use crate::model::{Finish, Opaque, Part, Response, ToolCall, ends};
use crate::record::Usage;

/// Leaves room for text and thinking beside each call of the largest batch.
const BLOCKS: usize = 3 * limits::CALLS_IN_BATCH;
const COUNTS: [&str; 4] =
    ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"];

#[derive(Default)]
pub(in crate::model::http) struct Blocks {
    blocks: Vec<Block>,
    reason: Option<String>,
    counts: [u64; COUNTS.len()],
    thinking_tokens: u64,
    /// Whether the final usage has arrived. The count of output tokens at the start of a stream is not final.
    counted: bool,
}

struct Block {
    index: Option<u64>,
    fields: Map<String, Value>,
    input: String,
}

impl Blocks {
    fn open(
        &mut self,
        index: Option<u64>,
        block: &Value,
        context: &Context,
    ) -> Result<EventProgress, Failure> {
        let fields =
            block.as_object().cloned().ok_or_else(|| Failure::retryable("a block is not an object"))?;
        if self.blocks.len() >= BLOCKS {
            return Err(Failure::terminal(format!("the response has over {BLOCKS} blocks")));
        }
        if block["type"] == "text" && !text_of(&block["text"]).is_empty() {
            context.text.push(text_of(&block["text"]));
        }
        self.blocks.push(Block { index, fields, input: String::new() });
        Ok(EventProgress::Grew)
    }

    fn extend(
        &mut self,
        index: Option<u64>,
        delta: &Value,
        context: &Context,
    ) -> Result<EventProgress, Failure> {
        let field = match text_of(&delta["type"]) {
            "text_delta" => "text",
            "thinking_delta" => "thinking",
            "signature_delta" => "signature",
            "input_json_delta" => "partial_json",
            _ => return Ok(self.extend_otherwise(index, delta)),
        };
        let piece = text_of(&delta[field]);
        if piece.is_empty() {
            return Ok(EventProgress::Idle);
        }
        // Text goes to the latest text block whatever its index, so that it stays in the order shown.
        let fits = |block: &&mut Block| {
            if field == "text" { block.text("type") == "text" } else { block.index == index }
        };
        let block = self.blocks.iter_mut().rfind(fits);
        let block =
            block.ok_or_else(|| Failure::retryable("the stream adds to a block that it never opened"))?;
        match (field, block.fields.get_mut(field)) {
            ("partial_json", _) => fragments::join_arguments(&mut block.input, piece),
            (_, Some(Value::String(so_far))) => so_far.push_str(piece),
            _ => _ = block.fields.insert(field.into(), piece.into()),
        }
        if field == "text" {
            context.text.push(piece);
        }
        Ok(EventProgress::Grew)
    }

    /// A citation, a compaction's summary, or a kind of delta that is newer than this code.
    fn extend_otherwise(&mut self, index: Option<u64>, delta: &Value) -> EventProgress {
        let Some(block) = self.blocks.iter_mut().rfind(|block| block.index == index) else {
            return EventProgress::Idle;
        };
        for (name, piece) in delta.as_object().into_iter().flatten() {
            match name.as_str() {
                "type" | "text" | "id" | "name" | "input" => {}
                "citation" => fragments::join(&mut block.fields, "citations", &vec![piece.clone()].into()),
                _ => fragments::join(&mut block.fields, name, piece),
            }
        }
        EventProgress::Grew
    }

    /// Counts are totals so far, so a later one replaces an earlier.
    fn count(&mut self, usage: &Value) {
        let thinking = usage["output_tokens_details"]["thinking_tokens"].as_u64();
        self.thinking_tokens = thinking.unwrap_or(self.thinking_tokens);
        for (count, field) in self.counts.iter_mut().zip(COUNTS) {
            *count = usage[field].as_u64().filter(|&tokens| tokens > 0).unwrap_or(*count);
        }
    }

    fn stop(&mut self, reason: &Value, usage: &Value) {
        self.count(usage);
        self.counted |= usage.is_object();
        if !text_of(reason).is_empty() {
            self.reason = Some(text_of(reason).into());
        }
    }

    fn usage(&self) -> Option<Usage> {
        let [fresh, cache_read_tokens, cache_write_tokens, output_tokens] = self.counts;
        let input_tokens = fresh.saturating_add(cache_read_tokens).saturating_add(cache_write_tokens);
        let reasoning_tokens = self.thinking_tokens;
        let usage = Usage {
            input_tokens,
            output_tokens,
            cache_read_tokens,
            cache_write_tokens,
            reasoning_tokens,
            cost_nanos: 0,
        };
        (self.counted && input_tokens > 0).then_some(usage)
    }
}

impl Assembly for Blocks {
    fn event(&mut self, data: &str, context: &Context) -> Result<EventProgress, Failure> {
        if data == "[DONE]" {
            return Ok(EventProgress::Ended);
        }
        let event = assembly::payload(data, context)?;
        let index = event["index"].as_u64();
        match text_of(&event["type"]) {
            // A gateway that retries in mid-stream would have us join two answers.
            "message_start" if !self.blocks.is_empty() => return Err(assembly::cut_short()),
            "message_start" => self.count(&event["message"]["usage"]),
            "content_block_start" => return self.open(index, &event["content_block"], context),
            "content_block_delta" => return self.extend(index, &event["delta"], context),
            "message_delta" => self.stop(&event["delta"]["stop_reason"], &event["usage"]),
            "message_stop" => return Ok(EventProgress::Ended),
            _ => {}
        }
        Ok(EventProgress::Idle)
    }

    fn whole(&mut self, body: &str, context: &Context) -> Result<(), Failure> {
        let message = assembly::payload(body, context)?;
        if !message["content"].is_array() {
            return Err(Failure::retryable(format!("the response is not a message: {message}")));
        }
        self.stop(&message["stop_reason"], &message["usage"]);
        self.reason.get_or_insert_with(|| "end_turn".into());
        items_of(&message["content"]).iter().try_for_each(|block| self.open(None, block, context).map(drop))
    }

    fn has_stopped(&self) -> bool {
        self.reason.is_some()
    }

    fn is_paused(&self) -> bool {
        matches!(self.reason.as_deref(), Some("pause_turn" | "compaction"))
    }

    fn finish(self, context: &Context) -> Result<Response, Failure> {
        let usage = self.usage();
        let reason = self.reason.ok_or_else(assembly::cut_short)?;
        let (finish, mut parts) = (assembly::finish_of(&reason)?, Vec::new());
        for mut block in self.blocks {
            match block.text("type") {
                // The model before the fallback declined, so its calls must not run.
                "fallback" => parts.retain(|part| !matches!(part, Part::Call(_))),
                "text" => parts.extend(block.take_text_fields(context)),
                _ => {}
            }
            parts.extend(block.into_part(finish, context));
        }
        let mut calls = parts
            .iter()
            .filter_map(|part| if let Part::Call(call) = part { Some(call) } else { None })
            .peekable();
        let missing = ends::promises_calls(&reason) && calls.peek().is_none();
        if missing || finish == Finish::Complete && calls.any(|call| call.tool.is_empty()) {
            return Err(assembly::promised_calls());
        }
        Ok(Response { parts, finish, usage })
    }
}

impl Block {
    fn text(&self, field: &str) -> &str {
        self.fields.get(field).map(text_of).unwrap_or_default()
    }

    /// Moves a text block's other fields, such as its citations, into a part of their own.
    fn take_text_fields(&mut self, context: &Context) -> Option<Part> {
        let is_further = |(name, value): &(String, Value)| {
            !matches!(&**name, "type" | "text") && !value.is_null() && *value != Value::Array(Vec::new())
        };
        let (further, own): (Map<_, _>, _) =
            std::mem::take(&mut self.fields).into_iter().partition(is_further);
        self.fields = own;
        (!further.is_empty()).then(|| Part::Opaque(context.text_fields(further.into())))
    }

    fn into_part(mut self, finish: Finish, context: &Context) -> Option<Part> {
        let opaque = |block: Self| Opaque::new(context.provider, block.fields.into());
        let whole = finish == Finish::Complete;
        match self.text("type") {
            "text" => (!self.text("text").is_empty()).then(|| Part::text(self.text("text"))),
            "tool_use" if !whole && self.text("name").is_empty() => None,
            "tool_use" => {
                let args = self.take_input(finish);
                let mut call =
                    ToolCall::new(context.names.ours(self.text("name")), args).with_id(self.text("id"));
                self.fields
                    .retain(|field, value| !matches!(&**field, "type" | "id" | "name") && !value.is_null());
                call.extra = (!self.fields.is_empty()).then(|| opaque(self));
                Some(Part::Call(call))
            }
            // Thinking that was cut off before its signature would be refused in every later request.
            "thinking" if !whole && self.text("signature").is_empty() => None,
            "thinking" | "redacted_thinking" => Some(Part::Opaque(opaque(self).signed())),
            _ if self.input.is_empty() => Some(Part::Opaque(opaque(self))),
            _ => {
                let input = Some(self.take_input(finish)).filter(Value::is_object)?;
                self.fields.insert("input".into(), input);
                Some(Part::Opaque(opaque(self)))
            }
        }
    }

    /// The call's arguments. Streamed ones take precedence, since a stream opens a call with a placeholder `{}` or
    /// none.
    fn take_input(&mut self, finish: Finish) -> Value {
        let streamed = std::mem::take(&mut self.input);
        match self.fields.remove("input") {
            _ if !streamed.is_empty() => assembly::arguments(streamed, finish),
            Some(Value::String(raw)) => assembly::arguments(raw, finish),
            Some(given) if !given.is_null() && !given.as_object().is_some_and(Map::is_empty) => given,
            _ => assembly::arguments(streamed, finish),
        }
    }
}
