use serde_json::{Value, json};

use super::Blocks;
use crate::model::http::Endpoint;
use crate::model::http::failure::Failure;
use crate::model::http::fixtures::*;
use crate::model::{Fault, Finish, Message, Opaque, Part, Request, Response};
use crate::record::{Output, Usage};

fn open(index: u64, block: Value) -> Value {
    json!({"type": "content_block_start", "index": index, "content_block": block})
}

fn add(index: u64, kind: &str, piece: &str) -> Value {
    let field = if kind == "input_json" { "partial_json" } else { kind };
    json!({"type": "content_block_delta", "index": index, "delta": {"type": format!("{kind}_delta"), field: piece}})
}

fn open_call(index: u64) -> Value {
    open(index, json!({"type": "tool_use", "id": "a", "name": "clock_now", "input": {}}))
}

fn assemble(events: &[Value], reason: &str) -> Result<Response, Failure> {
    streamed::<Blocks>(
        &[events, &[json!({"type": "message_delta", "delta": {"stop_reason": reason}})]].concat(),
    )
}

fn encode(request: &Request, endpoint: &Endpoint) -> Value {
    super::request::encode(request, endpoint, &context_of(request))
}

fn uncached() -> Endpoint {
    Endpoint { prompt_caching: false, ..endpoint() }
}

