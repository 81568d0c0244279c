//! The operator's work on the store as a whole.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use relane_storage::StoreError;
use relane_storage::admin::Admin;
use serde::{Deserialize, Serialize};

use super::{Items, Operation, Operator, Result};
use crate::journal::{Fault, Lanes, Verified};
use crate::service::{HostMode, Service};
use crate::{CallId, Error, Pruned, Rejection, Relane, Retention};

/// Mends a damaged copy, and checks every record and invariant. It sends an item for each lane, and the output is about the rest.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Verify;

impl Operation for Verify {
    type Access = Operator;
    type Item = Verified;
    type Output = Verified;

    const REPEATS_ITEMS: bool = true;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, operator: Operator, items: Items<'_, Self>) -> Result<Verified> {
        let (journal, mut faults) = (operator.relane.journal(), Vec::new());
        if let Some(store) = &operator.store {
            let earlier = store.mends().len();
            match store.compare_copies().await {
                Err(StoreError::Damaged(fault)) => faults.push(Fault { lane: None, seq: None, fault }),
                compared => compared?,
            }
            // A command's own log is its standard error, which has them already.
            for mend in store.mends().into_iter().skip(earlier).filter(|_| operator.mode == HostMode::Daemon)
            {
                items.warn(mend).await?;
            }
        }
        for lane in journal.lanes_by_any_record().await? {
            let turn = journal.lock_pruning().await?;
            // It may have been forgotten since it was listed.
            let verified =
                if journal.has_any_record(&lane).await? { Some(journal.verify(&lane).await?) } else { None };
            turn.end().await?;
            items.send_all(verified.into_iter().collect()).await?;
        }
        faults.extend(journal.verify_global_records().await?);
        Ok(Verified { events: 0, faults })
    }
}

/// Removes old events and keys, and the output files of the calls that are gone.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Prune {
    /// Goes before the settings' retention of events.
    pub(crate) older_than: Option<Duration>,
    /// From the caller's settings. It counts only if the host's have no retention.
    pub(crate) configured: Option<Retention>,
}

impl Operation for Prune {
    type Access = Operator;
    type Item = ();
    type Output = Pruned;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, operator: Operator, _: Items<'_, Self>) -> Result<Pruned> {
        let configured = operator.config().and_then(|config| config.retention()).or(self.configured);
        let retention = match (self.older_than, configured) {
            (Some(events), Some(configured)) => Retention { events, ..configured },
            (Some(events), None) => Retention::new(events),
            (None, Some(configured)) => configured,
            (None, None) => {
                let why = "say how old with --older-than, or with [retention] in the settings";
                return Err(Rejection::Invalid(why.into()).into());
            }
        };
        let pruned = operator.relane.prune(retention).await?;
        operator.remove_stale_output().await;
        Ok(pruned)
    }
}

impl Service {
    /// Removes the output files of the calls that are gone.
    pub(crate) async fn remove_stale_output(&self) {
        // On PostgreSQL, a process that runs no tools may be in the folder of another store.
        let runs_here = self.relane.journal().cluster().is_none() || self.mode == HostMode::Daemon;
        let folder = self.context.as_ref().filter(|_| runs_here).map(|context| &context.output_folder);
        let Some(Ok(files)) = folder.map(fs::read_dir) else { return };
        for file in files.flatten().map(|entry| entry.path()) {
            if let Some(call) = file.file_prefix().and_then(|name| name.to_str()?.parse::<CallId>().ok())
                && matches!(self.relane.journal().find_call(call, None).await, Ok(None))
            {
                let _ = fs::remove_file(file);
            }
        }
    }
}

/// Gives the store's free space back to the disk.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Compact;

#[derive(Serialize, Deserialize)]
pub(crate) struct Compacted {
    pub(crate) bytes: u64,
    pub(crate) bytes_before: u64,
}

impl Operation for Compact {
    type Access = Operator;
    type Item = ();
    type Output = Compacted;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, operator: Operator, _: Items<'_, Self>) -> Result<Compacted> {
        // A crash may have come between a lane's erasure and that of its files.
        operator.remove_stale_output().await;
        let Some(sizes) = existing_store(&operator)?.reclaim_space().await? else {
            let why = "PostgreSQL reuses its free space by itself; `VACUUM FULL` gives it back";
            return Err(Rejection::Invalid(why.into()).into());
        };
        Ok(Compacted { bytes: sizes.after, bytes_before: sizes.before })
    }
}

