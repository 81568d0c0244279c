//! How long a result is kept for a client that sends no idempotency key, and what that keeps from being erased.

use super::*;
use crate::RunId;
use crate::record::LaneName;

fn request(lane: &mut Driver, label: &str) -> RunId {
    let mut submission = Batch::parallel([call(label)]).into_submission(lane.machine.now).unwrap();
    submission.joinable = Some(label.into());
    lane.act(|machine| machine.submit(submission, None, Funds::Unlimited)).unwrap()
}

fn ended(label: &str) -> (Driver, RunId) {
    let mut lane = Driver::new(unchanged);
    let run = request(&mut lane, label);
    lane.succeeds(label);
    (lane, run)
}

fn may_forget(lane: &Driver, seq: u64) -> Result<(), Rejection> {
    lane.machine.check_may_forget(&LaneName::new("main").unwrap(), seq)
}

#[test]
fn a_repeat_gets_an_undelivered_result_for_a_day_or_if_its_tool_is_safe_for_a_minute() {
    for (label, kept_for) in [("pay", DAY), ("fetch", MINUTE)] {
        let (mut lane, run) = ended(label);
        lane.wait(kept_for);
        // A new request is the moment at which old ones are dropped.
        request(&mut lane, "script");
        assert_eq!(request(&mut lane, label), run);
        lane.wait(MOMENT);
        assert_ne!(request(&mut lane, label), run);
    }
}

#[test]
fn a_delivery_counts_only_after_the_end_and_can_be_taken_back() {
    let mut lane = Driver::new(unchanged);
    let run = request(&mut lane, "pay");
    lane.act(|machine| machine.set_delivered(run, true));
    lane.succeeds("pay");
    assert_eq!(request(&mut lane, "pay"), run);

    lane.act(|machine| machine.set_delivered(run, true));
    lane.act(|machine| machine.set_delivered(run, false));
    assert_eq!(request(&mut lane, "pay"), run);

    lane.act(|machine| machine.set_delivered(run, true));
    assert_ne!(request(&mut lane, "pay"), run);
}

#[test]
fn a_lane_is_not_erased_while_its_result_may_be_asked_for() {
    let releases: [fn(&mut Driver, RunId); 2] =
        [|lane, _| lane.wait(DAY + MOMENT), |lane, run| lane.act(|machine| machine.set_delivered(run, true))];
    for release in releases {
        let (mut lane, run) = ended("pay");
        assert_refused(may_forget(&lane, lane.machine.state.seq), "may still ask for");
        release(&mut lane, run);
        may_forget(&lane, lane.machine.state.seq).unwrap();
    }
}

#[test]
fn a_lane_is_not_erased_if_it_was_used_after_it_was_chosen() {
    let (mut lane, run) = ended("pay");
    let chosen_at = lane.machine.state.seq;
    lane.machine.set_delivered(run, true);
    assert_refused(may_forget(&lane, chosen_at + 1), "has just been used");
    lane.act(|_| ());
    assert_refused(may_forget(&lane, chosen_at), "has just been used");
}
