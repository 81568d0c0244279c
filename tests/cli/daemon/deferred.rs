//! Calls whose results arrive later.

use super::*;

/// Hands its URL over in the file `url`, and prints it too.
pub(super) const RENDER: &str = r#"
    [tools.render]
    command = ["sh", "-c", '''
        "$RELANE_BIN" memo set url "$RELANE_CALLBACK_URL"; "$RELANE_BIN" memo get url > new; mv new url
        echo "queued $RELANE_CALLBACK_URL"; [ ! -e slow ] || sh gate go''']
    deferred = true
"#;

/// The path of the callback URL. The port changes with each daemon of a test.
pub(super) fn callback(project: &Project) -> String {
    wait_until(|| project.path("url").exists());
    let url = project.read("url");
    std::fs::remove_file(project.path("url")).unwrap();
    url[url.find("/v1/callbacks/").unwrap()..].into()
}

fn render() -> Value {
    json!([{"tool": "render"}])
}

#[test]
fn the_first_result_counts_also_after_a_restart() {
    let project = Project::with_config(&format!("max_processes = 1\n{RENDER}"));
    let daemon = Daemon::start(&project);
    let run = daemon.submit("main", render());
    let waiting = daemon.settled(&run);
    assert_eq!((&waiting["status"], &waiting["results"][0]["deferred"]), (&json!("waiting"), &json!(true)));
    assert!(project.read("url").starts_with(&daemon.url));
    assert_eq!(daemon.run("other", json!([bash("true")]))["status"], "completed");
    let path = callback(&project);
    daemon.kill();

    let daemon = Daemon::start(&project);
    let stranger = daemon.with_token("");
    stranger.post(&path, json!({"output": {"film": "a.mp4"}})).ok();
    stranger.post(&path, json!({"output": {"film": "a.mp4"}})).ok();
    stranger.post(&path, json!({"error": "no"})).refused(409, "conflict");

    let result = result(&daemon, &run);
    assert_eq!((&result["outcome"], &result["details"]), (&json!("ok"), &json!({"film": "a.mp4"})));
    project.relane("verify").exits(0);
}

#[test]
fn a_bad_request_leaves_the_call_waiting() {
    let project = Project::with_config(RENDER);
    let daemon = Daemon::start(&project);
    let (run, path, stranger) = (daemon.submit("main", render()), callback(&project), daemon.with_token(""));
    for body in ["", "{", "[]", "null", r#"{"output": "a", "error": "b"}"#, r#"{"result": "a"}"#] {
        stranger.post(&path, body).refused(400, "invalid");
    }
    stranger.post(&path, json!({"output": "x".repeat(1 << 20)})).refused(413, "too_large");
    let wrong_proof = format!("{}{}", &path[..path.len() - 1], if path.ends_with('0') { '1' } else { '0' });
    for wrong in [wrong_proof, path.replace(".1.", ".2."), "/v1/callbacks/x".into()] {
        stranger.post(&wrong, json!({"output": "a"})).refused(404, "not_found");
    }
    assert_eq!(daemon.settled(&run)["status"], "waiting");

    stranger.post(&path, json!({"error": "out of film"})).ok();

    let result = result(&daemon, &run);
    assert_eq!((&result["outcome"], &result["text"]), (&json!("error"), &json!("out of film")));
}

#[test]
fn the_url_is_in_nothing_that_can_be_read() {
    let project =
        Project::with_config(&format!("{RENDER}\n[serve]\npublic_url = 'https://relane.test/base/'"));
    let daemon = Daemon::start_with(&project, |command| _ = command.env("RELANE_LOG", "trace"));
    let run = daemon.submit("main", render());
    let waiting = daemon.settled(&run).to_string();
    assert!(waiting.contains("queued https://relane.test/base/v1/callbacks/[callback-token]"));
    let (path, exported) = (callback(&project), project.relane("export main").stdout);
    daemon.post(&path, json!({"output": path})).ok();

    let proof = path.rsplit('.').next().unwrap();
    let log = std::fs::read_to_string(&daemon.log).unwrap();
    for seen in
        [waiting, exported, daemon.settled(&run).to_string(), json!(daemon.events("main")).to_string(), log]
    {
        assert!(!seen.contains(proof), "{seen}");
    }
}

#[test]
fn a_result_is_kept_if_it_comes_before_the_tool_has_exited_or_after_a_crash_in_the_handover() {
    for (detach, crashes) in [(false, false), (false, true), (true, true)] {
        let project = Project::with_config(&format!("detach = {detach}\n{RENDER}"));
        project.write("slow", "");
        let mut daemon = Daemon::start(&project);
        let (run, path) = (daemon.submit("main", render()), callback(&project));
        if crashes {
            daemon.kill();
            daemon = Daemon::start(&project);
        }
        daemon.post(&path, json!({"output": "early"})).ok();
        project.write("go", "");
        let result = result(&daemon, &run);
        assert_eq!((&result["text"], &result["attempts"]), (&json!("early"), &json!(1)));
    }
}

#[test]
fn a_result_after_the_timeout_resolves_the_unknown_or_the_held_call() {
    for (on_unknown, outcome) in [("continue", "unknown"), ("hold", "ok")] {
        let project = Project::with_config(&format!("{RENDER}timeout = '2s'\non_unknown = '{on_unknown}'"));
        let daemon = Daemon::start(&project);
        let (run, path) = (daemon.submit("main", render()), callback(&project));
        wait_until(|| project.relane("pending --unknown --json").lines().len() == 1);

        daemon.post(&path, json!({"output": "late"})).ok();
        daemon.post(&path, json!({"output": "late"})).ok();

        let result = result(&daemon, &run);
        assert!(result["outcome"] == outcome && result.to_string().contains(r#""late""#), "{result}");
        assert!(project.relane("pending --unknown --json").lines().is_empty());
        project.relane("verify").exits(0);
    }
}

#[test]
fn a_person_can_complete_a_deferred_call_without_a_daemon_and_no_other_call() {
    let project = Project::with_config(RENDER);
    let ran = project.run(json!([{"tool": "render"}, {"tool": "clock.now"}])).exits(3).says("complete");
    let [call, other] = [0, 1].map(|index| text(&ran.each("call")[index]));
    project.relane(&format!("complete {other} --output x")).exits(2).says("already ended");
    project.relane(&format!("resolve {call} --as succeeded")).exits(2).says("it is deferred");
    project.relane(&format!("complete {call}")).exits(2);

    project.relane(&format!("complete {call} --output film")).exits(0);
    project.relane(&format!("complete {call} --output film")).exits(0);
    project.relane(&format!("complete {call} --error film")).exits(2).says("another result");

    let shown = project.relane("show main --json");
    assert_eq!((&shown.json()["status"], &shown.each("text")[0]), (&json!("completed"), &json!("film")));
}

#[test]
fn a_backup_does_not_accept_its_originals_callbacks() {
    let project = Project::with_config(RENDER);
    project.run(render()).exits(3);
    project.relane("backup copy").exits(0);
    let daemon = Daemon::start_with(&project, |command| _ = command.env("RELANE_STORE", "copy"));
    daemon.post(&callback(&project), json!({"output": "x"})).refused(404, "not_found");
}

#[test]
fn a_failed_handover_is_an_error_and_a_cancel_leaves_an_unknown() {
    let project = Project::with_config(&format!("{RENDER}\n[tools.t]\ncommand = ['false']\ndeferred = true"));
    assert_eq!(project.call("t", json!({}))["outcome"], "error");
    project.run(render()).exits(3);
    assert_eq!(project.relane("cancel main --json").each("outcome"), json!(["unknown"]));
}
