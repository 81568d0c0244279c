//! Deciding, finding and being told through another node than the lane's.

use serde_json::json;

use super::super::editing::{CONFIG, pay};
use super::super::finding::found;
use super::super::page::browse;
use super::super::{each, result};
use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn edits_searches_and_notices_work_from_either_node() {
    let notify = "[serve]\nnotify = ['sh', '-c', 'cat >> notices']\nnotify_on = ['failed']";
    let site = Site::new(&format!("{CONFIG}\n{notify}"));
    let nodes = [site.node("a"), site.node("b")];
    for (index, cents) in [70, 71, 72, 7000].into_iter().enumerate() {
        let (asker, decider) = (&nodes[index % 2], &nodes[(index + 1) % 2]);
        let (run, call) = asker.await_approval(&format!("lane{index}"), pay(json!({"cents": 1})));
        decider.post(&format!("/v1/calls/{call}/approve"), json!({"args": {"cents": cents}})).ok();
        assert_eq!(result(asker, &run)["args"]["cents"], cents);
    }
    assert_eq!(site.project.read("ledger").lines().count(), 3);
    for node in &nodes {
        assert_eq!(each(&found(node, "q=cents+7&outcome=ok", 2), "lane"), json!(["lane0", "lane1", "lane2"]));
        assert_eq!(node.get("/v1/lanes?order=urgency").ok()["lanes"][0]["lane"], "lane3");
    }
    wait_until(|| site.project.read("notices").contains("lane3"));
    site.verify();
}

#[test]
#[ignore = "needs PostgreSQL and Chromium"]
fn two_pages_on_two_nodes_decide_once() {
    let database = Database::new();
    browse("nodes", &[("RELANE_TEST_STORE", &database.url)]);
}
