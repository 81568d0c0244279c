//! Adjustments that a conversation needs before any protocol accepts it.

use serde_json::{Value, json};

use crate::model::Arguments;
use crate::record::{Content, Output};

pub(super) fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}

/// Removes the settings for tools from a request that has none, where OpenAI refuses them. They can come from
/// `extra_body`.
pub(super) fn drop_tool_settings(body: &mut Value) {
    if let Some(fields) = body.as_object_mut().filter(|fields| !fields.contains_key("tools")) {
        fields.retain(|field, _| field != "tool_choice" && field != "parallel_tool_calls");
    }
}

/// Servers parse the arguments of past calls, and fail on anything but an object.
pub(super) fn arguments(args: &Arguments) -> Arguments {
    if args.as_json().starts_with('{') {
        args.clone()
    } else {
        Arguments::from(&json!({"invalid_arguments": args}))
    }
}

/// A result's parts: at least one, none blank, and no image that would be refused.
pub(super) fn of_result(output: &Output) -> Vec<Content> {
    let note = |text: String| Some(Content::text(text));
    let parts = output.content.iter().filter_map(|part| match part {
        Content::Text { text } if is_blank(text) => None,
        Content::Image { data, .. } if data.is_empty() => note("[An empty image was left out.]".into()),
        Content::Image { media_type, .. } if !Content::PICTURE_TYPES.contains(&media_type.as_str()) => {
            note(format!("[An image was left out: its type, {media_type}, cannot be shown.]"))
        }
        part => Some(part.clone()),
    });
    let mut parts: Vec<_> = parts.collect();
    if parts.is_empty() {
        parts.extend(note("[No output.]".into()));
    }
    parts
}
