//! An open store's two copies. A commit is durable once it is in the log, and sled follows.

use std::sync::Arc;

use super::flusher::Flusher;
use super::folder::{Folder, LOG, MARK, SLED};
use super::log::{Log, Place};
use super::mark::{Mark, Marked};
use super::mend::{Mends, or_damage};
use super::pass::{Pass, Purpose, Step};
use super::tree::Tree;
use super::writes::Writes;
use crate::{Result, StoreError};

/// A log gets a new base once more than half of it is dead, and at least this much.
const LEAST_DEAD_BYTES: u64 = 16 << 20;
/// A pass that meets damage starts again after the mend. One that keeps meeting it has a bad disk.
const MOST_RESTARTS: u32 = 2;

pub(super) struct Database {
    flusher: Flusher,
    pass: Option<Pass>,
    restarts: u32,
    log: Log,
    tree: Tree,
    mark: Arc<Mark>,
    mends: Mends,
    /// Why the log cannot mend sled, once that is known. A bad page then costs only the reads that need it.
    unmendable: Option<StoreError>,
    /// After a change of base has failed, the log must grow to this before the next try.
    rebase_from: u64,
    /// Once set, nothing is served: the log may have lost a commit, or sled have half of one.
    failure: Option<StoreError>,
    // Last, so that the lock outlives sled.
    folder: Folder,
}

impl Database {
    /// `tree` must have all of `log`.
    pub(super) fn new(folder: Folder, log: Log, tree: Tree, mends: Mends) -> Result<Self> {
        tree.flush_and_prove_sync()?;
        let mark = Arc::new(Mark::set(&folder.path(MARK), log.end.number)?);
        // A killed process may have put a new log in place, and not have synced that.
        folder.sync()?;
        let flusher = Flusher::start(&tree, mark.clone())?;
        let (pass, restarts, unmendable, rebase_from, failure) = Default::default();
        Ok(Self { flusher, pass, restarts, log, tree, mark, mends, unmendable, rebase_from, failure, folder })
    }

    pub(super) fn without_mending(mut self) -> Self {
        self.unmendable = Some(StoreError::Damaged("neither copy has a sound page here".into()));
        self
    }

    pub(super) fn check_health(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Does work whose failure stops the store.
    fn or_stop<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.check_health()?;
        work(self).inspect_err(|failure| self.failure = Some(failure.clone()))
    }

    /// Gives `acknowledge` the result as soon as the writes are durable, and applies them to sled before it returns.
    pub(super) fn commit(&mut self, writes: &Writes, acknowledge: impl FnOnce(Result<()>)) {
        acknowledge(
            self.or_stop(|it| {
                it.log.append(writes).and_then(|()| it.mark.note_acknowledged(it.log.end.number))
            }),
        );
        // Its failure is the answer to every later request.
        let _ = self.or_stop(|it| {
            it.pass.iter_mut().for_each(|pass| pass.follow(writes));
            or_damage(it.tree.apply(writes, it.log.end))?.or_else(|why| it.mend_tree(&why))?;
            it.flusher.note_applied(it.log.end.number);
            Ok(())
        });
    }

    /// Reads on any thread, and mends nothing. None if it fails.
    pub(super) fn peek<T>(&self, read: impl Fn(&Tree) -> Result<T>) -> Option<T> {
        self.check_health().and_then(|()| self.tree.read_and_collect(read)).ok()
    }

    pub(super) fn read<T>(&mut self, read: impl Fn(&Tree) -> Result<T>) -> Result<T> {
        self.check_health()?;
        let result = match read(&self.tree) {
            Err(StoreError::Damaged(why)) => self.mend_tree(&why).and_then(|()| read(&self.tree)),
            result => result,
        };
        if let Err(failure @ StoreError::Failed(_)) = &result {
            self.failure = Some(failure.clone());
        }
        result
    }

    fn mend_tree(&mut self, why: &str) -> Result<()> {
        self.unmendable.clone().map_or(Ok(()), Err)?;
        self.pass = None;
        let mended = self.mends.mend_tree(&self.folder, why, self.log.end.number);
        self.unmendable = mended.as_ref().err().inspect(|error| log_unmended(error)).cloned();
        self.replace_tree(mended?).map(|mut old| old.abandon())
    }

    /// Gives the old one.
    fn replace_tree(&mut self, tree: Tree) -> Result<Tree> {
        self.flusher.stop();
        self.flusher = Flusher::start(&tree, self.mark.clone())?;
        Ok(std::mem::replace(&mut self.tree, tree))
    }

    fn mend_log(&mut self, why: &str) -> Result<()> {
        self.pass = None;
        match self.mends.mend_log(&self.folder, why, &mut self.tree) {
            // Neither copy has been touched, so the lanes that are sound can go on.
            Err(damage @ StoreError::Damaged(_)) => Err(damage).inspect_err(log_unmended),
            mended => self.or_stop(|it| mended.map(|log| (it.log, it.unmendable) = (log, None))),
        }
    }

