//! llama.cpp, as `tests/support/model-server` starts it.

use relane::model::Finish;

use super::*;

fn real(protocol: Protocol, stream: bool, max_tokens: u64) -> Box<dyn Model> {
    let url = std::env::var("RELANE_TEST_MODEL_URL").expect("RELANE_TEST_MODEL_URL names the model server");
    model(protocol, &url, |it| {
        (it.stream, it.temperature, it.max_tokens) = (stream, Some(0.0), Some(max_tokens))
    })
}

#[tokio::test]
#[ignore = "needs the model server"]
async fn a_real_model_calls_a_tool_and_reads_its_result() {
    for (protocol, stream) in ways() {
        let model = real(protocol, stream, 64);
        let schema =
            json!({"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]});
        let mut request = offering("Read the file notes.txt", "read", schema);
        let first = ask(&*model, &request).await.unwrap();
        assert_eq!(calls(&first), json!([["read", {"path": "notes.txt"}]]), "{protocol:?} {stream}");
        extend(&mut request, &first, &Output::text("buy milk"));
        let second = ask(&*model, &request).await.unwrap();
        assert_eq!((&*second.text(), second.finish), ("The file says: buy milk", Finish::Complete));
        let (before, after) = (first.usage.unwrap(), second.usage.unwrap());
        assert!(after.input_tokens > before.input_tokens && after.output_tokens > 0, "{before:?} {after:?}");

        request.tools = Arc::default();
        real(protocol, stream, 1).sample(request, TextStream::new(|_| {})).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs the model server"]
async fn a_real_servers_limits_are_recognised() {
    for (protocol, stream) in ways() {
        let model = real(protocol, stream, 2);
        assert_eq!(
            ask(&*model, &Request::of_text("Tell a long story.")).await.unwrap().finish,
            Finish::Truncated
        );
        let error = ask(&*model, &Request::of_text("word ".repeat(6000))).await.unwrap_err();
        assert_eq!(error, ModelError::context_overflow(error.to_string()));
    }
}
