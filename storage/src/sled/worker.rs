//! The store's thread, which turns all waiting commits into one write. It has no timer: a group is
//! whatever arrived during the previous sync.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, TryRecvError};

use tokio::sync::oneshot;

use super::catching_panics;
use super::copy::Copying;
use super::database::Database;
use super::values::{ReadError, Write};
use crate::fence::Owners;
use crate::{Commit, Fence, Page, Result, Scan, StoreError};

/// A group takes no further commit once it holds this much.
const GROUP_BYTES: usize = 16 << 20;
/// The most requests of any kind that are taken before the group is written.
const GROUP_REQUESTS: usize = 1024;

pub(super) type Reply<T> = oneshot::Sender<Result<T>>;

pub(super) enum Request {
    Acquire(String, Reply<Fence>),
    Release(Fence, Reply<()>),
    Commit(Packed, Reply<()>),
    Get(Vec<u8>, Reply<Option<Vec<u8>>>),
    Scan(Scan, Reply<Page>),
    /// Copies the store to a folder. With `None` it compacts: the copy replaces the store.
    Copy(Option<PathBuf>, Reply<()>),
    Close(Reply<()>),
}

/// A commit, ready to be written.
pub(super) struct Packed {
    fence: Fence,
    writes: Vec<Write>,
    new_keys: Vec<Vec<u8>>,
    bytes: usize,
}

impl Packed {
    pub(super) fn new(commit: &Commit) -> Result<Self> {
        commit.check_keys()?;
        let writes = commit.writes().map(|(key, value)| Write::new(key, value)).collect();
        let new_keys = commit.new_keys().map(Vec::from).collect();
        Ok(Self { fence: commit.fence().clone(), writes, new_keys, bytes: commit.bytes() })
    }
}

pub(super) struct Worker {
    database: Database,
    owners: Owners,
    /// The copy in progress, whether it is to replace the store, and where to reply.
    copying: Option<(Copying, bool, Reply<()>)>,
    waiting_copies: VecDeque<(Option<PathBuf>, Reply<()>)>,
    group: Vec<(Packed, Reply<()>)>,
    group_bytes: usize,
    /// Once set, nothing is served: sled may show data that is not on disk, or have lost an intent.
    failure: Option<StoreError>,
}

impl Worker {
    pub(super) fn new(database: Database) -> Self {
        Self {
            database,
            owners: Owners::default(),
            copying: None,
            waiting_copies: VecDeque::new(),
            group: Vec::new(),
            group_bytes: 0,
            failure: None,
        }
    }

    pub(super) fn run(mut self, inbox: &Receiver<Request>) {
        loop {
            let first = match inbox.try_recv() {
                Err(TryRecvError::Empty) if self.copying.is_some() || !self.waiting_copies.is_empty() => None,
                first => match first.or_else(|_| inbox.recv()) {
                    Ok(first) => Some(first),
                    Err(_) => return,
                },
            };
            for request in first.into_iter().chain(inbox.try_iter()).take(GROUP_REQUESTS) {
                if let Some(closing) = self.serve(request) {
                    self.write_group();
                    drop(self);
                    return answer(closing, Ok(()));
                }
            }
            self.write_group();
            if let Some((path, reply)) = self.waiting_copies.pop_front_if(|_| self.copying.is_none()) {
                self.start_copy(path, reply);
            }
            if let Some((copy, reply)) = self.copy_a_page() {
                match self.database.replace_with(copy) {
                    Ok(database) => self.database = database,
                    Err(failure) => {
                        self.waiting_copies
                            .drain(..)
                            .for_each(|(_, reply)| answer(reply, Err(failure.clone())));
                        return refuse_all(&failure, reply, inbox);
                    }
                }
                answer(reply, Ok(()));
            }
        }
    }

    /// Copies the next page. Returns the copy once it is finished, if it is to replace the store.
    fn copy_a_page(&mut self) -> Option<(Database, Reply<()>)> {
        let (mut copying, replaces, reply) = self.copying.take()?;
        match self.read(|database| database.scan(&copying.rest)).and_then(|page| copying.take(&page)) {
            Ok(false) => self.copying = Some((copying, replaces, reply)),
            Ok(true) if replaces => return Some((copying.target, reply)),
            ended => self.end_copy(copying, reply, ended.map(drop)),
        }
        None
    }

    fn end_copy(&self, copying: Copying, reply: Reply<()>, result: Result<()>) {
        // Close the copy before replying, so that the caller can open it.
        drop(copying);
        answer(reply, result.and(self.database.folder().remove_spare()));
    }

    fn start_copy(&mut self, path: Option<PathBuf>, reply: Reply<()>) {
        let replaces = path.is_none();
        match self.healthy().and_then(|()| Copying::start(&path.unwrap_or(self.database.folder().spare()))) {
            Ok(copying) => self.copying = Some((copying, replaces, reply)),
            Err(failure) => answer(reply, Err(failure)),
        }
    }