    /// An open sled answers from its cache, and goes on with its files whatever becomes of their names.
    /// After damage or an error this leaves sled closed, so the caller must mend it or stop the store.
    fn reopen_tree(&mut self) -> Result<Step> {
        self.flusher.stop();
        self.tree.abandon();
        let mut tree = match self.folder.format(true).and_then(|_| Tree::open(&self.folder.sled()?)) {
            Err(StoreError::Damaged(why)) => return Ok(Step::TreeIsDamaged(why)),
            Err(StoreError::Locked(_)) => return Ok(Step::TreeIsDamaged("sled does not close".into())),
            opened => opened?,
        };
        if tree.position.place != self.log.end || tree.position.is_partial {
            tree.abandon();
            return Ok(Step::TreeIsDamaged("sled's files are corrupt or cut off".into()));
        }
        self.replace_tree(tree).map(|_| Step::Unfinished)
    }

    /// The mark is otherwise read only at open.
    fn check_mark(&mut self) -> Result<()> {
        self.flusher.stop();
        let path = self.folder.path(MARK);
        if let Err(why) = or_damage(Marked::read(&path))? {
            self.mends.mend_mark(&self.folder, &why)?;
            self.tree.flush()?;
            self.mark = Arc::new(Mark::set(&path, self.log.end.number)?);
            self.folder.sync()?;
        }
        self.flusher = Flusher::start(&self.tree, self.mark.clone())?;
        Ok(())
    }

    pub(super) fn wants_new_base(&self) -> bool {
        let (length, live) = (self.log.end.offset, self.tree.position.live_bytes);
        self.failure.is_none() && length >= self.rebase_from && length > live + live.max(LEAST_DEAD_BYTES)
    }

    /// Takes a pass one step on, and gives its result once it has ended. One pass must end before the next begins.
    pub(super) fn advance(&mut self, purpose: &Purpose) -> Option<Result<()>> {
        let ended = match self.check_health().and_then(|()| self.step(purpose)) {
            Ok(false) => return None,
            ended => ended.map(drop),
        };
        (self.pass, self.restarts) = (None, 0);
        if *purpose == Purpose::Rebase {
            self.rebase_from = if ended.is_ok() { 0 } else { self.log.end.offset * 3 / 2 };
        }
        Some(ended.and(self.folder.remove_spare()))
    }

    /// Gives whether it was the last.
    fn step(&mut self, purpose: &Purpose) -> Result<bool> {
        if self.pass.is_none() && *purpose == Purpose::Compare {
            self.or_stop(Self::check_mark)?;
        }
        let pass = match &mut self.pass {
            Some(pass) => Ok(pass),
            none => Pass::start(&self.folder, purpose)?.map(|pass| none.insert(pass)),
        };
        let mut step =
            pass.map_or_else(|why| Ok(Step::LogIsDamaged(why)), |it| it.step(&self.tree, self.log.end))?;
        // The log is checked first, since sled's cache may be all that can mend it.
        if matches!(step, Step::LogIsSound) && *purpose == Purpose::Compare {
            step = self.or_stop(Self::reopen_tree)?;
        }
        let gives_up = self.restarts == MOST_RESTARTS;
        let again = |why| Err(StoreError::Damaged(format!("{why}, just after a mend")));
        match step {
            Step::Unfinished | Step::LogIsSound => return Ok(false),
            Step::Finished => return self.finish(purpose).map(|()| true),
            Step::LogIsDamaged(why) => if gives_up { again(why) } else { self.mend_log(&why) }?,
            // The store must not go on with a sled that it knows to be stale.
            Step::TreeIsDamaged(why) => {
                self.or_stop(|it| if gives_up { again(why) } else { it.mend_tree(&why) })?
            }
        }
        self.restarts += 1;
        Ok(false)
    }

    fn finish(&mut self, purpose: &Purpose) -> Result<()> {
        let Some(Pass { draft, target, .. }) = self.pass.take() else { return Ok(()) };
        let Some(draft) = draft? else { return Ok(()) };
        if let Some(target) = target {
            return draft.finish_as_new_store(&target);
        }
        let end = draft.finish(self.tree.position.store, self.log.end.number)?;
        self.or_stop(|it| it.install_log(end))?;
        if *purpose == Purpose::Compact {
            self.or_stop(|it| {
                it.folder.install(SLED)?;
                it.replace_tree(Tree::open(&it.folder.sled()?)?).map(drop)
            })?;
            // They may have what has since been erased.
            self.folder.remove_damaged()?;
        }
        Ok(())
    }

    fn install_log(&mut self, end: Place) -> Result<()> {
        // The new log has no frame that a lagging sled could go on from.
        self.tree.flush()?;
        self.folder.install(LOG)?;
        self.log = Log::open(&self.folder.path(LOG), end)?;
        self.tree.position.live_bytes = end.offset;
        self.tree.move_to(end).and_then(|()| self.tree.flush())
    }
}

/// The store may go on with what is sound, so its operator must hear of this.
fn log_unmended(error: &StoreError) {
    tracing::error!(%error, "damage cannot be mended");
}

impl Drop for Database {
    fn drop(&mut self) {
        if self.failure.is_none() {
            let _ = self.log.trim();
        }
    }
}
