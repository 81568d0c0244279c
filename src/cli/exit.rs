//! Exit statuses, and the failures that lead to them.

use std::fmt::Display;

use relane_storage::StoreError;

use crate::host::{HostError, Signal};
use crate::{CallReport, Error, Outcome, Rejection, RunReport, RunStatus, Verdict};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Ok = 0,
    Failed = 1,
    BadInput = 2,
    Waiting = 3,
    Unknown = 4,
    Store = 5,
    /// As a shell reports SIGINT and SIGTERM.
    Interrupted = 130,
    Terminated = 143,
}

impl Exit {
    pub(crate) fn of(run: &RunReport) -> Self {
        let succeeded = |call: &CallReport| {
            let vouched_for =
                call.decisions.iter().any(|record| record.decision.verdict == Verdict::Succeeded);
            call.outcome == Some(Outcome::Ok) || vouched_for
        };
        match run.status {
            status if !status.has_ended() => Self::Waiting,
            _ if run.results.iter().flat_map(CallReport::with_nested).any(CallReport::is_unresolved) => {
                Self::Unknown
            }
            // In an agent's run a tool's error is no failure: it went back to the model, which has dealt with it.
            RunStatus::Completed | RunStatus::Stopped if run.agent.is_some() => Self::Ok,
            RunStatus::Completed if run.results.iter().all(succeeded) => Self::Ok,
            _ => Self::Failed,
        }
    }

    /// Of two runs' statuses, the one that most needs attention.
    pub(crate) fn or_worse(self, other: Self) -> Self {
        [Self::Waiting, Self::Unknown, Self::Failed]
            .into_iter()
            .find(|exit| [self, other].contains(exit))
            .unwrap_or(self)
    }
}

impl From<Signal> for Exit {
    fn from(signal: Signal) -> Self {
        match signal {
            Signal::Interrupt => Self::Interrupted,
            Signal::Terminate => Self::Terminated,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub(crate) exit: Exit,
    pub(crate) message: String,
    is_damage: bool,
}

impl Failure {
    pub(crate) fn new(exit: Exit, message: impl Display) -> Self {
        Self { exit, message: message.to_string(), is_damage: false }
    }

    pub(crate) fn damage(message: impl Display) -> Self {
        Self { is_damage: true, ..Self::new(Exit::Store, message) }
    }

    /// Adds a line to the message, if the failure is that the store is damaged.
    pub(crate) fn with_advice_on_damage(mut self, advice: &str) -> Self {
        if self.is_damage {
            self.message = format!("{}\n{advice}", self.message);
        }
        self
    }

    /// `place` is a file, perhaps with a line.
    pub(crate) fn bad_input(place: impl Display, cause: impl Display) -> Self {
        Self::new(Exit::BadInput, format_args!("{place}: {cause}"))
    }
}

impl From<HostError> for Failure {
    fn from(error: HostError) -> Self {
        match error {
            HostError::Executor(error) => error.into(),
            HostError::Unreachable(why) => Self::new(Exit::Store, why),
            HostError::Os(why) => Self::new(Exit::Failed, why),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Rejected(rejection) => rejection.into(),
            Error::Store(StoreError::Damaged(_)) => Self::damage(error),
            Error::Store(_) | Error::ShuttingDown => Self::new(Exit::Store, error),
        }
    }
}

impl From<Rejection> for Failure {
    fn from(rejection: Rejection) -> Self {
        let hint = if rejection == Rejection::NoModel {
            "; add [models.default] to the settings of the process that has the store"
        } else {
            ""
        };
        Self::new(Exit::BadInput, format_args!("{rejection}{hint}"))
    }
}
