//! Ordered bytes with atomic, fenced, durable commits. This crate knows nothing of agents.
//!
//! [`SledStore`] keeps them on disk. [`MemoryStore`] keeps them in memory, and fails on request. With the
//! feature `postgres`, `PostgresStore` keeps them in a database that several processes share.
//!
//! ```
//! use relane_storage::{Commit, MemoryStore, Store};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> relane_storage::Result<()> {
//! let store = MemoryStore::new();
//! let mut commit = Commit::new(store.acquire("main").await?);
//! commit.put("greeting", "hello");
//! store.commit(commit).await?;
//! assert_eq!(store.get(b"greeting").await?, Some(b"hello".to_vec()));
//! # Ok(()) }
//! ```

#[doc(hidden)]
pub mod admin;
#[doc(hidden)]
pub mod cluster;
mod commit;
mod error;
mod fence;
mod lease;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
mod scan;
mod sled;

pub use self::commit::{Commit, MAX_KEY_BYTES};
pub use self::error::{Result, StoreError};
pub use self::fence::Fence;
pub use self::memory::{Fault, MemoryStore};
#[cfg(feature = "postgres")]
pub use self::postgres::{PostgresOptions, PostgresStore};
pub use self::scan::{Page, Scan};
pub use self::sled::SledStore;
#[cfg(fuzzing)]
#[doc(hidden)]
pub use self::sled::fuzzing;

/// One ordered map from bytes to bytes.
///
/// Reads see whole commits, and only those that are on stable storage.
///
/// A store of your own must be for one process at a time. relane refuses one that wraps a `PostgresStore`, since
/// it could not see the other processes through it.
#[async_trait::async_trait]
pub trait Store: Send + Sync + 'static {
    /// Makes the caller the owner of `scope`. No commit under an earlier fence lands after a read that
    /// follows this call.
    ///
    /// A store that processes share fails with [`StoreError::Owned`] while another one holds the scope.
    async fn acquire(&self, scope: &str) -> Result<Fence>;

    /// Gives up a scope. A stale fence releases nothing.
    async fn release(&self, fence: &Fence) -> Result<()>;

    /// Applies all of the writes or none, and returns once they are on stable storage. If one of the commit's
    /// [new keys](Commit::new_keys) exists, it must fail with [`StoreError::KeyExists`].
    ///
    /// After [`StoreError::Fenced`], [`StoreError::KeyExists`] or [`StoreError::KeyTooLong`] nothing was written.
    /// After any other error the commit's fate is unknown until its scope is acquired again, perhaps after reopening
    /// the store.
    async fn commit(&self, commit: Commit) -> Result<()>;

    /// Reads one value.
    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Reads the first entries of a range, in key order.
    async fn scan(&self, scan: Scan) -> Result<Page>;

    /// Frees the store for another process. Later calls fail with [`StoreError::Closed`].
    async fn close(&self);

    /// The other processes, if the store is shared.
    #[doc(hidden)]
    fn cluster(&self) -> Option<&dyn cluster::Cluster> {
        None
    }
}

#[async_trait::async_trait]
impl<S: Store + ?Sized> Store for std::sync::Arc<S> {
    async fn acquire(&self, scope: &str) -> Result<Fence> {
        S::acquire(self, scope).await
    }

    async fn release(&self, fence: &Fence) -> Result<()> {
        S::release(self, fence).await
    }

    async fn commit(&self, commit: Commit) -> Result<()> {
        S::commit(self, commit).await
    }

    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        S::get(self, key).await
    }

    async fn scan(&self, scan: Scan) -> Result<Page> {
        S::scan(self, scan).await
    }

    async fn close(&self) {
        S::close(self).await;
    }

    fn cluster(&self) -> Option<&dyn cluster::Cluster> {
        S::cluster(self)
    }
}
