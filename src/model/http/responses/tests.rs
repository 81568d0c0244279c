use serde_json::{Value, json};

use super::Items;
use crate::model::http::failure::Failure;
use crate::model::http::fixtures::*;
use crate::model::{Fault, Finish, Message, Part, Response};
use crate::record::{Output, Usage};

fn reasoning() -> Value {
    json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAA"})
}

fn message(text: &str) -> Value {
    let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
    json!({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "phase": "commentary", "content": content})
}

fn function_call() -> Value {
    json!({"type": "function_call", "id": "fc_1", "call_id": "a", "name": "clock_now", "arguments": "{\"n\":1}", "novel": 1})
}

fn with(mut item: Value, field: &str, value: Value) -> Value {
    item[field] = value;
    item
}

fn event(kind: &str, field: &str, value: Value) -> Value {
    json!({"type": format!("response.{kind}"), field: value})
}

fn done(item: Value) -> Value {
    event("output_item.done", "item", item)
}

fn completed(output: Value) -> Value {
    event("completed", "response", json!({"status": "completed", "output": output}))
}

fn sent_back(response: Result<Response, Failure>, to: &'static str) -> Value {
    let request = request(&["clock.now"], vec![Message::Assistant { parts: response.unwrap().parts }]);
    let mut context = context_of(&request);
    context.provider = to;
    super::request::encode(&request, &endpoint(), &context)["input"].take()
}

#[test]
fn items_go_back_as_they_came_and_in_place_but_only_to_their_sender() {
    let output = json!([reasoning(), message("So."), function_call()]);
    let response = || whole::<Items>(json!({"status": "completed", "output": output}));
    assert_eq!(sent_back(response(), "us"), output);
    assert_eq!(
        sent_back(response(), "them"),
        json!([
            {"type": "message", "role": "assistant", "content": "So."},
            {"type": "function_call", "call_id": "a", "name": "clock_now", "arguments": "{\"n\":1}"},
        ])
    );
}

#[test]
fn items_are_taken_from_their_own_events_or_from_the_last() {
    let output = json!([reasoning(), message("So."), function_call()]);
    let delta = event("output_text.delta", "delta", json!("So"));
    let each = |first| vec![done(first), delta.clone(), done(message("So.")), done(function_call())];
    for (events, last) in [
        (each(reasoning()), output.clone()),
        (each(reasoning()), json!([])),
        (each(reasoning()), Value::Null),
        (each(with(reasoning(), "encrypted_content", Value::Null)), output.clone()),
        (vec![], output.clone()),
    ] {
        assert_eq!(sent_back(streamed::<Items>(&[events, vec![completed(last)]].concat()), "us"), output);
    }
}

#[test]
fn nothing_is_sent_that_the_provider_would_have_to_look_up() {
    let bare = with(reasoning(), "encrypted_content", Value::Null);
    let input = sent_back(whole::<Items>(json!({"output": [bare, message("So."), function_call()]})), "us");
    assert!(input.as_array().unwrap().iter().all(|item| item["id"].is_null()), "{input}");
    assert_eq!((&input[0]["phase"], &input[1]["call_id"]), (&json!("commentary"), &json!("a")));
    let trailing = whole::<Items>(json!({"status": "incomplete", "output": [message("So."), reasoning()]}));
    assert_eq!(sent_back(trailing, "us"), json!([message("So.")]));
}

#[test]
fn only_a_completed_response_is_complete() {
    let finish = |status: &str, reason: &str| {
        let response =
            json!({"status": status, "incomplete_details": {"reason": reason}, "output": [function_call()]});
        whole::<Items>(response).map(|response| response.finish).map_err(|failure| failure.fault)
    };
    assert_eq!(finish("completed", ""), Ok(Finish::Complete));
    assert_eq!(finish("incomplete", "content_filter"), Ok(Finish::Refused));
    for reason in ["max_output_tokens", "max_messages", "steered", "stop", ""] {
        assert_eq!(finish("incomplete", reason), Ok(Finish::Truncated));
    }
    for status in ["failed", "cancelled", "queued", "in_progress"] {
        assert_eq!(finish(status, ""), Err(RETRY));
    }
    let refusal = with(message(""), "content", json!([{"type": "refusal", "refusal": "No."}]));
    let refused =
        streamed::<Items>(&[event("refusal.delta", "delta", json!("No.")), completed(json!([refusal]))]);
    assert_eq!(refused.map(|it| (it.text(), it.finish)), Ok(("No.".into(), Finish::Refused)));
}

