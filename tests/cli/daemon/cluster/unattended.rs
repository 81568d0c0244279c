//! Schedules, erasure and the sandbox, on several nodes.

use std::collections::BTreeSet;

use serde_json::json;

use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn each_tick_makes_at_most_one_run_on_two_nodes_and_through_a_kill() {
    let site = Site::new(
        "lease = \"2s\"\n[schedules.often]\nevery = \"200ms\"\nprompt = \"hi\"\noverlap = \"queue\"",
    );
    let (first, second) = (site.node("first"), site.node("second"));
    let runs = |node: &Daemon| node.get("/v1/lanes/often").body["runs"].as_u64().unwrap_or(0);
    wait_until(|| runs(&second) >= 3);
    first.kill();
    let third = site.node("third");
    second.kill();
    let before = runs(&third);
    wait_until(|| runs(&third) >= before + 3);

    let submitted =
        Vec::from_iter(third.events("often").into_iter().filter(|event| event["type"] == "run_submitted"));
    let millis = |time: &str| {
        humantime::parse_rfc3339(time).unwrap().duration_since(std::time::UNIX_EPOCH).unwrap().as_millis()
    };
    let ticks = Vec::from_iter(
        submitted.iter().map(|run| millis(run["key"].as_str().unwrap().rsplit(' ').next().unwrap())),
    );
    assert_eq!(BTreeSet::from_iter(ticks.iter().map(|tick| (tick - ticks[0]) / 200)).len(), ticks.len());
    site.relane("ask hi --detach", "").exits(0);
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn a_lane_of_one_node_is_forgotten_through_another_and_keeps_its_key() {
    let tool = "[tools.refund]\nsandbox = true\nkey = \"order\"\ncommand = [\"sh\", \"-ec\", \"relane memo set a b; echo paid >> ledger; cat\"]";
    let site = Site::new(&format!("[sandbox]\n{tool}"));
    site.relane("ask hi --detach", "").exits(2).says("no daemon");
    let (first, second) = (site.node("first"), site.node("second"));
    let refund = json!({"tool": "refund", "args": {"order": "Zebra"}});
    first.run("ticket", json!([refund, {"tool": "agent", "args": {"prompt": "hi"}}]));

    second.relane("forget ticket", "").exits(0);

    assert_eq!(first.paged("/v1/lanes", "lanes"), json!([]));
    let again = first.run("ticket", json!([refund]))["results"][0].take();
    assert!(again["outcome"] == "ok" && !again["text"].to_string().contains("Zebra"), "{again}");
    assert_eq!(site.project.noted("paid"), 1);
    site.verify();
}
