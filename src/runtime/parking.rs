//! Lanes that wait for a person or a deferred result, and have left memory meanwhile. This process still owns them, and goes on with
//! them at the next command or at their deadline.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use relane_storage::Fence;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::command::Command;
use super::shared::Shared;
use crate::clock;
use crate::machine::Machine;
use crate::memory::{self, Share};
use crate::record::{LaneName, Timestamp};
use crate::sync::Lock;

/// How long an idle lane stays in memory, in case its next batch is about to come.
const LINGER: Duration = Duration::from_secs(1);
/// How long a lane that waits for a person stays in memory, per call: a wide batch costs more to reload.
const LINGER_PER_CALL: Duration = Duration::from_millis(5);
const WAITING_LINGERS: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(10)];

/// How long a lane with nothing under way stays in memory.
pub(super) fn linger(machine: &Machine, share: &Share) -> Duration {
    let batch = machine.state().current().and_then(|run| run.batch.as_ref());
    let [least, most] = WAITING_LINGERS;
    if !machine.is_engaged() {
        LINGER
    } else if share.is_heavy() && memory::is_tight() {
        Duration::ZERO
    } else {
        (LINGER_PER_CALL * batch.map_or(0, |batch| batch.calls.len()) as u32).clamp(least, most)
    }
}

#[derive(Default)]
pub(super) struct ParkedLanes {
    list: Lock<List>,
    /// Notified when there is a new first deadline.
    sooner: Notify,
}

#[derive(Default)]
struct List {
    lanes: HashMap<LaneName, Parked>,
    deadlines: BTreeSet<(Timestamp, LaneName)>,
    /// The one task that wakes them all. It starts with the first deadline.
    alarm: Option<AbortOnDropHandle<()>>,
}

pub(super) struct Parked {
    /// On a shared store, dropping it leaves the lane to other nodes.
    fence: Fence,
    wake_at: Option<Timestamp>,
}

impl Parked {
    fn is_ours(&self) -> bool {
        self.fence.lease().is_none_or(|lease| lease.is_held())
    }
}

impl ParkedLanes {
    pub(super) fn has(&self, lane: &LaneName) -> bool {
        self.list.lock().lanes.get(lane).is_some_and(Parked::is_ours)
    }

    pub(super) fn take(&self, lane: &LaneName) -> Option<Parked> {
        let mut list = self.list.lock();
        let parked = list.lanes.remove(lane)?;
        parked.wake_at.into_iter().for_each(|time| _ = list.deadlines.remove(&(time, lane.clone())));
        Some(parked).filter(Parked::is_ours)
    }

    pub(super) fn clear(&self) {
        *self.list.lock() = List::default();
    }
}

impl Shared {
    pub(super) fn park(self: &Arc<Self>, lane: &LaneName, fence: Fence, wake_at: Option<Timestamp>) {
        // Checked under the lock, or a lane could be parked just after a shutdown has cleared the list.
        let mut list = self.parked.list.lock();
        if self.is_closing() {
            return;
        }
        list.lanes.insert(lane.clone(), Parked { fence, wake_at });
        if let Some(time) = wake_at {
            if list.deadlines.first().is_none_or(|(first, _)| time < *first) {
                self.parked.sooner.notify_one();
            }
            list.deadlines.insert((time, lane.clone()));
            list.alarm.get_or_insert_with(|| {
                AbortOnDropHandle::new(tokio::spawn(self.clone().wake_at_deadlines()))
            });
        }
    }

    async fn wake_at_deadlines(self: Arc<Self>) {
        loop {
            let first = self.parked.list.lock().deadlines.first().cloned();
            let Some(first) = first else {
                self.parked.sooner.notified().await;
                continue;
            };
            tokio::select! {
                () = clock::sleep_until(first.0) => {}
                () = self.parked.sooner.notified() => continue,
            }
            if self.parked.list.lock().deadlines.remove(&first) {
                let (shared, (_, lane)) = (self.clone(), first);
                tokio::spawn(async move {
                    if let Err(error) = shared.ask(&lane, Command::Resume).await {
                        tracing::warn!(%lane, %error, "a waiting lane could not be woken at its deadline");
                    }
                });
            }
        }
    }

    /// Whether this process has the lane, in memory or parked.
    pub(super) fn has(&self, lane: &LaneName) -> bool {
        self.mailboxes.has(lane) || self.parked.has(lane)
    }
}
