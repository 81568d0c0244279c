//! The store's thread, which turns all waiting commits into one write. It has no timer: a group is
//! whatever arrived during the previous sync.

use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::Receiver;
use std::sync::{Mutex, PoisonError};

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
/// A scan for more entries than this is left to the store's thread.
const QUICK_SCAN: usize = 64;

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

pub(super) struct SharedWorker {
    /// None once it is closed. The store's thread holds the lock while it works.
    worker: Mutex<Option<Worker>>,
    /// How many requests are on their way to that thread.
    queued: AtomicUsize,
}

impl SharedWorker {
    pub(super) fn new(database: Database) -> Self {
        let (owners, passes, group, group_writes, queued) = Default::default();
        Self { worker: Mutex::new(Some(Worker { database, owners, passes, group, group_writes })), queued }
    }

    pub(super) fn run(&self, inbox: &Receiver<Request>) {
        let lock = || self.worker.lock().unwrap_or_else(PoisonError::into_inner);
        let work = |first| lock().as_mut()?.work_until_idle(first, inbox, &self.queued);
        let closing = catch_unwind(AssertUnwindSafe(|| inbox.iter().find_map(work)));
        // After a panic too, so that the folder is free, and nobody waits for a reply.
        *lock() = None;
        if let Ok(Some(reply)) = closing {
            answer(reply, Ok(()));
        }
    }

    /// Serves a request in the caller's thread, since waking the store's takes longer than most reads. It never waits
    /// for the lock, so a slow disk holds up one caller at most. A request that it gives back must be queued.
    pub(super) fn serve_if_quick(&self, request: Request) -> Option<Request> {
        // No request overtakes one that is queued.
        let lock = (self.queued.load(Ordering::SeqCst) == 0).then(|| self.worker.try_lock().ok());
        let unserved = match lock.flatten().as_deref_mut() {
            Some(Some(worker)) => worker.serve_if_quick(request),
            _ => Some(request),
        };
        unserved.inspect(|_| _ = self.queued.fetch_add(1, Ordering::SeqCst))
    }
}

impl fmt::Debug for SharedWorker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SharedWorker")
    }
}

struct Worker {
    database: Database,
    owners: Owners,
    /// The first is under way. Nobody waits for a change of base.
    passes: VecDeque<(Purpose, Option<Reply<()>>)>,
    /// The commits that wait. Their writes have moved to `group_writes`.
    group: Vec<(Packed, Reply<()>)>,
    group_writes: Writes,
}

impl Worker {
    /// For a request to close, returns its reply channel.
    fn work_until_idle(
        &mut self,
        first: Request,
        inbox: &Receiver<Request>,
        queued: &AtomicUsize,
    ) -> Option<Reply<()>> {
        let mut first = Some(first);
        while first.is_some() || !self.passes.is_empty() {
            let mut requests = first.take().into_iter().chain(inbox.try_iter()).take(GROUP_REQUESTS);
            let closing = requests.find_map(|request| {
                queued.fetch_sub(1, Ordering::SeqCst);
                self.serve(request)
            });
            self.write_group();
            if closing.is_some() {
                return closing;
            }
            self.advance_pass();
        }
        None
    }

    /// No commit waits in the group now. A read that fails is left to the thread, which may have to mend sled.
    fn serve_if_quick(&mut self, request: Request) -> Option<Request> {
        match request {
            Request::Get(key, reply) => match self.database.peek(|tree| tree.get(&key)) {
                Some(value) => answer(reply, Ok(value)),
                None => return Some(Request::Get(key, reply)),
            },
            Request::Scan(scan, reply) if scan.limit <= QUICK_SCAN => {
                match self.database.peek(|tree| tree.scan(&scan)) {
                    Some(page) => answer(reply, Ok(page)),
                    None => return Some(Request::Scan(scan, reply)),
                }
            }
            Request::Acquire(..) | Request::Release(..) => _ = self.serve(request),
            slow => return Some(slow),
        }
        None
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

    fn worker_in(dir: &tempfile::TempDir) -> SharedWorker {
        SharedWorker::new(opening::open(Folder::lock(dir.path()).unwrap(), Default::default()).unwrap())
    }

    #[test]
    fn a_read_is_served_at_once_only_while_nothing_is_queued() {
        let dir = tempfile::tempdir().unwrap();
        let (worker, (requests, inbox)) = (worker_in(&dir), std::sync::mpsc::channel());
        let get = || worker.serve_if_quick(Request::Get(b"key".into(), oneshot::channel().0));
        assert!(get().is_none());

        let long_scan = worker.serve_if_quick(Request::Scan(Scan::prefix([]), oneshot::channel().0)).unwrap();
        requests.send(get().unwrap()).unwrap();

        worker.worker.lock().unwrap().as_mut().unwrap().work_until_idle(long_scan, &inbox, &worker.queued);
        assert!(get().is_none());
    }

    #[test]
    fn commits_that_wait_together_share_one_write() {
        let dir = tempfile::tempdir().unwrap();
        let worker = worker_in(&dir);
        let writes = || Marked::read(&dir.path().join(MARK)).unwrap().acknowledged;
        let (requests, inbox) = std::sync::mpsc::channel();
        let mut answers = Vec::new();
        for lane in 0..64 {
            let fence = worker.worker.lock().unwrap().as_mut().unwrap().owners.acquire(&lane.to_string());
            let mut commit = Commit::new(fence);
            commit.put([lane], "value");
            let (reply, answer) = oneshot::channel();
            let request = Request::Commit(Packed::new(&commit).unwrap(), reply);
            requests.send(worker.serve_if_quick(request).unwrap()).unwrap();
            answers.push(answer);
        }
        drop(requests);
        let before = writes();

        worker.run(&inbox);

        assert_eq!(writes(), before + 1);
        assert!(answers.into_iter().all(|mut answer| answer.try_recv() == Ok(Ok(()))));
    }
}
