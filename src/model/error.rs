//! `ModelError`, whose kind decides what relane does after a failed request.

use std::time::Duration;

/// Why a model has no response. Its kind says what relane does next.
#[derive(Debug, Clone, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ModelError {
    pub(crate) message: String,
    pub(crate) fault: Fault,
    /// Whether the request's size may be the real cause. It is a guess, and no part of equality.
    pub(crate) may_be_overflow: bool,
}

impl PartialEq for ModelError {
    fn eq(&self, other: &Self) -> bool {
        (&self.message, &self.fault) == (&other.message, &other.fault)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Fault {
    Retryable { after: Option<Duration> },
    Terminal,
    Overflow,
    ToolRefused(String),
    ImageRefused,
}

impl ModelError {
    fn new(message: impl Into<String>, fault: Fault) -> Self {
        Self { message: message.into(), fault, may_be_overflow: false }
    }

    /// The same request may succeed later. It is retried with a growing pause.
    pub fn retryable(message: impl Into<String>) -> Self {
        Self::new(message, Fault::Retryable { after: None })
    }

    /// Like [`retryable`](Self::retryable), with the pause that the provider asked for.
    pub fn retry_after(message: impl Into<String>, pause: Duration) -> Self {
        Self::new(message, Fault::Retryable { after: Some(pause) })
    }

    /// Asking this model again is no use. A fallback model is tried, if there is one.
    pub fn terminal(message: impl Into<String>) -> Self {
        Self::new(message, Fault::Terminal)
    }

    /// The provider refuses the request, for a reason that is not clear. It is [terminal](Self::terminal), unless a
    /// smaller request turns out to be accepted.
    #[doc(hidden)]
    pub fn refused(message: impl Into<String>) -> Self {
        Self { may_be_overflow: true, ..Self::terminal(message) }
    }

    /// The request does not fit the model's window. It is compacted, and sent once more.
    pub fn context_overflow(message: impl Into<String>) -> Self {
        Self::new(message, Fault::Overflow)
    }

    /// Whether the same request may succeed later.
    pub fn is_retryable(&self) -> bool {
        matches!(self.fault, Fault::Retryable { .. })
    }

    /// Whether the request did not fit the model's window.
    pub fn is_context_overflow(&self) -> bool {
        self.fault == Fault::Overflow
    }

    /// The provider refuses a picture, or all pictures. The conversation goes on without the pictures it has so far.
    pub fn image_refused(message: impl Into<String>) -> Self {
        Self::new(message, Fault::ImageRefused)
    }

    /// The provider refuses the definition of this tool. The run goes on without offering it.
    pub fn tool_refused(message: impl Into<String>, tool: impl Into<String>) -> Self {
        Self::new(message, Fault::ToolRefused(tool.into()))
    }
}
