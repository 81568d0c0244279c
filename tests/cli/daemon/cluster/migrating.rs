//! From sled to PostgreSQL, and back through a backup.

use serde_json::json;

use super::{Site, eventually_settled};
use crate::daemon::{Daemon, each, gated, instant, noting};
use crate::project::{Running, wait_until};

#[test]
#[ignore = "needs PostgreSQL"]
fn a_migrated_store_goes_on_in_the_database_and_never_in_its_folder() {
    let site = Site::new("");
    let (project, migrate) = (&site.project, format!("migrate --json --to {}", site.database.url));
    let daemon = Daemon::start(project);
    let keyed = daemon.post_once("key", "/v1/lanes/done/batches", &instant()).unwrap().run();
    daemon.settled(&keyed);
    let run =
        daemon.submit("main", json!({"mode": "sequential", "calls": [gated("first"), noting("second")]}));
    site.await_note("first");
    project.relane(&migrate).exits(2).says("stop that first");
    daemon.kill();
    let exported = project.relane("export main").stdout;

    let early = site.node("early");
    project.relane(&migrate).exits(2).says("other processes");
    let mut early = early.process;
    early.signal(rustix::process::Signal::TERM);
    early.finish().exits(0);
    assert_eq!(project.relane(&migrate).exits(0).json()["lanes"], 2);

    for command in ["resume", "lanes", "serve", "salvage copy", &migrate] {
        project.relane(command).exits(2).says("retired");
    }
    assert_eq!(site.relane("export main", "").stdout, exported);
    let node = site.node("a");
    assert_eq!(each(&eventually_settled(&node, &run)["results"], "outcome"), json!(["unknown", "ok"]));
    assert_eq!((project.noted("first"), project.noted("second")), (1, 1));
    assert_eq!(node.post_once("key", "/v1/lanes/done/batches", &instant()).unwrap().run(), keyed);

    node.await_approval("waits", noting("never"));
    assert_eq!(site.relane("backup saved --json", "").exits(0).json()["held_lanes"], 1);
    project.relane(&format!("--store saved {migrate}")).exits(2);
    project.relane(&format!("--store saved {migrate}?schema=restored")).exits(0);
    let lanes =
        project.relane(&format!("--store {}?schema=restored lanes --json", site.database.url)).lines();
    assert_eq!(each(&lanes.into(), "status"), json!(["idle", "idle", "held"]));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_migration_that_is_cut_off_opens_to_nobody_and_can_be_run_again() {
    let site = Site::new("");
    let (project, migrate) = (&site.project, format!("migrate --to {}", site.database.url));
    project
        .run(json!(vec![
            json!({"tool": "write", "args": {"path": "big", "content": "x".repeat(1 << 20)}});
            12
        ]))
        .exits(0);
    // It refuses every copied page, so the migration stops between its seals.
    site.relane("lanes", "").exits(0);
    site.database.sql("ALTER TABLE relane.entries ADD CONSTRAINT small CHECK (octet_length(value) < 1000)");
    let mut stuck = Running::of(&mut project.command(&migrate), "");
    wait_until(|| site.database.sql("SELECT count(*) FROM relane.entries WHERE key = 'S'") == "1");
    stuck.signal(rustix::process::Signal::TERM);
    stuck.finish().exits(143);

    site.relane("lanes", "").exits(2).says("has not ended");
    project.run(instant()).exits(0);
    site.database.sql("ALTER TABLE relane.entries DROP CONSTRAINT small");
    project.relane(&migrate).exits(0);
    assert_eq!(site.relane("show main --json", "").lines().len(), 2);
    site.verify();
}
