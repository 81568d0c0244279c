//! The inspector page.

use std::fs;
use std::process::{Command, Stdio};

use super::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_pages_files_are_open_under_a_strict_policy_and_nothing_beside_them_is() {
    let project = Project::new();
    let daemon = Daemon::start(&project);
    let stranger = daemon.with_token("");
    for file in fs::read_dir(format!("{ROOT}/src/server/page")).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        let (path, media_type) = match name.rsplit('.').next().unwrap() {
            "html" => ("/".into(), "text/html"),
            "css" => (format!("/page/{name}"), "text/css"),
            "svg" => (format!("/page/{name}"), "image/svg+xml"),
            _ => (format!("/page/{name}"), "text/javascript"),
        };
        let answer = stranger.get(&path);
        assert_eq!(answer.headers["content-type"], format!("{media_type}; charset=utf-8"), "{path}");
        let policy = Vec::from_iter(answer.headers["content-security-policy"].to_str().unwrap().split("; "));
        for directive in [
            "default-src 'none'",
            "script-src 'self'",
            "style-src 'self'",
            "connect-src 'self'",
            "frame-ancestors 'none'",
            "require-trusted-types-for 'script'",
            "trusted-types 'none'",
        ] {
            assert!(policy.contains(&directive), "{path} lacks {directive}");
        }
        assert_eq!(answer.ok(), fs::read_to_string(file.path()).unwrap());
    }
    for path in ["/page/", "/page/missing.js", "/page/main.js/more", "/page/api/queue?limit=1", "/v1/lanes"] {
        stranger.get(path).refused(401, "unauthorized");
    }
}

/// Runs the scenarios of one file in `tests/support/page`.
pub(super) fn browse(file: &str, variables: &[(&str, &str)]) {
    std::env::var("RELANE_TEST_PAGE_TOOLS").expect("see tests/support/page/install");
    let mut node = Command::new("node");
    node.arg(format!("{ROOT}/tests/support/page/{file}.mjs")).envs(variables.iter().copied());
    node.env("RELANE_TEST_BINARY", Project::new().command("").get_program());
    let ran = Running::of(node.stderr(Stdio::piped()), "").finish();
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);
}

#[test]
#[ignore = "needs Chromium"]
fn a_decision_is_about_what_the_person_saw() {
    browse("deciding", &[]);
}

#[test]
#[ignore = "needs Firefox"]
fn in_firefox_too_a_decision_is_about_what_the_person_saw() {
    browse("deciding", &[("RELANE_TEST_BROWSER", "firefox")]);
}

#[test]
#[ignore = "needs Chromium"]
fn trouble_stands_out_and_any_size_reads_whole() {
    browse("reading", &[]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_person_runs_relane_from_the_page() {
    browse("acting", &[]);
}

/// `tests/support/page/operator.mjs` is the person at the browser, and checks what the page shows.
#[test]
#[ignore = "needs Chromium"]
fn an_operator_sees_a_crash_and_resolves_its_held_call_by_keyboard() {
    let tools = std::env::var("RELANE_TEST_PAGE_TOOLS").expect("see tests/support/page/install");
    let project = Project::with_config(
        r#"
        [tokens.vic]
        token_file = "vic.txt"
        role = "viewer"
        [tools.fetch]
        command = ["sh", "-c", "echo fetch >> ledger; sh gate restarted"]
        replay = "safe"
        [tools.charge]
        command = ["sh", "-c", "echo charge >> ledger; sh gate never"]
        probe = ["echo", '{"happened": true, "output": "found"}']
        [tools.email]
        command = ["sh", "-c", "echo email >> ledger; cat markup; sh gate never"]
        on_unknown = "hold"
        [tools.post]
        command = ["sh", "-c", "echo post >> ledger; sh gate never"]
        [tools.render]
        command = ["cat", "markup"]"#,
    );
    project.write("vic.txt", "hush-vic");
    project.write("markup", "<img src=x onerror=alert(1)><b>bold</b>");
    let daemon = Daemon::start(&project);
    let calls = ["fetch", "charge", "email", "post", "render"].map(|tool| json!({"tool": tool}));
    let run = daemon.submit("shop", json!(calls));
    let (asking, _) = daemon.await_approval("team%2Fasks", noting("approved"));
    wait_until(|| project.read("ledger").lines().count() == 4);
    wait_until(|| daemon.get(&run).ok()["results"][2]["text"] != "");

    let mut command = Command::new("node");
    command.args([&format!("{ROOT}/tests/support/page/operator.mjs"), &tools, &daemon.url]);
    command.env("OPERATOR", &daemon.token).env("VIEWER", "hush-vic").current_dir(project.path(""));
    let mut browser = Running::of(command.stdout(Stdio::piped()).stderr(Stdio::piped()), "");
    let mut reach = |step: &str| {
        wait_until(|| project.path(step).exists() || browser.child().try_wait().unwrap().is_some());
    };

    reach("watching");
    let again = format!("serve --listen {} --json", daemon.url.trim_start_matches("http://"));
    daemon.kill();
    reach("noticed");
    let daemon = Daemon::start_with(&project, |command| *command = project.command(&again));
    wait_until(|| project.noted("fetch") == 2);
    project.write("restarted", "");
    browser.finish().exits(0);

    let report = daemon.settled(&run);
    assert_eq!(each(&report["results"], "outcome"), json!(["ok", "ok", "ok", "unknown", "ok"]));
    let decision = |index: usize| &report["results"][index]["decisions"][0];
    assert_eq!([&decision(2)["verdict"], &decision(2)["note"]], ["succeeded", "It is in the outbox."]);
    assert_eq!(decision(3)["verdict"], "failed");
    assert_eq!([&decision(2)["attempt"], &decision(3)["attempt"]], [1, 1]);
    assert_eq!(daemon.settled(&asking)["status"], "completed");
    assert_eq!(["charge", "email", "post", "approved"].map(|name| project.noted(name)), [1; 4]);
}
