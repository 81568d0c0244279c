//! Echoes of a redacted argument.

use super::*;
use crate::record::{Secrets, StepResult};

const PASSWORD: &str = "correct horse battery";

#[test]
fn no_end_of_an_attempt_or_a_step_stores_one() {
    let echo = || format!("{PASSWORD} was refused");
    for end in [
        AttemptEnd::Returned(Output::error(echo())),
        AttemptEnd::CutShort { reason: Some(Reason::Panic), detail: Some(echo()), partial: None },
    ] {
        let mut lane =
            Driver::new(|rules| _ = rules.redactions.insert("pay".into(), vec!["password".into()]));
        lane.run(Batch::parallel([Call::new("pay", json!({"password": PASSWORD})).with_id("pay")])).unwrap();
        lane.ends("pay", end);
        let stored = json!(Vec::from_iter(lane.events_of("pay"))).to_string();
        assert!(stored.contains("was refused") && !stored.contains(PASSWORD), "{stored}");
    }

    let mut step = MemoRequest::EndStep("login".into(), StepResult::Error(echo()));
    step.hide(&Secrets::of(&json!({"password": PASSWORD}), &["password".into()]).unwrap());
    assert!(!json!(step).to_string().contains(PASSWORD));
}
