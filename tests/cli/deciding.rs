use serde_json::json;

use crate::project::*;

fn waiting_call(project: &Project, index: usize) -> String {
    project.relane("pending --json").exits(0).lines()[index]["call"].as_str().unwrap().into()
}

#[test]
fn a_decision_is_stored_and_resume_acts_on_it() {
    let project = Project::with_config(
        "[tools.append]\ncommand = ['sh', '-c', 'echo allowed >> ledger']\ndestructive = false",
    );
    let batch = json!([{"tool": "append"}, bash("echo first >> ledger"), bash("echo second >> ledger")]);
    let waiting = project.start(batch, "").finish().exits(3).says("relane approve");
    assert_eq!(
        (&waiting.json()["status"], waiting.each("outcome")),
        (&json!("waiting"), json!(["ok", null, null]))
    );
    let pending = project.relane("pending --json").lines().remove(0);
    let shown = ["lane", "tool", "needs", "args"].map(|field| pending[field].clone());
    assert_eq!(
        shown,
        [json!("main"), json!("bash"), json!("approval"), json!({"command": "echo first >> ledger"})]
    );

    let (first, second) = (waiting_call(&project, 0), waiting_call(&project, 1));
    project.relane(&format!("deny {second} --reason no")).exits(0);
    project.relane(&format!("approve {second}")).exits(2).says("already denied by ops");
    project.relane(&format!("deny {second}")).exits(0);
    project.relane(&format!("approve {first} --by oncall")).exits(0).says("relane resume main");
    assert_eq!(project.read("ledger"), "allowed\n");

    let resumed = project.relane("resume main --json").exits(1);
    assert_eq!(
        (resumed.each("outcome"), project.read("ledger")),
        (json!(["ok", "ok", "not_run"]), "allowed\nfirst\n".into())
    );
    assert_eq!(resumed.each("decisions")[1][0]["by"], "oncall");
}

#[test]
fn a_held_call_waits_until_a_person_resolves_it() {
    let project = Project::with_config("[tools.bash]\non_unknown = 'hold'");
    project.run(json!({"mode": "sequential", "calls": [bash("echo pay >> ledger; kill -9 $PPID"), bash("echo next >> ledger")]}));
    assert_eq!(project.relane("resume --json").exits(3).says("relane resolve").json()["status"], "waiting");
    assert_eq!(project.relane("pending --json").json()["needs"], "resolution");
    assert_eq!(project.start(json!([{"tool": "list"}]), "").finish().exits(3).json()["status"], "queued");

    project
        .relane(&format!("resolve {} --as succeeded --output receipt", waiting_call(&project, 0)))
        .exits(0);
    let runs = project.relane("resume --json").exits(0).lines();
    assert_eq!(
        (&runs[0]["results"][0]["text"], &runs[1]["status"]),
        (&json!("receipt"), &json!("completed"))
    );
    assert_eq!(project.read("ledger"), "pay\nnext\n");
}

#[test]
fn yes_does_not_approve_the_repeat_of_an_unknown_call() {
    let project = Project::with_config("approval = 'never'");
    let charge = json!([bash("echo pay >> ledger; [ -e calm ] || kill -9 $PPID")]);
    project.run(charge.clone());
    project.write("calm", "");
    let unknown = project.relane("resume --json").exits(4).each("call")[0].take();

    assert_eq!(
        project.run(charge.clone()).exits(3).says("may already have taken effect").each("repeats")[0],
        unknown
    );
    assert_eq!(project.relane("cancel main --json").exits(0).json()["status"], "cancelled");
    assert_eq!((project.noted("pay"), project.relane("pending --json").stdout), (1, String::new()));

    project.relane(&format!("resolve {} --as retry", unknown.as_str().unwrap())).exits(2);
    project.relane(&format!("resolve {} --as failed", unknown.as_str().unwrap())).exits(0);
    project.run(charge).exits(0);
}

