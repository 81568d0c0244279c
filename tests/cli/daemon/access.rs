//! Tokens, roles and accounts.

use std::os::unix::fs::PermissionsExt;

use super::*;

const TOKENS: &str = r#"
    [tokens.ann]
    token_env = "ANN"
    account = "acme"
    role = "owner"
    [tokens.vic]
    token_file = "vic.txt"
    account = "acme"
    role = "viewer"
    [tokens.bob]
    token_env = "BOB"
    account = "acme2"
    role = "owner"
    [tokens.dee]
    token_env = "DEE"
    role = "owner""#;

fn start() -> (Project, Daemon) {
    let project = with_model(TOKENS);
    project.write("vic.txt", "hush-vic\n");
    let tokens = [("ANN", "hush-ann"), ("BOB", "hush-bob"), ("DEE", "hush-dee"), ("RELANE_TOKEN", "hush-op")];
    let daemon = Daemon::start_with(&project, |command| _ = command.envs(tokens).env("PLAIN", "visible"));
    (project, daemon)
}

/// Each route of the daemon's own document, aimed at the lane `main` and at this run and call.
fn routes(daemon: &Daemon, run: &str, call: &str) -> Vec<(bool, String)> {
    let document = daemon.get("/openapi.json").ok();
    let aimed = |path: &String| {
        let path =
            path.replace("/v1/lanes/{lane}/runs/{run}", run).replace("{call}", call).replace("{job}", call);
        path.replace("{lane}", "main").replace("{account}", "acme")
    };
    let paths = document["paths"].as_object().unwrap().iter();
    // A callback's URL is its own secret, so it takes no token.
    let paths = paths.filter(|(path, _)| *path != "/v1/callbacks/{token}");
    let routes = Vec::from_iter(paths.map(|(path, methods)| (methods.get("post").is_some(), aimed(path))));
    assert!(routes.len() > 20);
    routes
}

fn try_route(client: &Client, (is_post, path): &(bool, String)) -> harness::Answer {
    match path.rsplit('/').next().unwrap() {
        "events" => client.get(&format!("{path}?follow=false")),
        _ if !is_post => client.get(path),
        "batches" => client.post(path, instant()),
        "messages" => client.post(path, json!({"text": "hi"})),
        "resolve" => client.post(path, json!({"as": "failed"})),
        "complete" => client.post(path, json!({"output": "done"})),
        "free-key" => client.post(path, json!({"reason": "twice"})),
        "credits" => client.post(path, json!({"id": "lot", "credits": 1})),
        _ => client.post(path, ""),
    }
}

#[test]
fn only_the_health_check_is_open_and_the_store_is_private() {
    let project = Project::new();
    project.write(".relane/made-by-hand", "");
    let daemon = Daemon::start(&project);
    let (run, call) = daemon.await_approval("main", noting("a"));
    let closed = routes(&daemon, &run, &call).into_iter().filter(|(_, path)| path != "/healthz");
    for route in closed.chain([(false, "/v1/cli".into())]) {
        for token in ["", &daemon.token[1..]] {
            let refusal = try_route(&daemon.with_token(token), &route).refused(401, "unauthorized");
            assert_eq!(refusal.headers["www-authenticate"], "Bearer");
        }
    }
    daemon.with_token("").get("/healthz").ok();
    daemon.with_token("wrong").relane("lanes", "").exits(2).says("does not accept the token");
    let mode = |name| project.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([".relane", ".relane/token"].map(mode), [0o700, 0o600]);
    let token = daemon.token.clone();
    daemon.kill();
    assert_eq!(Daemon::start(&project).token, token);
}

#[test]
fn a_viewer_sees_its_account_and_changes_nothing() {
    let (_project, daemon) = start();
    let (ann, vic) = (daemon.with_token("hush-ann"), daemon.with_token("hush-vic"));
    let (run, call) = ann.await_approval("main", noting("a"));
    let before = ann.events("main");
    for route in routes(&daemon, &run, &call) {
        let answer = try_route(&vic, &route);
        if route.0 || route.1 == "/metrics" {
            answer.refused(403, "forbidden");
        } else {
            assert_eq!(answer.body, try_route(&ann, &route).body, "{route:?}");
        }
    }
    for command in
        ["run -", "ask hi", "resume", "cancel main", "stop main", "release main", &format!("approve {call}")]
    {
        vic.relane(command, &instant().to_string()).exits(2).says("may only look");
    }
    assert_eq!(vic.relane("pending --json", "").json()["call"], call);
    assert_eq!(ann.events("main"), before);
}

