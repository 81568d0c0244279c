//! A mock that accepted everything would prove nothing.

use serde_json::{Value, json};

use super::rules::signature;
use super::{MockModel, Protocol, Reply};

#[allow(deprecated, reason = "ring is the provider that relane is built with")]
async fn post(mock: &MockModel, protocol: Protocol, body: &Value) -> u16 {
    _ = rustls::crypto::ring::default_provider().install_default();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let request = client.post(format!("{}{}", mock.url(), protocol.path())).header("anthropic-version", "1");
    request.body(body.to_string()).send().await.unwrap().status().as_u16()
}

/// Checks that `valid` is accepted, and that each change to it is refused for its own reason.
async fn refuses(protocol: Protocol, valid: Value, changes: &[(&str, Value, &str)]) {
    let mock = MockModel::start([Reply::text("Yes"), Reply::text("Never sent")]);
    assert_eq!(post(&mock, protocol, &valid).await, 200, "{:?}", mock.refusals());
    for (pointer, value, reason) in changes {
        let mut body = valid.clone();
        *body.pointer_mut(pointer).unwrap() = value.clone();
        assert_eq!(post(&mock, protocol, &body).await, 400, "{pointer}");
        let refusal = mock.refusals().pop().unwrap();
        assert!(refusal.contains(reason), "{pointer}: {refusal}");
    }
}

#[tokio::test]
async fn the_mock_refuses_what_openai_refuses() {
    let call = |id| json!({"id": id, "type": "function", "function": {"name": "x", "arguments": "{}"}});
    let result = |id| json!({"role": "tool", "tool_call_id": id, "content": "Done"});
    let user = json!({"role": "user", "content": "Go"});
    let valid = json!({
        "model": "m",
        "tools": [{"function": {"name": "x", "parameters": {"type": "object"}}}],
        "messages": [user, {"role": "assistant", "tool_calls": [call("a"), call("b")]}, result("a"), result("b")],
    });
    let changes = [
        ("/messages/3", user.clone(), "unpaired call"),
        ("/messages/3/tool_call_id", json!("c"), "unpaired result"),
        ("/messages/3/content", json!(""), "empty content"),
        ("/messages/3/content", json!([{"type": "image_url"}]), "only text"),
        ("/messages/1/tool_calls/1/id", json!("a"), "duplicate call id"),
        ("/messages/1/tool_calls/1/id", json!(""), "illegal call id"),
        ("/messages/1/tool_calls/1/function/name", json!("a.b"), "illegal tool name"),
        ("/messages/1/tool_calls/1/function/arguments", json!("{"), "JSON object"),
        ("/tools/0/function/name", json!("x".repeat(65)), "illegal tool name"),
        ("/tools/0/function/parameters", json!({"type": "object", "oneOf": []}), "tools[0]"),
        ("/tools", json!([]), "must not be empty"),
        ("/messages", json!([user, user]), "must alternate"),
        (
            "/messages",
            json!([user, {"role": "assistant", "tool_calls": [call("a")]}, result("a"), user]),
            "alternate",
        ),
    ];
    refuses(Protocol::OpenAi, valid, &changes).await;
}

#[tokio::test]
async fn the_mock_refuses_what_anthropic_refuses() {
    let call = |id| json!({"type": "tool_use", "id": id, "name": "x", "input": {}});
    let result = |id| json!({"type": "tool_result", "tool_use_id": id, "content": "Done"});
    let text = |text| json!({"type": "text", "text": text});
    let user = json!({"role": "user", "content": [text("Go")]});
    let tools = json!([{"name": "x", "input_schema": {"type": "object"}}]);
    let mut valid = json!({"model": "m", "max_tokens": 1, "system": "Be brief.", "tools": tools});
    let signature = signature(&valid, std::slice::from_ref(&user), "Hm");
    valid["messages"] = json!([
        user,
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm", "signature": signature}, call("a"), call("b")]},
        {"role": "user", "content": [result("a"), result("b")]},
    ]);
    let changes = [
        ("/messages/2/content/1", text("And"), "unpaired call"),
        ("/messages/2/content/1/tool_use_id", json!("c"), "unpaired result"),
        ("/messages/2/content/1/content", json!([]), "empty content"),
        ("/messages/1/content/0", text(" \n"), "empty content"),
        ("/messages/1/content/2/id", json!("a"), "duplicate call id"),
        ("/messages/1/content/2/id", json!("a:1"), "illegal call id"),
        ("/messages/1/content/2/input", json!("{"), "JSON object"),
        ("/tools/0/name", json!("a.b"), "illegal tool name"),
        ("/messages/0/content/0/text", json!("Stop"), "has changed"),
        ("/messages/1/content/0/thinking", json!("Ha"), "has changed"),
        ("/system", json!("Be long."), "has changed"),
        ("/tools/0/name", json!("y"), "has changed"),
        ("/max_tokens", json!(null), "max_tokens"),
    ];
    refuses(Protocol::Anthropic, valid, &changes).await;
}

#[tokio::test]
async fn the_mock_refuses_what_the_responses_api_refuses() {
    let user = json!({"type": "message", "role": "user", "content": "Go"});
    let valid = json!({
        "model": "m", "store": false, "include": ["reasoning.encrypted_content"],
        "tools": [{"type": "function", "name": "x", "parameters": {"type": "object"}, "strict": false}],
        "input": [
            user,
            {"type": "reasoning", "id": "r", "encrypted_content": "m|r|Hm"},
            {"type": "function_call", "id": "reasoned", "call_id": "a", "name": "x", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "a", "output": "Done"},
        ],
    });
    let changes = [
        ("/store", json!(true), "stores nothing"),
        ("/model", json!("other"), "could not be verified"),
        ("/tools/0/strict", json!(null), "strict"),
        ("/input/1", user.clone(), "without its required reasoning"),
        ("/input/2", user.clone(), "following item"),
        ("/input/3", user.clone(), "unpaired call"),
        ("/input/2/arguments", json!("{"), "JSON object"),
    ];
    refuses(Protocol::Responses, valid, &changes).await;
}
