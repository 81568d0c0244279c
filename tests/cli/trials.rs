//! The short forms of the trials in `tests/support/trials`, and their controls, which must fail.

use std::path::Path;
use std::process::Command;

use crate::project::Project;

/// The error is what it printed.
fn trial(script: &str, arguments: &str) -> Result<(), String> {
    let mut command = Command::new("unshare");
    // Only power cuts mount anything, and so need root.
    command.args((script == "power_cuts.py" || arguments.starts_with("power")).then_some("--mount"));
    command
        .args(["python3", "-B"])
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/support/trials").join(script));
    let ran = command
        .arg(Project::new().command("").get_program())
        .args(arguments.split_whitespace())
        .output()
        .unwrap();
    if ran.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&ran.stderr).into()) }
}

fn passes(script: &str, arguments: &str) {
    trial(script, arguments).unwrap_or_else(|printed| panic!("{script} {arguments}: {printed}"));
}

fn fails(script: &str, arguments: &str, for_one_of: &[&str]) {
    let printed = trial(script, arguments).unwrap_err();
    let why = printed.lines().rfind(|line| line.starts_with("AssertionError")).unwrap_or_default();
    assert!(for_one_of.iter().any(|reason| why.contains(reason)), "{script} {arguments}: {printed}");
}

#[test]
#[ignore = "needs python3"]
fn a_store_with_one_damaged_file_comes_back_whole() {
    passes("damage.py", "20 --runs 4");
    fails("damage.py", "32 --runs 4 --without-log", &["not whole"]);
}

#[test]
#[ignore = "needs root, python3 and strace"]
fn a_fault_at_any_step_of_an_upgrade_a_mend_or_a_compaction_loses_nothing() {
    passes("steps.py", "kill mend_sled mend_mark");
    passes("steps.py", "power upgrade mend_log compact");
    passes("steps.py", "full open upgrade");
}

#[test]
#[ignore = "needs python3"]
fn kills_of_daemons_supervisors_and_clients_cause_no_second_effect() {
    passes("kills.py", "60");
    fails("kills.py", "400 --declare-safe", &["a second effect"]);
}

#[test]
#[ignore = "needs python3 and PostgreSQL"]
fn kills_of_nodes_cause_no_second_effect() {
    passes("kills.py", &format!("30 --postgres {}", std::env::var("RELANE_TEST_POSTGRES_URL").unwrap()));
}

#[test]
#[ignore = "needs root, python3 and libeatmydata"]
fn power_cuts_lose_no_acknowledged_run_and_cause_no_second_effect() {
    passes("power_cuts.py", "10");
    passes("power_cuts.py", "3 --retention");
    fails(
        "power_cuts.py",
        "5 --without-syncs",
        &["was lost", "a second effect", "does not start", "ended by itself", "have changed"],
    );
}
