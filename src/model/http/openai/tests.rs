use serde_json::{Value, json};

use super::Completion;
use crate::model::http::Endpoint;
use crate::model::http::failure::Failure;
use crate::model::http::fixtures::*;
use crate::model::{Fault, Finish, Message, Opaque, Part, Request, Response};
use crate::record::{Output, Usage};

/// A call of this protocol says who made it.
fn call(id: &str, tool: &str, args: Value) -> Part {
    let extra = Some(Opaque::new("us", json!({})));
    Part::Call(crate::model::ToolCall { extra, ..crate::model::ToolCall::new(tool, args).with_id(id) })
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta}]})
}

fn stop(reason: &str) -> Value {
    json!({"choices": [{"delta": {}, "finish_reason": reason}]})
}

fn fragment(index: Option<u64>, id: &str, name: &str, arguments: impl Into<Value>) -> Value {
    let function = json!({"name": name, "arguments": arguments.into()});
    delta(json!({"tool_calls": [{"index": index, "id": id, "function": function}]}))
}

fn assemble(events: &[Value], reason: &str) -> Result<Response, Failure> {
    streamed::<Completion>(&[events, &[stop(reason)]].concat())
}

fn parts(events: &[Value]) -> Vec<Part> {
    assemble(events, "tool_calls").unwrap().parts
}

fn encode(request: &Request, endpoint: &Endpoint) -> Value {
    super::request::encode(request, endpoint, &context_of(request))
}

