//! Servers whose demands can only be learnt from their refusals.

use super::*;
use crate::mock_model::{MockModel, Reply};

fn refusal(message: &str) -> Reply {
    Reply::error(400, "invalid_request_error", message)
}

/// A request whose history has one call, which the model `name` made.
async fn after_a_call(protocol: Protocol, mock: &MockModel, name: &str) -> Request {
    mock.push(Reply::thinking("Hm").and_call("read", json!({})));
    let mut request = offering("Read", "read", json!({}));
    let response = ask(&*model(protocol, mock.url(), |it| it.name = name.into()), &request).await.unwrap();
    extend(&mut request, &response, &Output::text("Done"));
    request
}

/// Checks that only the first of two requests is refused.
async fn learns(protocol: Protocol, mock: MockModel, request: Request) {
    let model = model(protocol, mock.url(), |_| {});
    for _ in 0..2 {
        mock.push(Reply::text("Yes"));
        assert_eq!(ask(&*model, &request).await.unwrap().text(), "Yes");
    }
    assert_eq!((mock.requests().len(), mock.refusals()), (4, vec![]));
}

#[tokio::test]
async fn another_models_turn_gets_what_this_server_demands_of_each() {
    for (pointer, message) in [
        ("/messages/1/reasoning_content", "The `reasoning_content` in the thinking mode must be passed back"),
        ("/messages/1/tool_calls/0/extra_content", "Function call is missing a thought_signature"),
    ] {
        let mock = MockModel::start([]);
        let request = after_a_call(Protocol::OpenAi, &mock, "other").await;
        let mock = mock.with_rule(move |body| body.pointer(pointer).is_none().then(|| refusal(message)));
        learns(Protocol::OpenAi, mock, request).await;
    }
}

#[tokio::test]
async fn what_a_server_does_not_take_back_is_left_out_from_then_on() {
    for (protocol, message) in [
        (Protocol::OpenAi, "property 'messages.1.assistant.reasoning_content' is unsupported"),
        (Protocol::Responses, "The encrypted content gAAA could not be verified."),
        (Protocol::Anthropic, "messages.1.content.0: Invalid `signature` in `thinking` block"),
    ] {
        let mock = MockModel::start([]);
        let request = after_a_call(protocol, &mock, "m").await;
        let mock = mock.with_rule(move |body| body.to_string().contains("Hm").then(|| refusal(message)));
        learns(protocol, mock, request).await;
    }
}

#[tokio::test]
async fn a_field_of_an_item_that_the_server_refuses_is_left_out() {
    let mock = MockModel::start([]);
    let request = after_a_call(Protocol::Responses, &mock, "m").await;
    let rule = |body: &Value| {
        body.pointer("/input/2/status").map(|_| refusal("Unknown parameter: 'input[2].status'"))
    };
    learns(Protocol::Responses, mock.with_rule(rule), request).await;
}

#[tokio::test]
async fn a_tool_that_is_refused_without_a_name_is_found_and_no_innocent_one_is_blamed() {
    const MESSAGE: &str = "Failed to initialize samplers: failed to parse grammar";
    let offering_seven = |guilty: usize| {
        let limit = |n| if n == guilty { 4444 } else { 9 };
        let tool = |n| json!({"name": format!("t{n}"), "description": "", "parameters": {"maxProperties": limit(n)}});
        let mut request = Request::of_text("Go");
        request.tools = serde_json::from_value((0..7).map(tool).collect()).unwrap();
        request
    };
    let refusing = |text: &'static str| {
        let rule = move |body: &Value| {
            if body.to_string().contains(text) { refusal(MESSAGE) } else { Reply::text("Hi") }
        };
        MockModel::start([]).with_rule(move |body| Some(rule(body)))
    };
    for (protocol, guilty) in Protocol::ALL.into_iter().zip([0, 3, 6]) {
        let mock = refusing("4444");
        let error = ask(&*model(protocol, mock.url(), |_| {}), &offering_seven(guilty)).await.unwrap_err();
        assert_eq!(error, ModelError::tool_refused(error.to_string(), format!("t{guilty}")));
        for mock in [refusing("tools"), refusing("Go")] {
            let error =
                ask(&*model(protocol, mock.url(), |_| {}), &offering_seven(guilty)).await.unwrap_err();
            assert_eq!(error, ModelError::terminal(error.to_string()));
        }
    }
}

#[tokio::test]
async fn a_paused_turn_is_sent_back_and_goes_on() {
    let search = json!({"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}});
    let paused = json!({
        "content": [{"type": "text", "text": "Searching. "}, search], "stop_reason": "pause_turn",
        "usage": {"input_tokens": 7, "output_tokens": 1},
    });
    let mock =
        MockModel::start([Reply::raw(200, "application/json", &paused.to_string()), Reply::text("Found.")]);
    let response =
        ask(&*model(Protocol::Anthropic, mock.url(), |_| {}), &Request::of_text("Hi")).await.unwrap();
    assert_eq!((&*response.text(), response.finish), ("Searching. Found.", relane::model::Finish::Complete));
    assert_eq!(response.usage, Some(relane::Usage::new(17, 6)));
    assert_eq!(mock.requests()[1].body["messages"][1]["content"], paused["content"]);
}
