//! Scope locks, which serialise work that belongs to no lane, within this process and among nodes.

use std::time::Duration;

use relane_storage::{Commit, Fence, StoreError};
use serde::Serialize;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::sleep;

use super::Journal;
use crate::error::{Error, Result};
use crate::record::codec;

const PAUSE: Duration = Duration::from_millis(20);

/// Locks within this process. Without them, two of its tasks could acquire one scope and fence each other.
#[derive(Default)]
pub(super) struct ScopeLocks {
    others: Mutex<()>,
    pruning: Mutex<()>,
}

/// A held scope lock.
pub(crate) struct ScopeGuard<'a> {
    journal: &'a Journal,
    fence: Fence,
    _ours: MutexGuard<'a, ()>,
}

impl ScopeGuard<'_> {
    pub(crate) async fn end(self) -> Result<()> {
        Ok(self.journal.store.release(&self.fence).await?)
    }

    pub(super) fn commit(&self) -> Commit {
        Commit::new(self.fence.clone())
    }

    async fn write(self, write: impl AsyncFnOnce(&mut Commit) -> Result<()>) -> Result<()> {
        let mut commit = self.commit();
        let mut written = write(&mut commit).await;
        if written.is_ok() && !commit.is_empty() {
            written = self.journal.store.commit(commit).await.map_err(Error::from);
        }
        written.and(self.end().await)
    }
}

impl Journal {
    /// Locks out pruning. Two prunings at once would fold events twice, and a check during one would see false damage.
    pub(crate) async fn lock_pruning(&self) -> Result<ScopeGuard<'_>> {
        self.lock_scope(&self.scopes.pruning, "pruning").await
    }

    /// Locks `scope`, runs `write`, and commits what it adds. The lock also covers what `write` reads.
    pub(super) async fn commit_in_scope(
        &self,
        scope: &str,
        write: impl AsyncFnOnce(&mut Commit) -> Result<()>,
    ) -> Result<()> {
        self.lock_scope(&self.scopes.others, scope).await?.write(write).await
    }

    /// Like `commit_in_scope`, but fails if another node holds the scope.
    pub(super) async fn try_commit_in_scope(
        &self,
        scope: &str,
        write: impl AsyncFnOnce(&mut Commit) -> Result<()>,
    ) -> Result<()> {
        self.try_lock_scope(&self.scopes.others, scope).await?.write(write).await
    }

    /// Sets or removes one record that is about the store as a whole.
    pub(super) async fn put_global(&self, key: &[u8], value: Option<&impl Serialize>) -> Result<()> {
        let value = value.map(codec::encode);
        self.commit_in_scope("store", async |commit| {
            match value {
                Some(value) => commit.put(key, value),
                None => commit.delete(key),
            }
            Ok(())
        })
        .await
    }

    async fn lock_scope<'a>(&'a self, ours: &'a Mutex<()>, scope: &str) -> Result<ScopeGuard<'a>> {
        loop {
            match self.try_lock_scope(ours, scope).await {
                Err(Error::Store(StoreError::Owned(_))) => {}
                turn => return turn,
            }
            sleep(PAUSE).await;
        }
    }

    async fn try_lock_scope<'a>(&'a self, ours: &'a Mutex<()>, scope: &str) -> Result<ScopeGuard<'a>> {
        let _ours = ours.lock().await;
        // The newline keeps scopes apart from lanes, whose names have no control characters.
        Ok(ScopeGuard { journal: self, fence: self.store.acquire(&format!("\n{scope}")).await?, _ours })
    }
}
