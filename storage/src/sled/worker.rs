//! The store's thread, which turns all waiting commits into one write. It has no timer: a group is
//! whatever arrived during the previous sync.

use std::sync::mpsc::Receiver;

use tokio::sync::oneshot;

use super::catching_panics;
use super::database::Database;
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
    Commit(Commit, Reply<()>),
    Get(Vec<u8>, Reply<Option<Vec<u8>>>),
    Scan(Scan, Reply<Page>),
    Close(Reply<()>),
}

pub(super) struct Worker {
    database: Database,
    owners: Owners,
    group: Vec<(Commit, Reply<()>)>,
    group_bytes: usize,
    /// Once set, nothing is served: sled may show data that is not on disk, or have lost an intent.
    failure: Option<StoreError>,
}

impl Worker {
    pub(super) fn new(database: Database) -> Self {
        Self { database, owners: Owners::default(), group: Vec::new(), group_bytes: 0, failure: None }
    }

    pub(super) fn run(mut self, inbox: &Receiver<Request>) {
        while let Ok(first) = inbox.recv() {
            for request in std::iter::once(first).chain(inbox.try_iter()).take(GROUP_REQUESTS) {
                if let Some(closing) = self.serve(request) {
                    self.write_group();
                    drop(self);
                    return answer(closing, Ok(()));
                }
            }
            self.write_group();
        }
    }

    /// Gives back the reply of a request to close.
    fn serve(&mut self, request: Request) -> Option<Reply<()>> {
        match request {
            Request::Commit(commit, reply) => self.add_to_group(commit, reply),
            Request::Acquire(scope, reply) => {
                // The old owner's commit passed its check, so it must land before the new owner reads.
                if self.group.iter().any(|(commit, _)| commit.fence().scope() == scope) {
                    self.write_group();
                }
                answer(reply, self.healthy().map(|()| self.owners.acquire(&scope)));
            }
            Request::Release(fence, reply) => {
                answer(reply, self.healthy().map(|()| self.owners.release(&fence)))
            }
            Request::Get(key, reply) => answer(reply, self.read(|database| database.get(&key))),
            Request::Scan(scan, reply) => answer(reply, self.read(|database| database.scan(&scan))),
            Request::Close(reply) => return Some(reply),
        }
        None
    }

    fn healthy(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn read<T>(&mut self, read: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        let read = self.healthy().and_then(|()| catching_panics(|| read(&self.database)));
        read.inspect_err(|failure| self.failure = Some(failure.clone()))
    }

    fn add_to_group(&mut self, commit: Commit, reply: Reply<()>) {
        if let Err(refusal) = self.healthy().and_then(|()| commit.check(&self.owners)) {
            return answer(reply, Err(refusal));
        }
        self.group_bytes += commit.bytes();
        self.group.push((commit, reply));
        if self.group_bytes >= GROUP_BYTES {
            self.write_group();
        }
    }

    fn write_group(&mut self) {
        if self.group.is_empty() {
            return;
        }
        let commits = self.group.iter().map(|(commit, _)| commit);
        self.failure = self.healthy().and_then(|()| catching_panics(|| self.database.write(commits))).err();
        let result = self.healthy();
        for (_, reply) in self.group.drain(..) {
            answer(reply, result.clone());
        }
        self.group_bytes = 0;
        self.database.collect_garbage();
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
            requests.send(Request::Commit(commit, reply)).unwrap();
            answers.push(answer);
        }
        drop(requests);
        let before = writes();

        worker.run(&inbox);

        assert_eq!(writes(), before + 1);
        assert!(answers.into_iter().all(|mut answer| answer.try_recv() == Ok(Ok(()))));
    }
}
