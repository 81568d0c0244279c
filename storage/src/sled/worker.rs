//! The store's thread, which turns all waiting commits into one write. It has no timer: a group is
//! whatever arrived during the previous sync.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, TryRecvError};

use tokio::sync::oneshot;

use super::database::Database;
use super::pass::Purpose;
use super::writes::Writes;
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
    Pass(Purpose, Reply<()>),
    Close(Reply<()>),
}

/// A commit, ready to be written. The committing task prepares it, to spare the store's single thread.
pub(super) struct Packed {
    fence: Fence,
    writes: Writes,
    new_keys: Vec<Vec<u8>>,
}

impl Packed {
    pub(super) fn new(commit: &Commit) -> Result<Self> {
        commit.check_keys()?;
        let mut writes = Writes::default();
        commit.writes().for_each(|(key, value)| writes.push(key, value));
        Ok(Self {
            fence: commit.fence().clone(),
            writes,
            new_keys: commit.new_keys().map(Vec::from).collect(),
        })
    }
}

pub(super) struct Worker {
    database: Database,
    owners: Owners,
    /// The first is under way. Nobody waits for a change of base.
    passes: VecDeque<(Purpose, Option<Reply<()>>)>,
    /// The commits that wait. Their writes have moved to `group_writes`.
    group: Vec<(Packed, Reply<()>)>,
    group_writes: Writes,
}

impl Worker {
    pub(super) fn new(database: Database) -> Self {
        let (owners, passes, group, group_writes) = Default::default();
        Self { database, owners, passes, group, group_writes }
    }

    pub(super) fn run(mut self, inbox: &Receiver<Request>) {
        loop {
            let first = match inbox.try_recv() {
                Err(TryRecvError::Empty) if !self.passes.is_empty() => None,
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
            self.advance_pass();
        }
    }

    fn advance_pass(&mut self) {
        if self.passes.is_empty() && self.database.wants_new_base() {
            self.passes.push_back((Purpose::Rebase, None));
        }
        let Some(ended) = self.passes.front().and_then(|(purpose, _)| self.database.advance(purpose)) else {
            return;
        };
        match (self.passes.pop_front().and_then(|(_, reply)| reply), ended) {
            (Some(reply), ended) => answer(reply, ended),
            (None, Err(error)) => tracing::warn!(%error, "the log keeps its old base"),
            (None, Ok(())) => {}
        }
    }

    /// Handles one request. For a request to close, returns its reply channel instead.
    fn serve(&mut self, request: Request) -> Option<Reply<()>> {
        match request {
            Request::Commit(commit, reply) => self.add_to_group(commit, reply),
            Request::Acquire(scope, reply) => {
                // The old owner's commit passed its check, so it must land before the new owner reads.
                self.write_group_with(&scope);
                answer(reply, self.database.check_health().map(|()| self.owners.acquire(&scope)));
            }
            Request::Release(fence, reply) => {
                answer(reply, self.database.check_health().map(|()| self.owners.release(&fence)))
            }
            Request::Get(key, reply) => answer(reply, self.database.read(|tree| tree.get(&key))),
            Request::Scan(scan, reply) => answer(reply, self.database.read(|tree| tree.scan(&scan))),
            Request::Pass(purpose, reply) => self.passes.push_back((purpose, Some(reply))),
            Request::Close(reply) => return Some(reply),
        }
        None
    }

    fn add_to_group(&mut self, mut commit: Packed, reply: Reply<()>) {
        if let Err(refusal) = self.check(&commit) {
            return answer(reply, Err(refusal));
        }
        self.group_writes.append(std::mem::take(&mut commit.writes));
        self.group.push((commit, reply));
        if self.group_writes.0.len() >= GROUP_BYTES {
            self.write_group();
        }
    }

    fn check(&mut self, commit: &Packed) -> Result<()> {
        self.database.check_health()?;
        self.owners.check(&commit.fence)?;
        for key in &commit.new_keys {
            self.write_group_with(commit.fence.scope());
            if self.group.iter().any(|(waiting, _)| waiting.new_keys.contains(key)) {
                self.write_group();
            }
            if self.database.read(|tree| tree.get(key))?.is_some() {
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
        if !self.group.is_empty() {
            self.database.commit(&std::mem::take(&mut self.group_writes), |result| {
                self.group.drain(..).for_each(|(_, reply)| answer(reply, result.clone()));
            });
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
    use crate::sled::folder::{Folder, MARK};
    use crate::sled::mark::Marked;
    use crate::sled::opening;

    #[test]
    fn commits_that_wait_together_share_one_write() {
        let dir = tempfile::tempdir().unwrap();
        let mut worker =
            Worker::new(opening::open(Folder::lock(dir.path()).unwrap(), Default::default()).unwrap());
        let writes = || Marked::read(&dir.path().join(MARK)).unwrap().acknowledged;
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
