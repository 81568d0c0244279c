//! A pass over the whole store while it is in use. It compares sled with the log, and may copy what it reads.
//!
//! It goes a step at a time between writes, and takes every write into account. So its last step ends at one moment.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use super::draft::Draft;
use super::folder::{Folder, LOG};
use super::log::{Place, Reader};
use super::mend::or_damage;
use super::tree::Tree;
use super::writes::{self, Writes};
use crate::scan::PAGE_BYTES;
use crate::{Result, Scan, StoreError};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Purpose {
    Compare,
    /// A new log.
    Rebase,
    /// A new log, and a new sled.
    Compact,
    /// A store of its own, in this folder.
    Copy(PathBuf),
}

pub(super) enum Step {
    Unfinished,
    /// The whole log has been read, and sled is next.
    LogIsSound,
    Finished,
    LogIsDamaged(String),
    TreeIsDamaged(String),
}

pub(super) struct Pass {
    /// Until it has come to the log's end.
    reader: Option<Reader>,
    /// What the log has for the keys in `rest`: the checksum of each value, by a hash of its key.
    expected: HashMap<u64, [u8; 4]>,
    hasher: RandomState,
    rest: Scan,
    /// Each step is longer by what was written since the last, so that a pass ends under any load.
    written: usize,
    pub(super) draft: Result<Option<Draft>>,
    /// The folder of a copy. It is last, so that its lock outlives the draft.
    pub(super) target: Option<Folder>,
}

impl Pass {
    /// The inner error is damage to the log.
    pub(super) fn start(folder: &Folder, purpose: &Purpose) -> Result<Result<Self, String>> {
        let reader = match or_damage(Reader::from_start(&folder.path(LOG)))? {
            Ok(reader) => Some(reader),
            Err(why) => return Ok(Err(why)),
        };
        let (draft, target) = match purpose {
            Purpose::Compare => (None, None),
            Purpose::Rebase => (Some(Draft::of_log(folder)?), None),
            Purpose::Compact => (Some(Draft::of_both(folder)?), None),
            Purpose::Copy(path) if super::folder::has_store(path) => {
                return Err(StoreError::Failed(format!("{} holds a store already", path.display())));
            }
            Purpose::Copy(path) => {
                let target = Folder::lock(path)?;
                (Some(Draft::of_both(&target)?), Some(target))
            }
        };
        let (expected, hasher, rest) = (HashMap::new(), RandomState::new(), Scan::prefix([]));
        Ok(Ok(Self { reader, expected, hasher, rest, written: 0, draft: Ok(draft), target }))
    }

    /// Takes a frame that has just been committed.
    pub(super) fn follow(&mut self, writes: &Writes) {
        self.written += writes.0.len();
        if self.reader.is_none() {
            self.expect(writes);
            self.copy(writes);
        }
    }

    /// `end` is that of the log, all of which `tree` has.
    pub(super) fn step(&mut self, tree: &Tree, end: Place) -> Result<Step> {
        self.draft.as_ref().map_err(Clone::clone)?;
        let bytes = PAGE_BYTES + 2 * std::mem::take(&mut self.written);
        if self.reader.is_some() {
            return Ok(or_damage(self.read_log(end, bytes))?.unwrap_or_else(Step::LogIsDamaged));
        }
        Ok(or_damage(self.read_tree(tree, bytes))?.unwrap_or_else(Step::TreeIsDamaged))
    }

    fn read_log(&mut self, end: Place, mut bytes: usize) -> Result<Step> {
        while let Some(reader) = self.reader.as_mut().filter(|_| bytes > 0) {
            match reader.next_before(end)? {
                Some(writes) => {
                    bytes = bytes.saturating_sub(writes.0.len());
                    self.expect(&writes);
                }
                None => self.reader = None,
            }
        }
        match &mut self.reader {
            Some(reader) => reader.forget_what_is_ahead().map(|()| Step::Unfinished),
            None => Ok(Step::LogIsSound),
        }
    }

    fn read_tree(&mut self, tree: &Tree, bytes: usize) -> Result<Step> {
        let differs = || Err(StoreError::Damaged("sled does not hold what the log does".into()));
        let Some(page) = tree.take_page(&mut self.rest, bytes)? else {
            return if self.expected.is_empty() { Ok(Step::Finished) } else { differs() };
        };
        for (key, packed) in page.iter() {
            if self.expected.remove(&self.hasher.hash_one(key)) != writes::checksum_in(packed) {
                return differs();
            }
        }
        self.copy(&page);
        // New keys may come behind each page for ever, so the step that reaches the end must be the last.
        if page.0.len() < bytes { self.read_tree(tree, bytes) } else { Ok(Step::Unfinished) }
    }

    fn expect(&mut self, writes: &Writes) {
        for (key, packed) in writes.iter().filter(|(key, _)| **key >= *self.rest.from) {
            match (self.hasher.hash_one(key), writes::checksum_in(packed)) {
                (key, Some(checksum)) => self.expected.insert(key, checksum),
                (key, None) => self.expected.remove(&key),
            };
        }
    }

    /// A draft that fails, as on a full disk, does no harm to the store.
    fn copy(&mut self, writes: &Writes) {
        if let Ok(Some(draft)) = &mut self.draft
            && let Err(failure) = draft.write(writes)
        {
            self.draft = Err(failure);
        }
    }
}
