//! The store on sled. `docs/storage.md` lists what sled does, and what each file here does about it.

mod copy;
mod database;
mod folder;
mod log;
mod mark;
mod real_sync;
mod values;
mod worker;

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::JoinHandle;

use tokio::sync::oneshot;

use self::database::Database;
pub(crate) use self::folder::DATABASE;
use self::folder::Folder;
use self::values::ReadError;
use self::worker::{Packed, Reply, Request, Worker};
use crate::admin::{Admin, Reclaimed};
use crate::{Commit, Fence, Page, Result, Scan, Store, StoreError};

/// A store in a folder, for one process at a time.
///
/// One thread does all of its work. That thread writes every waiting commit as one batch with one sync,
/// and reads only between batches, so a reader never sees half a commit or an unsynced one.
#[derive(Debug)]
pub struct SledStore {
    path: PathBuf,
    requests: mpsc::Sender<Request>,
    worker: Option<JoinHandle<()>>,
}

impl SledStore {
    /// Opens the store in `path`, creating it if there is none. This blocks while sled reads its log.
    ///
    /// Fails with [`StoreError::Locked`] if another process still has it after a brief wait.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::start(Database::open(Folder::lock(path.as_ref())?)?, path.as_ref())
    }

    fn start(database: Database, path: &Path) -> Result<Self> {
        let (requests, inbox) = mpsc::channel();
        let worker = std::thread::Builder::new()
            .name("relane-store".into())
            .spawn(move || Worker::new(database).run(&inbox))
            .map_err(|error| StoreError::Failed(format!("cannot start its thread: {error}")))?;
        Ok(Self { path: path.into(), requests, worker: Some(worker) })
    }

    /// Opens a copy, made in the new folder `scratch`, of a store that is refused as damaged. It has whatever
    /// sled can still read, and may lack commits that were acknowledged. The original is not changed.
    #[doc(hidden)]
    pub fn open_remains(path: impl AsRef<Path>, scratch: impl AsRef<Path>) -> Result<Self> {
        let original = Folder::lock(path.as_ref())?;
        let open_copy = |name: &str, with_snapshot| {
            let copy = scratch.as_ref().join(name);
            original.copy_without_mark(&copy, with_snapshot)?;
            Self::start(Database::open_remains(Folder::lock(&copy)?)?, &copy)
        };
        // With the snapshot sled finds the pages after a bad record. If the snapshot is damaged, use the log alone.
        open_copy("whole", true).or_else(|_| open_copy("log", false))
    }

    /// Whether `path` holds a store.
    #[doc(hidden)]
    pub fn exists(path: impl AsRef<Path>) -> bool {
        folder::has_store(path.as_ref())
    }

    /// Makes a store in `path` that equals this one at the moment when this returns. Commits go on
    /// meanwhile. Copies and compactions take turns. After an error or a kill, what is in `path` is incomplete.
    pub async fn copy_to(&self, path: impl Into<PathBuf>) -> Result<()> {
        let path = path.into();
        self.ask(|reply| Request::Copy(Some(path), reply)).await
    }

    /// Gives freed space back, by swapping in a fresh copy. Commits wait only while that is opened.
    pub async fn compact(&self) -> Result<()> {
        self.ask(|reply| Request::Copy(None, reply)).await
    }

    /// The size of its files.
    #[doc(hidden)]
    pub fn bytes(&self) -> Result<u64> {
        Self::bytes_in(&self.path)
    }

    /// The size of the files of the store in `path`, which need not be open.
    #[doc(hidden)]
    pub fn bytes_in(path: impl AsRef<Path>) -> Result<u64> {
        folder::bytes(path.as_ref()).map_err(failed_on(path.as_ref()))
    }

    async fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(request(reply)).map_err(|_| StoreError::Closed)?;
        answer.await.unwrap_or(Err(StoreError::Closed))
    }
}

#[async_trait::async_trait]
impl Store for SledStore {
    async fn acquire(&self, scope: &str) -> Result<Fence> {
        self.ask(|reply| Request::Acquire(scope.into(), reply)).await
    }

    async fn release(&self, fence: &Fence) -> Result<()> {
        self.ask(|reply| Request::Release(fence.clone(), reply)).await
    }

    async fn commit(&self, commit: Commit) -> Result<()> {
        let packed = Packed::new(&commit)?;
        drop(commit);
        self.ask(|reply| Request::Commit(packed, reply)).await
    }

    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.ask(|reply| Request::Get(key.into(), reply)).await
    }

    async fn scan(&self, scan: Scan) -> Result<Page> {
        self.ask(|reply| Request::Scan(scan, reply)).await
    }

    async fn close(&self) {
        // The only possible error says that it is closed already.
        let _ = self.ask(Request::Close).await;
    }
}

#[async_trait::async_trait]
impl Admin for SledStore {
    async fn size(&self) -> Result<u64> {
        self.bytes()
    }

    /// Once the store has failed, it answers every read with that failure.
    async fn check_health(&self) -> Result<()> {
        self.get(&[]).await.map(drop)
    }

    async fn reclaim_space(&self) -> Result<Option<Reclaimed>> {
        let before = self.bytes()?;
        self.compact().await?;
        Ok(Some(Reclaimed { before, after: self.bytes()? }))
    }

    async fn back_up(&self, folder: &Path) -> Result<()> {
        self.copy_to(folder).await
    }
}

impl Drop for SledStore {
    fn drop(&mut self) {
        // Waiting for the thread means that the folder can be opened again at once.
        let _ = self.requests.send(Request::Close(oneshot::channel().0));
        let _ = self.worker.take().map(JoinHandle::join);
    }
}

// Hidden, so that sled is no part of the interface.
#[doc(hidden)]
impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        ReadError::from(error).into()
    }
}

/// Turns an I/O error into one that names the file.
fn failed_on(path: &Path) -> impl Fn(std::io::Error) -> StoreError {
    move |error| StoreError::Failed(format!("{}: {error}", path.display()))
}

/// sled panics on some kinds of corruption.
fn catching_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(StoreError::Damaged("sled could not make sense of its files".into())))
}
