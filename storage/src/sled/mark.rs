//! The high-water mark: how far each copy has come, kept outside both.
//!
//! To sled and to the log alike, a damaged end looks like the end. A lost intent means a repeated effect, so the store
//! must notice. The mark may lag after a power cut, but it is never ahead of an undamaged copy.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{failed_on, numbers, unreadable};
use crate::{Result, StoreError};

const SLOT_BYTES: usize = numbers::size(1);

/// Numbers of groups.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Marked {
    /// The log has this one, and its commits may have been acted on.
    pub(super) acknowledged: u64,
    /// sled has it on stable storage too.
    pub(super) flushed: u64,
}

impl Marked {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).map_err(unreadable(path))?;
        let slots = bytes.split_at_checked(SLOT_BYTES).unwrap_or_default();
        match (numbers::decode(slots.0), numbers::decode(slots.1)) {
            (Some([acknowledged]), Some([flushed])) => Ok(Self { acknowledged, flushed }),
            _ => Err(StoreError::Damaged(format!("{} fails its checksum", path.display()))),
        }
    }
}

pub(super) struct Mark {
    path: PathBuf,
    file: File,
}

impl Mark {
    /// Opens or makes it, for a store of which both copies have `number` on stable storage.
    pub(super) fn set(path: &Path, number: u64) -> Result<Self> {
        let opened = File::options().create(true).write(true).truncate(false).open(path);
        let mark = Self { path: path.into(), file: opened.map_err(failed_on(path))? };
        mark.note_acknowledged(number)?;
        mark.note_flushed(number).map(|()| mark)
    }

    /// It costs no sync.
    pub(super) fn note_acknowledged(&self, number: u64) -> Result<()> {
        self.file.write_all_at(&numbers::encode(&[number]), 0).map_err(failed_on(&self.path))
    }

    pub(super) fn note_flushed(&self, number: u64) -> Result<()> {
        let written = self.file.write_all_at(&numbers::encode(&[number]), SLOT_BYTES as u64);
        written.and_then(|()| self.file.sync_data()).map_err(failed_on(&self.path))
    }
}
