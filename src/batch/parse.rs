//! The shapes in which a batch arrives.
//!
//! Our own shape is typed by people, so an unknown key is an error. A provider's is written by a model and
//! an SDK, so unknown keys are ignored, and bad arguments fail only their own call.

use serde_json::{Map, Value};

use super::{Batch, Call, check_count, strict_json};
use crate::error::{Rejection, suggestion};
use crate::record::Mode;

type Parsed<T> = Result<T, Rejection>;

/// A value, and the path to it for error messages.
struct Node {
    value: Value,
    path: String,
}

impl Node {
    fn complaint(&self, cause: impl std::fmt::Display) -> Rejection {
        let separator = if self.path.is_empty() { "" } else { ": " };
        Rejection::Invalid(format!("{}{separator}{cause}", self.path))
    }

    fn mismatch(&self, expected: &str) -> Rejection {
        let found = match self.value {
            Value::Null => return self.complaint(format_args!("missing; expected {expected}")),
            Value::Bool(_) => "true or false",
            Value::Number(_) => "a number",
            Value::String(_) => "a string",
            Value::Array(_) => "a list",
            Value::Object(_) => "an object",
        };
        self.complaint(format_args!("expected {expected}, found {found}"))
    }

    fn has(&self, key: &str) -> bool {
        !self.value[key].is_null()
    }

    /// An absent field is null, as SDKs write either.
    fn take(&mut self, key: &str) -> Self {
        let value = self.value.get_mut(key).map(Value::take).unwrap_or_default();
        Self { value, path: if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) } }
    }

    fn items(self) -> Parsed<impl ExactSizeIterator<Item = Self>> {
        let Value::Array(items) = self.value else { return Err(self.mismatch("a list")) };
        if !items.is_empty() {
            check_count(items.len())?;
        }
        let item = move |(index, value)| Self { value, path: format!("{}[{index}]", self.path) };
        Ok(items.into_iter().enumerate().map(item))
    }

    fn text(self, expected: &str) -> Parsed<String> {
        match self.value {
            Value::String(text) => Ok(text),
            _ => Err(self.mismatch(expected)),
        }
    }

    fn id(self) -> Parsed<Option<String>> {
        match &self.value {
            Value::Null => Ok(None),
            Value::Number(number) => Ok(Some(number.to_string())),
            _ => self.text("a string").map(Some),
        }
    }

    fn allow_only(&self, known: &[&str]) -> Parsed<()> {
        let mut keys = self.value.as_object().into_iter().flat_map(Map::keys);
        match keys.find(|key| !known.contains(&key.as_str())) {
            Some(key) => {
                let hint = if key == "name" {
                    suggestion(key, ["tool"])
                } else {
                    suggestion(key, known.iter().copied())
                };
                Err(self.complaint(format_args!("unknown key {key:?}{hint}")))
            }
            None => Ok(()),
        }
    }
}

pub(super) fn batch(value: Value) -> Parsed<Batch> {
    let mut root = Node { value, path: String::new() };
    match &root.value {
        Value::Array(_) => calls(root).map(Batch::parallel),
        Value::Object(_) if root.has("choices") => chat_completion(root),
        Value::Object(_) if root.has("output") => {
            let truncated = root.value["status"] == "incomplete";
            Ok(Batch { truncated, ..Batch::parallel(calls(root.take("output"))?) })
        }
        Value::Object(_) if root.has("role") || root.has("tool_calls") => assistant_message(root),
        Value::Object(_) if root.has("tool") => {
            Err(root.complaint("this is one call; put it in a list: [{…}]"))
        }
        Value::Object(_) => own_batch(root),
        _ => Err(root.mismatch("a batch, a list of calls or an assistant message")),
    }
}

