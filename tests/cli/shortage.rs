//! Too few descriptors or processes.

use serde_json::{Value, json};

use crate::project::*;

/// It pays once the file "go" exists, and its probe believes the ledger.
const PAY: &str = r#"
    [tools.pay]
    command = ["sh", "-c", "echo started >> ledger; sh gate go; echo $RELANE_IDEMPOTENCY_KEY >> paid"]
    probe = ["sh", "-c", "grep -qs $RELANE_IDEMPOTENCY_KEY paid && h=true || h=false; echo {\\\"happened\\\":$h}"]"#;

fn payments(count: usize) -> String {
    Value::from_iter((0..count).map(|order| json!({"tool": "pay", "args": {"order": order}}))).to_string()
}

fn pays_once_after_a_kill(
    project: &Project,
    mut run: std::process::Command,
    mut resume: std::process::Command,
) {
    let running = Running::of(&mut run, &payments(32));
    wait_until(|| project.noted("started") == 32);
    running.kill();
    let resuming = Running::of(&mut resume, "");
    wait_until(|| project.noted("started") > 32);
    // Every survivor must be dead before it could pay.
    wait_until(|| project.relane("events main").stdout.matches("probe_started").count() >= 32);
    project.write("go", "");

    let ran = resuming.finish().exits(0);
    assert_eq!(ran.each("attempts"), json!(vec![2; 32]));
    assert_eq!(project.read("paid").lines().count(), 32);
}

#[test]
fn a_resume_with_few_descriptors_ends_every_survivor_and_pays_once() {
    let project = Project::with_config(PAY);
    let resume = project.command_under("prlimit --nofile=48", "resume --json");
    pays_once_after_a_kill(&project, project.command("run - --yes"), resume);
}

#[test]
#[ignore = "needs root"]
fn a_user_who_cannot_read_other_users_environments_still_gets_replays() {
    let project = Project::with_config(PAY);
    project.give_to_nobody();
    pays_once_after_a_kill(
        &project,
        project.command_as_nobody("run - --yes"),
        project.command_as_nobody("resume --json"),
    );
}

#[test]
fn calls_wait_for_descriptors_and_that_is_no_part_of_their_timeout() {
    let project = Project::with_config("[tools.nap]\ncommand = ['sleep', '1']\ntimeout = '4s'");
    let calls = (0..32).flat_map(|n| {
        [json!({"tool": "nap"}), json!({"tool": "write", "args": {"path": format!("f{n}"), "content": ""}})]
            .into_iter()
            .take(if n == 0 { 2 } else { 1 })
    });
    let mut command = project.command_under("prlimit --nofile=32", "run - --yes --json");
    Running::of(&mut command, &Value::from_iter(calls).to_string()).finish().exits(0);
}

#[test]
fn a_call_that_is_cancelled_while_it_waits_is_not_unknown() {
    let project = Project::new();
    let calls = Value::from_iter((0..32).map(|n| bash(&format!("echo started >> ledger; sh gate {n}"))));
    let running = Running::of(
        &mut project.command_under("prlimit --nofile=48", "run - --yes --json"),
        &calls.to_string(),
    );
    wait_until(|| project.noted("started") > 0);
    project.relane("cancel main").exits(0);

    let texts = running.finish().each("text").to_string();
    let unstarted = texts.matches("It was not started, since relane is short of resources").count();
    assert!(unstarted > 0 && unstarted + project.noted("started") <= 32, "{texts}");
}

#[test]
#[ignore = "needs root"]
fn calls_wait_for_processes() {
    let project = Project::with_config("[tools.nap]\ncommand = ['sleep', '0.2']");
    project.give_to_nobody();
    // The limit is on all of a user's threads, so this user is the test's own.
    let user = 40_000 + std::process::id() % 20_000;
    std::os::unix::fs::chown(project.path(""), Some(user), Some(user)).unwrap();
    let mut command = project.command_as_nobody("run - --yes --json");
    put_under(
        &format!("prlimit --nproc=24 setpriv --reuid={user} --regid={user} --clear-groups"),
        &mut command,
    );
    let calls = json!(vec![json!({"tool": "nap"}); 32]);
    Running::of(command.env("TOKIO_WORKER_THREADS", "2"), &calls.to_string()).finish().exits(0);
}

#[test]
fn a_memo_that_cannot_be_read_is_not_reported_as_missing() {
    let project = Project::with_config(
        "[tools.t]\ncommand = ['sh', '-c', 'relane memo set m v; relane memo get m > /dev/full; echo $?']",
    );
    assert_eq!(project.call("t", json!({}))["text"], "5\n");
}
