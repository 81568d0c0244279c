//! `migrate`: from a folder's store to PostgreSQL.

use std::path::Path;

use relane_storage::admin::embedded;
use serde_json::json;

use super::Ended;
use crate::cli::args::Global;
use crate::cli::exit::{Exit, Failure};
use crate::cli::view::{self, Out};
use crate::host::{self, StoreLocation};
use crate::journal::Migrated;

pub(super) async fn migrate(global: &Global, out: &Out, to: &Path) -> Ended {
    let StoreLocation::Database(options) = StoreLocation::parse("--to", to)? else {
        return Err(Failure::bad_input("--to", "expected a URL such as postgres://USER@HOST/NAME"));
    };
    let folder = match StoreLocation::parse("--store", &global.store)? {
        StoreLocation::Folder(folder) if global.url.is_none() && embedded::exists(&folder) => folder,
        other => {
            let why = "there is no sled store here to migrate; name its folder with --store, which overrides RELANE_STORE";
            return Err(Failure::bad_input(other, why));
        }
    };
    let to = options.to_string();
    let Migrated { lanes, events } = match host::migrate::migrate(&folder, *options).await? {
        Ok(migrated) => migrated,
        Err(signal) => return Ok(signal.into()),
    };
    out.print(&json!({"to": to, "lanes": lanes, "events": events}), || {
        let (events, lanes) = (view::count(events, "event"), view::count(lanes, "lane"));
        format!("Moved {events} in {lanes} to {to}, and verified them. The folder's store is retired.")
    })?;
    Ok(Exit::Ok)
}
