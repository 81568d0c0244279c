//! The operator's work on the store as a whole.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use relane_storage::{Store, StoreError};
use serde_json::{Value, json};

use super::{Backend, Owner};
use crate::server::Desk;
use crate::socket::Operation;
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
                let Backend::Sled(store) = self.backend()? else {
                    return Err(Rejection::Invalid(
                        "PostgreSQL reuses its free space by itself; `VACUUM FULL` gives it back".into(),
                    )
                    .into());
                };
                let before = store.bytes()?;
                store.compact().await?;
                Ok(json!({"bytes_before": before, "bytes": store.bytes()?}))
            }
            Operation::Backup(folder) => self.backup(&folder).await,
        }
    }

    fn backend(&self) -> Result<&Backend, Rejection> {
        self.0.backend.as_ref().ok_or_else(|| Rejection::Invalid("there is no store".into()))
    }

    /// Keeps the metric of the store's size, until the store serves nothing any more. Only a failed commit stops
    /// the executor, and a store that has failed otherwise lets no lane get as far as one.
    pub(crate) async fn watch_store(&self) -> Error {
        let Ok(backend) = self.backend() else { return std::future::pending().await };
        loop {
            if let Ok(bytes) = backend.bytes().await {
                metrics::gauge!("relane_store_bytes").set(bytes as f64);
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
            if let Backend::Sled(store) = backend
                && let Err(failure) = store.get(&[]).await
            {
                return failure.into();
            }
        }
    }

    /// Also removes the output files of the calls that are gone.
    pub(crate) async fn prune(&self, retention: Retention) -> Result<Pruned> {
        let pruned = self.0.relane.prune(retention).await?;
        let files = self.0.home.as_ref().and_then(|home| fs::read_dir(home.output()).ok());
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
        let store = self.backend()?;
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
            .is_some_and(|real| self.0.home.as_ref().is_some_and(|home| real.starts_with(&home.folder)))
        {
            return Err(Rejection::Invalid(format!("{} is inside the store", folder.display())).into());
        }
        let _turn =
            self.0.backups.try_lock().map_err(|_| Rejection::Busy("another backup is under way".into()))?;
        let draft = folder.components().as_path().with_added_extension("relane-partial");
        let cleared = if draft.exists() { fs::remove_dir_all(&draft) } else { Ok(()) };
        cleared.and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(&draft)).map_err(
            |error| {
                let (folder, uid) = (folder.display(), rustix::process::geteuid().as_raw());
                Rejection::Invalid(format!("the store's user (uid {uid}) cannot make {folder}: {error}"))
            },
        )?;
        // Half a copy may be what has filled the disk.
        let held_lanes =
            copy_and_hold(store, &draft).await.inspect_err(|_| _ = fs::remove_dir_all(&draft))?;
        fs::rename(&draft, folder).map_err(failed)?;
        File::open(folder.join("..")).and_then(|parent| parent.sync_all()).map_err(failed)?;
        Ok(json!({"backup": folder.to_string_lossy(), "held_lanes": held_lanes}))
    }
}

/// Gives how many lanes were unfinished.
async fn copy_and_hold(store: &Backend, draft: &Path) -> Result<usize> {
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
