//! Each way for a request to fail gives an error of the right kind.

use std::time::Duration;

use super::*;
use crate::mock_model::{MockModel, Reply};

#[track_caller]
fn assert_is(error: &ModelError, kind: impl FnOnce(String) -> ModelError, words: &str) {
    assert_eq!(*error, kind(error.to_string()));
    assert!(error.to_string().contains(words), "{error}");
}

#[tokio::test]
async fn an_error_status_is_classified_with_its_headers_and_body() {
    for (protocol, stream) in ways() {
        let mock = MockModel::start([
            Reply::error(429, "rate_limit_error", "Slow down").header("retry-after", "7200"),
            Reply::error(429, "insufficient_quota", "Pay up"),
            Reply::error(400, "invalid_request_error", "prompt is too long"),
            Reply::raw(502, "text/html", &format!("<h1>Bad\n\x1bgateway</h1>{}", "x".repeat(9000))),
            Reply::error(400, "invalid_request_error", "tools.0.custom.input_schema: no"),
        ]);
        let model = model(protocol, mock.url(), |it| it.stream = stream);
        assert_is(
            &failure(&*model).await,
            |it| ModelError::retry_after(it, Duration::from_secs(7200)),
            "Slow down",
        );
        assert_is(&failure(&*model).await, ModelError::terminal, "status 429: Pay up");
        assert_is(&failure(&*model).await, ModelError::context_overflow, "too long");
        let page = failure(&*model).await;
        assert_is(&page, ModelError::retryable, "Bad gateway");
        assert!(page.to_string().len() < 2000);
        let refused = ask(&*model, &offering("Hi", "clock.now", json!({}))).await.unwrap_err();
        assert_is(&refused, |it| ModelError::tool_refused(it, "clock.now"), "input_schema");
    }
}

#[tokio::test]
async fn a_response_that_stops_or_fails_inside_a_200_is_retryable() {
    for (protocol, stream) in ways() {
        let mock = MockModel::start([
            Reply::text("Half").and_call("read", json!({})).stops(),
            Reply::error(200, "overloaded_error", "Busy"),
            Reply::sse("event: error\ndata: Out of memory\n\n"),
        ]);
        let model = model(protocol, mock.url(), |it| it.stream = stream);
        for words in [if stream { "ended before" } else { "cannot be read" }, "Busy", "Out of memory"] {
            assert_is(&failure(&*model).await, ModelError::retryable, words);
        }
    }
}

#[tokio::test]
async fn a_hang_ends_at_the_timeout_that_suits_the_request() {
    for (protocol, stream) in ways() {
        let mock = MockModel::start([Reply::text("Half").hangs()]);
        let model = model(protocol, mock.url(), |it| {
            it.stream = stream;
            it.idle_timeout = Duration::from_millis(50);
            it.progress_timeout = if stream { Duration::MAX } else { Duration::from_millis(150) };
        });
        let setting = if stream { "idle_timeout" } else { "progress_timeout" };
        assert_is(&failure(&*model).await, ModelError::retryable, setting);
    }
}

#[tokio::test]
async fn a_server_that_is_down_is_retryable_and_named() {
    // It is bound, so that nothing else can have the port, but does not listen.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/v1", socket.local_addr().unwrap());
    let error = failure(&*model(Protocol::Anthropic, &url, |_| {})).await;
    assert_is(&error, ModelError::retryable, &format!("{url}/messages: cannot connect"));
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = MockModel::start([Reply::text("Hi")]);
    let mock = MockModel::start([
        Reply::raw(307, "text/plain", "").header("location", &format!("{}/messages", elsewhere.url()))
    ]);
    assert_is(
        &failure(&*model(Protocol::Anthropic, mock.url(), |_| {})).await,
        ModelError::terminal,
        "redirect",
    );
    assert!(elsewhere.requests().is_empty());
}
