//! Converting an MCP tool's result to an `Output`.

use std::collections::HashSet;

use serde_json::Value;

use super::failure::RequestFailure;
use crate::record::{Content, Output};
use crate::tool::Invocation;

/// If the call came from an MCP client, the result is also kept as it is, to be passed on.
pub(super) fn output_for(call: &Invocation, result: Value) -> Result<Output, RequestFailure> {
    let mcp_result = call.target.is_relayed.then(|| result.to_string().into());
    Ok(Output { mcp_result, ..output(result)? })
}

fn output(mut result: Value) -> Result<Output, RequestFailure> {
    let parts = match result.get_mut("content").map(Value::take) {
        Some(Value::Array(parts)) => parts,
        None | Some(Value::Null) if result.is_object() => Vec::new(),
        _ => return Err(RequestFailure::Unclear("its answer is no tool result".into())),
    };
    let mut output = Output {
        content: parts.iter().map(part).collect(),
        details: result.get_mut("structuredContent").map(Value::take).filter(|value| !value.is_null()),
        is_error: result["isError"] == true,
        ..Output::default()
    };
    // The model does not see details, so structured content that the text lacks is added to the text.
    let (Some(details), text) = (&output.details, output.to_text()) else { return Ok(output) };
    // Python's SDK wraps a value that is not an object in `{"result": …}`.
    let data = details.get("result").filter(|_| details.as_object().is_some_and(|all| all.len() == 1));
    if text.is_empty() {
        output.push_text(details.to_string());
    } else if !is_told(data.unwrap_or(details), &words(&text).collect()) {
        let last = output.content.iter().rev().find_map(Content::as_text).unwrap_or_default();
        output.show_last_as(format!("{last}\n{details}"));
    }
    Ok(output)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// Whether the text has every word of `data`, as when it is that data in JSON.
fn is_told(data: &Value, told: &HashSet<&str>) -> bool {
    let has = |text: &str| words(text).all(|word| told.contains(word));
    match data {
        Value::Object(fields) => fields.iter().all(|(name, value)| has(name) && is_told(value, told)),
        Value::Array(items) => items.iter().all(|item| is_told(item, told)),
        Value::String(text) => has(text) || has(&data.to_string()),
        other => has(&other.to_string()),
    }
}

fn part(part: &Value) -> Content {
    let kind = part["type"].as_str().unwrap_or("untyped");
    let body = if kind == "resource" { &part["resource"] } else { part };
    let field = |name: &str| body[name].as_str();
    let text = match (field("text"), field("mimeType"), field("data").or(field("blob"))) {
        (Some(text), ..) => text.into(),
        (_, Some(media_type), Some(data)) if Content::PICTURE_TYPES.contains(&media_type) => {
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_model_is_shown_structured_content_unless_the_text_has_it_already() {
        let shown = |text: &str, data: Value| {
            let output =
                output(json!({"content": [{"type": "text", "text": text}], "structuredContent": data}));
            let output = output.ok().unwrap();
            assert_eq!(output.to_text(), text);
            output.shown_otherwise().map(|shown| shown.to_text())
        };
        assert_eq!(shown("2 items.", json!({"items": [2, 7]})).unwrap(), "2 items.\n{\"items\":[2,7]}");
        assert_eq!(shown("{\n  \"items\": [\"a\\nb\"]\n}", json!({"items": ["a\nb"]})), None);
        assert_eq!(shown("It is noon.", json!({"result": "It is noon."})), None);
    }
}
