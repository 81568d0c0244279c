//! The blocking operations on an open database.

use std::collections::BTreeMap;
use std::path::Path;

use super::folder::Folder;
use super::mark::Mark;
use super::values::{self, Change, ReadError, Write};
use super::{catching_panics, log, real_sync};
use crate::{Page, Result, Scan, StoreError};

/// sled's cache. The kernel's page cache backs it, so a larger one gains little.
const CACHE_BYTES: u64 = 16 << 20;
/// `tidy_up` looks a key up once per this many bytes written. sled trims each of its 256 cache shards only at every
/// 64th access, however large the pages, so data that is written and never read would outgrow the cache.
const BYTES_PER_LOOK: usize = 1024;
/// sled's background flusher also cleans segments for reuse, but only one each time it wakes. At its default of
/// 500 ms a busy store fills them faster, and the file grows however little of it is live.
const CLEAN_EVERY_MS: u64 = 50;
/// Holds the number of the last batch, which [`Mark`] repeats outside sled.
const BATCH_NUMBER: &[u8] = b"#";

pub(super) struct Database {
    sled: sled::Db,
    mark: Mark,
    batches: u64,
    // Last, so that the lock outlives sled.
    folder: Folder,
}

impl Database {
    pub(super) fn open(folder: Folder) -> Result<Self> {
        Self::open_after(folder, log::check)
    }

    /// Opens a damaged database without checking its log, to get whatever sled can still read.
    pub(super) fn open_remains(folder: Folder) -> Result<Self> {
        Self::open_after(folder, |_| Ok(()))
    }

    fn open_after(folder: Folder, check: impl FnOnce(&Path) -> Result<()>) -> Result<Self> {
        catching_panics(|| {
            let path = folder.database(|path| {
                open_sled(path)?.flush()?;
                Mark::create(path)
            })?;
            let (mark, acknowledged) = Mark::open(&path)?;
            check(&path)?;
            let sled = open_sled(&path)?;
            let number = sled.get(BATCH_NUMBER)?;
            let batches = number.and_then(|bytes| bytes.first_chunk().copied()).map_or(0, u64::from_be_bytes);
            if batches < acknowledged {
                return Err(StoreError::Damaged(format!(
                    "{} ends at write {batches}, but {acknowledged} were acknowledged. It may have forgotten \
                     calls that ran, so it will run nothing",
                    path.display()
                )));
            }
            let mut database = Self { sled, mark, batches, folder };
            database.prove_sync()?;
            // This thread may never use sled again, and would otherwise keep a segment's buffer for good.
            collect_garbage();
            Ok(database)
        })
    }

    pub(super) fn folder(&self) -> &Folder {
        &self.folder
    }

    /// Replaces this database with `copy`, a complete copy in the spare folder, and reopens it.
    pub(super) fn replace_with(self, copy: Self) -> Result<Self> {
        let Self { sled, mark, folder, .. } = self;
        drop((sled, mark, copy));
        folder.swap_with_spare()?;
        let database = Self::open(folder)?;
        database.folder.remove_spare()?;
        Ok(database)
    }

    /// Checks that sled uses our real sync. The write also makes durable what a killed process had written and not
    /// synced, before anyone reads it.
    fn prove_sync(&mut self) -> Result<()> {
        let before = real_sync::count();
        self.write([])?;
        if real_sync::count() == before {
            let cause = "this program was linked so that sled does not use relane's `sync_file_range`";
            return Err(StoreError::Failed(format!("commits would not survive a power cut: {cause}")));
        }
        Ok(())
    }

    /// Writes one atomic batch, and syncs once. Of several writes to one key, the last counts.
    pub(super) fn write<'a>(&mut self, writes: impl IntoIterator<Item = &'a Write>) -> Result<()> {
        let last_of_each: BTreeMap<_, _> = writes.into_iter().map(|write| (write.key(), write)).collect();
        let mut changes = Vec::new();
        for write in last_of_each.values() {
            write.add_changes(&self.sled, &mut changes)?;
        }
        self.apply(changes)?;
        // The batch number comes after the changes in sled's log, which is recovered only up to its first gap. So if
        // the number survives, the changes do.
        self.batches += 1;
        self.sled.insert(BATCH_NUMBER, &self.batches.to_be_bytes())?;
        // Never `flush_async`, which deadlocks beside `apply_batch`.
        self.sled.flush()?;
        self.mark.advance(self.batches)
    }

    /// Applies the changes atomically. A single insert skips the batch, and so the sync that sled spends on its marker.
    fn apply(&self, changes: Vec<Change>) -> Result<()> {
        if let [(key, Some(value))] = &changes[..] {
            return Ok(self.sled.insert(key, value).map(drop)?);
        }
        let mut batch = sled::Batch::default();
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        let applied = catching_panics(|| Ok(self.sled.apply_batch(batch)?));
        // After a write error sled stores nothing more. After any other error it keeps part of the batch, so mark it
        // torn.
        if let Err(error) = &applied
            && (matches!(error, StoreError::Damaged(_)) || self.sled.context.global_error().is_ok())
        {
            self.mark.note_torn_batch()?;
        }
        applied
    }

    /// Has sled free the memory that `written` took, which it would otherwise put off for long.
    pub(super) fn tidy_up<'a>(&self, written: impl IntoIterator<Item = &'a Write>) -> Result<()> {
        for (key, value) in written.into_iter().flat_map(Write::entries) {
            for _ in 0..value.len() / BYTES_PER_LOOK {
                self.sled.contains_key(&key)?;
            }
        }
        collect_garbage();
        Ok(())
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, ReadError> {
        self.sled.get(values::head_key(key))?.map(|head| values::read(&self.sled, key, &head)).transpose()
    }

    pub(super) fn scan(&self, scan: &Scan) -> Result<Page, ReadError> {
        let entries = self.sled.range(values::head_key(&scan.from)..).map_while(|entry| match entry {
            Ok((stored, head)) => {
                let key = values::key_of(&stored).filter(|key| key.starts_with(&scan.prefix))?;
                Some(values::read(&self.sled, key, &head).map(|value| (key.to_vec(), value)))
            }
            Err(error) => Some(Err(error.into())),
        });
        // Entries before a bad page or value are returned, and the next scan reports the error.
        let mut cut_short = false;
        let sound = entries.enumerate().map_while(|(index, entry)| {
            cut_short = index > 0 && matches!(entry, Err(ReadError::BadChecksum(_)));
            (!cut_short).then_some(entry)
        });
        let page = Page::fill(scan.limit, sound)?;
        Ok(Page { more: page.more || cut_short, ..page })
    }
}

/// Frees sled's deferred garbage. Large batches make it faster than sled's epochs advance, which can cost gigabytes.
fn collect_garbage() {
    for _ in 0..16 {
        crossbeam_epoch::pin().flush();
    }
}

fn open_sled(path: &Path) -> Result<sled::Db> {
    Ok(sled::Config::new()
        .path(path)
        .segment_size(values::SEGMENT_BYTES)
        .cache_capacity(CACHE_BYTES)
        .flush_every_ms(Some(CLEAN_EVERY_MS))
        .open()?)
}
