//! Reading a lane's journal.

use serde::{Deserialize, Serialize};

use super::{Items, LaneView, Operation, Reader, Result};
use crate::service::ServiceError;
use crate::{Event, Rejection, Update};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListEvents {
    pub(crate) lane: String,
    /// By default it starts with the oldest event that is kept.
    pub(crate) after: Option<u64>,
    /// Whether to wait for new events, and so for the lane if it does not exist yet.
    pub(crate) follow: bool,
}

impl Operation for ListEvents {
    type Access = Reader;
    type Item = Event;
    type Output = ();

    fn is_repeatable(&self) -> bool {
        true
    }

    fn waits(&self) -> bool {
        self.follow
    }

    fn advance(&mut self, event: &Event) {
        self.after = Some(event.seq);
    }

    async fn run(self, reader: Reader, items: Items<'_, Self>) -> Result<()> {
        let lane =
            if self.follow { reader.lane(&self.lane)? } else { reader.existing_lane(&self.lane).await? };
        let after = self.after.unwrap_or(lane.first_event().await? - 1);
        if !self.follow {
            let mut events = lane.events(after);
            while let Some(event) = events.next().await? {
                items.send(event.redacted()).await?;
            }
            return Ok(());
        }
        let mut updates = lane.subscribe(after).await?;
        loop {
            tokio::select! {
                update = updates.next() => if let Update::Event(event) = update? {
                    items.send(event.redacted()).await?;
                },
                () = items.closed() => return Err(ServiceError::CallerGone),
            }
        }
    }
}

/// Checks a cursor, for a door that reads the events at its own pace.
pub(crate) struct OpenEventFeed {
    pub(crate) lane: String,
    pub(crate) after: Option<u64>,
}

pub(crate) struct EventFeed {
    pub(crate) lane: LaneView,
    pub(crate) after: u64,
    /// The last event that is stored now.
    pub(crate) last: u64,
}

impl Operation for OpenEventFeed {
    type Access = Reader;
    type Item = ();
    type Output = EventFeed;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, _: Items<'_, Self>) -> Result<EventFeed> {
        let lane = reader.existing_lane(&self.lane).await?;
        let first = lane.first_event().await?;
        let after = self.after.unwrap_or(first - 1);
        if after < first - 1 {
            return Err(Rejection::Pruned { first }.into());
        }
        let last = lane.summary().await?.seq;
        if after > last {
            // Waiting would skip the events that take those numbers.
            let why = format!("the lane ends at event {last}; was its store restored from a backup?");
            return Err(Rejection::Conflict(why).into());
        }
        Ok(EventFeed { lane, after, last })
    }
}

/// Lists a lane's events, grouped as they were committed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListCommits {
    pub(crate) lane: String,
}

impl Operation for ListCommits {
    type Access = Reader;
    type Item = Vec<Event>;
    type Output = ();

    const REPEATS_ITEMS: bool = true;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, items: Items<'_, Self>) -> Result<()> {
        let lane = reader.existing_lane(&self.lane).await?;
        let mut commits = lane.events(lane.first_event().await? - 1);
        while let Some(events) = commits.next_commit().await? {
            items.send(events.into_iter().map(Event::redacted).collect()).await?;
        }
        Ok(())
    }
}
