//! Several commands on one store.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::project::*;

#[test]
fn commands_give_the_same_output_through_an_owner_even_on_a_long_path() {
    let project = Project::new();
    let store = format!("--store {}", ["a-long-folder-name"; 10].join("/"));
    project.start(json!([bash("echo waits")]), &store).finish().exits(3);
    let look = || {
        ["show main", "events main --json", "pending"]
            .map(|look| project.relane(&format!("{look} {store}")).exits(0).stdout)
    };
    let alone = look();

    let owner = project.start(json!([bash("touch up; sh gate go")]), &format!("--yes --lane other {store}"));
    wait_until(|| project.path("up").exists());
    assert_eq!(look(), alone);
    let socket = project.path(&store["--store ".len()..]).join("socket");
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(
        project
            .start(json!([bash("echo guest")]), &format!("--yes --lane guest {store}"))
            .finish()
            .exits(0)
            .each("text"),
        json!(["guest\n"])
    );

    let cancelled = project.relane(&format!("cancel other --json {store}")).exits(0);
    assert_eq!(owner.finish().exits(4).stdout, cancelled.stdout);
    assert!(!socket.exists());
}

#[test]
fn a_running_batch_acts_on_an_approval_from_another_process() {
    let project = Project::with_config("[tools.slow]\ncommand = ['sh', 'gate', 'go']\ndestructive = false");
    let owner = project.start(json!([{"tool": "slow"}, bash("touch go")]), "");
    project.wait_for_results(|results| results[1]["needs"] == "approval");
    project
        .relane(&format!("approve {}", project.relane("pending --json").json()["call"].as_str().unwrap()))
        .exits(0);
    assert_eq!(owner.finish().exits(0).each("outcome"), json!(["ok", "ok"]));
}

#[test]
fn an_owner_that_is_done_serves_on_and_hands_the_store_over_when_it_must_go() {
    let project = Project::new();
    let mut owner = project.start(json!([bash("touch up; sh gate guest-up")]), "--yes");
    wait_until(|| project.path("up").exists());
    let calls = [bash("echo $PPID; touch guest-up; sh gate go"), bash("echo $PPID")];
    let mut guest = project.start(json!({"mode": "sequential", "calls": calls}), "--yes --lane guest");
    let mut said = BufReader::new(owner.child().stderr.take().unwrap()).lines();
    assert!(said.next().unwrap().unwrap().starts_with("Waiting for other runs"));
    project.start(json!([{"tool": "list"}]), "--lane third").finish().exits(0);
    owner.signal(Signal::TERM);
    assert!(said.next().unwrap().unwrap().starts_with("Stopping"));
    project.write("go", "");

    let parents = [owner.child().id(), guest.child().id()].map(|pid| format!("{pid}\n"));
    assert_eq!(guest.finish().exits(0).each("text"), json!(parents));
    owner.finish().exits(143);
}

#[test]
fn a_guest_recovers_its_own_run_when_the_owner_is_killed() {
    let project = Project::new();
    let owner = project.start(json!([bash("touch up; sh gate never")]), "--yes");
    wait_until(|| project.path("up").exists());
    let guest = project.start(json!([bash("echo pay >> ledger; sh gate never")]), "--yes --lane guest");
    wait_until(|| project.noted("pay") == 1);
    owner.kill();
    assert_eq!((guest.finish().exits(4).each("reason"), project.noted("pay")), (json!(["crash"]), 1));
}

#[test]
fn a_run_with_other_settings_waits_for_the_store() {
    let project = Project::new();
    project.write("other.toml", "[tools.mine]\ncommand = ['echo', 'mine']");
    let _owner = project.start(json!([bash("touch up; sh gate go")]), "--yes");
    wait_until(|| project.path("up").exists());
    let mut guest = project.start(json!([{"tool": "mine"}]), "--yes --lane guest --config other.toml");
    let said = BufReader::new(guest.child().stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(said.contains("other settings"), "{said}");
    project.write("go", "");
    assert_eq!(guest.finish().exits(0).each("text"), json!(["mine\n"]));
}

#[test]
fn a_follower_sees_every_event_across_owners_and_never_runs_a_tool_itself() {
    let project = Project::new();
    let mut follower = Running::of(&mut project.command("events main --follow --after 1 --json"), "");
    let mut printed = BufReader::new(follower.child().stdout.take().unwrap()).lines();
    let mut seen = Vec::<Value>::new();
    for _ in 0..3 {
        let mut running = project.start(json!([bash("echo $PPID")]), "--yes");
        let pid = running.child().id();
        assert_eq!(running.finish().exits(0).each("text"), json!([format!("{pid}\n")]));
        let stored = project.relane("events main --after 1 --json").lines();
        seen.extend(
            printed
                .by_ref()
                .take(stored.len() - seen.len())
                .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()),
        );
        assert_eq!(seen, stored);
        wait_until(|| project.path(".relane/socket").exists());
    }
}

#[test]
fn runs_that_race_for_a_new_store_each_run_once() {
    let project = Project::new();
    let racers: Vec<_> = (0..8)
        .map(|n| {
            project.start(json!([bash(&format!("echo {n} >> ledger"))]), &format!("--yes --lane l{}", n % 3))
        })
        .collect();
    racers.into_iter().for_each(|racer| drop(racer.finish().exits(0)));
    assert!((0..8).all(|n| project.noted(&n.to_string()) == 1));
}

#[test]
fn a_guest_is_told_that_its_tools_get_another_environment() {
    let project = Project::new();
    let _owner = project.start(json!([bash("touch up; sh gate never")]), "--yes");
    wait_until(|| project.path("up").exists());
    let mut guest = project.command("run - --lane guest");
    Running::of(guest.env("STAGE", "test"), r#"[{"tool": "list"}]"#)
        .finish()
        .exits(0)
        .says("differs in STAGE.");
}

#[test]
fn a_file_that_is_in_the_sockets_place_is_left_alone() {
    let project = Project::new();
    project.write(".relane/socket", "mine");
    project.run(json!([{"tool": "list"}])).exits(5).says("socket");
    assert_eq!(project.read(".relane/socket"), "mine");
}

#[test]
fn a_retry_is_not_sent_again_when_its_owner_goes_without_an_answer() {
    let project = Project::with_config("[tools.bash]\non_unknown = 'hold'");
    project.run(json!([bash("kill -9 $PPID")]));
    let call = project.relane("resume --json").exits(3).each("call")[0].take();
    let resolve = |verdict: &str| {
        let socket = project.path(".relane/socket");
        let _ = std::fs::remove_file(&socket);
        let dying_owner = UnixListener::bind(socket).unwrap();
        let arguments = format!("resolve {} --as {verdict}", call.as_str().unwrap());
        let running = Running::of(&mut project.command(&arguments), "");
        let (mut connection, _) = dying_owner.accept().unwrap();
        let greeting = rmp_serde::to_vec(concat!("relane ", env!("CARGO_PKG_VERSION"))).unwrap();
        connection.write_all(&[&(greeting.len() as u32).to_be_bytes()[..], &greeting].concat()).unwrap();
        connection.read_exact(&mut [0]).unwrap();
        drop((dying_owner, connection));
        running.finish()
    };
    resolve("retry").exits(5).says("may have been stored");
    assert_eq!(project.relane("pending --json").json()["call"], call);
    resolve("failed").exits(0);
    assert_eq!(project.relane("pending --json").stdout, "");
}