#[test]
fn blocks_keep_their_order_and_go_back_unchanged_only_to_their_sender() {
    let sent = json!([
        {"type": "thinking", "thinking": "Hm, so.", "signature": "s"},
        {"type": "text", "text": "Now."},
        {"type": "redacted_thinking", "data": "d"},
        {"type": "tool_use", "id": "a", "name": "clock_now", "input": {"n": 1}, "caller": {"type": "direct"}},
        {"type": "server_tool_use", "input": {"q": 2}},
    ]);
    let events = [
        open(0, json!({"type": "thinking", "thinking": ""})),
        add(0, "thinking", "Hm, "),
        add(0, "thinking", "so."),
        add(0, "signature", "s"),
        open(1, json!({"type": "text", "text": "N"})),
        add(1, "text", "ow."),
        open(2, sent[2].clone()),
        open(3, json!({"type": "tool_use", "id": "a", "name": "clock_now", "caller": {"type": "direct"}})),
        add(3, "input_json", r#"{"n""#),
        open(4, json!({"type": "server_tool_use", "input": {}})),
        add(4, "input_json", r#"{"q":2}"#),
        add(3, "input_json", ":1}"),
    ];
    let parts = assemble(&events, "tool_use").unwrap().parts;
    assert_eq!(parts, whole::<Blocks>(json!({"content": sent})).unwrap().parts);
    let signed = parts.iter().map(|part| matches!(part, Part::Opaque(Opaque { signed: true, .. })));
    assert_eq!(Vec::from_iter(signed), [true, false, true, false, false]);

    let request = request(&["clock.now"], vec![Message::Assistant { parts }]);
    assert_eq!(encode(&request, &endpoint())["messages"][0]["content"], sent);
    let mut other = context_of(&request);
    other.provider = "them";
    assert_eq!(
        super::request::encode(&request, &endpoint(), &other)["messages"][0]["content"],
        json!([sent[1], {"type": "tool_use", "id": "a", "name": "clock_now", "input": {"n": 1}}])
    );
}

#[test]
fn no_arguments_are_an_empty_object_only_if_the_response_ended_normally() {
    for (reason, args, finish) in [
        ("tool_use", json!({}), Finish::Complete),
        ("end_turn", json!({}), Finish::Complete),
        ("max_tokens", json!(""), Finish::Truncated),
        ("model_context_window_exceeded", json!(""), Finish::Truncated),
        ("refusal", json!(""), Finish::Refused),
    ] {
        let expected = Response::new([call("a", "clock.now", args)]).with_finish(finish);
        assert_eq!(assemble(&[open_call(0)], reason).unwrap(), expected);
    }
}

#[test]
fn what_was_cut_off_is_not_repaired() {
    let cut = assemble(&[open_call(0), add(0, "input_json", r#"{"n": 1"#)], "max_tokens").unwrap();
    assert_eq!(cut.parts, [call("a", "clock.now", json!(r#"{"n": 1"#))]);
    let unsigned = open(0, json!({"type": "thinking", "thinking": "Hm"}));
    assert_eq!(assemble(&[unsigned], "max_tokens").unwrap().parts, []);
}

#[test]
fn arguments_that_parsing_would_change_are_not_passed_on() {
    let body = r#"{"content": [{"type": "tool_use", "name": "x", "input": {"n": 1, "n": 2}}]}"#;
    assert_eq!(whole::<Blocks>(body).unwrap_err().fault, RETRY);
}

#[test]
fn half_a_response_is_no_response() {
    assert_eq!(
        streamed::<Blocks>(&[open_call(0), json!({"type": "message_stop"})]).unwrap_err().fault,
        RETRY
    );
    let error = |kind| json!({"type": "error", "error": {"type": kind, "message": "No."}});
    for bad in [error("overloaded_error"), add(7, "input_json", "{}"), json!({"type": "message_start"})] {
        assert_eq!(assemble(&[open_call(0), bad], "tool_use").unwrap_err().fault, RETRY);
    }
    assert_eq!(assemble(&[], "tool_use").unwrap_err().fault, RETRY);
    assert_eq!(assemble(&[error("permission_error")], "end_turn").unwrap_err().fault, Fault::Terminal);
}

#[test]
fn usage_is_cumulative_and_includes_the_cache() {
    let usage = json!({"input_tokens": 3, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 100, "output_tokens": 1});
    let start = json!({"type": "message_start", "message": {"usage": usage}});
    let later = json!({"type": "message_delta", "usage": {"input_tokens": null, "output_tokens": 7}});
    let expected = Usage { cache_read_tokens: 20, cache_write_tokens: 100, ..Usage::new(123, 7) };
    assert_eq!(assemble(&[start.clone(), later], "end_turn").unwrap().usage, Some(expected));
    assert_eq!(assemble(&[start], "end_turn").unwrap().usage, None);
}

#[test]
fn results_keep_their_images_and_are_never_empty() {
    let outputs = vec![
        ("a", image("image/png")),
        ("b", Output::error("")),
        ("c", image("image/tiff")),
        ("d", Output { is_error: true, ..image("image/gif") }),
    ];
    let body = encode(&request(&[], vec![results(outputs)]), &uncached());
    let blocks = &body["messages"][0]["content"];
    assert_eq!(
        blocks[0]["content"][0]["source"],
        json!({"type": "base64", "media_type": "image/png", "data": "AA=="})
    );
    assert_eq!(
        (&blocks[1]["content"][0]["text"], &blocks[1]["is_error"]),
        (&json!("[No output.]"), &json!(true))
    );
    assert!(blocks[2]["content"][0]["text"].as_str().unwrap().contains("image/tiff"));
    assert_eq!((&blocks[3]["content"][0]["text"], &blocks[3]["is_error"]), (&json!("Error:"), &Value::Null));
}

#[test]
fn the_cache_is_marked_after_the_fixed_part_the_last_request_and_this_one() {
    let (user, said) = (|| Message::user("Hi"), || Message::Assistant { parts: vec![Part::text("Yes?")] });
    let mut request = request(&["x"], vec![user(), said(), user(), said(), user(), user()]);
    let marked = |value: &Value| value.to_string().contains("cache_control");
    assert!(marked(&encode(&request, &endpoint())["tools"]));
    request.system = "Be brief.".into();
    let body = encode(&request, &endpoint());
    assert!(marked(&body["system"]) && !marked(&body["tools"]));
    let messages = body["messages"].as_array().unwrap().iter().map(marked);
    assert_eq!(Vec::from_iter(messages), [false, false, true, false, false, true]);
    assert!(!marked(&encode(&request, &uncached())));
}

#[test]
fn a_response_that_is_to_be_discarded_or_ends_in_an_unknown_way_is_no_response() {
    for reason in ["schema_enforcement_failed", "server_timeout", "unheard_of"] {
        assert_eq!(assemble(&[open_call(0)], reason).unwrap_err().fault, RETRY);
    }
}

#[test]
fn hidden_thinking_citations_and_a_compaction_go_back_and_a_declined_call_does_not() {
    let delta = |index, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let events = [
        open_call(0),
        open(1, json!({"type": "fallback"})),
        open(2, json!({"type": "compaction", "content": null})),
        delta(2, json!({"type": "compaction_delta", "content": "Sum.", "encrypted_content": "e"})),
        open(3, json!({"type": "thinking", "thinking": "", "signature": ""})),
        add(3, "signature", "s"),
        open(4, json!({"type": "text", "text": "", "citations": null})),
        delta(4, json!({"type": "citations_delta", "citation": {"cited_text": "x"}})),
        add(4, "text", "So."),
    ];
    let parts = assemble(&events, "end_turn").unwrap().parts;
    assert_eq!(
        encode(&request(&[], vec![Message::Assistant { parts }]), &endpoint())["messages"][0]["content"],
        json!([
            {"type": "fallback"},
            {"type": "compaction", "content": "Sum.", "encrypted_content": "e"},
            {"type": "thinking", "thinking": "", "signature": "s"},
            {"type": "text", "text": "So.", "citations": [{"cited_text": "x"}]},
        ])
    );
}

#[test]
fn an_empty_object_before_the_real_arguments_is_no_part_of_them() {
    let events = [open_call(0), add(0, "input_json", "{}"), add(0, "input_json", r#"{"n":1}"#)];
    assert_eq!(assemble(&events, "tool_use").unwrap().parts, [call("a", "clock.now", json!({"n": 1}))]);
}
