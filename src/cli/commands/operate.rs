//! `usage`, `credit`, `prune`, `compact` and `backup`.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use super::{Ended, decide, passively};
use crate::cli::args::Global;
use crate::cli::exit::Failure;
use crate::cli::view::{self, Out};
use crate::config::Config;
use crate::socket::{Item, Operation, Request};

pub(super) async fn usage(global: &Global, out: &Out, lane: Option<String>) -> Ended {
    passively(global, async |session| {
        let items = session.collect(Request::Usage { lane }).await?.into_iter();
        let rows = items.filter_map(|item| if let Item::Spending(row) = item { Some(row) } else { None });
        out.print_all(Vec::from_iter(rows), view::tables::spending)
    })
    .await
}

pub(super) async fn credit(
    global: &Global,
    out: &Out,
    account: String,
    credits: u32,
    id: Option<String>,
) -> Ended {
    crate::record::check_account(&account)?;
    // With an id, the request is safe to send again.
    let id = id.unwrap_or_else(|| ulid::Ulid::generate().to_string());
    let operation = Operation::Credit { account, id, credits, by: decide::user_name() };
    operate(global, out, None, operation, |done| {
        format!("Account {} has {} credits.", done["account"], done["balance"])
    })
    .await
}

pub(super) async fn prune(global: &Global, out: &Out, older_than: Option<Duration>) -> Ended {
    let reads_settings = global.url.is_none() || global.config.is_some();
    let config = reads_settings.then(|| Config::load(global.config.as_deref())).transpose()?;
    let configured = config.as_ref().filter(|_| global.url.is_none()).and_then(Config::retention);
    operate(global, out, config, Operation::Prune { older_than, configured }, |done| {
        let held_back = match done["lanes_held_back"].as_u64() {
            Some(lanes @ 1..) => format!(
                " Older events are kept in {}, for unfinished work, an unknown or a model's context.",
                view::count(lanes, "lane")
            ),
            _ => String::new(),
        };
        let (events, keys) =
            (view::count(&done["events"], "event"), view::count(&done["keys"], "idempotency key"));
        format!("Removed {events} and {keys}.{held_back}")
    })
    .await
}

pub(super) async fn compact(global: &Global, out: &Out) -> Ended {
    operate(global, out, None, Operation::Compact, |done| {
        format!("The store had {} bytes, and has {}.", done["bytes_before"], done["bytes"])
    })
    .await
}

pub(super) async fn backup(global: &Global, out: &Out, folder: &Path) -> Ended {
    if global.url.is_some() && folder.is_relative() {
        return Err(Failure::bad_input(
            folder.display(),
            "the backup is made on the daemon's machine, so give an absolute path",
        ));
    }
    let folder = std::path::absolute(folder).map_err(|error| Failure::bad_input(folder.display(), error))?;
    operate(global, out, None, Operation::Backup(folder), |done| {
        format!(
            "Copied the store to {}, and held {} there.",
            done["backup"],
            view::count(&done["held_lanes"], "unfinished lane")
        )
    })
    .await
}

async fn operate(
    global: &Global,
    out: &Out,
    expected: Option<Config>,
    operation: Operation,
    for_people: impl Fn(&Value) -> String,
) -> Ended {
    passively(global, async |session| {
        if let Some(config) = expected {
            session.expect(config);
        }
        let mut answers =
            session.collect(Request::Operate(operation)).await?.into_iter().filter_map(Item::value);
        answers.try_for_each(|done| out.print(&done, || for_people(&done)))
    })
    .await
}
