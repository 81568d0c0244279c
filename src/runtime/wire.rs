//! How a [`Rejection`] travels between nodes. It is kept apart so that this form is no public interface.

use serde::{Deserialize, Serialize};

use crate::error::Rejection;
use crate::record::{CallId, RunId, Verdict};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Rejection")]
pub(super) enum SentRejection {
    Invalid(String),
    TooLarge(String),
    Busy(String),
    KeyReused(RunId),
    NoModel,
    NoSuchLane(String),
    NoSuchRun(RunId),
    Forbidden(String),
    Conflict(String),
    Pruned { first: u64 },
    NoCredit(String),
    NoSuchCall(CallId),
    NotWaiting { call: CallId, verdict: Verdict, why: String },
    AttemptEnded,
    ProbeCannotWrite,
    StepInDoubt(String),
}
