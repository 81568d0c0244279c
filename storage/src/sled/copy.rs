//! Copying a store while it is in use.
//!
//! Pages are copied between writes, and every write goes to the copy too. So once the last page is over, the
//! copy equals the store at that moment.

use std::path::Path;

use super::catching_panics;
use super::database::Database;
use super::folder::{self, Folder};
use crate::{Commit, Page, Result, Scan, StoreError};

pub(super) struct Copying {
    pub(super) target: Database,
    pub(super) rest: Scan,
}

impl Copying {
    pub(super) fn start(path: &Path) -> Result<Self> {
        if folder::has_store(path) {
            return Err(StoreError::Failed(format!("{} holds a store already", path.display())));
        }
        Ok(Self { target: Database::open(Folder::lock(path)?)?, rest: Scan::prefix([]) })
    }

    pub(super) fn follow<'a>(&mut self, commits: impl IntoIterator<Item = &'a Commit>) -> Result<()> {
        catching_panics(|| self.target.write(commits))
    }

    /// Gives whether that was the last one.
    pub(super) fn take(&mut self, page: &Page) -> Result<bool> {
        let writes = page.entries.iter().map(|(key, value)| (key.as_slice(), Some(value.as_slice())));
        catching_panics(|| self.target.write_entries(writes.collect()))?;
        self.target.collect_garbage();
        if let Some((last, _)) = page.entries.last() {
            self.rest = self.rest.clone().after(last);
        }
        Ok(!page.more)
    }
}
