//! A store that each release has written must open, whole, in every later one. None of them may be rewritten.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::project::{Project, Running, bash, give_to_last_release, wait_until};

const LANES: [&str; 4] = ["agent", "finished", "interrupted", "waiting"];

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/stores")
}

fn project() -> Project {
    Project::with_config(&std::fs::read_to_string(fixtures().join("relane.toml")).unwrap())
}

fn unpack(archive: &Path, project: &Project) {
    assert!(
        Command::new("tar")
            .arg("-xzf")
            .arg(archive)
            .current_dir(project.path("."))
            .status()
            .unwrap()
            .success()
    );
}

/// Whether `now` has all that `then` had. Later versions may add fields.
fn keeps(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(key, value)| keeps(&now[key], value))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| keeps(now, then))
        }
        _ => now == then,
    }
}

fn write_store(project: &Project) {
    project.relane("credit default 10 --id lot").exits(0);
    project.relane("ask hello --lane agent").exits(0);
    project.start(json!([bash("seq 10000")]), "--lane finished --yes --id key").finish().exits(0);
    project.start(json!([bash("echo approved >> ledger")]), "--lane waiting").finish().exits(3);
    let running = project.start(json!([{"tool": "fetch"}, {"tool": "charge"}]), "--lane interrupted --yes");
    wait_until(|| {
        project.noted("fetch") == 1 && project.relane("export interrupted").stdout.contains("R-17")
    });
    running.kill();
    for lane in LANES {
        project.write(&format!("{lane}.jsonl"), project.relane(&format!("events {lane} --json")).stdout);
    }
}

fn check_store(project: &Project) {
    assert_eq!(project.relane("verify --json").exits(0).json()["lanes"], LANES.len());
    for lane in LANES {
        let then = project.read(&format!("{lane}.jsonl"));
        let then = then.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
        assert!(keeps(&project.relane(&format!("events {lane} --json")).lines().into(), &then), "{lane}");
    }
    project.write("ledger", "");
    project.write("fetch", "");
    let waiting = project.relane("pending --json").json();
    project.relane(&format!("approve {}", waiting["call"].as_str().unwrap())).exits(0);
    let resumed = project.relane("resume interrupted --config relane.toml --json").exits(4);
    assert_eq!(
        (resumed.each("outcome"), &resumed.each("memos")[1]),
        (json!(["ok", "unknown"]), &json!({"reference": "R-17"}))
    );
    project.relane("resume waiting --config relane.toml").exits(0);
    assert_eq!(project.read("ledger"), "fetch\napproved\n");

    project.start(json!([bash("true")]), "--lane finished --id key").finish().exits(2).says("already used");
    assert_eq!(
        project.relane("ask again --lane agent --json").exits(0).json()["answer"],
        "I received: again"
    );
    assert!(project.relane("replay agent --request --json").stdout.contains("I received: hello"));
    assert_eq!(project.relane("credit default 10 --id lot --json").json()["balance"], 8);
    project.relane("verify").exits(0);
}

/// With `RELANE_KEEP_STORE=NAME.tar.gz`, this adds its store to the fixtures.
#[test]
fn this_versions_store_goes_on() {
    let project = project();
    write_store(&project);
    if let Some(name) = std::env::var_os("RELANE_KEEP_STORE") {
        let mut tar = Command::new("tar");
        tar.args(["--owner=0", "--group=0", "-czf"]).arg(fixtures().join(name));
        tar.args([".relane/sled", ".relane/commits", ".relane/commits.mark"]);
        assert!(
            tar.args(LANES.map(|lane| format!("{lane}.jsonl")))
                .current_dir(project.path("."))
                .status()
                .unwrap()
                .success()
        );
    }
    check_store(&project);
}

#[test]
fn every_released_store_goes_on() {
    let archives = std::fs::read_dir(fixtures()).unwrap().map(|entry| entry.unwrap().path());
    let archives =
        Vec::from_iter(archives.filter(|path| path.extension().is_some_and(|ending| ending == "gz")));
    assert!(!archives.is_empty());
    for archive in archives {
        let project = project();
        unpack(&archive, &project);
        check_store(&project);
        // An upgraded store's log has all of it too.
        let whole = project.relane("export finished").stdout;
        std::fs::remove_dir_all(project.path(".relane/sled")).unwrap();
        assert_eq!(project.relane("export finished").says("Mended").stdout, whole);
        assert_eq!(project.read(".relane/sled/FORMAT"), "relane sled store format 2\n");
    }
}

#[test]
fn a_store_of_format_1_that_has_lost_commits_is_not_upgraded() {
    let project = project();
    unpack(&fixtures().join("0.1.0.tar.gz"), &project);
    let file = std::fs::File::options().write(true).open(project.path(".relane/sled/db")).unwrap();
    file.set_len(20_000).unwrap();
    // Without its snapshot, sled takes what is left for the whole.
    std::fs::remove_file(project.path(".relane/sled/snap.000000000001B725")).unwrap();

    project.relane("lanes").exits(5).says("may have forgotten calls that ran");
    assert_eq!(project.read(".relane/sled/FORMAT"), "relane sled store format 1\n");
}

/// Format 2: a deferred call, a background job, and a detached call whose program ended while relane was down.
#[test]
fn a_store_with_work_that_outlived_relane_goes_on() {
    let archive = fixtures().join("outliving/0.2.0.tar.gz");
    let project = Project::new();
    unpack(&archive, &project);
    project.relane("verify").exits(0);

    let resumed = project.relane("resume detached --config relane.toml --json").exits(0);
    assert_eq!(resumed.each("text"), json!(["before\nafter\n"]));
    let job = project.relane("show job --json");
    assert_eq!(job.each("job_ending"), json!([{"how": "exited", "code": 7}]));
    let call = project.relane("show deferred --json").each("call")[0].take();
    project.relane(&format!("complete {} --output film", call.as_str().unwrap())).exits(0);
    assert_eq!(project.relane("show deferred --json").each("text"), json!(["film"]));
    project.relane("verify").exits(0);
}

#[test]
#[ignore = "needs the last release"]
fn the_last_release_refuses_a_store_by_name_once_it_is_upgraded_and_leaves_it_whole() {
    let project = project();
    let as_released = |arguments: &str| {
        let mut command = project.command(arguments);
        give_to_last_release(&mut command);
        Running::of(&mut command, "").finish()
    };
    let before = as_released("ask hello --json").exits(0).json();

    assert!(keeps(&project.relane("show main --json").exits(0).json(), &before));
    as_released("ask again").exits(5).says("relane sled store format 2");
    assert!(!project.relane("verify").exits(0).stderr.contains("Mended"));
    assert!(keeps(&project.relane("show main --json").exits(0).json(), &before));
}
