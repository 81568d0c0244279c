//! Keys and passwords go to their server, and nowhere else.

use super::*;
use crate::mock_model::{MockModel, Reply};

/// A test cannot safely set a variable, so one that cargo sets stands in for a key.
const VARIABLE: &str = "CARGO_PKG_LICENSE";
const KEY: &str = env!("CARGO_PKG_LICENSE");

#[tokio::test]
async fn the_key_is_sent_and_never_shown_even_if_the_server_echoes_it() {
    for (protocol, header, prefix) in
        [(Protocol::OpenAi, "authorization", "Bearer "), (Protocol::Anthropic, "x-api-key", "")]
    {
        let echo = format!("Wrong key {KEY}!");
        let mock = MockModel::start([
            Reply::error(401, "authentication_error", &echo),
            Reply::sse(&format!("data: {echo}\n\n")),
        ]);
        let model = model(protocol, mock.url(), |it| it.api_key_env = Some(VARIABLE.into()));
        assert_eq!(model.unusable(), None);
        for _ in 0..2 {
            let error = format!("{:?}", failure(&*model).await);
            assert!(error.contains("Wrong key ***!") && !error.contains(KEY), "{error}");
        }
        assert_eq!(mock.requests()[0].headers[header], format!("{prefix}{KEY}"));
    }
}

#[tokio::test]
async fn a_password_in_the_url_is_sent_and_never_shown() {
    let basic = "bWU6aHVudGVyMg==";
    let mock = MockModel::start([
        Reply::error(401, "authentication_error", &format!("hunter2 {basic}")),
        Reply::thinking("Hm"),
    ]);
    let mut endpoint = Endpoint::new(mock.url().replace("//", "//me:hunter2@"), "m");
    endpoint.api_key_env = Some(VARIABLE.into());
    assert!(OpenAi::new(endpoint.clone()).is_err(), "both would need the same header");
    let model = Anthropic::new(endpoint.clone()).unwrap();
    let (error, response) = (failure(&model).await, ask(&model, &Request::of_text("Hi")).await.unwrap());
    let shown = format!("{endpoint:?} {model:?} {error:?} {response:?}");
    assert!(!["hunter2", basic, KEY].iter().any(|secret| shown.contains(secret)), "{shown}");
    assert_eq!(mock.wait_for_requests(2)[0].headers["authorization"], format!("Basic {basic}"));
}

#[tokio::test]
async fn a_missing_key_names_its_variable_and_nothing_is_sent() {
    let mock = MockModel::start([]);
    let model = model(Protocol::OpenAi, mock.url(), |it| it.api_key_env = Some("RELANE_TEST_UNSET".into()));
    let why = model.unusable().unwrap();
    assert!(why.contains("RELANE_TEST_UNSET"));
    assert_eq!(failure(&*model).await, ModelError::terminal(why));
    assert!(mock.requests().is_empty());
}

/// A proxy is set in the environment, so another test is run again in a process of its own.
#[test]
fn loopback_is_reached_without_the_proxy() {
    let proxy = MockModel::start([]);
    let ran = std::process::Command::new(std::env::current_exe().unwrap())
        .arg("a_password_in_the_url_is_sent_and_never_shown")
        .env_clear()
        .envs([("http_proxy", proxy.url().trim_end_matches("/v1")), (VARIABLE, KEY)])
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&ran.stdout).contains("ok. 1 passed"), "{ran:?}");
    assert!(proxy.requests().is_empty());
}
