//! The two ways in which an operation fails. A tool's failure is neither: it is a result.

use relane_storage::StoreError;

use crate::record::{CallId, RunId, Verdict};

/// The result of an operation on the executor.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It was refused, and nothing changed.
    #[error(transparent)]
    Rejected(#[from] Rejection),
    /// The store failed. After a failed commit on sled the executor has stopped: open it again to recover.
    /// On PostgreSQL it recovers by itself.
    #[error(transparent)]
    Store(StoreError),
    /// The executor is shutting down. Work that it had acknowledged goes on when it is resumed.
    #[error("relane is shutting down")]
    ShuttingDown,
}

impl Error {
    /// Whether a shared store, or something in it, is out of reach for now.
    pub(crate) fn is_outage(&self) -> bool {
        matches!(self, Self::Store(StoreError::Unavailable(_) | StoreError::Owned(_)))
    }

    /// Whether some record cannot be read, which need not concern other lanes.
    pub(crate) fn is_damage(&self) -> bool {
        matches!(self, Self::Store(StoreError::Damaged(_) | StoreError::NewerFormat(_)))
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        // Only a shutdown closes the store.
        if error == StoreError::Closed { Self::ShuttingDown } else { Self::Store(error) }
    }
}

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

/// The end of a message about a misspelt `word`.
pub(crate) fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let word = word.to_lowercase();
    let scored = known.into_iter().map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate));
    scored
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, nearest)| format!("; did you mean {nearest:?}?"))
        .unwrap_or_default()
}
