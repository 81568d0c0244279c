//! `lanes`, `events` and `pending`.

use std::time::Duration;

use crate::LaneStatus;
use crate::cli::exit::Failure;
use crate::cli::view::{self, Out};
use crate::host::Client;
use crate::service::operations::events::ListEvents;
use crate::service::operations::lanes::ListLanes;
use crate::service::operations::pending::{ListPending, ListUnresolved};

pub(super) async fn lanes(client: &Client, out: &Out) -> Result<(), Failure> {
    let (lanes, _) = client.collect(ListLanes::default()).await?;
    out.print_all(lanes, view::tables::lanes)
}

pub(super) async fn events(
    client: &Client,
    out: &Out,
    lane: String,
    after: Option<u64>,
    follow: bool,
) -> Result<(), Failure> {
    while follow && !client.has_store() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let mut events = client.request(ListEvents { lane, after, follow });
    while !out.is_closed()
        && let Some(event) = events.next_item().await?
    {
        out.print(&event, || view::events::line(&event))?;
    }
    Ok(())
}

pub(super) async fn pending(client: &Client, out: &Out, with_unknowns: bool) -> Result<(), Failure> {
    let (mut pending, ()) = client.collect(ListPending { lane: None }).await?;
    if with_unknowns {
        pending.extend(client.collect(ListUnresolved).await?.0);
    }
    out.print_all(&pending, |pending| view::tables::pending(pending, &out.relane))?;
    if pending.is_empty() && !out.json && client.is_host().await {
        // An empty list must not pass for "all is settled" while a crash has not been recovered from.
        let (lanes, _) = client.collect(ListLanes::default()).await?;
        let interrupted = lanes.iter().filter(|lane| lane.status == LaneStatus::Interrupted).count();
        if interrupted > 0 {
            let lanes = view::count(interrupted, "interrupted lane");
            view::note(format_args!("That may change once `{} resume` has recovered {lanes}.", out.relane));
        }
    }
    if pending.is_empty() && !with_unknowns && !out.json {
        view::note("Add --unknown for calls whose outcome is unknown. `lanes` shows any lane that is held.");
    }
    Ok(())
}
