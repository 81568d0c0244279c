use serde_json::{Value, json};

use super::{Batch, Call};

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

#[test]
fn other_usual_spellings_run_with_all_that_was_written() {
    let args = json!({"path": "a"});
    for call in [
        json!({"id": "c1", "function": {"name": "read", "args": args}}),
        json!({"id": "c1", "function": {"name": "read", "parameters": args}}),
        json!({"id": "c1", "function": {"name": "read"}, "arguments": args}),
        json!({"type": "tool_use", "id": "c1", "name": "read", "arguments": args}),
        json!({"type": "tool_use", "id": "c1", "name": "read", "input": {}, "arguments": args}),
        json!({"type": "function_call", "call_id": "c1", "name": "read", "input": args}),
        json!({"type": "tool-call", "toolCallId": "c1", "toolName": "read", "input": args}),
        json!({"type": "toolCall", "id": "c1", "name": "read", "arguments": args}),
        json!({"type": "tool_call", "id": "c1", "name": "read", "args": args}),
    ] {
        assert_eq!(parse(json!([call])), read_a(), "{call}");
        assert_eq!(parse(json!({"content": ["Reading.", call], "tool_calls": [call]})), read_a());
        assert_eq!(parse(json!({"role": "assistant", "content": [call], "tool_calls": []})), read_a());
        assert_eq!(
            parse(json!({"mode": "sequential", "tool_calls": [call]})),
            Batch::sequential(read_a().calls)
        );
    }
}

#[test]
fn what_would_be_left_out_in_silence_is_refused_with_the_right_spelling() {
    let good = json!({"type": "tool_use", "id": "a", "name": "list", "input": {}});
    let other = json!({"id": "b", "function": {"name": "read", "arguments": "{}"}});
    for (batch, message) in [
        (json!([{"tool": "a", "input": {}}]), r#"did you mean "args""#),
        (json!([{"function": {"name": "a", "kwargs": {"n": 1}}}]), r#"did you mean "arguments""#),
        (json!([{"function": {"name": "a", "args": {"n": 1}, "arguments": {"n": 2}}}]), "under two keys"),
        (json!([{"function": {"name": "a", "arguments": "", "params": {"n": 1}}}]), "did you mean"),
        (
            json!({"tool_calls": [other], "content": [{"type": "tool_use", "id": "b", "name": "read", "input": {"n": 1}}]}),
            "in one",
        ),
        (json!([good, {"type": "shell_call", "action": {}}]), r#"write it as {"tool""#),
        (json!([good, {"type": "tool-list", "input": {}}]), r#"write it as {"tool""#),
        (json!([{"type": "function_call", "name": "list", "namespace": "crm"}]), "no groups of tools"),
        (json!({"tool_calls": [other], "invalid_tool_calls": [{}]}), "would not run"),
        (json!({"tool_calls": [other], "content": [good]}), "put them all in one"),
        (json!({"tool_calls": [other], "calls": [{"tool": "a"}]}), r#"unknown key "tool_calls""#),
        (json!({"done": true, "message": {}}), r#"a batch is {"mode""#),
    ] {
        let error = Batch::from_json(&batch.to_string()).unwrap_err().to_string();
        assert!(error.contains(message), "{batch}: {error}");
    }
}

#[test]
fn calls_run_only_after_an_end_that_is_known_to_be_good() {
    let call = json!({"type": "tool_use", "id": "c1", "name": "read", "input": {"path": "a"}});
    let mut unfinished = call.clone();
    unfinished["status"] = "incomplete".into();
    for response in [
        json!({"role": "assistant", "content": [call], "stop_reason": "schema_enforcement_failed"}),
        json!({"choices": [{"finish_reason": "error", "message": {"tool_calls": [call]}}]}),
        json!({"status": "failed", "output": [call]}),
        json!([unfinished]),
    ] {
        assert_eq!(parse(response), read_a().truncated());
    }
}
