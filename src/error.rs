//! The two ways in which an operation fails. A tool's failure is neither: it is a result.

use relane_storage::StoreError;

pub use crate::record::Rejection;
pub(crate) use crate::record::check_name;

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

    /// Whether other lanes can go on in spite of this error.
    pub(crate) fn concerns_one_lane(&self) -> bool {
        self.is_damage() || matches!(self, Self::Rejected(_))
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

/// The end of a message about a misspelt `word`.
pub(crate) fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let word = word.to_lowercase();
    let scored = known.into_iter().map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate));
    scored
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, nearest)| format!("; did you mean {nearest:?}?"))
        .unwrap_or_default()
}
