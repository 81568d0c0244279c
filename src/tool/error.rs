//! `ToolError`, which says why a tool has no result and whether its effect is in doubt.

use std::time::Duration;
use std::{fmt, io};

use crate::record::Reason;
use crate::shortage::Shortage;

/// Why a tool has no result. `?` makes one from any error that is `Send` and `Sync`, boxed or not, or from text.
///
/// An ordinary error gives the outcome `error`, which tells the model that the call is over. If a request went out and
/// its answer never came, use [`lost_connection`](Self::lost_connection) instead.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ToolError {
    pub(crate) message: String,
    /// Set if the tool does not know whether its effect happened.
    pub(crate) cut_short: Option<Reason>,
    /// Set if the tool did nothing, because descriptors, processes or memory ran short.
    pub(crate) is_shortage: bool,
    /// Set if its request provably reached nothing, with the pause that the other side has asked for.
    pub(crate) undelivered: Option<Option<Duration>>,
}

impl ToolError {
    pub(crate) fn cut_short(reason: Reason, message: impl Into<String>) -> Self {
        Self { cut_short: Some(reason), ..Self::new(message) }
    }

    pub(crate) fn shortage(message: impl Into<String>) -> Self {
        Self { is_shortage: true, ..Self::new(message) }
    }

    /// For an error that came before any effect.
    pub(crate) fn unstarted(context: impl fmt::Display, error: &io::Error) -> Self {
        Self { is_shortage: error.is_shortage(), ..Self::new(format!("{context}: {error}")) }
    }

    /// The tool failed, and knows it.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), cut_short: None, is_shortage: false, undelivered: None }
    }

    /// The tool did nothing at all, as when no connection could be made. So even a tool that is not replay-safe gets
    /// the further attempts of its [`retry`](crate::ToolSpec::retry), not before `retry_after`.
    pub fn undelivered(message: impl Into<String>, retry_after: Option<Duration>) -> Self {
        Self { undelivered: Some(retry_after), ..Self::new(message) }
    }

    /// The tool does not know whether its effect happened. The call is treated as after a crash: replayed
    /// if that is safe, and otherwise probed, held or `unknown`.
    pub fn lost_connection(message: impl Into<String>) -> Self {
        Self::cut_short(Reason::LostConnection, message)
    }
}

impl Shortage for ToolError {
    fn is_shortage(&self) -> bool {
        self.is_shortage
    }
}

impl fmt::Display for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for ToolError {
    fn from(error: E) -> Self {
        let error = error.into();
        let chain = std::iter::successors(error.source(), |cause| cause.source());
        Self::new(chain.fold(error.to_string(), |message, cause| format!("{message}: {cause}")))
    }
}
