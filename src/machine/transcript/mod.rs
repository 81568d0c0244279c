//! What the model is shown of a lane: a fold of its events since the last boundary. It is never stored.

mod boundary;
mod fitting;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use indexmap::IndexMap;

use crate::model::{Arguments, Message, Part, ToolCall, ToolResult};
use crate::record::{CallId, Event, EventKind, Output, PlannedCall, RunId, Source, StoredPart};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Transcript {
    /// Shared with the request under way, so that a turn copies none of it.
    messages: Arc<Vec<Message>>,
    /// One for each message.
    marks: Vec<Mark>,
    tokens: u64,
    /// The provider's token count for the last answered request, and our estimate of the same messages.
    measured: Option<(u64, u64)>,
    /// For each model, our estimate of the longest conversation that it has answered.
    accepted: BTreeMap<String, u64>,
    /// The model of the request under way.
    asked: String,
    /// Hashes of the call ids that the model sees. A collision is harmless: an id is replaced needlessly.
    wire_ids: BTreeSet<u64>,
    has_cut_results: bool,
    /// The event that began the newest request, and its text so far.
    newest: (u64, String),
    turn: Option<Turn>,
}

#[derive(Debug, Clone, PartialEq)]
struct Mark {
    /// The first event that the message is made from.
    seq: u64,
    is_prompt: bool,
    is_cut: bool,
}

/// A response whose calls do not all have their results yet.
#[derive(Debug, Clone, PartialEq)]
struct Turn {
    run: RunId,
    parts: Vec<StoredPart>,
    result_bytes: usize,
    results: IndexMap<CallId, ToolResult>,
}

pub(super) fn hash_of(id: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(id)
}

impl Transcript {
    pub(crate) fn messages(&self) -> &Arc<Vec<Message>> {
        &self.messages
    }

    /// The text streamed for the newest request, even without a response. The next `MessageAdded` clears it.
    pub(crate) fn newest_text(&self) -> &str {
        &self.newest.1
    }

    pub(super) fn has_cut_results(&self) -> bool {
        self.has_cut_results
    }

    pub(super) fn has_id(&self, id: &str) -> bool {
        self.wire_ids.contains(&hash_of(id))
    }

    pub(super) fn message_tokens(&self) -> u64 {
        self.tokens
    }

    pub(super) fn most_accepted_by(&self, model: &str) -> u64 {
        self.accepted.get(model).copied().unwrap_or(0)
    }

    /// The estimated size of a request whose system prompt and tools take `preamble` tokens.
    pub(super) fn request_tokens(&self, preamble: u64) -> u64 {
        let measured = self.measured.map(|(theirs, ours)| theirs.saturating_add(self.tokens - ours));
        measured.unwrap_or(0).max(preamble + self.tokens)
    }

    pub(crate) fn apply(&mut self, event: &Event) {
        let turn_of = |run: &RunId| self.turn.as_ref().is_some_and(|turn| turn.run == *run);
        match &event.kind {
            EventKind::MessageAdded { source, text, .. } => {
                let mark = Mark { seq: event.seq, is_prompt: *source == Source::Prompt, is_cut: false };
                self.push(Message::user(text.clone()), mark);
                self.newest = Default::default();
            }
            EventKind::ContextSet { .. } => self.prefix_changed(),
            EventKind::ImagesWithheld { .. } => self.drop_images(),
            boundary @ EventKind::Compacted { .. } => self.compact(boundary),
            EventKind::SampleStarted { model, .. } => {
                self.newest = (event.seq, String::new());
                self.asked.clone_from(model);
            }
            EventKind::SampleDiscarded { .. } => self.asked.clear(),
            EventKind::TextDelta { text, .. } => self.newest.1.push_str(text),
            &EventKind::ResponseStored { run, ref parts, usage, estimated, result_bytes, .. } => {
                let most = self.accepted.entry(std::mem::take(&mut self.asked)).or_default();
                *most = self.tokens.max(*most);
                self.measured = (!estimated).then_some((usage.input_tokens, self.tokens));
                if parts.iter().any(|part| matches!(part, StoredPart::Call(_))) {
                    self.turn =
                        Some(Turn { run, parts: parts.clone(), result_bytes, results: IndexMap::new() });
                } else {
                    self.push_response(parts, &[]);
                }
            }
            EventKind::BatchPlanned { run, calls, .. } if turn_of(run) => {
                let Some(turn) = self.turn.take() else { return };
                let results = self.push_response(&turn.parts, calls);
                self.turn = Some(Turn { results, ..turn });
            }
            EventKind::CallFinished { call, output, .. } => {
                if let Some(result) = self.turn.as_mut().and_then(|turn| turn.results.get_mut(call)) {
                    result.output = output.shown_otherwise().map_or_else(|| output.clone(), Arc::new);
                }
            }
            EventKind::BatchEnded { run, .. } if turn_of(run) => {
                let Some(turn) = self.turn.take() else { return };
                let mut results: Vec<_> = turn.results.into_values().collect();
                results.shrink_to_fit();
                let is_cut = fitting::fit(&mut results, turn.result_bytes);
                self.push(Message::Tool { results }, Mark { seq: event.seq, is_prompt: false, is_cut });
            }
            _ => {}
        }
    }

    /// Adds the model's response to the messages, and returns an empty result for each of its calls.
    fn push_response(
        &mut self,
        stored: &[StoredPart],
        calls: &[PlannedCall],
    ) -> IndexMap<CallId, ToolResult> {
        let (mut results, empty) = (IndexMap::with_capacity(calls.len()), Arc::<Output>::default());
        let (mut text, mut calls) = (self.newest.1.as_str(), calls.iter());
        let parts = stored.iter().filter_map(|part| match part {
            StoredPart::Text(bytes) => {
                let piece;
                (piece, text) = text.split_at_checked(*bytes)?;
                (!piece.trim().is_empty()).then(|| Part::text(piece))
            }
            StoredPart::Call(stored) => {
                let PlannedCall { call, id, tool, args, .. } = calls.next()?;
                let id = id.clone().filter(|_| !stored.renamed).unwrap_or_else(|| call.on_the_wire());
                results.insert(*call, ToolResult { id: id.clone(), call: *call, output: empty.clone() });
                let (tool, args) = (tool.clone(), Arguments::from(&**args));
                Some(Part::Call(ToolCall { id, tool, args, extra: stored.extra.clone() }))
            }
            StoredPart::Opaque(opaque) => Some(Part::Opaque(opaque.clone())),
        });
        let mut parts: Vec<Part> = parts.collect();
        parts.shrink_to_fit();
        self.wire_ids.extend(results.values().map(|result| hash_of(&result.id)));
        // Providers refuse a message with nothing in it.
        if parts.iter().any(|part| !matches!(part, Part::Opaque(_))) {
            self.push(
                Message::Assistant { parts },
                Mark { seq: self.newest.0, is_prompt: false, is_cut: false },
            );
        }
        results
    }

    fn push(&mut self, message: Message, mark: Mark) {
        self.tokens += message.estimated_tokens();
        self.has_cut_results |= mark.is_cut;
        Arc::make_mut(&mut self.messages).push(message);
        self.marks.push(mark);
    }
}
