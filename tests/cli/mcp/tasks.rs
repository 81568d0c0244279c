//! Calls that the server turns into tasks.

use super::*;

/// The first poll comes after the task's id is stored.
fn polling(project: &Project) -> Running {
    let running = under_way(project, act(json!({"task": true})));
    wait_until(|| project.path("polled").exists());
    running
}

#[test]
fn a_task_is_polled_until_it_ends() {
    let project = with_mock("", "");
    let running = polling(&project);
    project.write("task", "completed");
    assert_eq!(running.finish().exits(0).each("text"), json!(["the task's result"]));
}

#[test]
fn after_a_crash_the_tasks_real_outcome_is_fetched_and_a_lost_task_proves_nothing() {
    for (status, outcome, text) in [
        ("completed", "ok", "the task's result"),
        ("failed", "error", "the task's error"),
        ("cancelled", "unknown", "was cancelled"),
        ("forgotten", "unknown", "no such task"),
    ] {
        let project = with_mock("", "");
        polling(&project).kill();
        project.write("task", status);
        let ran = project.relane("resume --json");
        assert_eq!((ran.each("outcome"), project.noted("effect")), (json!([outcome]), 1), "{status}");
        assert_text_has(&ran, 0, text);
        if outcome == "unknown" {
            assert_eq!(ran.each("memos"), json!([{"task": "t1"}]));
        }
    }
}

#[test]
fn recovery_waits_for_a_task_that_is_still_working_even_if_the_call_could_be_sent_again() {
    for replay in ["never", "safe"] {
        let project = with_mock("", &format!("[tools.m__act]\nreplay = '{replay}'"));
        polling(&project).kill();
        wait_until(|| !project.is_alive("server"));
        std::fs::remove_file(project.path("polled")).unwrap();
        let resuming = Running::of(&mut project.command("resume --json"), "");
        wait_until(|| project.path("polled").exists());
        project.write("task", "completed");
        assert_eq!(resuming.finish().exits(0).each("attempts"), json!([1]));
        assert!(project.relane("replay main").stdout.contains("m__act is attached"));
        assert_eq!(project.noted("effect"), 1);
    }
}

#[test]
fn a_cancel_reaches_the_task() {
    let project = with_mock("", "");
    let running = polling(&project);
    project.relane("cancel main").exits(0);
    running.finish().exits(4);
    assert_eq!(project.read("task"), "cancelled");
}

#[test]
fn a_task_that_failed_by_losing_its_connection_is_unknown() {
    let project = with_mock("", "");
    project.write("task", "dropped");
    assert_eq!(
        project.run(json!([act(json!({"task": true}))])).exits(4).each("reason"),
        json!(["lost_connection"])
    );
}
