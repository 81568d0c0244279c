//! The operator's work on the store as a whole.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use relane_storage::{SledStore, Store, StoreError};
use serde_json::{Value, json};

use super::Owner;
use crate::cli::protocol::Operation;
use crate::server::Desk;
use crate::{CallId, Error, Pruned, Rejection, Relane, Result, Retention};

impl Owner {
    pub(super) async fn operate(&self, desk: &Desk, operation: Operation) -> Result<Value> {
        desk.as_operator()?;
        match operation {
            Operation::Credit { account, id, credits, by } => Ok(
                json!({"balance": desk.add_credits(&account, &id, credits, &by).await?, "account": account}),
            ),
            Operation::Prune { older_than, configured } => {
                let configured = self.0.config.as_ref().and_then(|config| config.retention()).or(configured);
                let asked = |events| Retention { events, ..configured.unwrap_or(Retention::new(events)) };
                let retention = older_than.map(asked).or(configured);
                let missing = || {
                    Rejection::Invalid(
                        "say how old with --older-than, or with [retention] in the settings".into(),
                    )
                };
                Ok(json!(self.prune(retention.ok_or_else(missing)?).await?))
            }
            Operation::Compact => {
                let (store, _) = self.sled()?;
                let before = store.bytes()?;
                store.compact().await?;
                Ok(json!({"bytes_before": before, "bytes": store.bytes()?}))
            }
            Operation::Backup(folder) => self.backup(&folder).await,
        }
    }

    fn sled(&self) -> Result<&(Arc<SledStore>, PathBuf), Rejection> {
        self.0.store.as_ref().ok_or_else(|| Rejection::Invalid("there is no store".into()))
    }

    pub(in crate::cli) fn store_bytes(&self) -> Option<u64> {
        self.sled().ok()?.0.bytes().ok()
    }

    /// Waits until the store serves nothing any more. Only a failed commit stops the executor, and a store that
    /// has failed otherwise lets no lane get as far as one.
    pub(in crate::cli) async fn store_failed(&self) -> Error {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if let Ok((store, _)) = self.sled()
                && let Err(failure) = store.get(&[]).await
            {
                return failure.into();
            }
        }
    }

    /// Also removes the output files of the calls that are gone.
    pub(in crate::cli) async fn prune(&self, retention: Retention) -> Result<Pruned> {
        let pruned = self.0.relane.prune(retention).await?;
        let files = self.sled().ok().and_then(|(_, folder)| fs::read_dir(folder.join("output")).ok());
        for file in files.into_iter().flatten().flatten().map(|entry| entry.path()) {
            let call = file.file_prefix().and_then(|name| name.to_str()?.parse::<CallId>().ok());
            if let Some(call) = call
                && matches!(self.0.relane.journal().find_call(call, None).await, Ok(None))
            {
                let _ = fs::remove_file(file);
            }
        }
        Ok(pruned)
    }

    /// The copy gets its name only once it is whole, and its unfinished lanes are held.
    async fn backup(&self, folder: &Path) -> Result<Value> {
        let (store, home) = self.sled()?;
        let failed = |error| StoreError::Failed(format!("{}: {error}", folder.display()));
        if folder.file_name().is_none()
            || (folder.exists() && !fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none()))
        {
            return Err(Rejection::Invalid(format!("{} exists; name a new folder", folder.display())).into());
        }
        // Compaction deletes folders there.
        if folder
            .ancestors()
            .find_map(|above| above.canonicalize().ok())
            .is_some_and(|real| real.starts_with(home))
        {
            return Err(Rejection::Invalid(format!("{} is inside the store", folder.display())).into());
        }
        let _turn =
            self.0.backups.try_lock().map_err(|_| Rejection::Busy("another backup is under way".into()))?;
        let draft = folder.components().as_path().with_added_extension("relane-partial");
        if draft.exists() {
            fs::remove_dir_all(&draft).map_err(failed)?;
        }
        // Half a copy may be what has filled the disk.
        let held_lanes =
            copy_and_hold(store, &draft).await.inspect_err(|_| _ = fs::remove_dir_all(&draft))?;
        fs::rename(&draft, folder).map_err(failed)?;
        File::open(folder.join("..")).and_then(|parent| parent.sync_all()).map_err(failed)?;
        Ok(json!({"backup": folder.to_string_lossy(), "held_lanes": held_lanes}))
    }
}

/// Gives how many lanes were unfinished.
async fn copy_and_hold(store: &SledStore, draft: &Path) -> Result<usize> {
    store.copy_to(draft).await?;
    let copy = Relane::builder().open(draft).await?;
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
