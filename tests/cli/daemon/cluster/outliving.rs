//! Detached and deferred attempts among nodes. A folder stands for a machine.

use serde_json::json;

use super::super::deferred::{RENDER, callback};
use super::super::{attempt_files, result, text};
use super::*;

const CONFIG: &str = r#"
    detach = true
    lease = "2s"
    [tools.deploy]
    command = ["sh", "-c", 'echo $$ > pid; echo start >> ledger; sh gate go; [ -e plain ] || "$RELANE_BIN" memo set a b; echo deployed']
    probe = ["echo", '{"happened": false}']
"#;

fn other_machine(site: &Site, config: &str) -> (Project, Daemon) {
    let project = Project::with_config(config);
    let node = Daemon::start_with(&project, |command| _ = command.env("RELANE_STORE", &site.database.url));
    (project, node)
}

fn crash_during_a_deploy(site: &Site) -> String {
    let node = site.node("a");
    let run = node.submit("main", json!([{"tool": "deploy"}]));
    site.await_note("start");
    run
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_that_restarts_on_the_same_machine_attaches() {
    let site = Site::new(CONFIG);
    let run = crash_during_a_deploy(&site);
    site.project.write("go", "");

    assert_eq!(eventually_settled(&site.node("a"), &run)["results"][0]["text"], "deployed\n");

    assert_eq!(site.project.noted("start"), 1);
    site.verify();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn another_machine_cannot_know_and_the_late_result_resolves_its_unknown() {
    let site = Site::new(CONFIG);
    site.project.write("plain", "");
    let run = crash_during_a_deploy(&site);
    let (elsewhere, other) = other_machine(&site, CONFIG);
    assert_eq!(eventually_settled(&other, &run)["results"][0]["outcome"], "unknown");
    assert!(site.project.is_alive("pid") && elsewhere.noted("start") == 0);

    let _back = site.node("a");
    site.project.write("go", "");

    wait_until(|| result(&other, &run)["decisions"][0]["verdict"] == "succeeded");
    assert_eq!(result(&other, &run)["decisions"][0]["note"], "deployed\n");
    wait_until(|| attempt_files(&site.project).is_empty());
    site.verify();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_that_another_machine_gives_up_is_stopped_by_its_own() {
    let site = Site::new("");
    let node = site.node("a");
    let args = json!({"command": "echo $$ > pid; echo start >> ledger; sh gate go", "background": true});
    let job = text(&node.run("main", json!([{"tool": "bash", "args": args}]))["results"][0]["call"]);
    site.await_note("start");
    let (_elsewhere, other) = other_machine(&site, "");

    assert_eq!(other.post(&format!("/v1/jobs/{job}/kill"), "").ok()["ending"]["how"], "abandoned");

    wait_until(|| !site.project.is_alive("pid"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_callback_works_on_any_node() {
    let site = Site::new(RENDER);
    let node = site.node("a");
    let run = node.submit("main", json!([{"tool": "render"}]));
    let path = callback(&site.project);
    let (_elsewhere, other) = other_machine(&site, RENDER);

    other.with_token("").post(&path, json!({"output": "film"})).ok();
    node.with_token("").post(&path, json!({"output": "film"})).ok();
    node.with_token("").post(&path, json!({"output": "other"})).refused(409, "conflict");

    assert_eq!(result(&node, &run)["text"], "film");
    site.verify();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_copy_in_another_store_leaves_its_originals_job_alone() {
    let site = Site::new("");
    let job = json!([{"tool": "bash", "args": {"command": "echo start >> ledger; sh gate go", "background": true}}]);
    let on_sled = |arguments: &str| site.project.relane(&format!("{arguments} --store .relane")).exits(0);
    let id = text(&site.project.start(job, "--yes --store .relane").finish().each("details")[0]["job"]);
    site.project.write("main.json", on_sled("export main").stdout);
    site.project.relane(&format!("import main.json --store {}", site.database.url)).exits(0);

    let node = site.node("a");
    node.run("other", json!([{"tool": "clock.now"}]));
    node.kill();
    site.project.write("go", "");

    crate::project::wait_until(|| on_sled("jobs --json").lines().is_empty());
    assert_eq!(on_sled(&format!("show {id} --json")).json()["job_ending"]["how"], "exited");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_key_holds_across_nodes_and_through_the_death_of_its_holders() {
    let site = Site::new(
        "lease = '2s'\non_repeat = 'refuse'\n[tools.refund]\nkey = 'order'\n\
         command = ['sh', '-c', 'echo paid >> ledger; sh gate go']",
    );
    let (first, second) = (site.node("a"), site.node("b"));
    let refund = |order: u32| json!([{"tool": "refund", "args": {"order": order}}]);
    first.submit("left", refund(1));
    site.await_note("paid");
    let waiting = second.submit("right", refund(1));
    crate::project::wait_until(|| second.get(&waiting).ok()["results"][0]["waits_for"]["on"] == "key");

    first.kill();
    assert_eq!(eventually_settled(&second, &waiting)["results"][0]["reason"], "repeat");

    site.project.write("go", "");
    let holder = second.run("right", refund(2))["results"][0]["call"].take();
    assert_eq!(site.node("c").run("third", refund(2))["results"][0]["holder"], holder);
    assert_eq!(site.project.noted("paid"), 2);
    site.verify();
}
