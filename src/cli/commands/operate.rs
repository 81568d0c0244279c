//! `usage`, `credit`, `schedules`, `prune`, `forget`, `compact` and `backup`.

use std::path::Path;
use std::time::Duration;

use super::{Ended, decide, execute, without_settings};
use crate::cli::args::Global;
use crate::cli::exit::{Exit, Failure};
use crate::cli::view::{self, Out};
use crate::config::Config;
use crate::service::operations::forget::Forget;
use crate::service::operations::schedules::ListSchedules;
use crate::service::operations::upkeep::{BackUp, Compact, Prune};
use crate::service::operations::usage::{AddCredits, GetLaneUsage, GetUsage};
use crate::socket::Remote;

pub(super) async fn usage(global: &Global, out: &Out, lane: Option<String>) -> Ended {
    without_settings(global, async |client| {
        let rows = match lane {
            Some(lane) => {
                let usage = client.call(GetLaneUsage { lane, after: None, limit: None }).await?;
                [usage.runs, vec![usage.total]].concat()
            }
            None => {
                let totals = client.call(GetUsage).await?;
                [totals.lanes, totals.accounts].concat()
            }
        };
        out.print_all(rows, view::tables::spending)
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
    let operation = AddCredits { account, id, credits, by: decide::user_name() };
    operate(global, out, None, operation, |done| {
        format!("Account {:?} has {} credits.", done.account, done.balance)
    })
    .await
}

pub(super) async fn prune(global: &Global, out: &Out, older_than: Option<Duration>) -> Ended {
    let reads_settings = global.url.is_none() || global.config.is_some();
    let config = reads_settings.then(|| Config::load(global.config.as_deref())).transpose()?;
    let configured = config.as_ref().filter(|_| global.url.is_none()).and_then(Config::retention);
    operate(global, out, config, Prune { older_than, configured }, |done| {
        let held_back = match done.lanes_held_back {
            0 => String::new(),
            lanes => format!(
                " Older events are kept in {}, for unfinished work, an unknown or a model's context.",
                view::count(lanes, "lane")
            ),
        };
        let events = view::count(done.events, "event");
        let lanes = if done.lanes == 0 {
            String::new()
        } else {
            format!("{}, ", view::count(done.lanes, "idle lane"))
        };
        format!("Removed {lanes}{events} and {}.{held_back}", view::count(done.keys, "idempotency key"))
    })
    .await
}

pub(super) async fn forget(global: &Global, out: &Out, lane: String) -> Ended {
    operate(global, out, None, Forget { lane }, |done| {
        let subagents = if done.subagents == 0 {
            String::new()
        } else {
            format!(" and {}", view::count(done.subagents, "subagent"))
        };
        format!("Forgot lane {}{subagents}. Its text leaves the disk once the store is compacted.", done.lane)
    })
    .await
}

pub(super) async fn schedules(global: &Global, out: &Out) -> Ended {
    let client = execute::open(global)?;
    let (has_daemon, listed) = (client.has_daemon().await, client.call(ListSchedules).await);
    client.close(Duration::MAX).await;
    let listed = listed?;
    if !has_daemon? && !listed.is_empty() {
        view::note("No daemon is running, and only `relane serve` makes these runs.");
    }
    out.print_all(listed, view::tables::schedules)?;
    Ok(Exit::Ok)
}

pub(super) async fn compact(global: &Global, out: &Out) -> Ended {
    operate(global, out, None, Compact, |done| {
        format!("The store had {} bytes, and has {}.", done.bytes_before, done.bytes)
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
    operate(global, out, None, BackUp { folder }, |done| {
        let held = view::count(done.held_lanes, "unfinished lane");
        format!(
            "Copied the store to {}, and held {held} there. It will not know the effect keys that are used from now on.",
            serde_json::json!(done.backup)
        )
    })
    .await
}

/// Runs one operation, and prints its output.
async fn operate<O: Remote<Item = ()>>(
    global: &Global,
    out: &Out,
    assumed: Option<Config>,
    operation: O,
    for_people: impl FnOnce(&O::Output) -> String,
) -> Ended {
    without_settings(global, async |client| {
        if let Some(config) = assumed {
            client.expect_settings(config);
        }
        let done = client.call(operation).await?;
        out.print(&done, || for_people(&done))
    })
    .await
}
