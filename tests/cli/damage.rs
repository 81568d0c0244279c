//! What can happen to a store: each ends in full recovery, or in a message that names the damage.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use serde_json::json;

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

/// `RELANE_DAMAGE_TRIES` sets how many places of each file are tried.
#[test]
fn a_flipped_byte_or_a_cut_file_is_harmless_or_named() {
    let tries = std::env::var("RELANE_DAMAGE_TRIES").map_or(8, |tries| tries.parse().unwrap());
    let (project, mut dice) = (Project::new(), fastrand::Rng::with_seed(1));
    for run in 0..4 {
        project.run(json!([bash(&format!("echo {run}")), {"tool": "list"}])).exits(0);
    }
    let files = fs::read_dir(project.path(".relane/sled")).unwrap().map(|entry| entry.unwrap().path());
    let mut files =
        Vec::from_iter(files.filter(|file| file.is_file()).map(|file| (fs::read(&file).unwrap(), file)));
    files.sort_by(|one, other| one.1.cmp(&other.1));
    let (whole, mut named) = (project.relane("export main").exits(0).stdout, 0);

    let restore = || {
        fs::remove_dir_all(project.path(".relane/sled")).unwrap();
        fs::create_dir_all(project.path(".relane/sled/blobs")).unwrap();
        files.iter().for_each(|(bytes, file)| fs::write(file, bytes).unwrap());
    };
    restore();
    assert_eq!(project.relane("export main").exits(0).stdout, whole);

    for (damaged, attempt) in (0..files.len()).flat_map(|file| (0..tries).map(move |attempt| (file, attempt)))
    {
        let (mut bytes, path) = files[damaged].clone();
        let at = dice.usize(..=bytes.iter().rposition(|&byte| byte != 0).unwrap());
        if attempt % 4 == 3 {
            bytes.truncate(at)
        } else {
            bytes[at] ^= 1 << dice.u8(..8)
        }
        restore();
        fs::write(&path, bytes).unwrap();

        // The second open reads what the first has left.
        for _ in 0..2 {
            let ran = run_to_its_end(&project, "export main");
            let is_named =
                ran.code == Some(5) && ["damaged", "newer"].iter().any(|word| ran.stderr.contains(word));
            let is_whole = ran.code == Some(0) && ran.stdout == whole;
            assert!((is_named || is_whole) && !ran.stderr.contains("panicked"), "{path:?} at {at}: {ran:#?}");
            named += usize::from(is_named);
        }
    }
    assert!(named > 0);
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

#[test]
#[ignore = "needs root"]
fn power_cuts_lose_no_acknowledged_run_and_repeat_no_charge() {
    let (project, script) =
        (Project::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/support/power_cuts.py"));
    for arguments in [&["10"][..], &["3", "--retention"]] {
        let mut cutting = in_its_own_mounts(&project, "python3");
        let ran =
            cutting.arg(&script).arg(project.command("").get_program()).args(arguments).output().unwrap();
        assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    }
}
