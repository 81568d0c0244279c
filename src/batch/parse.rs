//! The shapes in which a batch arrives.
//!
//! Our own shape is typed by people, so an unknown key is an error. A provider's is written by a model and
//! an SDK, so unknown keys are ignored unless they may hold a call or its arguments, and bad arguments fail only
//! their own call.

use std::cell::LazyCell;
use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::{Batch, Call, check_count, strict_json};
use crate::error::{Rejection, suggestion};
use crate::model::{Finish, ends};
use crate::record::Mode;
use crate::record::json::Fingerprint;

const SHAPE: &str = r#"{"tool": "read", "args": {…}}"#;
/// The keys that may hold a call's arguments. `args` is relane's own.
const ARGUMENT_KEYS: [&str; 4] = ["args", "arguments", "input", "parameters"];
const CALL_TYPES: [&str; 6] = ["function", "function_call", "tool_use", "tool_call", "tool-call", "toolCall"];
/// Prefixes of the item types for calls that the provider has run itself.
const PROVIDERS_OWN: [&str; 9] = [
    "server_tool_use",
    "mcp_",
    "web_search",
    "file_search",
    "tool_search",
    "code_interpreter",
    "image_generation",
    "clock_",
    "video_",
];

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
                let meant = match key.as_str() {
                    "name" | "toolName" | "tool_name" => Some("tool"),
                    "params" => Some("args"),
                    key => ARGUMENT_KEYS.contains(&key).then_some("args"),
                };
                let is_near = |known: &&str| Some(*known) == meant || strsim::jaro_winkler(key, known) > 0.75;
                let mut hint = suggestion(key, known.iter().copied().filter(is_near));
                if hint.is_empty() {
                    hint = format!(r#"; a batch is {{"mode": …, "calls": [{SHAPE}]}}"#);
                }
                Err(self.complaint(format_args!("unknown key {key:?}{hint}")))
            }
            None => Ok(()),
        }
    }
}

pub(super) fn batch(value: Value) -> Parsed<Batch> {
    let mut root = Node { value, path: String::new() };
    let (mode, has_own_calls) = (mode(root.take("mode"))?, root.has("calls"));
    let batch = match &root.value {
        Value::Array(_) => calls(root),
        Value::Object(_) if root.has("tool") => {
            Err(root.complaint("this is one call; put it in a list: [{…}]"))
        }
        Value::Object(_) if root.has("choices") && !has_own_calls => chat_completion(root),
        Value::Object(_) if root.has("output") && !has_own_calls => {
            let status = root.take("status");
            calls(root.take("output")).map(|batch| ended_by(&status, batch))
        }
        Value::Object(_) if (root.has("role") || root.has("tool_calls")) && !has_own_calls => {
            assistant_message(root)
        }
        Value::Object(_) => root.allow_only(&["mode", "calls"]).and_then(|()| calls(root.take("calls"))),
        _ => Err(root.mismatch("a batch, a list of calls or an assistant message")),
    };
    Ok(Batch { mode, ..batch? })
}

