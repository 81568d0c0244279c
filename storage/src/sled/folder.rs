//! The store's folder: its lock, its format marker, and putting a new copy in the place of an old one.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::mark::Marked;
use super::{failed_on, log, unreadable};
use crate::{Result, StoreError};

pub(super) const SLED: &str = "sled";
pub(super) const LOG: &str = "commits";
pub(super) const MARK: &str = "commits.mark";
/// Where a new copy is built.
const SPARE: &str = "compacting";
/// Where a copy goes that has been replaced for its damage.
const DAMAGED: &str = "damaged";
/// What holds the records, or may.
pub(crate) const DATA: [&str; 5] = [SLED, LOG, MARK, SPARE, DAMAGED];

const FORMAT_FILE: &str = "FORMAT";
const FORMAT_NAME: &str = "relane sled store format";
pub(super) const FORMAT_VERSION: u64 = 2;

/// The lock is retried, since a child between fork and exec still holds the locks of a store that its parent closed.
const LOCK_TRIES: u32 = 20;
/// sled's own threads hold its files until their last sync has ended, which may take long on a busy disk.
const SLED_LOCK_TRIES: u32 = 12_000;
const LOCK_RETRY: Duration = Duration::from_millis(5);

/// A creation that was cut short has left no sled, no frame and no number.
pub(super) fn has_store(root: &Path) -> bool {
    // What cannot be examined counts as present, so that opening it reports the cause.
    root.join(SLED).try_exists().unwrap_or(true)
        || fs::metadata(root.join(LOG)).is_ok_and(|log| log.len() > log::HEADER_BYTES)
        || Marked::read(&root.join(MARK)).is_ok_and(|marked| marked.acknowledged > 0)
}

pub(super) fn bytes(root: &Path) -> io::Result<u64> {
    let of_sled = fs::read_dir(root.join(SLED)).into_iter().flatten().flatten().map(|entry| entry.path());
    // A file may be removed or replaced meanwhile.
    let sizes = of_sled.chain([root.join(LOG)]).filter_map(|file| Some(file.metadata().ok()?.len()));
    root.metadata().map(|_| sizes.sum())
}

/// A folder that this process has to itself.
pub(super) struct Folder {
    root: PathBuf,
    _lock: File,
}

