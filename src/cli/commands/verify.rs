//! `verify`, and `salvage` for when it finds damage.

use std::path::Path;

use relane_storage::admin::embedded;
use serde_json::json;

use super::Ended;
use crate::cli::args::Global;
use crate::cli::exit::{Exit, Failure};
use crate::cli::view::{self, Out};
use crate::host::{self, Client, Piece, StoreLocation};
use crate::journal::{Salvaged, Verified};
use crate::service::operations::upkeep::Verify;

pub(super) async fn verify(client: &Client, out: &Out) -> Result<(), Failure> {
    if !client.has_store() {
        return Err(Failure::new(Exit::BadInput, "nothing was verified; name the store with --store"));
    }
    let mut replies = client.request(Verify);
    let (mut lanes, mut events, mut faults) = (0, 0, 0);
    loop {
        match replies.next().await? {
            Piece::Item(lane) => {
                lanes += 1;
                events += lane.events;
                faults += print_faults(out, &lane)?;
            }
            Piece::Warning(warning) => view::note(warning),
            Piece::Done(rest) => {
                faults += print_faults(out, &rest)?;
                break;
            }
        }
    }
    out.print(&json!({"ok": faults == 0, "lanes": lanes, "events": events, "faults": faults}), || {
        let (events, lanes) = (view::count(events, "event"), view::count(lanes, "lane"));
        format!("Checked {events} in {lanes}, and found {}.", view::count(faults, "fault"))
    })?;
    if faults == 0 { Ok(()) } else { Err(Failure::damage("the store is damaged")) }
}

/// Prints the faults, and returns their number.
fn print_faults(out: &Out, verified: &Verified) -> Result<usize, Failure> {
    for fault in &verified.faults {
        let lane = fault.lane.as_ref().map_or("the store".into(), |lane| format!("lane {lane}"));
        let event = fault.seq.map(|seq| format!(", event {seq}")).unwrap_or_default();
        out.print(fault, || format!("{lane}{event}: {}", fault.fault))?;
    }
    Ok(verified.faults.len())
}

pub(super) async fn salvage(global: &Global, out: &Out, folder: &Path) -> Ended {
    if StoreLocation::parse("--store", &global.store)?.is_database() {
        let why =
            "salvage needs a folder: `backup` makes one, and `migrate` moves the result to a new database";
        return Err(Failure::bad_input("--store", why));
    }
    if global.url.is_some() || !embedded::exists(&global.store) {
        return Err(Failure::bad_input(
            global.store.display(),
            "salvage needs the damaged store's own folder",
        ));
    }
    let lanes = host::salvage::salvage(&global.store, folder, |warning| view::note(warning)).await?;
    for salvaged @ Salvaged { lane, seq, held, fault } in &lanes {
        out.print(salvaged, || {
            let fault = fault.as_ref().map(|fault| format!(" ({fault})")).unwrap_or_default();
            format!("{lane}: copied up to event {seq}{}{fault}", if *held { ", and held" } else { "" })
        })?;
    }
    view::note(format_args!(
        "Use it with --store {}. Check what each held lane's tools have done before you release it. Effect keys that \
         were in a damaged part are forgotten, and a call with one runs again.",
        folder.display()
    ));
    Ok(Exit::Ok)
}
