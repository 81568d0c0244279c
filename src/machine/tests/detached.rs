//! Attempts and jobs that outlive the process which began them.

use super::*;
use crate::limits;
use crate::record::JobEnding;

fn detaching(rules: &mut Rules) {
    ["pay", "fetch"].into_iter().for_each(|name| tool(rules, name).detach = true);
}

fn reserve(lane: &mut Driver, label: &str) {
    lane.report(label, Job::Reserve, Report::Reserved(Ok(label.into())));
}

fn supervised(label: &str) -> Driver {
    let mut lane = Driver::running(&[label], detaching);
    reserve(&mut lane, label);
    lane
}

fn starting_a_job(change: impl FnOnce(&mut Rules)) -> Driver {
    let mut lane = Driver::new(|rules| {
        tool(rules, "pay").starts_jobs = true;
        change(rules);
    });
    lane.run(Batch::parallel([Call::new("pay", json!({"background": true})).with_id("pay")])).unwrap();
    reserve(&mut lane, "pay");
    lane
}

#[test]
fn an_attempt_that_never_began_is_begun_only_if_its_tool_is_unchanged_and_its_run_goes_on() {
    for (detach, deferred, may_start) in [(true, false, true), (false, false, false), (true, true, false)] {
        let mut lane = supervised("pay");
        lane.crash_into(|rules| {
            let pay = tool(rules, "pay");
            (pay.detach, pay.deferred) = (detach, deferred);
        });
        assert_eq!(lane.target("pay").attaching.unwrap().may_start, may_start);
    }

    let mut lane = starting_a_job(unchanged);
    lane.crash_into(detaching);
    assert!(!lane.target("pay").attaching.unwrap().may_start, "it would no longer be a job");

    let mut lane = supervised("pay");
    lane.reopen();
    lane.act(|machine| machine.cancel(None));
    assert!(!lane.target("pay").attaching.unwrap().may_start);
}

#[test]
fn after_a_restart_a_running_attempt_gets_its_slot_before_an_earlier_call_that_is_retried() {
    let mut lane = Driver::running(&["pay", "fetch"], |rules| {
        (rules.lane_concurrency, rules.on_unknown, tool(rules, "fetch").detach) = (1, OnUnknown::Hold, true)
    });
    lane.cut("pay", Reason::Timeout);
    reserve(&mut lane, "fetch");
    lane.decide("pay", Verdict::Retry).unwrap();
    lane.crash();
    assert_eq!(lane.starts("pay"), 1);
    lane.succeeds("fetch");
    assert_eq!(lane.starts("pay"), 2);
}

#[test]
fn a_withdrawn_attempt_makes_a_call_not_run_only_if_it_was_the_first() {
    let mut lane = supervised("pay");
    lane.crash();
    lane.ends("pay", AttemptEnd::Withdrawn);
    assert_eq!(lane.outcome("pay"), Some(Outcome::NotRun));
    assert!(matches!(&lane.effects[..], [Effect::DiscardSupervisor(name)] if &**name == "pay"));

    let mut lane = supervised("fetch");
    lane.cut("fetch", Reason::LostConnection);
    reserve(&mut lane, "fetch");
    lane.crash_into(|rules| tool(rules, "fetch").replay = Replay::Never);
    lane.ends("fetch", AttemptEnd::Withdrawn);
    assert_eq!(lane.outcome("fetch"), Some(Outcome::Unknown));
}

#[test]
fn without_a_supervisor_a_call_is_not_run_only_if_it_has_had_no_attempt() {
    let no_room = || Report::Reserved(Err("the disk is full".into()));
    let mut lane = Driver::running(&["fetch"], detaching);
    lane.report("fetch", Job::Reserve, no_room());
    assert_eq!(lane.outcome("fetch"), Some(Outcome::NotRun));

    let mut lane = supervised("fetch");
    lane.cut("fetch", Reason::LostConnection);
    lane.report("fetch", Job::Reserve, no_room());
    assert_eq!(lane.outcome("fetch"), Some(Outcome::Unknown));
}

#[test]
fn a_tools_newest_handle_is_stored_once_and_never_in_place_of_a_supervisor() {
    let detach = |lane: &mut Driver, handle: &str| lane.memo("pay", MemoRequest::Detach(handle.into()));
    assert_refused(detach(&mut supervised("pay"), "handle"), "has a supervisor");

    let (mut lane, longest) = (Driver::running(&["pay"], unchanged), "h".repeat(limits::MESSAGE_CHARS));
    assert!(!lane.machine.state.has_outliving_work());
    assert_refused(detach(&mut lane, &format!("{longest}h")), "a handle may have");
    for handle in ["first", "first", &longest] {
        detach(&mut lane, handle).unwrap();
    }
    let stored = lane.events_of("pay").filter_map(|kind| match kind {
        EventKind::CallDetached { handle, .. } => Some(handle),
        _ => None,
    });
    assert!(stored.eq(["first", &longest]));
    assert!(lane.effects.is_empty() && lane.machine.state.has_outliving_work());
}

#[test]
fn a_shutdown_leaves_a_detached_attempt_and_a_cancel_then_attaches_to_it_again() {
    for detaches_first in [true, false] {
        let mut lane = Driver::running(&["pay"], unchanged);
        let ticket = lane.ticket("pay");
        for detaches in [detaches_first, !detaches_first] {
            match detaches {
                true => _ = lane.machine.memo(ticket, MemoRequest::Detach("handle".into())).unwrap(),
                false => lane.machine.drain(false),
            }
        }
        lane.act(|_| ());
        assert!(matches!(lane.effects[..], [Effect::Leave(_)]));
        lane.act(|machine| machine.cancel(None));
        lane.ends("pay", AttemptEnd::Left);
        assert!(lane.target("pay").attaching.is_some() && lane.starts("pay") == 1);
    }
}

#[test]
fn a_job_is_kept_only_if_its_call_has_succeeded() {
    let mut lane = starting_a_job(unchanged);
    lane.returns("pay", Output::error("no such program"));
    assert!(matches!(lane.effects[..], [Effect::DiscardSupervisor(_)]));
    assert!(lane.machine.state.background_jobs.is_empty());

    let mut lane = starting_a_job(unchanged);
    lane.succeeds("pay");
    assert!(matches!(lane.effects[..], [Effect::KeepBackgroundJob { .. }]));
    lane.act(Machine::disown_attempts);
    assert!(!lane.machine.state.has_outliving_work());

    let mut lane = supervised("pay");
    lane.succeeds("pay");
    assert!(matches!(lane.effects[..], [Effect::DiscardSupervisor(_)]));
}

#[test]
fn an_exclusive_program_waits_for_a_job() {
    let mut lane = starting_a_job(|rules| {
        let script = tool(rules, "script");
        (script.exclusive, script.spawns) = (true, true);
    });
    lane.succeeds("pay");
    lane.run(Batch::parallel([call("script")])).unwrap();
    assert_eq!(lane.starts("script"), 0);
    let job = lane.id("pay");
    lane.act(|machine| machine.background_job_ended(job, JobEnding::Abandoned));
    assert_eq!(lane.starts("script"), 1);
}