fn mode(mode: Node) -> Parsed<Mode> {
    match mode.value.as_str() {
        None if mode.value.is_null() => Ok(Mode::Parallel),
        Some("parallel") => Ok(Mode::Parallel),
        Some("sequential") => Ok(Mode::Sequential),
        Some(other) => {
            Err(mode.complaint(format_args!(r#"expected "parallel" or "sequential", found {other:?}"#)))
        }
        None => Err(mode.mismatch(r#""parallel" or "sequential""#)),
    }
}

/// If a response says how it ended, its calls run only after an end that is known to be good.
fn ended_by(reason: &Node, batch: Batch) -> Batch {
    match reason.value.as_str().filter(|reason| !reason.is_empty()).map(ends::finish_of) {
        None | Some(Some(Finish::Complete)) => batch,
        _ => batch.truncated(),
    }
}

fn chat_completion(mut response: Node) -> Parsed<Batch> {
    let mut choices = response.take("choices").items()?;
    match (choices.next(), choices.len()) {
        (Some(mut choice), 0) => {
            Ok(ended_by(&choice.take("finish_reason"), assistant_message(choice.take("message"))?))
        }
        _ => Err(response.complaint("choices: expected exactly one; pass the message of the choice to run")),
    }
}

fn assistant_message(mut message: Node) -> Parsed<Batch> {
    if message.has("role") && message.value["role"] != "assistant" {
        return Err(message.take("role").complaint(r#"expected "assistant""#));
    }
    for key in ["invalid_tool_calls", "function_call", "toolCalls"] {
        if message.has(key) && message.value[key] != Value::Array(Vec::new()) {
            return Err(message
                .take(key)
                .complaint(r#"these would not run; put every call in "tool_calls""#));
        }
    }
    let (listed, mut content) = (message.take("tool_calls"), message.take("content"));
    if let Some(parts) = content.value.as_array_mut().filter(|_| !listed.value.is_null()) {
        // When `tool_calls` is present, a content part that has no type and names no tool is only text.
        parts.retain(|part| {
            part["type"].is_string() || part["tool"].is_string() || part["function"].is_object()
        });
    }
    let in_content = if content.value.is_array() { calls(content)? } else { Batch::parallel([]) };
    let batch = if listed.value.is_null() { Batch::parallel([]) } else { calls(listed)? };
    // Some SDKs have each call in both places.
    let key = |call: &Call| (call.id.clone(), Fingerprint::of_call(&call.tool, &call.args));
    let listed = LazyCell::new(|| HashSet::<_>::from_iter(batch.calls.iter().map(key)));
    if batch.calls.is_empty() {
        Ok(ended_by(&message.take("stop_reason"), in_content))
    } else if in_content.calls.iter().all(|call| listed.contains(&key(call))) {
        Ok(ended_by(&message.take("stop_reason"), batch))
    } else {
        Err(message.complaint(r#"both "content" and "tool_calls" have calls; put them all in one"#))
    }
}

fn calls(list: Node) -> Parsed<Batch> {
    let mut batch = Batch::parallel([]);
    for item in list.items()? {
        let is_unfinished = matches!(item.value["status"].as_str(), Some("incomplete" | "in_progress"));
        if let Some(call) = call(item)? {
            batch.calls.push(call);
            batch.truncated |= is_unfinished;
        }
    }
    Ok(batch)
}

/// `None` for a part of a response that is no call for us, such as text or a tool that the provider ran.
fn call(item: Node) -> Parsed<Option<Call>> {
    if !item.value.is_object() {
        return Err(item.mismatch(&format!("a call, such as {SHAPE}")));
    }
    match item.value["type"].as_str() {
        _ if item.has("tool") => own_call(item).map(Some),
        _ if item.value["providerExecuted"] == true => Ok(None),
        _ if item.has("function") => models_call(item).map(Some),
        Some(kind) if CALL_TYPES.contains(&kind) => models_call(item).map(Some),
        Some(kind) if asks_for_work(kind, &item) => Err(item.complaint(format_args!(
            "this {kind:?} item is not a function call that relane can read; write it as {SHAPE}"
        ))),
        Some(_) => Ok(None),
        None => own_call(item).map(Some),
    }
}

fn asks_for_work(kind: &str, item: &Node) -> bool {
    let kind = kind.to_lowercase();
    let is_over = PROVIDERS_OWN.iter().any(|start| kind.starts_with(start) && !kind.ends_with("request"))
        || ["result", "output"].iter().any(|end| kind.ends_with(end));
    let is_call = ["call", "use", "invocation", "custom"].iter().any(|end| kind.ends_with(end))
        || ARGUMENT_KEYS.iter().any(|key| item.has(key));
    is_call && !is_over
}

fn models_call(mut item: Node) -> Parsed<Call> {
    if let Some(key) = ["namespace", "toolset_name"].into_iter().find(|key| item.has(key)) {
        return Err(item
            .take(key)
            .complaint("relane has no groups of tools, and would run another of this name"));
    }
    let mut function = item.take("function");
    let id = ["call_id", "toolCallId"].into_iter().find(|key| item.has(key)).unwrap_or("id");
    let name = match ["name", "toolName"].into_iter().find(|key| item.has(key)) {
        Some(key) if !function.has("name") => item.take(key),
        _ if function.value.is_null() => item.take("name"),
        _ => function.take("name"),
    };
    let given = ARGUMENT_KEYS.into_iter().flat_map(|key| [function.take(key), item.take(key)]);
    let given =
        given.map(|node| model_arguments(node.value)).filter(|args| !args.is_null() && *args != json!({}));
    let given = Vec::from_iter(given);
    // Arguments under an unknown key would be dropped silently, so that is an error.
    if let Some(stray) = [&function, &item].into_iter().find_map(stray_object).filter(|_| given.is_empty()) {
        return Err(item.complaint(format_args!(r#"unknown key {stray:?}; did you mean "arguments"?"#)));
    }
    let mut given = given.into_iter();
    let args = given.next().unwrap_or(json!({}));
    if given.any(|other| other != args) {
        return Err(item.complaint(r#"it has arguments under two keys; keep only "arguments""#));
    }
    Ok(Call { id: item.take(id).id()?, tool: name.text("the tool's name")?, args })
}

fn stray_object(node: &Node) -> Option<&String> {
    const HARMLESS: [&str; 6] = ["caller", "cache_control", "extra", "provider", "metadata", "parsed_"];
    let is_object =
        |value: &Value| value.is_object() || value.as_str().is_some_and(|text| text.starts_with('{'));
    let mut fields = node.value.as_object()?.iter();
    fields
        .find(|(key, value)| is_object(value) && !HARMLESS.iter().any(|word| key.contains(word)))
        .map(|(key, _)| key)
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
        Value::String(text) if text.trim().is_empty() => Map::new().into(),
        Value::String(text) => strict_json::parse(&text).unwrap_or(Value::String(text)),
        other => other,
    }
}
