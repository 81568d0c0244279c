//! The store on sled, with a log ahead of it. Each is a whole copy, and mends the other. `docs/storage.md` says how.

mod database;
mod draft;
mod flusher;
mod folder;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod log;
mod mark;
mod mend;
mod numbers;
mod opening;
mod pass;
mod real_sync;
mod segments;
mod tree;
mod values;
mod worker;
mod writes;

use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use tokio::sync::oneshot;

use self::database::Database;
pub(crate) use self::folder::DATA;
use self::folder::Folder;
use self::mend::Mends;
use self::pass::Purpose;
use self::worker::{Packed, Reply, Request, SharedWorker};
use crate::admin::{Admin, Reclaimed};
use crate::{Commit, Fence, Page, Result, Scan, Store, StoreError};

/// A store in a folder, for one process at a time.
///
/// A thread of its own writes every waiting commit to a log with one sync, and then to sled. Reads happen only between
/// those writes, so a reader never sees half a commit or an unsynced one. While that thread is idle, a short read is
/// done by its caller. If either copy is damaged, it is made again from the other.
#[derive(Debug)]
pub struct SledStore {
    path: PathBuf,
    requests: mpsc::Sender<Request>,
    worker: Arc<SharedWorker>,
    thread: Option<JoinHandle<()>>,
    mends: Mends,
}

impl SledStore {
    /// Opens the store in `path`, creating it if there is none. This blocks while sled reads its files, and
    /// while a damaged store is mended or an older one upgraded.
    ///
    /// Fails with [`StoreError::Locked`] if another process still has it after a brief wait.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let mends = Mends::default();
        Self::start(opening::open(Folder::lock(path.as_ref())?, mends.clone())?, path.as_ref(), mends)
    }

    fn start(database: Database, path: &Path, mends: Mends) -> Result<Self> {
        let ((requests, inbox), worker) = (mpsc::channel(), Arc::new(SharedWorker::new(database)));
        let its_worker = worker.clone();
        let thread = std::thread::Builder::new()
            .name("relane-store".into())
            .spawn(move || its_worker.run(&inbox))
            .map_err(|error| StoreError::Failed(format!("cannot start its thread: {error}")))?;
        Ok(Self { path: path.into(), requests, worker, thread: Some(thread), mends })
    }

    /// Opens a copy, made in the new folder `scratch`, of a store that is refused as damaged. It has whatever
    /// can still be read, and may lack commits that were acknowledged. The original is not changed.
    #[doc(hidden)]
    pub fn open_remains(path: impl AsRef<Path>, scratch: impl AsRef<Path>) -> Result<Self> {
        let remains = opening::open_remains(&Folder::lock(path.as_ref())?, scratch.as_ref())?;
        Self::start(remains, scratch.as_ref(), Mends::default())
    }

    /// Whether `path` holds a store.
    #[doc(hidden)]
    pub fn exists(path: impl AsRef<Path>) -> bool {
        folder::has_store(path.as_ref())
    }

    /// Makes a store in `path` that equals this one at the moment when this returns. Commits go on
    /// meanwhile. Copies and compactions take turns. After an error or a kill, what is in `path` is incomplete.
    pub async fn copy_to(&self, path: impl Into<PathBuf>) -> Result<()> {
        let purpose = Purpose::Copy(path.into());
        self.ask(|reply| Request::Pass(purpose, reply)).await
    }

    /// Gives freed space back, by swapping in a fresh copy. Commits wait only while that is opened.
    pub async fn compact(&self) -> Result<()> {
        self.ask(|reply| Request::Pass(Purpose::Compact, reply)).await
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
        self.send(request(reply));
        answer.await.unwrap_or(Err(StoreError::Closed))
    }

    /// If the store is closed, the request is dropped, with its reply channel.
    fn send(&self, request: Request) {
        if let Some(unserved) = self.worker.serve_if_quick(request) {
            let _ = self.requests.send(unserved);
        }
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

    async fn compare_copies(&self) -> Result<()> {
        self.ask(|reply| Request::Pass(Purpose::Compare, reply)).await
    }

    fn mends(&self) -> Vec<String> {
        self.mends.all()
    }
}

impl Drop for SledStore {
    fn drop(&mut self) {
        // Waiting for the thread means that the folder can be opened again at once.
        self.send(Request::Close(oneshot::channel().0));
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Turns an I/O error into one that names the file.
fn failed_on(path: &Path) -> impl Fn(io::Error) -> StoreError {
    move |error| StoreError::Failed(format!("{}: {error}", path.display()))
}

/// The same for a file that must be there, and readable to its end.
fn unreadable(path: &Path) -> impl Fn(io::Error) -> StoreError {
    move |error| match error.kind() {
        ErrorKind::NotFound => StoreError::Damaged(format!("{} is missing", path.display())),
        ErrorKind::UnexpectedEof => StoreError::Damaged(format!("{} is cut off", path.display())),
        _ if is_damage(&error) => StoreError::Damaged(format!("{} cannot be read: {error}", path.display())),
        _ => failed_on(path)(error),
    }
}

fn is_damage(error: &io::Error) -> bool {
    error.kind() == ErrorKind::UnexpectedEof || error.raw_os_error() == Some(libc::EIO)
}

/// Never 0.
fn random_id() -> u64 {
    RandomState::new().hash_one(()).max(1)
}