#[test]
fn a_new_id_starts_a_new_call_without_an_index_or_at_the_same_one() {
    for index in [None, Some(0)] {
        let events = [
            fragment(index, "a", "clock_now", ""),
            fragment(index, "b", "read", r#"{"n":"#),
            fragment(index, "", "", "2}"),
        ];
        assert_eq!(parts(&events), [call("a", "clock.now", json!({})), call("b", "read", json!({"n": 2}))]);
    }
}

#[test]
fn interleaved_calls_with_missing_or_reused_ids_are_told_apart_by_index() {
    for id in ["", "same"] {
        let events = [
            fragment(Some(0), id, "x", r#"{"n":"#),
            fragment(Some(1), id, "x", r#"{"n":"#),
            fragment(Some(0), "", "", "1}"),
            fragment(Some(1), "", "", "2}"),
        ];
        assert_eq!(parts(&events), [call(id, "x", json!({"n": 1})), call(id, "x", json!({"n": 2}))]);
    }
}

#[test]
fn whole_calls_that_share_both_index_and_id_are_not_merged() {
    for id in ["", "same"] {
        let events = [fragment(Some(0), id, "x", r#"{"n":1}"#), fragment(Some(0), id, "x", json!({"n": 2}))];
        assert_eq!(parts(&events), [call(id, "x", json!({"n": 1})), call(id, "x", json!({"n": 2}))]);
    }
}

#[test]
fn a_repeated_header_or_a_closing_summary_is_not_a_second_call() {
    for last in ["", r#"{"n":1}"#] {
        let events = [r#"{"n""#, ":1}", last].map(|piece| fragment(Some(0), "a", "x", piece));
        assert_eq!(parts(&events), [call("a", "x", json!({"n": 1}))]);
    }
}

#[test]
fn arguments_that_are_cut_off_or_ambiguous_are_kept_as_text() {
    for raw in [r#"{"path": "/tm"#, "{'a': 1}", r#"{"a":1,"a":2}"#, r#"{"a":100000000000000000000001}"#] {
        assert_eq!(parts(&[fragment(None, "a", "x", raw)]), [call("a", "x", json!(raw))]);
    }
    let cut = assemble(&[fragment(None, "a", "x", ""), stop("length")], "stop").unwrap();
    assert_eq!((cut.parts, cut.finish), (vec![call("a", "x", json!(""))], Finish::Truncated));
}

#[test]
fn stop_with_calls_is_accepted_and_tool_calls_without_any_is_retried() {
    let stopped = assemble(&[fragment(None, "a", "x", "{}")], "stop").unwrap();
    assert_eq!(stopped, Response::new([call("a", "x", json!({}))]));
    assert_eq!(assemble(&[delta(json!({"content": "Hm"}))], "tool_calls").unwrap_err().fault, RETRY);
    assert_eq!(assemble(&[fragment(None, "a", "", "{}")], "stop").unwrap_err().fault, RETRY);
}

#[test]
fn usage_may_follow_the_finish_or_be_missing() {
    let usage =
        json!({"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 5}});
    let events = [
        json!({}),
        json!({"choices": []}),
        delta(json!({"content": "Hi"})),
        stop("stop"),
        json!({"usage": usage}),
    ];
    let expected = Response::new([Part::text("Hi")]);
    assert_eq!(streamed::<Completion>(&events[..4]).unwrap(), expected);
    let usage = Usage { cache_read_tokens: 5, ..Usage::new(9, 2) };
    assert_eq!(streamed::<Completion>(&events).unwrap(), expected.with_usage(usage));
}

#[test]
fn half_a_response_is_no_response() {
    for end in
        [json!({}), json!("[DONE]"), json!("{\"choi"), stop("error"), json!({"error": {"message": "Oops"}})]
    {
        assert_eq!(streamed::<Completion>(&[fragment(None, "a", "x", "{}"), end]).unwrap_err().fault, RETRY);
    }
}

#[test]
fn an_error_inside_a_200_is_classified_like_any_other() {
    let fault = |error| whole::<Completion>(json!({"error": error})).unwrap_err().fault;
    assert_eq!(fault(json!({"code": 502})), RETRY);
    assert_eq!(fault(json!({"code": 401})), Fault::Terminal);
    assert_eq!(fault(json!({"code": "context_length_exceeded"})), Fault::Overflow);
    assert_eq!(whole::<Completion>("{}").unwrap_err().fault, RETRY);
}

#[test]
fn a_refusal_is_shown_and_marked() {
    let refused = assemble(&[delta(json!({"refusal": "No."}))], "stop").unwrap();
    assert_eq!(refused, Response::new([Part::text("No.")]).with_finish(Finish::Refused));
    assert_eq!(assemble(&[], "content_filter").unwrap().finish, Finish::Refused);
}

#[test]
fn reasoning_and_unknown_fields_go_back_only_to_their_sender() {
    let function = json!({"name": "clock_now", "arguments": "{}", "hint": 1});
    let sent = json!({"role": "assistant", "content": "So.", "reasoning_content": "Hm.", "tool_calls": [
        {"id": "a", "type": "function", "function": function, "extra_content": {"signature": "s"}},
    ]});
    let parts = whole::<Completion>(json!({"choices": [{"message": sent}]})).unwrap().parts;
    assert_eq!(parts, self::parts(&[delta(sent.clone())]));
    assert!(matches!(&parts[..], [Part::Opaque(Opaque { signed: false, .. }), _, Part::Call(_)]));

    let request = request(&[], vec![Message::Assistant { parts }]);
    assert_eq!(encode(&request, &endpoint())["messages"][0], sent);
    let mut other = context_of(&request);
    other.provider = "them";
    let body = super::request::encode(&request, &endpoint(), &other).to_string();
    assert!(!["Hm.", "signature", "hint"].iter().any(|word| body.contains(word)), "{body}");
}

#[test]
fn results_are_text_and_their_images_follow_the_last() {
    let outputs = vec![("a", image("image/png")), ("b", Output::text(" ")), ("c", Output::error("Gone"))];
    let body = encode(&request(&[], vec![results(outputs)]), &endpoint());
    let contents = Vec::from_iter([0, 1, 2, 4].map(|place| &body["messages"][place]["content"]));
    assert_eq!(contents[..3], ["[An image follows the results.]", "[No output.]", "Error: Gone"]);
    assert_eq!(contents[3][1]["image_url"]["url"], "data:image/png;base64,AA==");
}

#[test]
fn the_token_limits_field_and_further_fields_are_configurable() {
    let mut endpoint = Endpoint { max_tokens: Some(5), stream: false, ..endpoint() };
    endpoint.max_tokens_field = Some("max_completion_tokens".into());
    endpoint.extra_body.extend([("seed".into(), json!(1)), ("parallel_tool_calls".into(), json!(false))]);
    assert_eq!(
        encode(&request(&[], vec![]), &endpoint),
        json!({"model": "m", "messages": [], "stream": false, "max_completion_tokens": 5, "seed": 1})
    );
    assert_eq!(encode(&request(&["x"], vec![]), &endpoint)["parallel_tool_calls"], false);
}

#[test]
fn a_placeholder_a_repeat_or_a_changing_id_does_not_spoil_the_arguments() {
    let real = r#"{"n":1}"#;
    for fragments in [
        [("a", "x", "{}"), ("", "", r#"{"n""#), ("", "", ":1}")],
        [("a", "x", "{}"), ("a", "x", real), ("", "", "")],
        [("a", "x", real), ("", "", "{}"), ("a", "x", "{}")],
        [("a", "x", r#"{"n""#), ("", "", ":1}"), ("", "", real)],
        [("a", "x", ""), ("b", "", r#"{"n""#), ("c", "", ":1}")],
    ] {
        let events = fragments.map(|(id, name, piece)| fragment(Some(0), id, name, piece));
        assert_eq!(parts(&events), [call("a", "x", json!({"n": 1}))], "{fragments:?}");
    }
    let nested = [r#"{"n":"#, "{}", "}"].map(|piece| fragment(Some(0), "a", "x", piece));
    assert_eq!(parts(&nested), [call("a", "x", json!({"n": {}}))]);
}

#[test]
fn only_an_end_that_is_known_to_be_good_lets_calls_run() {
    let finish =
        |last| streamed::<Completion>(&[fragment(None, "a", "x", "{}"), last]).ok().map(|it| it.finish);
    for good in ["stop", "STOP", "eos", "eos_token", "end", "end_turn", "tool_use", "COMPLETE"] {
        assert_eq!(finish(stop(good)), Some(Finish::Complete), "{good}");
    }
    for bad in ["network_error", "function_call_filter: MALFORMED_FUNCTION_CALL", "OTHER", "unheard_of"] {
        assert_eq!(finish(stop(bad)), None, "{bad}");
    }
    assert_eq!(finish(stop("sensitive")), Some(Finish::Refused));
    let native = |reason| json!({"choices": [{"finish_reason": "stop", "native_finish_reason": reason}]});
    assert_eq!(
        ["network_error", "MAX_TOKENS", "its_own_word"].map(|reason| finish(native(reason))),
        [None, Some(Finish::Truncated), Some(Finish::Complete)]
    );
}

#[test]
fn streamed_fields_are_joined_and_go_back_whether_or_not_we_know_them() {
    let detail =
        |field: &str, text: &str| json!({"type": "reasoning.text", "index": 0, "format": "f", field: text});
    let encrypted = |data| json!({"type": "reasoning.encrypted", "index": 0, "data": data});
    let thinking = |text| json!([{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]);
    let events = [
        json!({"reasoning_details": [detail("text", "ha")], "reasoning_content": "", "channel": "c"}),
        json!({"reasoning_details": [detail("text", "ha")], "content": thinking("a"), "channel": "c"}),
        json!({"reasoning_details": [detail("signature", "s")], "content": thinking("b"), "annotations": []}),
        json!({"reasoning_details": [encrypted("1"), encrypted("2")], "content": "So.", "audio": null}),
    ];
    let parts = assemble(&events.map(delta), "stop").unwrap().parts;
    let mut signed = detail("text", "haha");
    signed["signature"] = "s".into();
    assert_eq!(
        encode(&request(&[], vec![Message::Assistant { parts }]), &endpoint())["messages"][0],
        json!({
            "role": "assistant", "reasoning_content": "", "channel": "c",
            "reasoning_details": [signed, encrypted("1"), encrypted("2")],
            "content": [thinking("ab")[0], {"type": "text", "text": "So."}],
        })
    );
}

#[test]
fn roles_alternate_and_another_models_ids_take_the_strictest_form() {
    let parts =
        vec![crate::model::http::fixtures::call("toolu_01", "x", json!({})), call("own", "x", json!({}))];
    let results = results(vec![("toolu_01", Output::text("1")), ("own", Output::text("2"))]);
    let messages = vec![Message::Assistant { parts }, results, Message::user("Stop."), Message::user("Go.")];
    let sent = encode(&request(&[], messages), &endpoint())["messages"].take();
    let roles = Vec::from_iter(sent.as_array().unwrap().iter().map(|message| &message["role"]));
    assert_eq!(roles, ["assistant", "tool", "tool", "assistant", "user"]);
    assert_eq!(sent[4]["content"], "Stop.\n\nGo.");
    let id = sent[0]["tool_calls"][0]["id"].as_str().unwrap();
    assert!(id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric()), "{id}");
    assert_eq!([&sent[1]["tool_call_id"], &sent[2]["tool_call_id"]], [id, "own"]);
}
