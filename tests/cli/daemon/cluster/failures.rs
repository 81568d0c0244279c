//! One thing going wrong at a time.

use rustix::process::Signal;
use serde_json::json;

use super::{Site, eventually_settled};
use crate::daemon::{each, gated, instant};
use crate::project::{bash, wait_until};

const TOOLS: &str = r#"
    lease = "3s"
    [tools.charge]
    command = ["sh", "-c", "echo charge >> ledger; sh gate charge"]
    probe = ["echo", '{"happened": false}']
    [tools.fetch]
    command = ["sh", "-c", "echo $$ > $NODE.pid; echo fetch on $NODE >> ledger; sh gate fetch"]
    replay = "safe""#;

#[test]
#[ignore = "needs PostgreSQL"]
fn a_frozen_nodes_calls_are_recovered_without_trusting_a_probe_and_it_spares_their_replays() {
    let site = Site::new(TOOLS);
    let mut frozen = site.node("a");
    let run = frozen.submit("main", json!([{"tool": "charge"}, {"tool": "fetch"}]));
    ["charge", "fetch on a"].into_iter().for_each(|line| site.await_note(line));
    let other = site.node("b");

    frozen.process.signal(Signal::STOP);
    site.await_note("fetch on b");
    frozen.process.signal(Signal::CONT);
    wait_until(|| !frozen.logged("this node has a new lease").is_empty());
    assert_eq!(frozen.run("elsewhere", instant())["status"], "completed");
    site.project.write("fetch", "");

    let results = eventually_settled(&frozen, &run)["results"].take();
    assert_eq!(
        (each(&results, "outcome"), each(&results, "attempts")),
        (json!(["unknown", "ok"]), json!([1, 2]))
    );
    assert_eq!(site.project.noted("charge"), 1);
    assert!(other.events("main").iter().any(|event| event["ground"] == "other_node"));
    site.verify();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_stopping_node_hands_each_lane_over_once_that_has_drained() {
    let site = Site::new("lease = '10m'\n[serve]\ngrace = '10m'");
    let mut stopping = site.node("a");
    let slow = stopping.submit("slow", json!([gated("slow")]));
    let quick = stopping
        .submit("quick", json!({"mode": "sequential", "calls": [gated("quick"), bash("printf $NODE")]}));
    ["slow", "quick"].into_iter().for_each(|line| site.await_note(line));
    let other = site.node("b");

    stopping.process.signal(Signal::TERM);
    wait_until(|| stopping.get("/healthz").status == 503);
    site.project.write("quick", "");
    assert_eq!(each(&other.settled(&quick)["results"], "text")[1], "b");

    site.project.write("slow", "");
    assert_eq!(each(&other.settled(&slow)["results"], "outcome"), json!(["ok"]));
    stopping.process.finish().exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn without_its_database_a_node_ends_its_tools_answers_503_and_recovers() {
    let site = Site::new(TOOLS);
    let node = site.node("a");
    let run = node.submit("main", json!([{"tool": "fetch"}, bash("setsid sh -c 'echo $$ > stray.pid; echo stray >> ledger; sh gate never' & wait")]));
    ["fetch on a", "stray"].into_iter().for_each(|line| site.await_note(line));

    site.database.control("crash");
    wait_until(|| !site.project.is_alive("a.pid") && !site.project.is_alive("stray.pid"));
    node.get("/healthz").refused(503, "store_unavailable");
    node.get(&run).refused(503, "store_unavailable");
    node.post("/v1/lanes/other/batches", instant()).refused(503, "store_unavailable");

    site.project.write("fetch", "");
    site.database.control("start");
    assert_eq!(each(&eventually_settled(&node, &run)["results"], "outcome"), json!(["ok", "unknown"]));
    assert_eq!(site.project.noted("stray"), 1);
    site.verify();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_that_loses_its_lease_cancels_its_mcp_calls() {
    let site = Site::new(&format!("lease = '3s'\n[mcp.m]\ncommand = {}", crate::mcp::mock("")));
    let node = site.node("a");
    node.submit("main", json!([{"tool": "m__act", "args": {"gate": "never"}}]));
    site.await_note("effect");

    site.database.control("crash");
    site.await_note("cancelled");
    assert_eq!(site.project.noted("effect"), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_outage_within_the_lease_interrupts_nothing_not_even_a_subagent_or_a_stream() {
    let site = Site::new("lease = '2m'");
    let node = site.node("a");
    let run = node.submit("main", json!([{"tool": "agent", "args": {"prompt": "[[pay]]"}}]));
    site.await_note("paid");
    let mut stream = node.stream("/v1/lanes/main/events");

    site.database.control("stop");
    site.project.write("paid", "");
    wait_until(|| node.get("/healthz").status == 503);
    site.database.control("start");

    assert!(stream.any(|frame| frame.data["type"] == "run_ended"));
    let results = eventually_settled(&node, &run)["results"].take();
    assert_eq!((each(&results, "outcome"), each(&results, "attempts")), (json!(["ok"]), json!([1])));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_subagent_moves_with_its_parent() {
    let site = Site::new(TOOLS);
    let dying = site.node("a");
    let run = dying.submit("main", json!([{"tool": "agent", "args": {"prompt": "[[pay]]"}}]));
    site.await_note("paid");
    let others = ["b", "c"].map(|name| site.node(name));
    dying.kill();

    assert_eq!(each(&eventually_settled(&others[0], &run)["results"], "reason"), json!(["nested_unknown"]));
    assert_eq!(site.project.noted("paid"), 1);
    site.verify();
}
