//! A server's dialect: what it demands of a request though other servers refuse it. It is learnt from refusals.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::model::{Message, Opaque, Part, Request};

/// The most refused parts to remember. Forgetting them costs only one more refusal.
const REMEMBERED: usize = 1 << 16;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Dialect {
    /// Every message of the model needs `reasoning_content`, even if another model wrote it.
    pub(super) needs_reasoning: bool,
    /// The first call of every turn needs a thought signature, even if another model made the call.
    pub(super) needs_signatures: bool,
    /// Fields that the server sends, and does not take back.
    refused_fields: Arc<HashSet<String>>,
    /// Hashes of the reasoning that the server no longer accepts, as after a change of account.
    refused_parts: Arc<HashSet<blake3::Hash>>,
}

impl Dialect {
    pub(super) fn takes_back(&self, opaque: &Opaque) -> bool {
        self.refused_parts.is_empty() || !self.refused_parts.contains(&hash_of(opaque))
    }

    pub(super) fn accepted_fields(&self, data: &Value) -> Map<String, Value> {
        let mut fields = data.as_object().cloned().unwrap_or_default();
        fields.retain(|name, _| !self.refused_fields.contains(name));
        fields
    }

    /// The dialect that a refusal with these words asks for, if that is another one.
    pub(super) fn after(&self, refusal: &str, request: &Request, provider: &str) -> Option<Self> {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| refusal.contains(phrase));
        let sent = || opaque_parts(request).filter(|opaque| opaque.provider.starts_with(provider));
        let mut next = self.clone();
        if says(&["missing", "must be passed back"]) && says(&["reasoning_content", "thought_signature"]) {
            next.needs_reasoning |= says(&["reasoning_content"]);
            next.needs_signatures |= says(&["thought_signature"]);
        } else if says(&["unsupported", "not permitted", "not allowed", "unknown", "unrecognized"]) {
            let words = HashSet::<&str>::from_iter(refusal.split(|c: char| !c.is_alphanumeric() && c != '_'));
            let fields = sent().filter_map(|opaque| opaque.data.as_object()).flat_map(|fields| fields.keys());
            let named = fields.filter(|field| *field != "type" && words.contains(&*field.to_lowercase()));
            Arc::make_mut(&mut next.refused_fields).extend(named.cloned());
        } else if says(&["signature", "encrypted", "thinking", "reasoning", "item with id"]) {
            if next.refused_parts.len() > REMEMBERED {
                next.refused_parts = Arc::default();
            }
            Arc::make_mut(&mut next.refused_parts).extend(sent().filter(|it| !is_empty(it)).map(hash_of));
        }
        (next != *self).then_some(next)
    }
}

fn opaque_parts(request: &Request) -> impl Iterator<Item = &Opaque> {
    request.messages.iter().flat_map(Message::parts).filter_map(|part| match part {
        Part::Opaque(opaque) => Some(opaque),
        Part::Call(call) => call.extra.as_ref(),
        Part::Text { .. } => None,
    })
}

fn is_empty(opaque: &Opaque) -> bool {
    opaque.data.as_object().is_some_and(|fields| fields.is_empty())
}

fn hash_of(opaque: &Opaque) -> blake3::Hash {
    blake3::hash(opaque.data.to_string().as_bytes())
}
