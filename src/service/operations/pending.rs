//! The calls that need a person.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Items, LaneView, Monitor, Operation, PAGE_BYTES, Reader, Result};
use crate::inspect::Listing;
use crate::journal::Lanes;
use crate::runtime::Backlog;
use crate::{CallId, Error, Pending};

/// Lists the waiting calls of one lane and its subagents, or else of all lanes. A lane's are in source order.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListPending {
    pub(crate) lane: Option<String>,
}

impl Operation for ListPending {
    type Access = Reader;
    type Item = Pending;
    type Output = ();

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, items: Items<'_, Self>) -> Result<()> {
        if let Some(lane) = &self.lane {
            return items.send_all(reader.lane(lane)?.pending().await?).await;
        }
        let mut pending = Listing::default();
        for lane in lanes_to_ask(&reader, false).await? {
            pending.extend(waiting_in(&lane, false).await?);
        }
        items.send_all(pending.calls).await
    }
}

/// Gives waiting calls in the order of lanes and then of ids, which no decision between two pages can shift.
pub(crate) struct GetPendingPage {
    pub(crate) after: Option<PendingCursor>,
    pub(crate) limit: usize,
    pub(crate) with_unknowns: bool,
}

/// The last call of a page.
pub(crate) struct PendingCursor {
    call: CallId,
    lane: String,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct PendingPage {
    pending: Vec<Pending>,
    /// Pass this as `after` for the next page. Null on the last.
    next: Option<String>,
}

impl Operation for GetPendingPage {
    type Access = Reader;
    type Item = ();
    type Output = PendingPage;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, _: Items<'_, Self>) -> Result<PendingPage> {
        let mut page = Listing::default();
        let is_full = |page: &Listing| page.calls.len() > self.limit || page.weight > PAGE_BYTES;
        let last = self.after.as_ref().map(|last| (last.lane.as_str(), last.call));
        for lane in lanes_to_ask(&reader, self.with_unknowns).await? {
            if is_full(&page) {
                break;
            } else if last.is_none_or(|(last, _)| lane.name() >= last) {
                let calls = waiting_in(&lane, self.with_unknowns).await?;
                page.extend(calls.into_iter().filter(|call| Some((lane.name(), call.call)) > last));
            }
        }
        let has_more = is_full(&page);
        let mut pending = page.calls;
        pending.sort_by(|a, b| (&a.lane, a.call).cmp(&(&b.lane, b.call)));
        pending.truncate(self.limit);
        let last = pending.last().filter(|_| has_more);
        let next = last.map(|last| PendingCursor { call: last.call, lane: last.lane.clone() }.to_string());
        Ok(PendingPage { pending, next })
    }
}

impl fmt::Display for PendingCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.call, self.lane)
    }
}

impl FromStr for PendingCursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (call, lane) = text.split_once(':').ok_or(())?;
        Ok(Self { call: call.parse().map_err(drop)?, lane: lane.into() })
    }
}

/// The lanes in which a call may need a person, by name.
pub(super) async fn lanes_to_ask(reader: &Reader, with_unknowns: bool) -> Result<Vec<LaneView>> {
    let mut lanes = reader.lanes(Lanes::Unfinished, "", usize::MAX).await?;
    if with_unknowns {
        lanes.extend(reader.lanes_in_doubt().await?);
        lanes.sort_by(|a, b| a.name().cmp(b.name()));
        lanes.dedup_by(|a, b| a.name() == b.name());
    }
    Ok(lanes)
}

/// A lane's own waiting calls, and perhaps its unresolved unknowns. A damaged lane has none.
pub(super) async fn waiting_in(lane: &LaneView, with_unknowns: bool) -> Result<Vec<Pending>> {
    let reading = async {
        let unknowns = if with_unknowns { lane.unresolved().await? } else { Vec::new() };
        Ok::<_, Error>(unknowns.into_iter().chain(lane.own_pending().await?).collect())
    };
    match reading.await {
        Err(error) if error.is_damage() => {
            tracing::warn!(account = lane.account(), lane = lane.name(), %error, "a lane is left out");
            Ok(Vec::new())
        }
        found => Ok(found?),
    }
}

/// Lists the calls that have ended as unknown, and that nobody has resolved.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListUnresolved;

impl Operation for ListUnresolved {
    type Access = Reader;
    type Item = Pending;
    type Output = ();

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, items: Items<'_, Self>) -> Result<()> {
        let mut unresolved = Listing::default();
        for lane in reader.lanes_in_doubt().await? {
            unresolved.extend(lane.unresolved().await?);
        }
        items.send_all(unresolved.calls).await
    }
}

/// Counts the calls of all accounts that need a person.
pub(crate) struct CountBacklog;

impl Operation for CountBacklog {
    type Access = Monitor;
    type Item = ();
    type Output = Backlog;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, monitor: Monitor, _: Items<'_, Self>) -> Result<Backlog> {
        Ok(monitor.backlog().await?)
    }
}
