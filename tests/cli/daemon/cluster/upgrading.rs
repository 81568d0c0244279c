//! A cluster of the last release is upgraded one node at a time, as `docs/cluster.md` says.

use rustix::process::Signal;
use serde_json::json;

use super::{Daemon, Running, Site, eventually_settled};
use crate::daemon::{each, gated, noting, text};
use crate::project::{bash, give_to_last_release};

impl Site {
    fn released_node(&self, name: &str) -> Daemon {
        Daemon::start_with(&self.project, |command| {
            give_to_last_release(command.env("RELANE_STORE", &self.database.url).env("NODE", name));
        })
    }
}

#[test]
#[ignore = "needs PostgreSQL and the last release"]
fn work_goes_on_once_while_each_node_of_the_last_release_is_replaced() {
    let site = Site::new("lease = '3s'\n[serve]\ngrace = '10m'");
    let mut stopping = site.released_node("old");
    let draining = json!({"mode": "sequential", "calls": [gated("draining"), noting("handed-over")]});
    let draining = stopping.submit("draining", draining);
    let (waiting, call) = stopping.await_approval("waiting", noting("approved"));
    let send_paid = |node: &Daemon| {
        node.post_once("key", "/v1/lanes/paid/batches?yes=true", &json!([noting("paid")])).unwrap().run()
    };
    let paid = send_paid(&stopping);
    stopping.ask("agent", "hello");
    site.await_note("draining");

    // Side by side, each version passes work to the other, and reads what that has stored.
    let (dying, new) = (site.released_node("old"), site.node("new"));
    for (asked, other) in [(&dying, "new"), (&new, "old")] {
        let ran_on = |lane| {
            asked.run(&format!("{other}-{lane}"), json!([bash("printf $NODE")]))["results"][0]["text"].take()
        };
        assert!((0..100).map(ran_on).any(|node| node == other));
    }
    stopping.process.signal(Signal::TERM);
    site.project.write("draining", "");
    assert_eq!(each(&eventually_settled(&new, &draining)["results"], "outcome"), json!(["ok", "ok"]));
    assert!(stopping.process.child().wait().unwrap().success());

    // The last old node is killed in the middle of a call.
    let is_on_old =
        |lane: &String| dying.run(lane, json!([bash("printf $NODE")]))["results"][0]["text"] == "old";
    let interrupted = dying
        .submit(&(0..100).map(|lane| lane.to_string()).find(is_on_old).unwrap(), json!([gated("charge")]));
    site.await_note("charge");
    dying.kill();
    assert_eq!(each(&eventually_settled(&new, &interrupted)["results"], "outcome"), json!(["unknown"]));

    new.post(&format!("/v1/calls/{call}/approve"), "{}").ok();
    assert_eq!(eventually_settled(&new, &waiting)["status"], "completed");
    assert_eq!(send_paid(&new), paid);
    assert_eq!(new.ask("agent", "again")["answer"], "I received: again");
    for effect in ["draining", "handed-over", "approved", "paid", "charge"] {
        assert_eq!(site.project.noted(effect), 1, "{effect}");
    }
    site.verify();
}

#[test]
#[ignore = "needs PostgreSQL and the last release"]
fn the_last_release_refuses_by_name_only_the_lanes_that_have_used_something_newer() {
    let site = Site::new("[tools.pay]\ncommand = ['true']\nkey = ['order']");
    let node = site.node("new");
    node.run("plain", json!([bash("echo kept")]));
    node.run("keyed", json!([{"tool": "pay", "args": {"order": 1}}]));
    let as_released = |arguments: &str| {
        let mut command = site.project.command(arguments);
        give_to_last_release(command.env("RELANE_STORE", &site.database.url));
        Running::of(&mut command, "").finish()
    };
    site.project.write("relane.toml", "");

    assert_eq!(text(&as_released("show plain --json").exits(0).each("text")[0]), "kept\n");
    as_released("show keyed").exits(5).says("record format 2");
}