impl Folder {
    pub(super) fn lock(root: &Path) -> Result<Self> {
        create_private(root).map_err(failed_on(root))?;
        let path = root.join("lock");
        let lock = File::options().create(true).append(true).open(&path).map_err(failed_on(&path))?;
        wait_for_lock(&lock, root, LOCK_TRIES)?;
        let folder = Self { root: root.into(), _lock: lock };
        folder.remove_spare()?;
        Ok(folder)
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub(super) fn has_store(&self) -> bool {
        has_store(&self.root)
    }

    pub(super) fn new_spare(&self) -> Result<PathBuf> {
        let spare = self.path(SPARE);
        self.remove_spare()?;
        DirBuilder::new().mode(0o700).create(&spare).map_err(failed_on(&spare))?;
        Ok(spare)
    }

    pub(super) fn remove_spare(&self) -> Result<()> {
        remove_folder(&self.path(SPARE))
    }

    pub(super) fn remove_damaged(&self) -> Result<()> {
        remove_folder(&self.path(DAMAGED))
    }

    /// Moves a file or folder out of the spare, in place of ours. If a crash leaves neither, the other copy mends that.
    pub(super) fn install(&self, name: &str) -> Result<()> {
        let (ours, spare) = (self.path(name), self.path(SPARE));
        if ours.is_dir() {
            fs::rename(&ours, spare.join("replaced")).map_err(failed_on(&ours))?;
        }
        fs::rename(spare.join(name), &ours).map_err(failed_on(&ours))?;
        self.sync()
    }

    /// Gives where it is now, if there was one.
    pub(super) fn set_aside(&self, name: &str) -> Result<Option<PathBuf>> {
        let (ours, damaged) = (self.path(name), self.path(DAMAGED));
        if !ours.try_exists().map_err(failed_on(&ours))? {
            return Ok(None);
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let aside = damaged.join(format!("{}.{name}", now.as_micros()));
        create_private(&damaged).and_then(|()| fs::rename(&ours, &aside)).map_err(failed_on(&damaged))?;
        Ok(Some(aside))
    }

    pub(super) fn sync(&self) -> Result<()> {
        sync(&self.root).map_err(failed_on(&self.root))
    }

    /// It is read before sled sees the folder, since sled reads a foreign format as an empty database.
    pub(super) fn format(&self, log_has_our_format: bool) -> Result<u64> {
        let sled = self.path(SLED);
        let path = sled.metadata().map(|_| sled.join(FORMAT_FILE)).map_err(unreadable(&sled))?;
        let marker = String::from_utf8_lossy(&fs::read(&path).map_err(unreadable(&path))?).into_owned();
        // A later format changes the log's header first, and that has a checksum.
        let is_flipped = |version: u64| log_has_our_format && (version ^ FORMAT_VERSION).is_power_of_two();
        match marker.strip_prefix(FORMAT_NAME).and_then(|version| version.trim().parse().ok()) {
            Some(version @ 1..=FORMAT_VERSION) => Ok(version),
            Some(version @ 1..) if !is_flipped(version) => Err(StoreError::NewerFormat(marker.trim().into())),
            _ => Err(StoreError::Damaged(format!("{} does not name this store's format", path.display()))),
        }
    }

    /// sled's folder, safe for sled to open.
    pub(super) fn sled(&self) -> Result<PathBuf> {
        let path = self.path(SLED);
        remove_unfinished_snapshots(&path).map_err(unreadable(&path))?;
        // sled gives up at once if its own lock is still held.
        let file = path.join("db");
        let locked = File::open(&file).map_err(unreadable(&file))?;
        wait_for_lock(&locked, &self.root, SLED_LOCK_TRIES)?;
        locked.unlock().map_err(failed_on(&file))?;
        Ok(path)
    }

    /// Copies sled's own log into the new folder `to`, and its snapshot if that is wanted. sled writes its settings anew.
    pub(super) fn copy_sled(&self, to: &Path, with_snapshot: bool) -> Result<()> {
        let ours = self.path(SLED);
        let names = fs::read_dir(&ours).map_err(unreadable(&ours))?.flatten().map(|entry| entry.file_name());
        let snapshots = names.filter(|name| with_snapshot && name.as_encoded_bytes().starts_with(b"snap."));
        create_private(to).map_err(failed_on(to))?;
        for name in snapshots.chain(["db".into()]) {
            fs::copy(ours.join(&name), to.join(&name)).map_err(unreadable(&ours.join(&name)))?;
        }
        remove_unfinished_snapshots(to).map_err(failed_on(to))
    }
}

/// Gives a folder of sled's our format, in one step, and syncs all in it. sled syncs neither a folder nor its `conf`.
pub(super) fn seal(sled: &Path) -> Result<()> {
    let (failed, draft) = (failed_on(sled), sled.join(FORMAT_FILE).with_extension("new"));
    fs::write(&draft, format!("{FORMAT_NAME} {FORMAT_VERSION}\n")).map_err(&failed)?;
    for entry in fs::read_dir(sled).map_err(&failed)? {
        entry.and_then(|entry| sync(&entry.path())).map_err(&failed)?;
    }
    fs::rename(draft, sled.join(FORMAT_FILE)).and_then(|()| sync(sled)).map_err(failed)
}

fn remove_folder(path: &Path) -> Result<()> {
    if path.exists() { fs::remove_dir_all(path).map_err(failed_on(path)) } else { Ok(()) }
}

fn wait_for_lock(file: &File, root: &Path, tries: u32) -> Result<()> {
    for _ in 0..tries {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_RETRY),
            Err(TryLockError::Error(error)) => return Err(failed_on(root)(error)),
        }
    }
    Err(StoreError::Locked(root.into()))
}

/// Creates a folder and its missing parents, each of them durably.
fn create_private(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let path = std::path::absolute(path)?;
    let parent = path.parent().unwrap_or(&path);
    create_private(parent)?;
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    sync(parent)
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// A kill while sled opens leaves half a snapshot, on which every later open would fail.
fn remove_unfinished_snapshots(database: &Path) -> io::Result<()> {
    for entry in fs::read_dir(database)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "generating") {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
