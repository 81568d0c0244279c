//! Joining the streamed pieces of a field, whether or not we know it.

use serde::de::IgnoredAny;
use serde_json::{Map, Value};

/// Fields whose text comes in pieces. In any other, a piece that equals all before it is only a repeat.
const PROSE: [&str; 6] = ["reasoning", "reasoning_content", "text", "summary", "thinking", "content"];
/// Fields that say which item of a list a piece belongs to.
const LABELS: [&str; 4] = ["type", "index", "id", "format"];

pub(super) fn join(fields: &mut Map<String, Value>, name: &str, piece: &Value) {
    if piece.is_null() {
        return;
    }
    match (fields.entry(name).or_insert(Value::Null), piece) {
        (Value::String(so_far), Value::String(piece)) if !LABELS.contains(&name) => {
            if PROSE.contains(&name) || so_far != piece {
                so_far.push_str(piece);
            }
        }
        (Value::Object(so_far), Value::Object(piece)) => join_all(so_far, piece),
        (Value::Array(so_far), Value::Array(items)) => {
            for item in items {
                match (so_far.last_mut(), item) {
                    (Some(Value::Object(last)), Value::Object(item)) if continues(last, item) => {
                        join_all(last, item)
                    }
                    _ => so_far.push(item.clone()),
                }
            }
        }
        (so_far, piece) => *so_far = piece.clone(),
    }
}

fn join_all(fields: &mut Map<String, Value>, piece: &Map<String, Value>) {
    piece.iter().for_each(|(name, value)| join(fields, name, value));
}

/// Whether `item` is a further piece of `last`. Text that follows a signature starts a new item.
fn continues(last: &Map<String, Value>, item: &Map<String, Value>) -> bool {
    fn given<'a>(fields: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
        fields.get(name).filter(|value| !value.is_null() && *value != "")
    }
    let agrees = |label| given(last, label).zip(given(item, label)).is_none_or(|(old, new)| old == new);
    let is_piece = PROSE.iter().chain(&["signature"]).any(|name| item.contains_key(*name));
    let is_closed =
        given(last, "signature").is_some() && PROSE.iter().any(|name| given(item, name).is_some());
    is_piece && !is_closed && LABELS.into_iter().all(agrees)
}

/// Some servers send `{}` before or after the real arguments, and some send those once more at the end.
pub(super) fn join_arguments(so_far: &mut String, piece: &str) {
    if (piece.trim() == "{}" || piece == so_far) && is_whole(so_far) {
        return;
    }
    if so_far.trim() == "{}" && !piece.trim().is_empty() {
        so_far.clear();
    }
    so_far.push_str(piece);
}

pub(super) fn is_whole(arguments: &str) -> bool {
    arguments.trim_end().ends_with('}') && serde_json::from_str::<IgnoredAny>(arguments).is_ok()
}
