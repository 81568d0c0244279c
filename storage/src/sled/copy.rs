//! Copying a store while it is in use.
//!
//! Pages are copied between writes, and every write goes to the copy too. So once the last page is over, the
//! copy equals the store at that moment.

use std::path::Path;

use super::catching_panics;
use super::database::Database;
use super::folder::{self, Folder};
use super::values::Write;
use crate::{Page, Result, Scan, StoreError};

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

    pub(super) fn follow<'a>(&mut self, writes: impl IntoIterator<Item = &'a Write>) -> Result<()> {
        catching_panics(|| self.target.write(writes))
    }

    /// Writes a page to the copy. Returns whether it was the last page.
    pub(super) fn take(&mut self, page: &Page) -> Result<bool> {
        let writes = Vec::from_iter(page.entries.iter().map(|(key, value)| Write::new(key, Some(value))));
        self.follow(&writes)?;
        catching_panics(|| self.target.tidy_up(&writes))?;
        if let Some((last, _)) = page.entries.last() {
            self.rest = self.rest.clone().after(last);
        }
        Ok(!page.more)
    }
}
