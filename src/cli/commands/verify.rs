//! `verify`, and `salvage` for when it finds damage.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use relane_storage::{SledStore, StoreError};
use serde_json::json;

use super::Ended;
use crate::Error;
use crate::cli::args::Global;
use crate::cli::exit::{Exit, Failure};
use crate::cli::view::{self, Out};
use crate::host::client::Session;
use crate::host::location::Place;
use crate::journal::{Journal, Salvaged};
use crate::socket::{Inspection, Item, Request};

pub(super) async fn verify(global: &Global, out: &Out) -> Ended {
    let verified = super::passively(global, async |session| check(session, out).await).await;
    verified.map_err(|mut failure| {
        if failure.exit == Exit::Store && failure.message.contains("damaged") {
            failure.message +=
                &format!("\nTo copy what can be read to a new store:\n  {} salvage NEW-FOLDER", out.relane);
        }
        failure
    })
}

async fn check(session: &Session, out: &Out) -> Result<(), Failure> {
    if !session.has_store() {
        return Err(Failure::new(Exit::BadInput, "nothing was verified; name the store with --store"));
    }
    let (mut replies, mut parts, mut events, mut faults) =
        (session.request(Request::Inspect(Inspection::Verify)), 0, 0, 0);
    while let Some(Item::Verified(verified)) = replies.next().await? {
        (parts, events, faults) = (parts + 1, events + verified.events, faults + verified.faults.len());
        for fault in &verified.faults {
            let lane = fault.lane.as_ref().map(|lane| format!("lane {lane}")).unwrap_or("the store".into());
            out.print(fault, || {
                format!(
                    "{lane}{}: {}",
                    fault.seq.map(|seq| format!(", event {seq}")).unwrap_or_default(),
                    fault.fault
                )
            })?;
        }
    }
    // The last part is what belongs to no lane.
    let lanes = parts - 1;
    out.print(&json!({"ok": faults == 0, "lanes": lanes, "events": events, "faults": faults}), || {
        let (events, lanes) = (view::count(events, "event"), view::count(lanes, "lane"));
        format!("Checked {events} in {lanes}, and found {}.", view::count(faults, "fault"))
    })?;
    if faults == 0 { Ok(()) } else { Err(Failure::new(Exit::Store, "the store is damaged")) }
}

pub(super) async fn salvage(global: &Global, out: &Out, folder: &Path) -> Ended {
    copy_what_is_left(global, out, folder).await.map_err(|mut failure| {
        if failure.exit == Exit::Store && failure.message.contains("damaged") {
            failure.message += "\nNothing was salvaged. Restore a backup.";
        }
        failure
    })
}

async fn copy_what_is_left(global: &Global, out: &Out, folder: &Path) -> Ended {
    if Place::parse("--store", &global.store)?.is_database() {
        return Err(Failure::bad_input(
            "--store",
            "salvage needs a folder: `backup` makes one, and `migrate` moves the result to a new database",
        ));
    } else if global.url.is_some() || !SledStore::exists(&global.store) {
        return Err(Failure::bad_input(
            global.store.display(),
            "salvage needs the damaged store's own folder",
        ));
    } else if folder.symlink_metadata().is_ok() || folder.file_name().is_none() {
        return Err(Failure::bad_input(folder.display(), "it exists; name a new folder"));
    }
    let failed = |error: io::Error| Failure::new(Exit::Store, format_args!("{}: {error}", folder.display()));
    crate::host::user::become_its_user(&global.store)?;
    // The new store gets its name only once all of its lanes are in it.
    let work = tempfile::Builder::new()
        .prefix(".relane-salvage-")
        .tempdir_in(Path::new(".").join(folder).with_file_name("."));
    let work = work.map_err(failed)?;
    let (source, lost_commits) = match SledStore::open(&global.store) {
        Err(StoreError::Damaged(why)) => {
            view::note(format_args!(
                "The store is damaged ({why}). Any lane may have lost commits, so all will be held. A lane that \
                 was lost whole is missing, and its idempotency keys would run again."
            ));
            (SledStore::open_remains(&global.store, work.path().join("remains")), true)
        }
        Err(error @ StoreError::Locked(_)) => {
            return Err(Failure::new(Exit::BadInput, format_args!("{error}; stop that one first")));
        }
        opened => (opened, false),
    };
    let (source, may_be_retired) = Journal::open_damaged(Arc::new(source.map_err(Error::from)?)).await?;
    if may_be_retired {
        view::note(
            "The store may have been retired by a migration, and have gone on elsewhere. All lanes will be held.",
        );
    }
    let target =
        Journal::open(Arc::new(SledStore::open(work.path().join("new")).map_err(Error::from)?)).await?;
    let all_are_suspect = lost_commits || may_be_retired;
    let lanes = source.salvage(&target, all_are_suspect).await?;
    if all_are_suspect && lanes.is_empty() {
        return Err(Error::from(StoreError::Damaged("no lane can be read".into())).into());
    }
    for salvaged @ Salvaged { lane, seq, held, fault } in &lanes {
        out.print(salvaged, || {
            let fault = fault.as_ref().map(|fault| format!(" ({fault})")).unwrap_or_default();
            format!("{lane}: copied up to event {seq}{}{fault}", if *held { ", and held" } else { "" })
        })?;
    }
    if !source.salvage_books(&target).await? {
        view::note("Some credits, usage or notices could not be read, and are left out.");
    }
    source.close().await;
    target.close().await;
    fs::rename(work.path().join("new"), folder)
        .and_then(|()| fs::File::open(folder.join(".."))?.sync_all())
        .map_err(failed)?;
    view::note(format_args!(
        "Use it with --store {}. Check what each held lane's tools have done before you release it.",
        folder.display()
    ));
    Ok(Exit::Ok)
}