#[test]
fn half_a_response_is_no_response() {
    let opened = event("output_item.added", "item", with(function_call(), "arguments", json!("")));
    for events in [
        vec![done(function_call())],
        vec![done(function_call()), json!("[DONE]")],
        vec![opened.clone(), completed(json!([]))],
        vec![opened, completed(json!([with(function_call(), "status", json!("in_progress"))]))],
        vec![done(function_call()), event("created", "response", json!({})), completed(json!([]))],
    ] {
        assert_eq!(streamed::<Items>(&events).unwrap_err().fault, RETRY, "{events:?}");
    }
}

#[test]
fn an_error_inside_a_stream_is_classified_by_its_code() {
    for (code, fault) in [
        ("server_error", RETRY),
        ("context_length_exceeded", Fault::Overflow),
        ("insufficient_quota", Fault::Terminal),
        ("bio_policy", Fault::Terminal),
        ("invalid_image_format", Fault::ImageRefused),
    ] {
        let error = json!({"code": code, "message": "No."});
        for last in [
            with(error.clone(), "type", json!("error")),
            event("failed", "response", json!({"error": error})),
        ] {
            assert_eq!(streamed::<Items>(&[done(function_call()), last]).unwrap_err().fault, fault, "{code}");
        }
    }
}

#[test]
fn usage_has_cached_and_reasoning_tokens() {
    let usage = json!({
        "input_tokens": 90, "input_tokens_details": {"cached_tokens": 50, "cache_write_tokens": 7},
        "output_tokens": 30, "output_tokens_details": {"reasoning_tokens": 20},
    });
    let expected =
        Usage { cache_read_tokens: 50, cache_write_tokens: 7, reasoning_tokens: 20, ..Usage::new(90, 30) };
    assert_eq!(whole::<Items>(json!({"output": [], "usage": usage})).unwrap().usage, Some(expected));
}

#[test]
fn a_result_has_its_pictures_and_the_provider_stores_nothing() {
    let mut endpoint = endpoint();
    endpoint.max_tokens = Some(50);
    endpoint.extra_body.insert("include".into(), json!(["more"]));
    let said = Message::Assistant { parts: vec![Part::text("So.")] };
    let request =
        request(&[], vec![said, results(vec![("a", image("image/png")), ("b", Output::error("Gone"))])]);
    let body = super::request::encode(&request, &endpoint, &context_of(&request));
    assert_eq!(body["input"][1]["output"][0]["image_url"], "data:image/png;base64,AA==");
    assert_eq!(body["input"][2]["output"], "Error: Gone");
    assert_eq!(
        json!([body["store"], body["include"], body["max_output_tokens"]]),
        json!([false, ["more", "reasoning.encrypted_content"], 50])
    );
}

#[test]
fn a_call_runs_once_and_with_its_real_arguments_however_the_stream_tells_of_it() {
    let empty = |text: &str| with(function_call(), "arguments", json!(text));
    let streamed_in = |kind, field| with(event(kind, field, json!("{\"n\":1}")), "item_id", json!("fc_1"));
    for (events, last) in [
        (vec![done(function_call()), done(function_call())], json!([function_call()])),
        (vec![], json!([function_call(), function_call()])),
        (vec![streamed_in("function_call_arguments.delta", "delta"), done(empty(""))], json!([])),
        (vec![streamed_in("function_call_arguments.done", "arguments")], json!([empty("{}")])),
        (vec![done(empty("{}"))], json!([function_call()])),
    ] {
        let response = streamed::<Items>(&[events, vec![completed(last)]].concat());
        assert_eq!(sent_back(response, "us"), json!([function_call()]));
    }
    let disagreeing = [done(function_call()), completed(json!([empty("{\"n\":2}")]))];
    assert_eq!(streamed::<Items>(&disagreeing).unwrap_err().fault, RETRY);
}
