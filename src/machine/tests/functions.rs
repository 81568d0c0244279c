//! A function's call while its program is away.

use super::*;
use crate::policy::KnownTool;

fn attendant(label: &str, declaration: &serde_json::Value) -> Attendant {
    let function = Arc::new(KnownTool::of_function(declaration).unwrap());
    Attendant { label: Some(label.into()), program: label.into(), function }
}

fn attend(lane: &mut Driver, attendants: &[Attendant]) {
    lane.act(|machine| machine.set_attendants(attendants.into()));
}

/// Its label is `refund`.
fn submitted(declaration: &serde_json::Value) -> Driver {
    let mut lane = Driver::new(unchanged);
    let mut submission = Batch::parallel([call("refund")]).into_submission(lane.machine.now).unwrap();
    submission.function = Some(Arc::new(declaration.clone()));
    lane.act(|machine| machine.submit(submission, None, Funds::Unlimited)).unwrap();
    lane
}

fn died_in_it(declaration: &serde_json::Value) -> Driver {
    let mut lane = submitted(declaration);
    attend(&mut lane, &[attendant("refund", declaration)]);
    attend(&mut lane, &[]);
    lane.cut("refund", Reason::Crash);
    lane
}

#[test]
fn a_call_starts_only_for_its_own_program_and_waits_a_day_for_that() {
    let declaration = json!({"name": "refund"});
    for (label, starts, outcome) in [("refund", 1, None), ("another", 0, Some(Outcome::NotRun))] {
        let mut lane = submitted(&declaration);
        lane.wait(DAY - MOMENT);
        assert_eq!((lane.starts("refund"), lane.outcome("refund")), (0, None));
        attend(&mut lane, &[attendant(label, &declaration)]);
        assert_eq!((lane.starts("refund"), lane.outcome("refund")), (starts, outcome));
    }

    let mut lane = submitted(&declaration);
    lane.wait(DAY);
    assert_eq!(lane.outcome("refund"), Some(Outcome::NotRun));
}

#[test]
fn any_program_may_probe_a_call_and_one_that_it_clears_is_given_up_as_failed() {
    let declaration = json!({"name": "refund", "probe": true});
    let mut lane = died_in_it(&declaration);
    assert_eq!(lane.job("refund"), None);
    attend(&mut lane, &[attendant("another", &declaration)]);
    lane.report("refund", Job::Probe, Report::Probed(Finding::DidNotHappen));
    assert_eq!((lane.starts("refund"), lane.outcome("refund")), (1, Some(Outcome::Error)));
}

#[test]
fn a_call_that_is_given_up_stays_unknown_unless_it_was_safe_and_still_is() {
    for (was, is, outcome) in [
        ("safe", "safe", Outcome::Error),
        ("safe", "never", Outcome::Unknown),
        ("never", "safe", Outcome::Unknown),
    ] {
        let declared = |replay| json!({"name": "refund", "replay": replay, "probe": true});
        let mut lane = died_in_it(&declared(was));
        attend(&mut lane, &[attendant("another", &declared(is))]);
        if lane.job("refund") == Some(Job::Probe) {
            lane.report("refund", Job::Probe, Report::Probed(Finding::CannotTell));
        }
        assert_eq!((lane.starts("refund"), lane.outcome("refund")), (1, Some(outcome)), "{was} {is}");
    }

    let mut lane = died_in_it(&json!({"name": "refund", "probe": true}));
    lane.wait(DAY);
    assert_eq!(lane.outcome("refund"), Some(Outcome::Unknown));
}

#[test]
fn a_function_has_ended_with_its_process_but_not_with_its_connection() {
    let declaration = json!({"name": "refund"});
    assert!(died_in_it(&declaration).text("refund").contains("Its processes have ended"));

    let lost = Some(Reason::LostConnection);
    for end in [
        AttemptEnd::OutOfReach { reason: Some(Reason::Crash), detail: None, partial: None },
        AttemptEnd::CutShort { reason: lost, detail: None, partial: None },
    ] {
        let mut lane = submitted(&declaration);
        attend(&mut lane, &[attendant("refund", &declaration)]);
        lane.ends("refund", end);
        assert!(lane.text("refund").contains("may still be under way"));
    }
}
