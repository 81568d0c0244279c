//! A tool's result as our output.

use serde_json::Value;

use super::setback::Setback;
use crate::record::{Content, Output};

/// What models accept. Any other would have a provider refuse the whole conversation.
const PICTURES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

pub(super) fn output(mut result: Value) -> Result<Output, Setback> {
    let parts = match result.get_mut("content").map(Value::take) {
        Some(Value::Array(parts)) => parts,
        None | Some(Value::Null) if result.is_object() => Vec::new(),
        _ => return Err(Setback::Unclear("its answer is no tool result".into())),
    };
    let mut output = Output {
        content: parts.iter().map(part).collect(),
        details: result.get_mut("structuredContent").map(Value::take).filter(|value| !value.is_null()),
        is_error: result["isError"] == true,
        ..Output::default()
    };
    // The model reads no details.
    if let Some(details) = output.details.as_ref().filter(|_| output.to_text().is_empty()) {
        output.push_text(details.to_string());
    }
    Ok(output)
}

fn part(part: &Value) -> Content {
    let kind = part["type"].as_str().unwrap_or("untyped");
    let body = if kind == "resource" { &part["resource"] } else { part };
    let field = |name: &str| body[name].as_str();
    let text = match (field("text"), field("mimeType"), field("data").or(field("blob"))) {
        (Some(text), ..) => text.into(),
        (_, Some(media_type), Some(data)) if PICTURES.contains(&media_type) => {
            return Content::Image { media_type: media_type.into(), data: data.into() };
        }
        _ => {
            let facts = ["name", "uri", "mimeType", "description"].into_iter().filter_map(field);
            let facts = Vec::from_iter(facts).join(", ");
            match kind {
                "resource_link" => format!("[A link: {facts}]"),
                _ => format!("[A part of type {kind} is left out: {facts}]"),
            }
        }
    };
    Content::text(text)
}
