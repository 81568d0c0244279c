//! Taking turns, within this process and among nodes, at the work that belongs to no lane.

use std::time::Duration;

use relane_storage::{Commit, Fence, StoreError};
use serde::Serialize;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::sleep;

use super::Journal;
use crate::error::{Error, Result};
use crate::record::codec;

const PAUSE: Duration = Duration::from_millis(20);

/// Without these we would fence ourselves.
#[derive(Default)]
pub(super) struct Turns {
    chores: Mutex<()>,
    pruning: Mutex<()>,
}

/// The ownership of a scope that is no lane's.
pub(crate) struct Turn<'a> {
    journal: &'a Journal,
    fence: Fence,
    _ours: MutexGuard<'a, ()>,
}

impl Turn<'_> {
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
    /// Two prunings at once would fold the same events twice, and one beside a check would look like damage.
    pub(crate) async fn pruning_turn(&self) -> Result<Turn<'_>> {
        self.await_turn(&self.turns.pruning, "pruning").await
    }

    /// Commits what `write` adds, as the only owner of `scope` from before it reads.
    pub(super) async fn chore(
        &self,
        scope: &str,
        write: impl AsyncFnOnce(&mut Commit) -> Result<()>,
    ) -> Result<()> {
        self.await_turn(&self.turns.chores, scope).await?.write(write).await
    }

    /// The same, but it fails if another node is at it.
    pub(super) async fn try_chore(
        &self,
        scope: &str,
        write: impl AsyncFnOnce(&mut Commit) -> Result<()>,
    ) -> Result<()> {
        self.try_turn(&self.turns.chores, scope).await?.write(write).await
    }

    /// Sets or removes one record that is about the store as a whole.
    pub(super) async fn put_alone(&self, key: &[u8], value: Option<&impl Serialize>) -> Result<()> {
        let value = value.map(codec::encode);
        self.chore("store", async |commit| {
            match value {
                Some(value) => commit.put(key, value),
                None => commit.delete(key),
            }
            Ok(())
        })
        .await
    }

    async fn await_turn<'a>(&'a self, ours: &'a Mutex<()>, scope: &str) -> Result<Turn<'a>> {
        loop {
            match self.try_turn(ours, scope).await {
                Err(Error::Store(StoreError::Owned(_))) => {}
                turn => return turn,
            }
            sleep(PAUSE).await;
        }
    }

    async fn try_turn<'a>(&'a self, ours: &'a Mutex<()>, scope: &str) -> Result<Turn<'a>> {
        let _ours = ours.lock().await;
        // No lane's name has a control character.
        Ok(Turn { journal: self, fence: self.store.acquire(&format!("\n{scope}")).await?, _ours })
    }
}
