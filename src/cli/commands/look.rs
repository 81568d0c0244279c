//! `lanes`, `events` and `pending`.

use std::time::Duration;

use crate::cli::exit::Failure;
use crate::cli::view::{self, Out};
use crate::host::client::Session;
use crate::socket::{Inspection, Item, Request};
use crate::{Pending, Update};

pub(super) async fn lanes(session: &Session, out: &Out) -> Result<(), Failure> {
    let lanes = session.collect(Request::Lanes).await?.into_iter().filter_map(Item::lane);
    out.print_all(Vec::from_iter(lanes), view::tables::lanes)
}

pub(super) async fn events(
    session: &Session,
    out: &Out,
    lane: String,
    after: Option<u64>,
    follow: bool,
) -> Result<(), Failure> {
    while follow && !session.has_store() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let mut replies = session.request(Request::Events { lane, after, follow });
    while !out.is_closed()
        && let Some(Item::Update(Update::Event(event))) = replies.next().await?
    {
        out.print(&event, || view::events::line(&event))?;
    }
    Ok(())
}

pub(super) async fn pending(session: &Session, out: &Out, with_unknowns: bool) -> Result<(), Failure> {
    let mut pending = waiting_calls(session, None).await?;
    let unresolved = session.collect(Request::Inspect(Inspection::Unresolved));
    if with_unknowns {
        pending.extend(unresolved.await?.into_iter().filter_map(Item::pending));
    }
    out.print_all(&pending, |pending| view::tables::pending(pending, &out.relane))?;
    if pending.is_empty() && !with_unknowns && !out.json {
        view::note("Add --unknown for calls whose outcome is unknown. `lanes` shows any lane that is held.");
    }
    Ok(())
}

pub(super) async fn waiting_calls(session: &Session, lane: Option<String>) -> Result<Vec<Pending>, Failure> {
    Ok(session.collect(Request::Pending { lane }).await?.into_iter().filter_map(Item::pending).collect())
}
