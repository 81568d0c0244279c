//! The store's folder: its lock, its format marker, and its creation in one step.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::failed_on;
use crate::{Result, StoreError};

pub(crate) const DATABASE: &str = "sled";
const UNFINISHED_DATABASE: &str = "sled.creating";
/// The folder in which a compaction builds its copy. After the swap it holds the old database.
const SPARE: &str = "compacting";
const FORMAT_FILE: &str = "FORMAT";
const FORMAT_NAME: &str = "relane sled store format";
const FORMAT_VERSION: u32 = 1;

/// The lock is retried, since a child between fork and exec still holds the locks of a store that its parent closed.
const LOCK_TRIES: u32 = 20;
/// sled's own threads may hold its files for a moment after it is dropped.
const SLED_LOCK_TRIES: u32 = 1000;
const LOCK_RETRY: Duration = Duration::from_millis(5);

pub(super) fn has_store(root: &Path) -> bool {
    // What cannot be examined counts as present, so that opening it reports the cause.
    root.join(DATABASE).try_exists().unwrap_or(true)
}

pub(super) fn bytes(root: &Path) -> io::Result<u64> {
    // sled may remove a file meanwhile.
    Ok(fs::read_dir(root.join(DATABASE))?.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len())).sum())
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

    /// Copies the log, and sled's snapshot if that is wanted. sled writes its settings anew.
    pub(super) fn copy_without_mark(&self, root: &Path, with_snapshot: bool) -> Result<()> {
        let ours = self.root.join(DATABASE);
        let names = fs::read_dir(&ours).map_err(failed_on(&ours))?.flatten().map(|entry| entry.file_name());
        let snapshots = names.filter(|name| with_snapshot && name.as_encoded_bytes().starts_with(b"snap."));
        Self::lock(root)?.create(&root.join(DATABASE), |database| {
            for name in snapshots.chain(["db".into()]) {
                let from = ours.join(&name);
                fs::copy(&from, database.join(name)).map_err(|error| missing(&from, error))?;
            }
            super::mark::Mark::create(database)
        })
    }

    pub(super) fn spare(&self) -> PathBuf {
        self.root.join(SPARE)
    }

    pub(super) fn remove_spare(&self) -> Result<()> {
        let spare = self.spare();
        if spare.exists() { fs::remove_dir_all(&spare).map_err(failed_on(&spare)) } else { Ok(()) }
    }

    /// Puts the spare's database in place of ours, in one step. Both must be closed, and hold the same.
    pub(super) fn swap_with_spare(&self) -> Result<()> {
        let (ours, theirs) = (self.root.join(DATABASE), self.spare().join(DATABASE));
        for database in [&ours, &theirs] {
            self.wait_for_sled(database)?;
        }
        renameat_with(CWD, &ours, CWD, &theirs, RenameFlags::EXCHANGE)
            .map_err(|error| failed_on(&ours)(error.into()))?;
        sync(&self.root).map_err(failed_on(&self.root))
    }

    /// Waits until sled's own file lock is free, since sled gives up at once if that is still held.
    fn wait_for_sled(&self, database: &Path) -> Result<()> {
        let path = database.join("db");
        let log = File::open(&path).map_err(|error| missing(&path, error))?;
        wait_for_lock(&log, &self.root, SLED_LOCK_TRIES)?;
        log.unlock().map_err(failed_on(&path))
    }

    /// The database's folder, safe for sled to open. If there is none yet, `create` fills a new one.
    pub(super) fn database(&self, create: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let path = self.root.join(DATABASE);
        if !has_store(&self.root) {
            self.create(&path, create)?;
        }
        check_format(&path.join(FORMAT_FILE))?;
        remove_unfinished_snapshots(&path).map_err(failed_on(&path))?;
        self.wait_for_sled(&path)?;
        Ok(path)
    }

    /// Builds the database under another name and then renames it, since sled syncs no folder and can tear its `conf`.
    fn create(&self, path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let unfinished = self.root.join(UNFINISHED_DATABASE);
        let failed = failed_on(&unfinished);
        if unfinished.exists() {
            fs::remove_dir_all(&unfinished).map_err(&failed)?;
        }
        create_private(&unfinished).map_err(&failed)?;
        fill(&unfinished)?;
        fs::write(unfinished.join(FORMAT_FILE), format!("{FORMAT_NAME} {FORMAT_VERSION}\n"))
            .map_err(&failed)?;
        for entry in fs::read_dir(&unfinished).map_err(&failed)? {
            entry.and_then(|entry| sync(&entry.path())).map_err(&failed)?;
        }
        sync(&unfinished).and_then(|()| fs::rename(&unfinished, path)).map_err(&failed)?;
        sync(&self.root).map_err(failed_on(&self.root))
    }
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

/// Checked before sled sees the folder, since sled reads a foreign format as an empty database.
fn check_format(path: &Path) -> Result<()> {
    let marker = fs::read(path).map_err(|error| missing(path, error))?;
    let marker = String::from_utf8_lossy(&marker);
    match marker.strip_prefix(FORMAT_NAME).and_then(|version| version.trim().parse::<u32>().ok()) {
        Some(FORMAT_VERSION) => Ok(()),
        Some(version) if version > FORMAT_VERSION => Err(StoreError::NewerFormat(marker.trim().into())),
        _ => Err(StoreError::Damaged(format!("{} does not name a format", path.display()))),
    }
}

pub(super) fn missing(path: &Path, error: io::Error) -> StoreError {
    match error.kind() {
        ErrorKind::NotFound => StoreError::Damaged(format!("{} is missing", path.display())),
        _ => failed_on(path)(error),
    }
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
