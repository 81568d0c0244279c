//! What can happen to a store: each ends in full recovery, or in a message that names the damage.

use std::fs;
use std::process::Command;
use std::time::Instant;

use serde_json::json;

use crate::daemon::Daemon;
use crate::project::{Project, Ran, Running, bash, wait_until};

/// Fails the test if the command hangs.
fn run_to_its_end(project: &Project, arguments: &str) -> Ran {
    let mut running = Running::of(&mut project.command(arguments), "");
    wait_until(|| running.child().try_wait().unwrap().is_some());
    running.finish()
}

fn in_its_own_mounts(project: &Project, program: &str) -> Command {
    let mut command = Command::new("unshare");
    command
        .args(["--mount", program])
        .current_dir(project.path("."))
        .env("RELANE", project.command("").get_program());
    command
}

#[test]
fn a_kill_while_the_store_is_created_or_opened_loses_nothing() {
    let (mut dice, mut hits) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..6 {
        let (project, started) = (Project::new(), Instant::now());
        project.relane("--store timed credit acme 1").exits(0);
        let whole = started.elapsed();
        for lot in 1..=3 {
            let credit = format!("credit acme 1 --json --id {lot}");
            for _ in 0..3 {
                let mut running = Running::of(&mut project.command(&credit), "");
                std::thread::sleep(whole.mul_f64(dice.f64()));
                hits += usize::from(running.child().try_wait().unwrap().is_none());
                running.kill();
            }
            assert_eq!(run_to_its_end(&project, &credit).exits(0).json()["balance"], lot);
        }
    }
    assert!(hits > 0, "no kill met a live process");
}

#[test]
fn a_daemon_mends_what_verify_finds_and_counts_it() {
    let project = Project::new();
    let daemon = Daemon::start(&project);
    daemon.run("main", json!([bash("echo kept")]));
    fs::remove_file(project.path(".relane/commits")).unwrap();

    project.relane("verify").exits(0).says("Mended");
    wait_until(|| daemon.get("/metrics").ok().as_str().unwrap().contains("relane_store_mends_total 1\n"));
    daemon.kill();
    fs::remove_dir_all(project.path(".relane/sled")).unwrap();
    assert_eq!(project.relane("show main --json").says("Mended").each("text"), json!(["kept\n"]));
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_stops_relane_by_name_and_then_nothing_runs_twice() {
    let script = r#"
        mkdir disk && mount -t tmpfs -o size=$1 tmpfs disk && export RELANE_STORE=disk/store || exit
        head -c 150000 /dev/urandom | base64 > large
        order() {
            echo '[{"tool": "bash", "args": {"command": "echo '$1' >> ledger"}}, {"tool": "read", "args": {"path": "large"}}]' |
                timeout 60 "$RELANE" run - --yes --id "$1" > /dev/null
        }
        last=0
        while [ $((last += 1)) -lt 50 ]; do order $last || { echo "stopped with $?"; break; }; done
        mount -o remount,size=200m disk
        for number in $(seq $last); do order $number; done
        "$RELANE" verify"#;
    for size in ["8k", "24k", "700k", "1500k"] {
        let project = Project::new();
        let ran = in_its_own_mounts(&project, "sh").args(["-c", script, "sh", size]).output().unwrap();
        let [stdout, stderr] = [&ran.stdout, &ran.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(ran.status.success() && stdout.contains("stopped with 5"), "{size}: {stdout} {stderr}");
        assert!(stderr.contains("No space left") && !stderr.contains("panicked"), "{size}: {stderr}");
        let ledger = project.read("ledger");
        assert!(
            !ledger.is_empty() && ledger.lines().all(|line| project.noted(line) == 1),
            "{size}: {ledger}"
        );
    }
}
