//! Storing a model's response, and planning its calls in the same commit.

use std::collections::BTreeSet;

use serde_json::Value;

use super::next::TurnContext;
use crate::limits;
use crate::machine::Machine;
use crate::machine::transcript::hash_of;
use crate::model::tokens::{text_tokens_in, tokens_in, weight_of_part};
use crate::model::{ModelError, Part, Response, ToolCall};
use crate::record::weight;
use crate::record::{
    Bound, CallId, Ending, EventKind, FailureCause, FailureKind, Finish, PlannedCall, RunId, StoredCall,
    StoredPart, Usage, json,
};

/// OpenAI's limit on the length of a call id. The characters that `is_legal` allows are Anthropic's.
const WIRE_ID_BYTES: usize = 40;

impl Machine {
    /// Stores a response and plans its calls. `ids` has a fresh id for each call.
    pub(super) fn responded(&mut self, run: RunId, response: Response, ids: Vec<CallId>) {
        let Some(context) = self.context() else { return };
        let text = response.text();
        let limit = self.rules.batch_weight.min(limits::MESSAGE_WEIGHT);
        let calls = response.parts.iter().filter_map(Part::as_call);
        if calls.map(|call| weight::of_text(call.args.as_json().as_bytes())).sum::<usize>() > limit {
            return self.sample_failed(
                run,
                ModelError::terminal(format!("its response {}", weight::too_heavy(limit))),
            );
        }
        let args =
            Vec::from_iter(response.parts.iter().filter_map(Part::as_call).map(|call| call.args.to_value()));
        let rest = match (check_size(&response, &args), text.strip_prefix(context.transcript.newest_text())) {
            (Ok(()), Some(rest)) => rest.to_owned(),
            (Err(why), _) => return self.sample_failed(run, ModelError::terminal(why)),
            (_, None) => {
                return self.sample_failed(
                    run,
                    ModelError::terminal("the text that it streamed is not in its response"),
                );
            }
        };
        let Response { parts, finish, usage } = response;
        let estimate =
            || Usage::new(context.request_tokens, tokens_in(parts.iter().map(weight_of_part).sum()));
        let (estimated, usage) = (usage.is_none(), context.priced(usage.unwrap_or_else(estimate)));
        let (mut planned, mut calls, mut taken) = (ids.into_iter().zip(args), Vec::new(), BTreeSet::new());
        let store = |part| match part {
            Part::Text { text } => Some(StoredPart::Text(text.len())),
            Part::Opaque(opaque) => Some(StoredPart::Opaque(opaque)),
            Part::Call(_) if finish == Finish::Refused => None,
            Part::Call(ToolCall { id, tool, extra, .. }) => {
                let renamed = !is_legal(&id) || context.transcript.has_id(&id) || !taken.insert(hash_of(&id));
                let id = Some(as_name(id)).filter(|id| !id.is_empty());
                let (call, args) = planned.next()?;
                calls.push(PlannedCall {
                    call,
                    id,
                    tool: as_name(tool),
                    args: args.into(),
                    redact: Vec::new(),
                });
                Some(StoredPart::Call(StoredCall { renamed, extra }))
            }
        };
        let parts = parts.into_iter().filter_map(store).collect();
        let result_bytes =
            if calls.is_empty() { 0 } else { context.agent.model(context.turns.model).result_bytes() };
        let (mode, warning) = (context.agent.mode, unread_input(&context, usage.input_tokens));
        self.model_state.has_warned |= warning.is_some();
        if !rest.is_empty() {
            self.emit(EventKind::TextDelta { run, text: rest });
        }
        self.emit(EventKind::ResponseStored { run, parts, finish, usage, estimated, result_bytes, warning });
        if !calls.is_empty() {
            self.emit(EventKind::BatchPlanned { run, mode, truncated: finish == Finish::Truncated, calls });
            if let Some(ending) = self.reason_not_to_start() {
                self.emit(EventKind::RunCutShort { run, ending });
            }
        }
    }

    /// The bound or loop that keeps a new batch from starting. The batch is still planned, so each call gets a result.
    fn reason_not_to_start(&self) -> Option<Ending> {
        let context = self.context()?;
        let (turns, limit) = (context.turns, context.agent.loop_limit);
        if let Some(bound) = turns.task.bounds.tool_calls.filter(|&bound| turns.tool_calls > bound) {
            return Some(Ending::Bounded(Bound::ToolCalls(bound)));
        }
        (limit > 0 && turns.repetition.batches() >= limit).then(|| {
            Ending::failed(
                FailureKind::Degraded,
                FailureCause::Loop,
                format!("the model repeated the same calls for {limit} turns"),
            )
        })
    }
}

/// A warning, if the server has counted so few tokens that it must have cut the request.
fn unread_input(context: &TurnContext, counted: u64) -> Option<String> {
    // No context window is this small, so a lower count means that the server does not really count tokens.
    const MIN_COUNTED_TOKENS: u64 = 128;
    // No tokenizer gets eight bytes of ordinary text into a token.
    let is_far_less = |sent: u64| counted < sent / 2;
    if context.model_state.has_warned || counted < MIN_COUNTED_TOKENS || !is_far_less(context.request_tokens)
    {
        return None;
    }
    let sent = context.preamble_tokens + text_tokens_in(context.transcript.messages());
    let model = &context.agent.model(context.turns.model).name;
    is_far_less(sent).then(|| {
        format!(
            "The server counted {counted} tokens of about {sent} that were sent, so it has probably dropped the rest. \
             Give it a larger context, and set context_window for the model {model:?} to match."
        )
    })
}

/// Checks a response against the limits. `args` has the parsed arguments of each call.
fn check_size(response: &Response, args: &[Value]) -> Result<(), String> {
    let size = |part: &Part| match part {
        Part::Text { text } => Some(text.len() + 1),
        Part::Opaque(opaque) => json::size(&opaque.data),
        Part::Call(call) => call.extra.as_ref().map_or(Some(0), |extra| json::size(&extra.data)),
    };
    match response.parts.iter().map(size).chain(args.iter().map(json::size)).sum::<Option<usize>>() {
        None => Err(format!("its response has {}", json::flaw())),
        Some(bytes) if bytes > limits::RESPONSE_BYTES => {
            Err(format!("its response is over {} bytes", limits::RESPONSE_BYTES))
        }
        Some(_) if args.len() > limits::CALLS_IN_BATCH => {
            Err(format!("its response has over {} calls", limits::CALLS_IN_BATCH))
        }
        Some(_) => Ok(()),
    }
}

fn is_legal(id: &str) -> bool {
    (1..=WIRE_ID_BYTES).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// Cuts a long name to just over the limit, so that the cut name cannot match a real tool.
fn as_name(mut name: String) -> String {
    name.truncate(name.ceil_char_boundary(limits::NAME_BYTES + 1));
    name
}