#[test]
fn cancelling_a_crashed_run_ends_its_processes_and_replays_nothing() {
    let project = Project::with_config(
        "[tools.slow]\ncommand = ['sh', '-c', 'echo $$ > pid; echo up; sh gate never']\nreplay = 'safe'",
    );
    let running = project.start(json!([{"tool": "slow"}]), "--yes");
    project.wait_for_results(|results| results[0]["text"] == "up\n");
    running.kill();

    let cancelled = project.relane("cancel main --json").exits(0);
    assert_eq!((cancelled.each("outcome"), cancelled.each("attempts")), (json!(["unknown"]), json!([1])));
    assert!(!project.is_alive("pid"));
    project.relane("cancel main").exits(0).says("no unfinished run");
}

#[test]
fn a_capability_mode_hides_and_refuses_tools() {
    let project = Project::with_config("capability = 'plan'");
    let names =
        |arguments| Vec::from_iter(project.relane(arguments).lines().iter().map(|tool| tool["name"].clone()));
    assert_eq!(
        names("tools --json"),
        ["clock.now", "edit", "list", "lua", "read", "search", "sleep", "write"]
    );
    assert_eq!(
        names("tools --json --capability read-only"),
        ["clock.now", "list", "lua", "read", "search", "sleep"]
    );
    let batch = json!([bash("true"), {"tool": "write", "args": {"path": "a", "content": ""}}]);
    assert_eq!(project.run(batch.clone()).each("reason"), json!(["forbidden", null]));
    assert_eq!(
        project.start(batch, "--yes --capability read-only").finish().each("reason"),
        json!(["forbidden", "forbidden"])
    );
}

#[test]
fn a_longer_timeout_does_not_make_a_repeat_a_new_command() {
    let project = Project::new();
    let pay = |timeout: f64| project.call("bash", json!({"command": "sh gate never", "timeout": timeout}));
    let first = pay(0.1);
    assert_eq!((&first["outcome"], &pay(0.2)["repeats"]), (&json!("unknown"), &first["call"]));
}

#[test]
fn a_resolution_that_names_its_attempt_never_settles_a_later_one() {
    let project = Project::with_config("[tools.bash]\non_unknown = 'hold'");
    project.run(json!([bash("echo pay >> ledger; kill -9 $$")])).exits(3).says("--attempt 1 --as VERDICT");
    let call = waiting_call(&project, 0);
    let resolve = |rest: &str| project.relane(&format!("resolve {call} --as {rest}"));
    assert!(project.relane("pending").stdout.contains("--as retry --attempt 1"));

    resolve("retry --attempt 1").exits(0);
    project.relane("resume").exits(3).says("--attempt 2");
    assert_eq!(project.relane("pending --json").json()["attempt"], 2);
    for stale in ["retry --attempt 1", "failed --attempt 1", "succeeded --attempt 3"] {
        resolve(stale).exits(2).says("the call is at attempt 2");
    }
    project.relane("resume").exits(3);
    assert_eq!(project.noted("pay"), 2);

    project.relane("cancel main").exits(0).says("--attempt 2 --as VERDICT");
    resolve("failed --attempt 1").exits(2);
    assert_eq!(project.relane("pending --unknown --json").json()["attempt"], 2);
    resolve("failed --attempt 2").exits(0);
    resolve("failed --attempt 2").exits(0);
    resolve("failed --attempt 1").exits(2);
    project.relane("verify").exits(0);
}

#[test]
fn cancel_all_leaves_no_queued_run_to_start() {
    let project = Project::new();
    project.start(json!([bash("echo first >> ledger")]), "").finish().exits(3);
    for _ in 0..2 {
        project.run(json!([bash("echo queued >> ledger")])).exits(3);
    }
    let cancelled = project.relane("cancel main --all --json").exits(0).lines();
    assert_eq!(Vec::from_iter(cancelled.iter().map(|run| &run["status"])), ["cancelled"; 3]);
    project.relane("resume").exits(0).says("nothing to resume");
    project.relane("cancel main --all").exits(0).says("no unfinished run");
    assert_eq!(project.read("ledger"), "");
}
