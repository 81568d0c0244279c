//! What a new user tries first.

use serde_json::json;

use crate::project::*;

#[test]
fn the_readmes_batch_writes_its_report() {
    let project = Project::new();
    for folder in ["src", "storage", "tests"] {
        project.write(&format!("{folder}/a.rs"), "#![allow(unsafe_code)]\n\n");
    }
    project.write("report.json", include_str!("../../fixtures/report.json"));
    let ran = project.relane("run report.json --yes").exits(0);
    assert!(ran.stdout.contains("src/a.rs:1:") && ran.stdout.contains("in lane main: completed"));
    assert_eq!(project.read("target/report.md"), "# Lines of Rust\n\n- src: 2\n- storage: 2\n- tests: 2\n");
}

#[test]
fn init_writes_a_project_that_runs_and_overwrites_nothing() {
    let project = Project::new();
    project.relane("init").exits(0);
    project.relane("run batch.json --yes").exits(0);
    assert!(project.read("notes.log").ends_with(" {\"text\":\"hello\"}\n"));
    project.write("relane.toml", "# mine");
    project.relane("init").exits(2).says("exists already");
    assert_eq!(project.read("relane.toml"), "# mine");
}

#[test]
fn the_demo_shows_one_call_kept_one_replayed_one_probed_one_unknown_and_one_attached() {
    let ran = Project::new().relane("demo --json").exits(0).says("SIGKILL");
    assert_eq!(ran.json()["starts"], json!({"build": 1, "fetch": 2, "charge": 1, "email": 1, "deploy": 1}));
    assert_eq!(ran.each("text")[4], "deploying\ndeployed\n");
    assert_eq!(
        (ran.each("outcome"), ran.each("settled_by")),
        (json!(["ok", "ok", "ok", "unknown", "ok"]), json!([null, null, "probe", null, null]))
    );
}

#[test]
fn looking_and_benchmarking_leave_no_store_behind() {
    let project = Project::new();
    for command in ["lanes --json", "pending --json", "resume --json"] {
        assert_eq!(project.relane(command).exits(0).stdout, "");
    }
    project.relane("show main").exits(2).says(r#"there is no lane "main""#);
    let figures = project.relane("bench --lanes 3 --turns 2 --json").exits(0).json();
    assert_eq!(figures["calls"], 48);
    for field in ["seconds", "calls_per_s", "peak_rss_mb", "disk_bytes", "latency_p50_ms", "latency_p99_ms"] {
        assert!(figures[field].as_f64().unwrap() > 0.0, "{field}");
    }
    assert_eq!(std::fs::read_dir(project.path("")).unwrap().count(), 1);
}

#[test]
fn a_misplaced_or_mistyped_database_shows_no_password_and_makes_no_folder() {
    let project = Project::new();
    for arguments in [
        "migrate postgres://me:hunter2@127.0.0.1:1/app",
        "postgres://me:hunter2@127.0.0.1:1/app lanes",
        "credit acme 1 --store postgres:/me:hunter2@127.0.0.1:1/app",
        "credit acme 1 --store host=127.0.0.1\tpassword=hunter2",
    ] {
        assert!(!project.relane(arguments).exits(2).stderr.contains("hunter2"), "{arguments}");
    }
    assert_eq!(std::fs::read_dir(project.path(".")).unwrap().count(), 1);
}