fn own_batch(mut batch: Node) -> Parsed<Batch> {
    batch.allow_only(&["mode", "calls"])?;
    let mode = batch.take("mode");
    let mode = match mode.value.as_str() {
        None if mode.value.is_null() => Mode::Parallel,
        Some("parallel") => Mode::Parallel,
        Some("sequential") => Mode::Sequential,
        Some(other) => {
            return Err(
                mode.complaint(format_args!(r#"expected "parallel" or "sequential", found {other:?}"#))
            );
        }
        None => return Err(mode.mismatch(r#""parallel" or "sequential""#)),
    };
    Ok(Batch { mode, ..Batch::parallel(calls(batch.take("calls"))?) })
}

fn chat_completion(mut response: Node) -> Parsed<Batch> {
    let mut choices = response.take("choices").items()?;
    match (choices.next(), choices.len()) {
        (Some(mut choice), 0) => {
            let truncated =
                matches!(choice.value["finish_reason"].as_str(), Some("length" | "content_filter"));
            Ok(Batch { truncated, ..assistant_message(choice.take("message"))? })
        }
        _ => Err(response.complaint("choices: expected exactly one; pass the message of the choice to run")),
    }
}

fn assistant_message(mut message: Node) -> Parsed<Batch> {
    if message.has("role") && message.value["role"] != "assistant" {
        return Err(message.take("role").complaint(r#"expected "assistant""#));
    }
    let stop_reason = message.value["stop_reason"].as_str();
    let truncated = matches!(stop_reason, Some("max_tokens" | "model_context_window_exceeded" | "refusal"));
    let calls = match message.value["content"] {
        _ if message.has("tool_calls") => calls(message.take("tool_calls"))?,
        Value::Array(_) => calls(message.take("content"))?,
        _ => Vec::new(),
    };
    Ok(Batch { truncated, ..Batch::parallel(calls) })
}

fn calls(list: Node) -> Parsed<Vec<Call>> {
    list.items()?.filter_map(|item| call(item).transpose()).collect()
}

/// `None` for a part of a response that is no call for us, such as text or a tool that the provider ran.
fn call(mut item: Node) -> Parsed<Option<Call>> {
    const NAME: &str = "the tool's name";
    if !item.value.is_object() {
        return Err(item.mismatch(r#"a call, such as {"tool": "read", "args": {…}}"#));
    }
    let (id, tool, args) = match item.value["type"].as_str() {
        _ if item.has("tool") => return own_call(item).map(Some),
        _ if item.has("function") => {
            let mut function = item.take("function");
            (item.take("id"), function.take("name"), model_arguments(function.take("arguments").value))
        }
        Some("function_call") => {
            (item.take("call_id"), item.take("name"), model_arguments(item.take("arguments").value))
        }
        Some("tool_use") => (item.take("id"), item.take("name"), model_arguments(item.take("input").value)),
        Some(kind @ ("function" | "custom" | "custom_tool_call" | "tool_call")) => {
            return Err(item
                .complaint(format_args!("this {kind:?} item is not a function call that relane can read")));
        }
        Some(_) => return Ok(None),
        None => return own_call(item).map(Some),
    };
    Ok(Some(Call { id: id.id()?, tool: tool.text(NAME)?, args }))
}

fn own_call(mut call: Node) -> Parsed<Call> {
    call.allow_only(&["id", "tool", "args"])?;
    let args = call.take("args");
    let args = match args.value {
        Value::Null => Map::new().into(),
        Value::Object(_) => args.value,
        _ => return Err(args.mismatch("an object")),
    };
    Ok(Call { id: call.take("id").id()?, tool: call.take("tool").text("the tool's name")?, args })
}

/// Text that is not JSON is kept as it is, and never repaired. Its call will not run.
fn model_arguments(arguments: Value) -> Value {
    match arguments {
        Value::Null => Map::new().into(),
        Value::String(text) if text.trim().is_empty() => Map::new().into(),
        Value::String(text) => strict_json::parse(&text).unwrap_or(Value::String(text)),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read_a() -> Batch {
        Batch::parallel([Call::new("read", json!({"path": "a"})).with_id("c1")])
    }

    fn parse(value: Value) -> Batch {
        Batch::from_json(&value.to_string()).unwrap()
    }

    #[test]
    fn every_shape_gives_the_same_batch() {
        let own = json!({"id": "c1", "tool": "read", "args": {"path": "a"}});
        let openai = json!({"id": "c1", "type": "function", "function": {"name": "read", "arguments": "{\"path\":\"a\"}"}});
        let message = json!({"role": "assistant", "content": null, "refusal": null, "tool_calls": [openai]});
        let item = json!({"type": "function_call", "id": "fc", "call_id": "c1", "name": "read", "arguments": "{\"path\":\"a\"}"});
        let blocks = json!([
            {"type": "thinking", "thinking": "…", "signature": "x"},
            {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
            {"type": "tool_use", "id": "c1", "name": "read", "input": {"path": "a"}},
        ]);
        for shape in [
            json!({"calls": [own]}),
            json!([own]),
            json!([openai]),
            json!({"id": "r", "choices": [{"finish_reason": "tool_calls", "message": message}]}),
            message,
            json!({"object": "response", "status": "completed", "output": [{"type": "reasoning"}, item]}),
            json!({"type": "message", "role": "assistant", "content": blocks, "stop_reason": "tool_use"}),
        ] {
            assert_eq!(parse(shape.clone()), read_a(), "{shape}");
        }
    }

    #[test]
    fn a_cut_off_response_is_marked_and_its_arguments_are_not_repaired() {
        let call = json!({"id": "c1", "function": {"name": "read", "arguments": "{\"path\":\"a"}});
        let response = json!({"choices": [{"finish_reason": "length", "message": {"tool_calls": [call]}}]});
        assert_eq!(
            parse(response),
            Batch::parallel([Call::new("read", json!("{\"path\":\"a")).with_id("c1")]).truncated()
        );

        let block = json!({"type": "tool_use", "id": "c1", "name": "read", "input": {"path": "a"}});
        assert_eq!(
            parse(json!({"role": "assistant", "content": [block], "stop_reason": "max_tokens"})),
            read_a().truncated()
        );
    }

    #[test]
    fn an_error_names_its_place_and_cause() {
        let deep = format!(r#"[{{"tool": "a", "args": {{"x": {}"#, "[".repeat(200));
        let wide = json!(vec![json!({"tool": "a"}); 10_001]).to_string();
        for (text, message) in [
            ("", "it is empty"),
            ("[]", "there are no tool calls"),
            (r#"{"role": "assistant", "content": "Hello"}"#, "there are no tool calls"),
            ("[\n{\"tool\": \"a\"},\n]", "line 3, column 1: not valid JSON: trailing comma"),
            ("[{“tool”: 1}]", "line 1, column 3: not valid JSON: key must be a string (found '“', U+201C)"),
            (r#"{"call": []}"#, r#"unknown key "call"; did you mean "calls"?"#),
            (r#"[{"tool": "a", "arguments": {}}]"#, r#"[0]: unknown key "arguments"; did you mean "args"?"#),
            (r#"{"calls": [{"args": {}}]}"#, "calls[0].tool: missing; expected the tool's name"),
            (r#"[{"tool": "a", "args": "{}"}]"#, "[0].args: expected an object, found a string"),
            (
                r#"{"mode": "serial", "calls": []}"#,
                r#"mode: expected "parallel" or "sequential", found "serial""#,
            ),
            (r#"[{"tool": "a", "tool": "b"}]"#, r#"line 1, column 21: the key "tool" appears twice"#),
            (r#"[{"tool": "a", "args": {"iban": 123456789012345678901}}]"#, "too large to pass on exactly"),
            (r#"[{"tool": " "}]"#, "call 1: the tool's name is empty"),
            (r#"[{"tool": "a", "args": {"$serde_json::private::RawValue": "1"}}]"#, "is reserved"),
            (&deep, "nesting must stay under 128 levels"),
            (&wide, "10001 calls are over the limit of 10000"),
        ] {
            let error = Batch::from_json(text).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
