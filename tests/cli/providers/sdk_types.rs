//! What relane sends, and what the mock answers, against the types of the providers' own SDKs.

use std::process::{Command, Stdio};

use super::*;
use crate::mock_model::{MockModel, Reply};
use crate::project::{Project, Ran, Running};

fn judged(exchanges: &[Value]) -> Ran {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/sdk_types.py");
    Running::of(
        Command::new("python3")
            .args(["-B", script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped()),
        &json!(exchanges).to_string(),
    )
    .finish()
}

#[test]
#[ignore = "needs the openai and anthropic packages"]
fn requests_and_the_mocks_replies_have_the_sdks_types() {
    let mut exchanges = Vec::new();
    for (protocol, stream) in ways() {
        // OpenAI's own chat completions have no field for it.
        let thought = if protocol == Protocol::OpenAi { Reply::default() } else { Reply::thinking("Hm") };
        let calls =
            thought.and_text("So.").and_call("read", json!({"path": "a.png"})).and_call("read", json!({}));
        let mock = MockModel::start([calls, Reply::text("Cut").truncated(), Reply::text("Done")]);
        let project = Project::new();
        project.write("a.png", b"\x89PNG\r\n\x1a\n");
        for (name, status) in [("first", 1), ("second", 0)] {
            let (choice, url) = (protocol.settings(), mock.url());
            let model =
                format!("{choice}\nbase_url = {url:?}\nname = {name:?}\nstream = {stream}\nmax_tokens = 99");
            project.write(
                "relane.toml",
                format!("[models.default]\n{model}\n[agents.default]\nsystem = 'Be brief.'"),
            );
            project.relane("ask look").exits(status);
        }
        let exchange = |it: crate::mock_model::Received| json!({"protocol": format!("{protocol:?}"), "request": it.body, "reply": it.reply});
        exchanges.extend(mock.requests().into_iter().map(exchange));
    }
    assert_eq!(judged(&exchanges).exits(0).stdout.trim(), "18 exchanges fit");

    let (mut wrong_request, mut wrong_reply) = (exchanges[7].clone(), exchanges[15].clone());
    wrong_request["request"]["input"][1]["novel"] = true.into();
    wrong_reply["reply"] = r#"{"type": "message"}"#.into();
    judged(&[wrong_request]).exits(1).says("input[1]");
    judged(&[wrong_reply]).exits(1).says("validation error");
}
