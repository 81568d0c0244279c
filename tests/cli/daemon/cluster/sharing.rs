//! Nodes that are all well.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};

use serde_json::json;

use super::Site;
use super::database::PASSWORD;
use crate::daemon::{each, gated, instant, noting};
use crate::project::{Running, bash, wait_until};

#[test]
#[ignore = "needs PostgreSQL"]
fn any_node_serves_any_lane_and_work_spreads() {
    let site = Site::new("");
    let nodes = ["a", "b", "c"].map(|name| site.node(name));
    let (mut workers, mut lanes) = (BTreeSet::new(), 0..);
    wait_until(|| {
        let run = nodes[0].submit(&lanes.next().unwrap().to_string(), json!([bash("printf $NODE")]));
        workers.insert(nodes[1].settled(&run)["results"][0]["text"].to_string());
        workers.len() == 3
    });

    for (index, node) in nodes.iter().enumerate() {
        let (next, note) = (&nodes[(index + 1) % 3], format!("approved {index}"));
        let (run, call) = node.await_approval("asks", noting(&note));
        assert_eq!(next.get("/v1/lanes/asks").ok()["status"], "waiting");
        let seen = next.events("asks").len();
        let mut stream = node.stream(&format!("/v1/lanes/asks/events?after={seen}"));
        next.post(&format!("/v1/calls/{call}/approve"), "{}").ok();
        assert_eq!(stream.next().unwrap().id, Some(seen as u64 + 1));
        assert!(stream.any(|frame| frame.data["type"] == "run_ended"));
        assert_eq!((&node.settled(&run)["status"], site.project.noted(&note)), (&json!("completed"), 1));

        let run = node.submit("asks", json!([gated(&format!("never-{index}"))]));
        site.await_note(&format!("never-{index}"));
        next.post("/v1/lanes/asks/cancel", "").ok();
        assert_eq!(node.settled(&run)["status"], "cancelled");
    }

    let post = |node: usize, batch| nodes[node].post_once("key", "/v1/lanes/keyed/batches", &batch).unwrap();
    assert_eq!(BTreeSet::from([0, 1, 2].map(|node| post(node, instant()).run())).len(), 1);
    [0, 1, 2].into_iter().for_each(|node| drop(post(node, json!([noting("x")])).refused(409, "key_reused")));
    site.verify();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn commands_work_with_and_without_a_daemon_and_print_no_password() {
    let site = Site::new(
        "[tools.stepper]\ncommand = ['relane', 'step', 'one', '--', 'sh', '-c', 'printf \"at $NODE\"']",
    );
    let step = json!([{"tool": "stepper"}]).to_string();
    assert_eq!(site.relane("run - --yes --json", &step).exits(0).each("text"), json!(["at "]));
    let waiting = site.relane("run - --json --lane later", &step).exits(3).json();
    site.relane(&format!("approve {}", waiting["results"][0]["call"].as_str().unwrap()), "").exits(0);

    let node = site.node("a");
    let resumed = super::eventually_settled(
        &node,
        &format!("/v1/lanes/later/runs/{}", waiting["run"].as_str().unwrap()),
    );
    assert_eq!(each(&resumed["results"], "text"), json!(["at a"]));
    assert_eq!(site.relane("run - --yes --json", &step).exits(0).each("text"), json!(["at a"]));
    assert_eq!(site.relane("ask hello --json", "").exits(0).json()["answer"], "I received: hello");
    for command in [
        "lanes",
        "show main",
        "events main",
        "replay main",
        "usage",
        "tools",
        "fork main --at 1 --to f",
        "prune --older-than 0s",
        "resume --dry-run",
    ] {
        assert!(
            !site.relane(command, "").exits(0).stdout.is_empty() || command.starts_with("resume"),
            "{command}"
        );
    }
    site.relane("compact", "").exits(2).says("VACUUM");
    site.verify();

    let url = &site.database.url;
    site.relane("run - --lane hint", &step).exits(3);
    let printed = [
        site.project.relane(&format!("--store {url} pending")).exits(0),
        site.project
            .relane(&format!("--store {} lanes", url.replace("relane:", "stranger:")))
            .exits(5)
            .says("password authentication failed"),
        site.project
            .relane(&format!("--store {} lanes", url.replace("relane:", "relane:1/")))
            .exits(2)
            .says("escaped"),
    ];
    assert!(printed[0].stdout.contains("--store postgres://relane@127.0.0.1"), "{printed:?}");
    assert!(!format!("{printed:?} {}", std::fs::read_to_string(&node.log).unwrap()).contains(PASSWORD));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn credits_are_exact_across_nodes() {
    let site = Site::new("");
    let nodes = ["a", "b", "c"].map(|name| site.node(name));
    std::thread::scope(|threads| {
        for (index, node) in nodes.iter().enumerate() {
            threads.spawn(move || {
                for lot in ["shared".into(), index.to_string()] {
                    node.post("/v1/accounts/default/credits", json!({"id": lot, "credits": 100})).ok();
                }
                (0..40).for_each(|run| {
                    assert_eq!(node.ask(&format!("{index}-{}", run % 8), "hello")["status"], "completed")
                });
            });
        }
    });
    for node in &nodes {
        let account = node.get("/v1/usage").ok()["accounts"][0].take();
        assert_eq!((&account["credits"], &account["balance"]), (&json!(120), &json!(280)));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_command_that_began_with_a_daemon_waits_for_another() {
    let site = Site::new("");
    let mut node = site.node("a");
    let batch = json!({"mode": "sequential", "calls": [gated("a"), bash("printf \"at $NODE\"")]});
    let mut command = site.project.command("run - --yes --json");
    let mut running = Running::of(command.env("RELANE_STORE", &site.database.url), &batch.to_string());
    site.await_note("a");
    node.process.signal(rustix::process::Signal::TERM);
    wait_until(|| node.get("/healthz").status == 503);
    site.project.write("a", "");
    node.process.finish().exits(0);

    let mut said = BufReader::new(running.child().stderr.as_mut().unwrap()).lines();
    assert!(said.any(|line| line.unwrap().contains("no daemon serves it")));
    let _node = site.node("b");
    assert_eq!(running.finish().exits(0).each("text")[1], "at b");
}
