//! Copying what can be read of a damaged store.

use std::path::Path;
use std::{fs, io};

use relane_storage::StoreError;
use relane_storage::admin::embedded;

use super::{HostError, Result, Warn, user};
use crate::Rejection;
use crate::journal::{Journal, Salvaged};

/// Makes a store in the folder `to`, which gets that name only once all of its lanes are in it.
pub(crate) async fn salvage(store: &Path, to: &Path, warn: Warn) -> Result<Vec<Salvaged>> {
    if to.symlink_metadata().is_ok() || to.file_name().is_none() {
        return Err(Rejection::at(to.display(), "it exists; name a new folder").into());
    }
    let failed = |error: io::Error| HostError::Unreachable(format!("{}: {error}", to.display()));
    user::become_its_user(store)?;
    let beside = Path::new(".").join(to).with_file_name(".");
    let scratch = tempfile::Builder::new().prefix(".relane-salvage-").tempdir_in(beside).map_err(failed)?;
    let (source, may_lack_commits) = match embedded::open(store) {
        Err(StoreError::Damaged(why)) => {
            warn(&format!(
                "The store is damaged ({why}). Any lane may have lost commits, so all will be held. A lane that \
                 was lost whole is missing, and its idempotency keys would run again."
            ));
            (embedded::open_remains(store, &scratch.path().join("remains"))?, true)
        }
        Err(error @ StoreError::Locked(_)) => {
            return Err(Rejection::Conflict(format!("{error}; stop that one first")).into());
        }
        opened => (opened?, false),
    };
    let (source, may_be_retired) = Journal::open_damaged(source).await?;
    if may_be_retired {
        warn(
            "The store may have been retired by a migration, and have gone on elsewhere. All lanes will be held.",
        );
    }
    let draft = scratch.path().join("new");
    let target = Journal::open(embedded::open(&draft)?).await?;
    let all_are_suspect = may_lack_commits || may_be_retired;
    let lanes = source.salvage(&target, all_are_suspect).await?;
    if all_are_suspect && lanes.is_empty() {
        return Err(StoreError::Damaged("no lane can be read".into()).into());
    }
    if !source.salvage_global_records(&target).await? {
        warn(
            "Some credits, usage, effect keys or notices could not be read, and are left out. Check `usage`, since an \
             account that has lost every record is unlimited.",
        );
    }
    for account in source.salvage_accounts(&target).await? {
        warn(&format!(
            "The balance of account {account} could not be read, so it has no credits until you add some."
        ));
    }
    source.close().await;
    target.close().await;
    fs::rename(draft, to).and_then(|()| fs::File::open(to.join(".."))?.sync_all()).map_err(failed)?;
    Ok(lanes)
}
