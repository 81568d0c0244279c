//! An event of the journal as one line of text.

use serde_json::Value;

use super::text;
use crate::{Event, EventKind};

const VALUE_WIDTH: usize = 80;

/// One line: its number, time and type, then its other fields.
pub(in crate::cli) fn line(event: &Event) -> String {
    format!("{:>5}  {}  {}", event.seq, event.at, without_time(event))
}

pub(super) fn without_time(event: &Event) -> String {
    let Ok(Value::Object(mut fields)) = serde_json::to_value(&event.kind) else { return String::new() };
    match &event.kind {
        EventKind::BatchPlanned { calls, .. } | EventKind::NestedPlanned { calls, .. } => {
            fields["calls"] = calls.iter().map(|call| call.tool.as_str()).collect()
        }
        EventKind::CallFinished { output, .. } | EventKind::ResultReceived { output, .. } => {
            fields["output"] = output.to_text().into()
        }
        EventKind::ContextSet { tools, .. } => {
            fields["tools"] = tools.iter().map(|tool| tool.name.as_str()).collect()
        }
        _ => {}
    }
    let mut bare = |key| fields.remove(key).and_then(|value| value.as_str().map(String::from));
    let (kind, subject) =
        (bare("type").unwrap_or_default(), bare("call").or_else(|| bare("run")).unwrap_or_default());
    let recovery = if event.recovery { " (recovery)" } else { "" };
    let fields = fields
        .iter()
        .map(|(key, value)| format!(" {key}={}", text::one_line(&value.to_string(), VALUE_WIDTH)));
    format!("{kind:<18}  {subject}{}{recovery}", String::from_iter(fields))
}
