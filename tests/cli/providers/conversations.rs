//! Whatever a model says, the strict mock accepts the request that follows.

use relane::model::{Finish, Message};
use relane::{Content, Usage};

use super::*;
use crate::mock_model::{MockModel, Reply};

#[tokio::test]
async fn a_conversation_with_thinking_calls_and_images_stays_valid() {
    for (protocol, stream) in ways() {
        let mock = MockModel::start([
            Reply::thinking("First.")
                .and_text("\n")
                .and_call("clock_now", json!({"zone": "é"}))
                .and_call("made.up", json!([1])),
            Reply::thinking("Second.").and_call("clock_now", json!("")).with_id("theirs"),
            Reply::text("It is noon."),
        ]);
        let model = model(protocol, mock.url(), |it| it.stream = stream);
        let mut request = offering("When?", "clock.now", json!({"anyOf": [{"required": ["zone"]}, {}]}));

        let first = ask(&*model, &request).await.unwrap();
        assert_eq!(calls(&first), json!([["clock.now", {"zone": "é"}], ["made.up", [1]]]));
        extend(&mut request, &first, &Output::default());
        Arc::make_mut(&mut request.messages).push(Message::user("Hurry."));

        let second = ask(&*model, &request).await.unwrap();
        assert_eq!(calls(&second), json!([["clock.now", {}]]));
        let mut picture = Output::default();
        picture.content.push(Content::image("image/png", "UElD"));
        extend(&mut request, &second, &picture);

        let usage = Usage::new(Reply::INPUT_TOKENS, Reply::OUTPUT_TOKENS);
        let third = ask(&*model, &request).await.unwrap();
        assert_eq!(
            (&*third.text(), third.finish, third.usage),
            ("It is noon.", Finish::Complete, Some(usage))
        );
        assert_eq!(mock.refusals(), [""; 0]);
        let last = mock.requests()[2].body.to_string();
        assert!(["First.", "Second.", "UElD", "theirs"].iter().all(|word| last.contains(word)), "{last}");
    }
}

#[tokio::test]
async fn cut_off_arguments_go_back_as_valid_json_even_with_no_tools_on_offer() {
    for (protocol, stream) in ways() {
        let mock = MockModel::start([
            Reply::call("read", json!(r#"{"path": "no"#)).truncated(),
            Reply::text("Sorry."),
        ]);
        let model = model(protocol, mock.url(), |it| it.stream = stream);
        let mut request = offering("Read", "read", json!({}));
        let cut = ask(&*model, &request).await.unwrap();
        assert_eq!((calls(&cut), cut.finish), (json!([["read", r#"{"path": "no"#]]), Finish::Truncated));
        extend(&mut request, &cut, &Output::error("It was cut off."));
        request.tools = Arc::default();
        assert_eq!(ask(&*model, &request).await.unwrap().text(), "Sorry.");
    }
}

#[tokio::test]
async fn another_model_server_or_protocol_is_not_given_the_thinking() {
    let [mock, elsewhere] = [(); 2].map(|()| MockModel::start([]));
    mock.push(Reply::thinking("Private.").and_call("read", json!({})));
    let mut request = offering("Read", "read", json!({}));
    let response = ask(&*model(Protocol::Anthropic, mock.url(), |_| {}), &request).await.unwrap();
    extend(&mut request, &response, &Output::text("Done"));
    for (server, protocol, name, given) in [
        (&mock, Protocol::Anthropic, "m", true),
        (&mock, Protocol::Anthropic, "other", false),
        (&mock, Protocol::OpenAi, "m", false),
        (&elsewhere, Protocol::Anthropic, "m", false),
    ] {
        server.push(Reply::text("Yes"));
        ask(&*model(protocol, server.url(), |it| it.name = name.into()), &request).await.unwrap();
        assert_eq!(server.requests().pop().unwrap().body.to_string().contains("Private."), given);
    }
}

#[tokio::test]
async fn a_server_may_stream_or_not_whatever_it_was_asked() {
    let choice = json!({"choices": [{"message": {"content": "Hi"}, "delta": {"content": "Hi"}, "finish_reason": "stop"}]});
    for (stream, reply) in [
        (true, Reply::raw(200, "application/json", &choice.to_string())),
        (false, Reply::sse(&format!(": alive\r\n\r\ndata:{choice}\r\n\r\ndata: [DONE]\r\n\r\n")).hangs()),
    ] {
        let mock = MockModel::start([reply]);
        let model = model(Protocol::OpenAi, mock.url(), |it| it.stream = stream);
        assert_eq!(ask(&*model, &Request::of_text("Hi")).await.unwrap().text(), "Hi");
    }
}
