//! The other commands, beside a daemon.

use super::*;
use crate::project::Ran;

const LOOKS: [&str; 9] = [
    "lanes",
    "show main",
    "show chat",
    "events main",
    "events chat --after 2",
    "pending",
    "usage",
    "usage chat",
    "tools",
];

fn seen(ran: Ran) -> (Option<i32>, String) {
    (ran.code, ran.stdout)
}

#[test]
fn looking_gives_the_same_without_a_daemon_through_its_socket_and_by_url() {
    let project = with_model("");
    project.run(json!([bash("echo hi"), bash("exit 1")])).exits(1);
    project.relane("ask hello --lane chat").exits(0);
    project.start(json!([noting("a")]), "--lane asks").finish().exits(3);
    let commands =
        LOOKS.iter().chain(&["show nowhere"]).flat_map(|look| [look.to_string(), format!("{look} --json")]);
    let alone = Vec::from_iter(commands.map(|command| (seen(project.relane(&command)), command)));
    assert_eq!(
        alone.iter().filter(|((code, out), _)| *code == Some(0) && !out.is_empty()).count(),
        2 * LOOKS.len()
    );

    let daemon = Daemon::start(&project);
    for (expected, command) in alone {
        assert_eq!(seen(project.relane(&command)), expected, "{command}");
        let (code, stdout) = seen(daemon.relane(&command, ""));
        // The commands that it suggests must reach the same daemon.
        let suggested = format!("  relane --url {} ", daemon.url);
        assert_eq!(
            (code, stdout),
            (expected.0, expected.1.replace("  relane ", &suggested)),
            "--url {command}"
        );
    }
}

/// Runs, asks, approves and cancels in a lane, and gives what does not depend on ids or the time.
fn work_in(lane: &str, relane: impl Fn(&str, &str) -> Ran) -> Value {
    let run = |options: &str, call| {
        relane(&format!("run - --json --lane {lane}{options}"), &json!([call]).to_string())
    };
    let failed = run(" --yes", bash("echo out; exit 1")).exits(1);
    let asked = relane(&format!("ask hello --lane {lane}"), "").exits(0);
    let waiting = run(" --id once", bash("echo approved")).exits(3);
    relane(&format!("approve {}", text(&waiting.each("call")[0])), "").exits(0);
    let approved = run(" --id once", bash("echo approved")).exits(0).says("submitted before");
    assert!(!waiting.stderr.contains("submitted before"));
    run(" --id once", bash("echo other")).exits(2);
    run("", bash("echo cancelled")).exits(3);
    let cancelled = relane(&format!("cancel {lane} --json"), "").exits(0);
    relane("resume", "").exits(0).says("nothing to resume");
    json!([failed.each("text"), asked.stdout, approved.each("text"), cancelled.each("outcome")])
}

#[test]
fn working_gives_the_same_without_a_daemon_through_its_socket_and_by_url() {
    let project = with_model("");
    let locally = |arguments: &str, input: &str| Running::of(&mut project.command(arguments), input).finish();
    let alone = work_in("a", locally);
    assert_eq!(alone[1], "I received: hello\n");
    let daemon = Daemon::start(&project);
    assert_eq!(work_in("b", locally), alone);
    assert_eq!(work_in("c", |arguments, input| daemon.relane(arguments, input)), alone);
}

#[test]
fn a_second_daemon_is_refused_and_the_first_goes_on() {
    let project = Project::new();
    let mut daemon = Daemon::start(&project);
    let first = format!("already served, by process {}", daemon.process.child().id());
    project.relane("serve --listen 127.0.0.1:0").exits(2).says(&first);
    assert_eq!(daemon.run("main", instant())["status"], "completed");
    let taken = daemon.url.replace("http://", "serve --store other --listen ");
    project.relane(&taken).exits(2).says("cannot listen");
}

#[test]
fn a_daemon_takes_over_from_a_run_without_cutting_its_call_short() {
    let project = Project::new();
    let parent = bash("echo $PPID > parent");
    let running = project.start(json!({"mode": "sequential", "calls": [gated("a"), parent]}), "--yes");
    wait_until(|| project.noted("a") == 1);
    let mut daemon = std::thread::scope(|threads| {
        let starting = threads.spawn(|| Daemon::start(&project));
        wait_until(|| project.read("daemon-1.log").contains("waiting for the process"));
        project.write("a", "");
        starting.join().unwrap()
    });
    assert_eq!(running.finish().exits(0).each("outcome"), json!(["ok", "ok"]));
    assert_eq!(project.read("parent").trim(), daemon.process.child().id().to_string());
    assert_eq!(project.noted("a"), 1);
}

#[test]
fn a_command_with_other_settings_is_refused_and_changed_ones_are_pointed_out() {
    let project = Project::with_config("concurrency = 2");
    let _daemon = Daemon::start(&project);
    project.write("other.toml", "");
    project.start(instant(), "--config other.toml").finish().exits(2).says("other.toml");
    project.write("relane.toml", "concurrency = 3");
    project.run(instant()).exits(0).says("has changed since the daemon started");
}
