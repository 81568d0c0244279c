use std::fmt;

use crate::record::Reason;

/// Why a tool has no result. `?` makes one from any error that is `Send` and `Sync`, boxed or not, or from text.
///
/// An ordinary one gives the outcome `error`, which tells the model that the call is over. If a request
/// went out and its answer never came, use [`lost_connection`](Self::lost_connection) instead.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ToolError {
    pub(crate) message: String,
    /// Set if the tool does not know whether its effect happened.
    pub(crate) cut_short: Option<Reason>,
}

impl ToolError {
    /// The tool failed, and knows it.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), cut_short: None }
    }

    /// The tool does not know whether its effect happened. The call is treated as after a crash: replayed
    /// if that is safe, and otherwise probed, held or `unknown`.
    pub fn lost_connection(message: impl Into<String>) -> Self {
        Self { message: message.into(), cut_short: Some(Reason::LostConnection) }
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
