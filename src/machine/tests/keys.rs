//! A call that holds an effect key, and is tried again.

use super::*;
use crate::policy::Retry;

fn holding_a_key() -> Driver {
    let mut lane = Driver::running(&["fetch"], |rules| {
        let fetch = tool(rules, "fetch");
        (fetch.key, fetch.retry) = (vec!["label".into()], Some(Retry::new(1, MINUTE)));
    });
    if lane.job("fetch") == Some(Job::LookUpKey) {
        lane.report("fetch", Job::LookUpKey, Report::Key(KeyStanding::Free));
    }
    lane.report("fetch", Job::ClaimKey, Report::Key(KeyStanding::Ours("digest".into())));
    lane
}

#[test]
fn an_interrupted_attempt_stays_in_doubt_if_its_retry_never_comes() {
    let mut lane = holding_a_key();
    lane.cut("fetch", Reason::Timeout);
    lane.act(|machine| machine.cancel(None));
    assert_eq!((lane.starts("fetch"), lane.outcome("fetch")), (1, Some(Outcome::Unknown)));

    let mut lane =
        Driver::running(&["fetch"], |rules| tool(rules, "fetch").retry = Some(Retry::new(1, MINUTE)));
    lane.cut("fetch", Reason::Timeout);
    lane.act(|machine| machine.cancel(None));
    assert_eq!(lane.outcome("fetch"), Some(Outcome::Error), "without a key, a safe call leaves no doubt");
}

#[test]
fn a_key_is_freed_only_once_its_holder_has_ended() {
    let mut lane = holding_a_key();
    let holder = lane.id("fetch");
    let free = |machine: &mut Machine| machine.release_key(holder, "digest".into(), None);
    assert_refused(lane.act(free), "has not ended");
    lane.succeeds("fetch");
    lane.act(free).unwrap();
}
