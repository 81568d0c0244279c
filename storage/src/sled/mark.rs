//! The number of the last synced batch, kept outside sled.
//!
//! sled takes a corrupt log record for the log's end, and silently drops what follows. A lost intent means
//! a repeated effect, so the store must notice. The mark is not synced: it may lag after a power cut, but
//! it is never ahead of an undamaged database.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{failed_on, folder};
use crate::{Result, StoreError};

const FILE: &str = "mark";
/// Stored in place of a batch number when a batch was written only in part.
const TORN: u64 = u64::MAX;

pub(super) struct Mark {
    path: PathBuf,
    file: File,
}

impl Mark {
    pub(super) fn create(database: &Path) -> Result<()> {
        let path = database.join(FILE);
        fs::write(&path, encode(0)).map_err(failed_on(&path))
    }

    /// Opens the mark, and returns it with the batch number that it holds.
    pub(super) fn open(database: &Path) -> Result<(Self, u64)> {
        let path = database.join(FILE);
        let opened = File::options().read(true).write(true).open(&path);
        let mut file = opened.map_err(|error| folder::missing(&path, error))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(failed_on(&path))?;
        match bytes.first_chunk().map(|&number| u64::from_be_bytes(number)) {
            Some(TORN) => Err(StoreError::Damaged(format!(
                "a write to {} met a page that could not be read, and was stored in part. So it will run nothing",
                database.display()
            ))),
            Some(batch) if encode(batch) == bytes => Ok((Self { path, file }, batch)),
            _ => Err(StoreError::Damaged(format!("{} fails its checksum", path.display()))),
        }
    }

    pub(super) fn advance(&self, batch: u64) -> Result<()> {
        self.file.write_all_at(&encode(batch), 0).map_err(failed_on(&self.path))
    }

    /// Keeps the store from ever opening again, except to be salvaged.
    pub(super) fn note_torn_batch(&self) -> Result<()> {
        self.advance(TORN)?;
        self.file.sync_data().map_err(failed_on(&self.path))
    }
}

fn encode(batch: u64) -> Vec<u8> {
    let number = batch.to_be_bytes();
    [&number[..], &crc32fast::hash(&number).to_be_bytes()].concat()
}
