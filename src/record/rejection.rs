//! Why an operation is refused. This is in `record` because rejections name ids, and parsing an id can be rejected.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::{CallId, RunId, Verdict};

/// Why an operation was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Rejection {
    /// The input is malformed.
    #[error("{0}")]
    Invalid(String),
    /// The input is past a limit.
    #[error("{0}")]
    TooLarge(String),
    /// A queue is full for now.
    #[error("{0}")]
    Busy(String),
    /// The idempotency key belongs to this run, which has other content.
    #[error("this id was already used for run {0}, with other content; choose a new id")]
    KeyReused(RunId),
    /// A prompt needs an agent, and the executor has none, nor a model named `default`.
    #[error("no model is configured")]
    NoModel,
    /// Nothing was ever submitted to this lane.
    #[error("there is no lane {0:?}")]
    NoSuchLane(String),
    /// The lane has no such run.
    #[error("there is no run {0} in this lane")]
    NoSuchRun(RunId),
    /// The caller may not do that.
    #[error("{0}")]
    Forbidden(String),
    /// The operation makes no sense at this point.
    #[error("{0}")]
    Conflict(String),
    /// Retention has removed the events that were asked for.
    #[error("the events of this lane before number {first} were pruned")]
    #[non_exhaustive]
    Pruned {
        /// The oldest event that is kept.
        first: u64,
    },
    /// The named account has credit lots, and has used them up.
    #[error("account {0:?} has no credits left")]
    NoCredit(String),
    /// The store has no such call.
    #[error("there is no call {0}")]
    NoSuchCall(CallId),
    /// The call is not waiting for a decision of this kind.
    #[error("call {call} cannot be {verdict}: {why}")]
    #[non_exhaustive]
    NotWaiting {
        /// The call.
        call: CallId,
        /// What was asked.
        verdict: Verdict,
        /// Where the call stands instead.
        why: String,
    },
    /// The attempt that this handle was made for is over.
    #[error("this attempt has ended, and no longer owns the call's memos")]
    AttemptEnded,
    /// A probe tried to write.
    #[error("a probe may read memos, but not change them")]
    ProbeCannotWrite,
    /// The named step was started, has no result, and is not idempotent.
    #[error("step {0:?} was started and has no result, so it may not start again")]
    StepInDoubt(String),
}

impl Rejection {
    /// Malformed input. `place` names a flag or a file, perhaps with a line.
    pub(crate) fn at(place: impl Display, cause: impl Display) -> Self {
        Self::Invalid(format!("{place}: {cause}"))
    }
}

/// How a [`Rejection`] travels between processes. It is a separate type so that this form is no public interface.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Rejection")]
pub(crate) enum SentRejection {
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

/// Checks text that names something. `what` starts the message.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Rejection> {
    let limit = crate::limits::NAME_BYTES;
    if name.len() > limit {
        Err(Rejection::TooLarge(format!("{what} is longer than {limit} bytes")))
    } else if name.trim().is_empty() {
        Err(Rejection::Invalid(format!("{what} is empty")))
    } else if name.chars().any(char::is_control) {
        Err(Rejection::Invalid(format!("{what} has a control character: {name:?}")))
    } else {
        Ok(())
    }
}

pub(crate) fn check_account(name: &str) -> Result<(), Rejection> {
    const MAX_BYTES: usize = 64;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if is_plain && (1..=MAX_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(Rejection::Invalid(format!(
        "an account's name has from 1 to {MAX_BYTES} letters, digits, dots, dashes and underscores"
    )))
}
