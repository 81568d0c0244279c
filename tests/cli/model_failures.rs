//! Agents whose servers refuse, fail or lose things, on each protocol.

use serde_json::{Value, json};

use crate::asking::{CHARGE, project};
use crate::mock_model::{MockModel, Protocol, Reply};
use crate::project::{Running, wait_until};

fn refusal(message: &str) -> Reply {
    Reply::error(400, "invalid_request_error", message)
}

fn last_request(model: &MockModel) -> String {
    model.requests().pop().unwrap().body.to_string()
}

#[test]
fn an_overflow_in_unknown_words_is_compacted_and_any_other_refusal_keeps_the_conversation() {
    for protocol in Protocol::ALL {
        let model = MockModel::start([]).with_rule(|body| {
            let body = body.to_string();
            Some(match (body.matches("word").count(), body.contains("forbidden") && !body.contains("fine")) {
                (2500.., _) => refusal("Range of input length should be [1, 9000]"),
                (_, true) => refusal("No."),
                _ => Reply::thinking("Hm").and_text("Yes"),
            })
        });
        let project = project(protocol, model.url(), "");
        let ask = |name: &str| project.relane(&format!("ask {name}-{}", "word".repeat(1000)));
        ask("alpha").exits(0);
        project.relane("ask forbidden").exits(1).says("No.");
        ask("fine").exits(0);
        assert!(
            last_request(&model).contains("alpha")
                && !project.relane("events main").stdout.contains("compacted")
        );

        ask("fine-too").exits(0).says("compacted");
        let replayed = project.relane("replay main --request --json").exits(0).stdout;
        assert!(
            !last_request(&model).contains("alpha")
                && !replayed.contains("alpha")
                && replayed.contains("fine-too")
        );
        project.relane("verify").exits(0);
        assert_eq!(model.refusals(), [""; 0]);
    }
}

#[test]
fn a_history_with_a_bound_a_picture_and_other_models_is_taken_by_a_strict_server() {
    let model = MockModel::start([]).with_rule(|body| {
        let ids =
            body["messages"].as_array().into_iter().flatten().filter_map(|it| it["tool_call_id"].as_str());
        let is_foreign = ids.into_iter().any(|id| id.len() != 9 && !id.starts_with("mock_2"));
        is_foreign.then(|| refusal("Tool call id must be a-z, A-Z, 0-9, with a length of 9."))
    });
    let project = project(Protocol::OpenAi, model.url(), "");
    project.write("a.png", b"\x89PNG\r\n\x1a\n");
    for protocol in [Protocol::Anthropic, Protocol::Responses, Protocol::OpenAi, Protocol::OpenAi] {
        let (choice, url) = (protocol.settings(), model.url());
        let config = format!(
            "[models.default]\n{choice}\nbase_url = {url:?}\nname = 'm'\n[agents.default]\nmax_steps = 1"
        );
        project.write("relane.toml", config);
        model.push(Reply::thinking("Hm").and_call("read", json!({"path": "a.png"})));
        assert_eq!(project.relane("ask look --json").json()["status"], "bounded", "{:?}", model.refusals());
    }
    assert_eq!(model.requests().len(), 4);
}

#[test]
fn neither_an_empty_reply_nor_a_bad_end_passes_for_success() {
    for (protocol, bad) in
        Protocol::ALL.into_iter().zip(["unheard_of", "cancelled", "schema_enforcement_failed"])
    {
        let model =
            MockModel::start([Reply::call("list", json!({})), Reply::thinking("Hm"), Reply::text("Done")]);
        let project = project(protocol, model.url(), &format!("{CHARGE}\n[agents.default]\nretries = 0"));
        assert_eq!(project.relane("ask go --json").exits(0).json()["answer"], "Done");

        (0..4).for_each(|_| model.push(Reply::text(" ")));
        assert_eq!(project.relane("ask go --json").exits(1).json()["failure"]["cause"], "output");

        model.push(Reply::call("charge", json!({})).ending_with(bad));
        project.relane("ask pay --yes").exits(1).says(bad);
        assert_eq!((project.noted("charge"), model.refusals()), (0, vec![]));
    }
}

#[test]
fn the_user_is_told_which_tool_is_left_out_and_that_the_server_cut_the_request() {
    let gemini = "* GenerateContentRequest.tools[0].function_declarations[1].parameters: no";
    let model = MockModel::start([
        refusal(gemini),
        Reply::text("Yes").counting(4096),
        Reply::text("Yes").counting(30_000),
    ]);
    let project =
        project(Protocol::OpenAi, model.url(), "[agents.default]\ntools = ['list', 'read', 'search']");
    project
        .relane(&format!("ask {}", "word".repeat(30_000)))
        .exits(0)
        .says("\"read\"")
        .says("context_window");
    let offered = model.requests()[1].body["tools"].as_array().unwrap().clone();
    assert_eq!(
        Value::from_iter(offered.iter().map(|tool| tool["function"]["name"].clone())),
        json!(["list", "search"])
    );
    let shown = project.relane("show main").stdout;
    assert!(shown.contains("refuses the tool \"read\"") && shown.contains("context_window"));
    assert!(project.relane("ask more --json").json()["warnings"].is_null());
}

#[test]
fn the_model_reads_what_a_terminal_would_show_and_the_store_keeps_the_bytes() {
    let bar = r"for i in $(seq 2000); do printf '\r\033[32m%d/2000 [%60s]\033[0m' $i; done; echo";
    let command = format!("{bar}; echo 'warning: disk full'; {bar}");
    let model = MockModel::start([Reply::call("bash", json!({"command": command})), Reply::text("Yes")]);
    let ran = project(Protocol::OpenAi, model.url(), "").relane("ask go --yes --json").exits(0);
    assert!(ran.each("text")[0].as_str().unwrap().contains("\r\x1b[32m2/2000"));
    let last = format!("2000/2000 [{}]", " ".repeat(60));
    assert_eq!(
        model.requests()[1].body["messages"][2]["content"],
        format!("{last}\nwarning: disk full\n{last}\n")
    );
}

