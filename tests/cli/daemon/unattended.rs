//! Schedules, `--detach`, and timeouts for approvals.

use super::*;

#[test]
fn a_schedule_makes_runs_and_shows_its_next_time_and_last_ending() {
    let project = with_model(
        "[schedules.often]\nevery = \"300ms\"\nprompt = \"[[pay]]\"\nyes = true\n[schedules.rare]\ncron = \"0 3 29 2 *\"\nprompt = \"hi\"",
    );
    assert!(
        text(&project.relane("schedules --json").says("No daemon").lines()[1]["next"])
            .contains("-02-29T03:00")
    );
    let daemon = Daemon::start(&project);
    let often = || daemon.get("/v1/schedules").ok()["schedules"][0].take();

    wait_until(|| often()["skipped"] == "the last run had not ended");
    wait_until(|| project.noted("paid") == 1);
    assert_eq!(daemon.get("/v1/lanes/often").ok()["runs"], 1);
    project.write("paid", "");
    wait_until(|| project.noted("paid") >= 3 && often()["last_status"] == "completed");
}

#[test]
fn a_schedule_whose_calls_fail_is_not_shown_as_well() {
    let project = Project::with_config("[schedules.a]\nevery = '300ms'\nbatch = 'calls.json'\nyes = true");
    project.write("calls.json", json!([bash("false")]).to_string());
    let _daemon = Daemon::start(&project);
    wait_until(|| project.relane("schedules").stdout.contains("completed: 1 call failed"));
}

#[test]
fn a_schedules_mistakes_are_named() {
    for (table, mistake) in [
        ("cron = \"0 3 * *\"\nprompt = \"a\"", "must be like"),
        ("cron = \"0 3 31 2 *\"\nprompt = \"a\"", "never comes"),
        ("cron = \"0 3 * * *\"\ntimezone = \"Berlin\"\nprompt = \"a\"", "no timezone"),
        ("every = \"1m\"", "one of \"prompt\" and \"batch\""),
        ("every = \"1m\"\nprompt = \"a\"\nagent = \"night\"", "no agent \"night\""),
    ] {
        with_model(&format!("[schedules.a]\n{table}")).relane("check").exits(2).says(mistake);
    }
}

#[test]
fn detach_hands_a_run_to_the_daemon_or_says_that_there_is_none() {
    let project = with_model("");
    project.relane("ask [[pay]] --yes --detach").exits(2).says("no daemon");
    assert!(!project.path(".relane").exists());
    let daemon = Daemon::start(&project);

    let run = project.relane("ask [[pay]] --yes --detach").exits(0).stdout;

    project.write("paid", "");
    assert_eq!(daemon.settled(&format!("/v1/lanes/main/runs/{}", run.trim()))["status"], "completed");
}

#[test]
fn a_call_that_nobody_answers_is_denied_also_after_its_lane_was_parked() {
    let project = with_model("approval_timeout = \"3s\"");
    let daemon = Daemon::start(&project);
    let (run, _) = daemon.await_approval("main", noting("ran"));
    wait_until(|| daemon.get("/v1/lanes/main").ok()["status"] == "idle");
    assert_eq!(result(&daemon, &run)["decisions"][0]["by"], "approval_timeout");
}
