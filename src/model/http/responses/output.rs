//! A response's items. A stream reports each in up to three ways, and servers get any of them wrong.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::limits;
use crate::model::http::assembly::text_of;
use crate::model::http::failure::Failure;
use crate::model::http::fragments;

/// Leaves room for reasoning and text beside each call of the largest batch.
const ITEMS: usize = 3 * limits::CALLS_IN_BATCH;

#[derive(Default)]
pub(super) struct Output {
    opened_calls: HashSet<String>,
    /// By the id of their item, or else by its index.
    streamed_arguments: HashMap<String, String>,
    done: Vec<Value>,
}

pub(super) fn is_call(item: &Value) -> bool {
    item["type"] == "function_call"
}

fn key(id: &Value, index: &Value) -> String {
    if text_of(id).is_empty() { index.to_string() } else { id.to_string() }
}

impl Output {
    pub(super) fn is_empty(&self) -> bool {
        self.done.is_empty()
    }

    pub(super) fn opened_calls(&self) -> usize {
        self.opened_calls.len()
    }

    pub(super) fn open(&mut self, item: &Value, index: &Value) {
        if is_call(item) {
            self.opened_calls.insert(format!("{} {}", key(&item["id"], index), item["call_id"]));
        }
    }

    pub(super) fn add_arguments(&mut self, id: &Value, index: &Value, piece: &Value) {
        fragments::join_arguments(self.streamed_arguments.entry(key(id, index)).or_default(), text_of(piece));
    }

    pub(super) fn set_arguments(&mut self, id: &Value, index: &Value, whole: &Value) {
        if !is_placeholder(whole) {
            self.streamed_arguments.insert(key(id, index), text_of(whole).into());
        }
    }

    pub(super) fn close(&mut self, mut item: Value, index: &Value) -> Result<(), Failure> {
        if self.done.len() >= ITEMS {
            return Err(Failure::terminal(format!("the response has over {ITEMS} items")));
        }
        self.fill_in(&mut item, index);
        self.done.push(item);
        Ok(())
    }

    fn fill_in(&self, item: &mut Value, index: &Value) {
        let streamed = self.streamed_arguments.get(&key(&item["id"], index));
        let streamed = streamed.or_else(|| self.streamed_arguments.get(&index.to_string()));
        if let Some(streamed) = streamed.filter(|_| is_call(item) && is_placeholder(&item["arguments"])) {
            item["arguments"] = streamed.as_str().into();
        }
    }

    /// The final items, merged with `listed`, the output in the last event. That list may be empty, or be the only
    /// place with the encrypted reasoning.
    pub(super) fn items(self, listed: Value) -> Result<Vec<Value>, Failure> {
        let mut listed = if let Value::Array(listed) = listed { listed } else { Vec::new() };
        listed.iter_mut().enumerate().for_each(|(index, item)| self.fill_in(item, &index.into()));
        let (mut items, mut others) = (without_repeats(self.done), without_repeats(listed));
        if others.len() > items.len() {
            std::mem::swap(&mut items, &mut others);
        }
        let by_identity =
            HashMap::<_, _>::from_iter(others.iter().filter_map(|it| Some((identity(it)?, it))));
        let are_unique = by_identity.len() == others.len();
        for (index, item) in items.iter_mut().enumerate() {
            let in_place = others.get(index).filter(|other| identity(other) == identity(item));
            let by_id = || by_identity.get(&identity(item)?).copied().filter(|_| are_unique);
            if let Some(other) = in_place.or_else(by_id) {
                complete(item, other)?;
            }
        }
        Ok(items)
    }
}

fn is_placeholder(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|text| matches!(text.trim(), "" | "{}"))
}

fn identity(item: &Value) -> Option<String> {
    let id = [&item["call_id"], &item["id"]].map(text_of).into_iter().find(|id| !id.is_empty())?;
    Some(format!("{} {id}", item["type"]))
}

/// Drops repeated items, since taking a repeated event for a new call would run the tool twice.
fn without_repeats(mut items: Vec<Value>) -> Vec<Value> {
    let mut seen = HashSet::new();
    items.retain(|item| {
        let said = ["name", "arguments", "content"].map(|field| item[field].to_string());
        identity(item).is_none_or(|identity| seen.insert((identity, said)))
    });
    items
}

fn complete(item: &mut Value, other: &Value) -> Result<(), Failure> {
    let (Some(item), Some(other)) = (item.as_object_mut(), other.as_object()) else { return Ok(()) };
    let parsed = |arguments: &Value| serde_json::from_str::<Value>(text_of(arguments)).ok();
    for (name, theirs) in other.iter().filter(|(_, theirs)| !is_placeholder(theirs)) {
        let ours = item.entry(name).or_insert(Value::Null);
        if is_placeholder(ours) {
            *ours = theirs.clone();
        } else if name == "arguments" && ours != theirs && parsed(ours) != parsed(theirs) {
            return Err(Failure::retryable("the stream gives one call two different arguments"));
        }
    }
    Ok(())
}
