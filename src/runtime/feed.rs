//! Live delivery of events and progress. A reader that falls behind catches up from the store, so it never
//! stalls a lane or grows a buffer.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::{broadcast, watch};

use super::routing::pause_on_outage;
use super::shared::Shared;
use crate::error::Result;
use crate::journal::EventReader;
use crate::record::{CallId, Event, LaneName, Output};
use crate::sync::Lock;
use crate::tool::{CallInfo, Subscribers};

/// How many commits and progress updates a reader may fall behind before it turns to the store.
const BACKLOG: usize = 128;

/// Something that happened in a lane.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "nearly all are events, which a box would only slow down")]
pub enum Update {
    /// The next event of its journal.
    Event(Event),
    /// A running call's output so far. It has no number, and a reader that is behind may miss it or get it
    /// late.
    #[non_exhaustive]
    Progress {
        /// The call.
        call: CallId,
        /// All that it has to show, not just what is new.
        output: Arc<Output>,
    },
}

#[derive(Default)]
pub(super) struct Feed(Lock<HashMap<LaneName, broadcast::Sender<Arc<[Update]>>>>);

impl Feed {
    pub(super) fn publish_events(&self, lane: &LaneName, events: Vec<Event>) {
        if !events.is_empty() {
            self.publish(lane, events.into_iter().map(Update::Event));
        }
    }

    fn publish(&self, lane: &LaneName, updates: impl IntoIterator<Item = Update>) {
        if let Some(readers) = self.0.lock().get(lane) {
            let _ = readers.send(updates.into_iter().collect());
        }
    }
}

impl Subscribers for Shared {
    fn show(&self, call: &CallInfo, output: Arc<Output>) {
        self.feed.publish(&call.lane, [Update::Progress { call: call.id(), output }]);
    }
}

/// A lane's events from some point on, each once and in order, with live progress between them.
pub struct Subscription {
    shared: Arc<Shared>,
    lane: LaneName,
    /// The last event that was given.
    cursor: u64,
    /// Updates that all readers share, and how many of them this one has taken.
    heard: Option<(Arc<[Update]>, usize)>,
    /// The update that `open` read ahead, to fail early if the events cannot be read.
    first: Option<Update>,
    catching_up: Option<EventReader>,
    live: broadcast::Receiver<Arc<[Update]>>,
    /// In a shared store, it changes when another node may have added events.
    elsewhere: Option<watch::Receiver<()>>,
}

impl Subscription {
    pub(super) async fn open(shared: Arc<Shared>, lane: LaneName, after: u64) -> Result<Self> {
        // Subscribe before reading the store, so that no event is missed in between.
        let live = shared
            .feed
            .0
            .lock()
            .entry(lane.clone())
            .or_insert_with(|| broadcast::Sender::new(BACKLOG))
            .subscribe();
        let elsewhere = shared.journal.cluster().map(|cluster| cluster.watch(lane.as_str()));
        let catching_up = Some(shared.journal.events(&lane, after));
        let mut subscription =
            Self { shared, lane, cursor: after, heard: None, first: None, catching_up, live, elsewhere };
        subscription.first = subscription.next_at_hand().await?;
        Ok(subscription)
    }

    /// Waits for the next update. Dropping the future loses none. It fails once the executor has stopped.
    pub async fn next(&mut self) -> Result<Update> {
        loop {
            self.wait().await?;
            if let Some(update) = pause_on_outage(self.next_at_hand().await).await?.flatten() {
                return Ok(update);
            }
        }
    }

    /// Waits until an update may be available, without reading the store or buffering events.
    pub(crate) async fn wait(&mut self) -> Result<()> {
        if self.first.is_some() || self.heard.is_some() || self.catching_up.is_some() {
            return Ok(());
        }
        let hinted = async { self.elsewhere.as_mut()?.changed().await.ok() };
        let heard = tokio::select! {
            biased;
            heard = self.live.recv() => heard.ok(),
            cause = self.shared.halted() => return Err(cause),
            Some(()) = hinted => None,
        };
        // The lane may have come here from another node, with events that we have yet to read.
        let skips = |update: &Update| matches!(update, Update::Event(event) if event.seq > self.cursor + 1);
        match heard.filter(|updates| !updates.first().is_some_and(skips)) {
            Some(updates) => self.heard = Some((updates, 0)),
            None => self.catching_up = Some(self.shared.journal.events(&self.lane, self.cursor)),
        }
        Ok(())
    }

    /// The next update that is already available. After `None`, call [`wait`](Self::wait).
    pub(crate) async fn next_at_hand(&mut self) -> Result<Option<Update>> {
        let update = match (self.first.take(), &mut self.heard, &mut self.catching_up) {
            (Some(first), ..) => Some(first),
            (_, Some((updates, taken)), _) => {
                let is_new =
                    |update: &&Update| !matches!(update, Update::Event(event) if event.seq <= self.cursor);
                updates[*taken..].iter().inspect(|_| *taken += 1).find(is_new).cloned()
            }
            (_, _, Some(stored)) => stored.next().await?.map(Update::Event),
            _ => None,
        };
        match &update {
            Some(Update::Event(event)) => self.cursor = event.seq,
            Some(Update::Progress { .. }) => {}
            None => (self.heard, self.catching_up) = (None, None),
        }
        Ok(update)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut lanes = self.shared.feed.0.lock();
        // Drop our receiver under the lock, or two readers that leave together could each still count the other.
        self.live = broadcast::Sender::new(1).subscribe();
        if lanes.get(&self.lane).is_some_and(|readers| readers.receiver_count() == 0) {
            lanes.remove(&self.lane);
        }
    }
}
