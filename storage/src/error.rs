//! The errors of a store.

use std::path::PathBuf;

/// The result of a store operation.
pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Why a store operation failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The scope has a newer owner. Nothing was written.
    #[error("{0:?} has a newer owner, so this commit was refused")]
    Fenced(String),
    /// Another process holds the scope, and its lease has not run out.
    #[error("{0:?} belongs to another node")]
    Owned(String),
    /// The database or another node cannot be reached. This may pass by itself.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// A key of this length is over [`MAX_KEY_BYTES`](crate::MAX_KEY_BYTES). Nothing was written.
    #[error("a key of {0} bytes is over the limit of {limit}", limit = crate::MAX_KEY_BYTES)]
    KeyTooLong(usize),
    /// A key that the commit was to [insert](crate::Commit::insert) exists. Nothing was written.
    #[error("a commit was refused, since a key that it was to insert exists")]
    KeyExists,
    /// Another process has the store open.
    #[error("the store {} is open in another process", .0.display())]
    Locked(PathBuf),
    /// The store was written in the named format, which this version cannot read.
    #[error("the store holds {0}, which is newer than this version of relane can read; upgrade relane")]
    NewerFormat(String),
    /// Stored data is corrupt, or commits that were acknowledged are gone.
    #[error("the store is damaged: {0}")]
    Damaged(String),
    /// The disk or the database refused an operation.
    #[error("the store failed: {0}")]
    Failed(String),
    /// The store was closed.
    #[error("the store is closed")]
    Closed,
}
