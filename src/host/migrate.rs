//! Moving a folder's store to PostgreSQL.

use std::path::Path;
use std::sync::Arc;

use relane_storage::admin::embedded;
use relane_storage::{PostgresOptions, Store, StoreError};

use super::{Result, Signal, Signals, location, user};
use crate::Rejection;
use crate::journal::{Journal, Migrated};

/// Migrates the store. The inner `Err` is the signal that interrupted the migration.
pub(crate) async fn migrate(folder: &Path, to: PostgresOptions) -> Result<Result<Migrated, Signal>> {
    user::become_its_user(folder)?;
    let source = match embedded::open(folder) {
        Err(error @ StoreError::Locked(_)) => {
            return Err(Rejection::Conflict(format!("{error}; stop that first")).into());
        }
        opened => opened?,
    };
    let target_name = to.to_string();
    let mut signals = Signals::listen()?;
    let target = Arc::new(location::connect(to).await?);
    let migrating = async {
        let source = Journal::open_sealed(source).await?;
        source.migrate(&Journal::open_sealed(target.clone()).await?, target_name).await
    };
    let migrated = tokio::select! {
        migrated = migrating => migrated.map(Ok),
        signal = signals.next() => Ok(Err(signal)),
    };
    target.close().await;
    Ok(migrated?)
}
