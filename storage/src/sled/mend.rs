//! Replacing a damaged copy with one that is made from the other.

use std::sync::{Arc, Mutex, PoisonError};

use super::draft;
use super::folder::{Folder, LOG, MARK, SLED};
use super::log::Log;
use super::tree::Tree;
use crate::{Result, StoreError};

/// What has been mended since the store was opened, in words.
#[derive(Debug, Clone, Default)]
pub(super) struct Mends(Arc<Mutex<Vec<String>>>);

impl Mends {
    pub(super) fn all(&self) -> Vec<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Gives a new sled, made from the log. That must reach the group `needed`.
    pub(super) fn mend_tree(&self, folder: &Folder, why: &str, needed: u64) -> Result<Tree> {
        draft::tree_from_log(folder, needed).map_err(|error| unmended(folder, why, error))?;
        self.replace(folder, SLED, why, "the log")?;
        Tree::open(&folder.sled()?)
    }

    /// Gives a new log, made from sled. That must have every acknowledged commit.
    pub(super) fn mend_log(&self, folder: &Folder, why: &str, tree: &mut Tree) -> Result<Log> {
        let end = draft::log_from_tree(folder, tree).map_err(|error| unmended(folder, why, error))?;
        // The old log may have the only durable copy of the newest commits.
        tree.flush()?;
        self.replace(folder, LOG, why, "sled")?;
        tree.move_to(end).and_then(|()| tree.flush())?;
        Log::open(&folder.path(LOG), end)
    }

    /// The caller writes the new one.
    pub(super) fn mend_mark(&self, folder: &Folder, why: &str) -> Result<()> {
        self.set_aside(folder, MARK, why, "the log")
    }

    fn replace(&self, folder: &Folder, name: &str, why: &str, source: &str) -> Result<()> {
        self.set_aside(folder, name, why, source)?;
        folder.install(name)?;
        folder.remove_spare()
    }

    fn set_aside(&self, folder: &Folder, name: &str, why: &str, source: &str) -> Result<()> {
        let aside =
            folder.set_aside(name)?.map(|path| format!(" The damaged one is now {}.", path.display()));
        let path = folder.path(name);
        let mend =
            format!("Mended {} from {source}, since {why}.{}", path.display(), aside.unwrap_or_default());
        tracing::warn!("{mend}");
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(mend);
        Ok(())
    }
}

fn unmended(folder: &Folder, why: &str, error: StoreError) -> StoreError {
    // Half a draft may be what has filled the disk.
    let _ = folder.remove_spare();
    match error {
        StoreError::Damaged(other) => both_damaged(why, &other),
        StoreError::Failed(failure) => {
            StoreError::Failed(format!("{why}, and that cannot be mended: {failure}"))
        }
        error => error,
    }
}

pub(super) fn both_damaged(one: &str, other: &str) -> StoreError {
    StoreError::Damaged(format!("{one}, and {other}. It may have forgotten calls that ran"))
}

/// Puts damage, with its description, apart from the errors that no mend helps with.
pub(super) fn or_damage<T>(result: Result<T>) -> Result<Result<T, String>> {
    match result {
        Err(StoreError::Damaged(why)) => Ok(Err(why)),
        result => result.map(Ok),
    }
}