#[test]
fn a_headers_secret_reaches_only_the_server() {
    let echo = Reply::error(401, "authentication_error", "hush-hush is no longer valid");
    let model = MockModel::start([Reply::call("charge", json!({})), echo]);
    let headers = "headers = { X-Gate = 'Pass ${GATE}', anthropic-version = '2030-01-01' }";
    let project = project(Protocol::Anthropic, model.url(), &format!("{headers}\n{CHARGE}"));
    project.write("paid", "");
    project.relane("ask pay").exits(2).says("GATE");
    project.call("list", json!({}));
    let mut command = project.command("ask pay --yes");
    let ran = Running::of(command.env("GATE", "hush-hush").env("RELANE_LOG", "trace"), "").finish().exits(1);
    let sent = &model.requests()[0].headers;
    assert_eq!([&sent["x-gate"], &sent["anthropic-version"]], ["Pass hush-hush", "2030-01-01"]);
    assert!(project.read("seen").contains("PATH="));
    for text in [ran.stderr, project.read("seen"), project.relane("events main --json").stdout] {
        assert!(!text.contains("hush"), "{text}");
    }
}

#[test]
fn instructions_are_read_when_a_run_starts_and_kept_with_it() {
    let model = MockModel::start([Reply::call("charge", json!({})), Reply::text("One"), Reply::text("Two")]);
    let agent = "[agents.default]\nsystem = 'Be brief.'\ninstructions = ['AGENTS.md', 'gone.md']";
    let project = project(Protocol::Responses, model.url(), &format!("{CHARGE}\n{agent}"));
    project.write("AGENTS.md", "\u{feff}Use tabs.\r\nAlways.\r\n");
    let asking = Running::of(&mut project.command("ask pay --yes"), "");
    wait_until(|| project.noted("charge") == 1);
    asking.kill();
    project.write("AGENTS.md", "Use spaces.");

    project.relane("resume").exits(4);
    let expected = "Be brief.\n\nInstructions from AGENTS.md:\n\nUse tabs.\nAlways.";
    assert_eq!(model.requests()[1].body["instructions"], expected);
    assert!(project.relane("replay main --request").stdout.contains("Use tabs."));
    project.relane("ask again").exits(0);
    assert!(last_request(&model).contains("Use spaces.") && !last_request(&model).contains("tabs"));

    project.write("AGENTS.md", "x".repeat(300_000));
    project.relane("ask huge").exits(1).says("AGENTS.md: they are over the limit of 256 KiB");
    std::fs::remove_file(project.path("AGENTS.md")).unwrap();
    std::os::unix::fs::symlink("/etc/passwd", project.path("AGENTS.md")).unwrap();
    project.relane("ask link").exits(1).says("AGENTS.md: it leads outside the workspace");
}

#[test]
fn a_fallback_may_speak_another_protocol_and_a_run_becomes_a_scenario() {
    let thought = || Reply::thinking("Hm").and_call("list", json!({}));
    let model = MockModel::start([
        thought(),
        Reply::error(403, "permission_error", "No"),
        thought(),
        Reply::text("Done"),
    ]);
    let other = format!(
        "[models.other]\n{}\nbase_url = {:?}\nname = 'm'",
        Protocol::Responses.settings(),
        model.url()
    );
    let project = project(
        Protocol::Anthropic,
        model.url(),
        &format!("{other}\n[agents.default]\nfallbacks = ['other']"),
    );
    assert_eq!((&*project.relane("ask go").exits(0).stdout, model.refusals()), ("Done\n", vec![]));
    let scenario = project.relane("scenario main").exits(0).stdout;
    assert!(scenario.matches("tool_use").count() == 2 && scenario.contains("Done"), "{scenario}");
}

#[test]
#[ignore = "needs openssl"]
#[allow(deprecated, reason = "ring is the provider that relane is built with")]
fn https_works_only_with_a_certificate_that_is_trusted() {
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};

    let model = MockModel::start([Reply::text("Secure")]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let project = project(Protocol::Responses, &format!("https://{}/v1", listener.local_addr().unwrap()), "");
    for name in ["ours", "other"] {
        let make = format!(
            "req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        );
        let mut openssl = std::process::Command::new("openssl");
        assert!(
            openssl
                .args(make.split_whitespace())
                .current_dir(project.path("."))
                .output()
                .unwrap()
                .status
                .success()
        );
    }
    let _ = rustls::crypto::ring::default_provider().install_default();
    let certificate = CertificateDer::from_pem_file(project.path("ours.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(project.path("ours.key")).unwrap();
    let config =
        rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key);
    let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config.unwrap()));
    let plain = model.url().replace("http://", "").replace("/v1", "");
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let Ok(mut secure) = acceptor.accept(stream).await else { continue };
            let mut inner = tokio::net::TcpStream::connect(&plain).await.unwrap();
            let _ = tokio::io::copy_bidirectional(&mut secure, &mut inner).await;
        }
    });

    let trusting =
        |file| Running::of(project.command("ask hi").env("SSL_CERT_FILE", project.path(file)), "").finish();
    trusting("other.pem").exits(1).says("invalid peer certificate");
    assert_eq!((&*trusting("ours.pem").exits(0).stdout, model.requests().len()), ("Secure\n", 1));
}