    /// Handles one request. For a request to close, returns its reply channel instead.
    fn serve(&mut self, request: Request) -> Option<Reply<()>> {
        match request {
            Request::Commit(commit, reply) => self.add_to_group(commit, reply),
            Request::Acquire(scope, reply) => {
                // The old owner's commit passed its check, so it must land before the new owner reads.
                self.write_group_with(&scope);
                answer(reply, self.healthy().map(|()| self.owners.acquire(&scope)));
            }
            Request::Release(fence, reply) => {
                answer(reply, self.healthy().map(|()| self.owners.release(&fence)))
            }
            Request::Get(key, reply) => answer(reply, self.read(|database| database.get(&key))),
            Request::Scan(scan, reply) => answer(reply, self.read(|database| database.scan(&scan))),
            Request::Copy(path, reply) => self.waiting_copies.push_back((path, reply)),
            Request::Close(reply) => return Some(reply),
        }
        None
    }

    fn healthy(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn read<T>(&mut self, read: impl FnOnce(&Database) -> Result<T, ReadError>) -> Result<T> {
        self.healthy()?;
        let read =
            catching_panics(|| Ok(read(&self.database))).unwrap_or_else(|panic| Err(ReadError::Other(panic)));
        if let Err(ReadError::Other(failure)) = &read {
            self.failure = Some(failure.clone());
        }
        Ok(read?)
    }

    fn add_to_group(&mut self, commit: Packed, reply: Reply<()>) {
        if let Err(refusal) = self.check(&commit) {
            return answer(reply, Err(refusal));
        }
        self.group_bytes += commit.bytes;
        self.group.push((commit, reply));
        if self.group_bytes >= GROUP_BYTES {
            self.write_group();
        }
    }

    fn check(&mut self, commit: &Packed) -> Result<()> {
        self.healthy()?;
        self.owners.check(&commit.fence)?;
        for key in &commit.new_keys {
            self.write_group_with(commit.fence.scope());
            if self.group.iter().any(|(waiting, _)| waiting.new_keys.contains(key)) {
                self.write_group();
            }
            if self.read(|database| database.get(key))?.is_some() {
                return Err(StoreError::KeyExists);
            }
        }
        Ok(())
    }

    /// Writes the group now, if it has a commit of this scope.
    fn write_group_with(&mut self, scope: &str) {
        if self.group.iter().any(|(commit, _)| commit.fence.scope() == scope) {
            self.write_group();
        }
    }

    fn write_group(&mut self) {
        if self.group.is_empty() {
            return;
        }
        let (commits, replies): (Vec<_>, Vec<_>) = self.group.drain(..).unzip();
        let writes = || commits.iter().flat_map(|commit| &commit.writes);
        self.failure = self.healthy().and_then(|()| catching_panics(|| self.database.write(writes()))).err();
        let result = self.healthy();
        // A copy that fails, as on a full disk, does no harm to the store.
        let followed = self.copying.as_mut().map(|(copying, ..)| copying.follow(writes()));
        if let Some(Err(failure)) = followed
            && let Some((copying, _, reply)) = self.copying.take()
        {
            self.end_copy(copying, reply, Err(failure));
        }
        replies.into_iter().for_each(|reply| answer(reply, result.clone()));
        self.group_bytes = 0;
        self.failure = result.and_then(|()| catching_panics(|| self.database.tidy_up(writes()))).err();
    }
}

/// Answers every further request with `failure`, after a compaction has left no open database.
fn refuse_all(failure: &StoreError, first: Reply<()>, inbox: &Receiver<Request>) {
    answer(first, Err(failure.clone()));
    for request in inbox {
        match request {
            Request::Acquire(_, reply) => answer(reply, Err(failure.clone())),
            Request::Get(_, reply) => answer(reply, Err(failure.clone())),
            Request::Scan(_, reply) => answer(reply, Err(failure.clone())),
            Request::Release(_, reply) | Request::Commit(_, reply) | Request::Copy(_, reply) => {
                answer(reply, Err(failure.clone()))
            }
            Request::Close(reply) => return answer(reply, Ok(())),
        }
    }
}

fn answer<T>(reply: Reply<T>, result: Result<T>) {
    // The caller may have stopped waiting.
    let _ = reply.send(result);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sled::folder::Folder;

    #[test]
    fn commits_that_wait_together_share_one_write() {
        let dir = tempfile::tempdir().unwrap();
        let mut worker = Worker::new(Database::open(Folder::lock(dir.path()).unwrap()).unwrap());
        let writes = || crate::sled::mark::Mark::open(&dir.path().join("sled")).unwrap().1;
        let (requests, inbox) = std::sync::mpsc::channel();
        let mut answers = Vec::new();
        for lane in 0..64 {
            let mut commit = Commit::new(worker.owners.acquire(&lane.to_string()));
            commit.put([lane], "value");
            let (reply, answer) = oneshot::channel();
            requests.send(Request::Commit(Packed::new(&commit).unwrap(), reply)).unwrap();
            answers.push(answer);
        }
        drop(requests);
        let before = writes();

        worker.run(&inbox);

        assert_eq!(writes(), before + 1);
        assert!(answers.into_iter().all(|mut answer| answer.try_recv() == Ok(Ok(()))));
    }
}
