//! `migrate`: from a sled store to PostgreSQL.

use std::path::Path;
use std::sync::Arc;

use relane_storage::{SledStore, Store, StoreError};
use serde_json::json;

use super::Ended;
use crate::Error;
use crate::cli::args::Global;
use crate::cli::exit::{Exit, Failure};
use crate::cli::view::{self, Out};
use crate::host::location::{self, Place};
use crate::host::signals::Signals;
use crate::journal::{Journal, Migrated};

pub(super) async fn migrate(global: &Global, out: &Out, to: &Path) -> Ended {
    let Place::Database(options) = Place::parse("--to", to)? else {
        return Err(Failure::bad_input("--to", "expected a URL such as postgres://USER@HOST/NAME"));
    };
    let source = match Place::parse("--store", &global.store)? {
        Place::Folder(folder) if global.url.is_none() && SledStore::exists(&folder) => {
            crate::host::user::become_its_user(&folder)?;
            SledStore::open(folder)
        }
        other => {
            let why = "there is no sled store here to migrate; name its folder with --store, which overrides RELANE_STORE";
            return Err(Failure::bad_input(other, why));
        }
    };
    let source = source.map_err(|error| match error {
        StoreError::Locked(_) => Failure::new(Exit::BadInput, format_args!("{error}; stop that first")),
        other => Error::from(other).into(),
    })?;
    let (to, mut signals) = (options.to_string(), Signals::listen()?);
    let target = Arc::new(location::connect(*options).await.map_err(Error::from)?);
    let migrating = async {
        let source = Journal::open_sealed(Arc::new(source)).await?;
        source.migrate(&Journal::open_sealed(target.clone()).await?, to.clone()).await
    };
    let migrated = tokio::select! {
        migrated = migrating => Ok(migrated),
        signal = signals.next() => Err(signal),
    };
    target.close().await;
    let Migrated { lanes, events } = match migrated {
        Ok(migrated) => migrated?,
        Err(signal) => return Ok(signal),
    };
    out.print(&json!({"to": to, "lanes": lanes, "events": events}), || {
        let (events, lanes) = (view::count(events, "event"), view::count(lanes, "lane"));
        format!("Moved {events} in {lanes} to {to}, and verified them. The folder's store is retired.")
    })?;
    Ok(Exit::Ok)
}