#[test]
fn an_account_sees_only_its_own_lanes() {
    let (project, daemon) = start();
    let [ann, bob, dee] = ["hush-ann", "hush-bob", "hush-dee"].map(|token| daemon.with_token(token));
    ann.ask("main", "hello");
    let (run, call) = ann.await_approval("main", noting("a"));
    let routes = routes(&daemon, &run, &call).into_iter();
    let on_hers = routes.filter(|(_, path)| path.contains("/main") || path.contains(&call));
    for route in
        on_hers.filter(|(_, path)| !path.ends_with("main/batches") && !path.ends_with("main/messages"))
    {
        for other in [&bob, &dee] {
            try_route(other, &route).refused(404, "not_found");
        }
    }
    dee.get("/v1/lanes/@acme%2Fmain").refused(403, "forbidden");
    dee.relane("show @acme/main", "").exits(2);
    for other in [&bob, &dee] {
        other.relane(&format!("approve {call}"), "").exits(2).says("there is no call");
        assert_eq!(other.relane("pending --json", "").exits(0).stdout, "");
        assert_eq!(other.relane("usage --json", "").json()["credits"], 0);
        // These sort on both sides of the named accounts' lanes.
        for lane in ["1", "main", "z"] {
            other.run(lane, instant());
        }
        assert_eq!(each(&other.paged("/v1/lanes", "lanes"), "lane"), json!(["1", "main", "z"]));
        assert_eq!(each(&json!(other.relane("lanes --json", "").lines()), "lane"), json!(["1", "main", "z"]));
    }
    assert_eq!(daemon.paged("/v1/lanes", "lanes").as_array().unwrap().len(), 7);
    assert_eq!(project.relane("pending --json").json()["lane"], "@acme/main");
}

#[test]
fn only_the_operator_works_on_the_whole_store() {
    let (project, daemon) = start();
    let backup = format!("backup {}", project.path("copy").display());
    for command in ["credit default 5", "prune --older-than 1d", "compact", &backup] {
        daemon.with_token("hush-dee").relane(command, "").exits(2).says("only the operator");
        daemon.relane(command, "").exits(0);
    }
}

#[test]
fn a_decision_records_its_tokens_name_whatever_is_claimed() {
    let (_project, daemon) = start();
    let ann = daemon.with_token("hush-ann");
    let [(first, by_http), (second, by_url)] = ["a", "b"].map(|lane| ann.await_approval(lane, noting(lane)));
    ann.post(&format!("/v1/calls/{by_http}/approve"), "").ok();
    ann.relane(&format!("deny {by_url} --by somebody-else"), "").exits(0);
    for run in [first, second] {
        assert_eq!(each(&ann.settled(&run)["results"][0]["decisions"], "by"), json!(["ann"]));
    }
}

#[test]
fn tokens_reach_neither_programs_nor_file_tools_nor_the_log() {
    let read = |path| json!({"tool": "read", "args": {"path": path}});
    let (_project, daemon) = start();
    let search = json!({"tool": "search", "args": {"pattern": "hush"}});
    let results = daemon.run("main", json!([bash("env"), read("vic.txt"), search]))["results"].take();
    assert_eq!(each(&results, "outcome"), json!(["ok", "error", "ok"]));
    let seen = each(&results, "text").to_string() + &std::fs::read_to_string(&daemon.log).unwrap();
    assert!(seen.contains("PLAIN=visible") && !seen.contains("hush-"), "{seen}");

    let project = Project::new();
    let refused = Daemon::start(&project).run("main", json!([read(".relane/token")]));
    assert_eq!(refused["results"][0]["outcome"], "error");
}

#[test]
fn a_token_that_is_missing_or_shared_stops_the_start() {
    let project = Project::with_config("[tokens.ci]\ntoken_env = \"CI_SECRET\"\nrole = \"viewer\"");
    let serve = || project.command("serve --listen 127.0.0.1:0");
    Running::of(serve().env_remove("CI_SECRET"), "").finish().exits(2).says("[tokens.ci]");
    let same = [("CI_SECRET", "same"), ("RELANE_TOKEN", "same")];
    Running::of(serve().envs(same), "").finish().exits(2).says("the operator's token");
}