/// Copies the store to a new folder. The copy gets its name only once it is whole, and its unfinished lanes are held.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BackUp {
    pub(crate) folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct BackedUp {
    pub(crate) backup: String,
    pub(crate) held_lanes: usize,
}

impl Operation for BackUp {
    type Access = Operator;
    type Item = ();
    type Output = BackedUp;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, operator: Operator, _: Items<'_, Self>) -> Result<BackedUp> {
        let folder = &self.folder;
        let store = existing_store(&operator)?;
        check_is_new(folder, operator.context.as_ref().map(|context| context.store_folder.as_path()))?;
        let _only_backup = operator
            .backup_lock
            .try_lock()
            .map_err(|_| Rejection::Busy("another backup is under way".into()))?;
        let draft = make_draft(folder)?;
        // Half a copy may be what has filled the disk.
        let held_lanes =
            copy_and_hold(store, &draft).await.inspect_err(|_| _ = fs::remove_dir_all(&draft))?;
        fs::rename(&draft, folder)
            .and_then(|()| File::open(folder.join(".."))?.sync_all())
            .map_err(|error| StoreError::Failed(format!("{}: {error}", folder.display())))?;
        Ok(BackedUp { backup: folder.to_string_lossy().into(), held_lanes })
    }
}

fn existing_store(operator: &Operator) -> Result<&dyn Admin, Rejection> {
    operator.store.as_deref().ok_or_else(|| Rejection::Invalid("there is no store".into()))
}

fn check_is_new(folder: &Path, store: Option<&Path>) -> Result<(), Rejection> {
    let is_empty = || fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
    if folder.file_name().is_none() || (folder.exists() && !is_empty()) {
        return Err(Rejection::Invalid(format!("{} exists; name a new folder", folder.display())));
    }
    // Compaction deletes folders inside the store.
    let real = folder.ancestors().find_map(|above| above.canonicalize().ok());
    if real.zip(store).is_some_and(|(real, store)| real.starts_with(store)) {
        return Err(Rejection::Invalid(format!("{} is inside the store", folder.display())));
    }
    Ok(())
}

/// Makes an empty folder beside `folder`.
fn make_draft(folder: &Path) -> Result<PathBuf, Rejection> {
    let draft = folder.components().as_path().with_added_extension("relane-partial");
    let cleared = if draft.exists() { fs::remove_dir_all(&draft) } else { Ok(()) };
    cleared.and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(&draft)).map_err(|error| {
        let uid = rustix::process::geteuid().as_raw();
        Rejection::Invalid(format!("the store's user (uid {uid}) cannot make {}: {error}", folder.display()))
    })?;
    Ok(draft)
}

/// Gives how many lanes were unfinished.
async fn copy_and_hold(store: &dyn Admin, draft: &Path) -> Result<usize, Error> {
    store.back_up(draft).await?;
    let copy = Relane::builder().open(draft).await?;
    copy.journal().forget_callback_secret().await?;
    for lane in copy.journal().lanes(Lanes::All, "", "", usize::MAX).await? {
        let lane = copy.lane_named(lane);
        if lane.state().await.is_ok_and(|state| state.has_outliving_work()) {
            lane.disown_attempts().await?;
        }
    }
    let unfinished = copy.unfinished_lanes().await?;
    for lane in &unfinished {
        match lane.hold("it is in a backup").await {
            // A lane that cannot be read cannot run either.
            Err(error) if error.is_damage() => {
                tracing::warn!(lane = lane.name(), %error, "a damaged lane was copied")
            }
            held => held?,
        }
    }
    copy.shutdown(Duration::ZERO).await;
    Ok(unfinished.len())
}

/// Asks the host to give the store up, once its running calls have ended. A daemon refuses.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct HandOver;

impl Operation for HandOver {
    type Access = Operator;
    type Item = ();
    type Output = ();

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, operator: Operator, _: Items<'_, Self>) -> Result<()> {
        if operator.mode == HostMode::Daemon && !operator.relane.is_closing() {
            let store =
                operator.context.as_ref().map_or(Path::new(""), |context| &context.store_folder).display();
            let why = format!("the store {store} is already served, by process {}", std::process::id());
            return Err(Rejection::Conflict(why).into());
        }
        operator.handover.cancel();
        Ok(())
    }
}
