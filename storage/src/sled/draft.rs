//! New copies, built in a folder's spare. None takes the place of an old one before it is whole and synced.

use std::path::{Path, PathBuf};

use super::folder::{self, Folder, LOG, MARK, SLED};
use super::log::{Header, Log, Place, Reader};
use super::mark::Mark;
use super::random_id;
use super::tree::Tree;
use super::writes::Writes;
use crate::scan::PAGE_BYTES;
use crate::{Result, Scan};

/// A new log with nothing but its base, and perhaps a new sled with the same.
pub(super) struct Draft {
    spare: PathBuf,
    log: Log,
    tree: Option<Tree>,
}

impl Draft {
    pub(super) fn of_log(folder: &Folder) -> Result<Self> {
        let spare = folder.new_spare()?;
        Ok(Self { log: Log::create(&spare.join(LOG))?, tree: None, spare })
    }

    pub(super) fn of_both(folder: &Folder) -> Result<Self> {
        let draft = Self::of_log(folder)?;
        Ok(Self { tree: Some(Tree::open_unchecked(&draft.spare.join(SLED))?), ..draft })
    }

    pub(super) fn write(&mut self, writes: &Writes) -> Result<()> {
        self.log.add_to_base(writes)?;
        self.tree.iter_mut().try_for_each(|tree| tree.write(writes))
    }

    /// It is to stand for this store, as of this group. Gives the end of its log.
    pub(super) fn finish(self, store: u64, number: u64) -> Result<Place> {
        let end = self.log.end_base(store, number)?;
        self.tree.map(|tree| finish_tree(tree, &self.spare, store, end)).transpose()?;
        Ok(end)
    }

    /// Makes it a store of its own, in the folder that it was begun in.
    pub(super) fn finish_as_new_store(self, folder: &Folder) -> Result<()> {
        self.finish(random_id(), 0)?;
        Mark::set(&folder.path(MARK), 0)?;
        folder.install(LOG)?;
        folder.install(SLED)?;
        folder.remove_spare()
    }
}

/// Drafts a log from sled, and gives its end.
pub(super) fn log_from_tree(folder: &Folder, tree: &Tree) -> Result<Place> {
    let (mut draft, mut rest) = (Draft::of_log(folder)?, Scan::prefix([]));
    while let Some(page) = tree.take_page(&mut rest, PAGE_BYTES)? {
        draft.write(&page)?;
    }
    draft.finish(tree.position.store, tree.position.place.number)
}

/// Drafts a sled from the log, which must reach the group `needed`.
pub(super) fn tree_from_log(folder: &Folder, needed: u64) -> Result<()> {
    let (log, spare) = (folder.path(LOG), folder.new_spare()?);
    let (tree, reader) = replay(&log, &spare.join(SLED))?;
    if !reader.has_read(needed) {
        return Err(reader.damage());
    }
    finish_tree(tree, &spare, Header::read(&log)?.store, reader.place)
}

/// Makes a sled in `path` from as much of the log as is sound. The reader tells how much that was.
pub(super) fn replay(log: &Path, path: &Path) -> Result<(Tree, Reader)> {
    let (mut reader, mut tree) = (Reader::from_start(log)?, Tree::open_unchecked(path)?);
    while let Some(writes) = reader.next()? {
        tree.write(&writes)?;
    }
    Ok((tree, reader))
}

fn finish_tree(mut tree: Tree, spare: &Path, store: u64, place: Place) -> Result<()> {
    tree.position.store = store;
    tree.move_to(place)?;
    tree.flush()?;
    drop(tree);
    folder::seal(&spare.join(SLED))
}
