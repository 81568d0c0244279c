//! Lanes that wait for a person, and have left memory meanwhile. This process still owns them, and goes on with
//! them at the next command or at their deadline.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use relane_storage::Fence;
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
pub(super) struct ParkedLanes(Lock<HashMap<LaneName, Parked>>);

pub(super) struct Parked {
    /// On a shared store, dropping it leaves the lane to other nodes.
    fence: Fence,
    _alarm: Option<AbortOnDropHandle<()>>,
}

impl Parked {
    fn is_ours(&self) -> bool {
        self.fence.lease().is_none_or(|lease| lease.is_held())
    }
}

impl ParkedLanes {
    pub(super) fn has(&self, lane: &LaneName) -> bool {
        self.0.lock().get(lane).is_some_and(Parked::is_ours)
    }

    pub(super) fn take(&self, lane: &LaneName) -> Option<Parked> {
        self.0.lock().remove(lane).filter(Parked::is_ours)
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}

impl Shared {
    pub(super) fn park(self: &Arc<Self>, lane: &LaneName, fence: Fence, wake_at: Option<Timestamp>) {
        let alarm = wake_at.map(|time| {
            let (shared, lane) = (self.clone(), lane.clone());
            AbortOnDropHandle::new(tokio::spawn(async move {
                clock::sleep_until(time).await;
                if let Err(error) = shared.ask(&lane, Command::Resume).await {
                    tracing::warn!(%lane, %error, "a waiting lane could not be woken at its deadline");
                }
            }))
        });
        // Checked under the lock, or a lane could be parked just after a shutdown has cleared the list.
        let mut parked = self.parked.0.lock();
        if !self.is_closing() {
            parked.insert(lane.clone(), Parked { fence, _alarm: alarm });
        }
    }

    /// Whether this process has the lane, in memory or parked.
    pub(super) fn has(&self, lane: &LaneName) -> bool {
        self.mailboxes.has(lane) || self.parked.has(lane)
    }
}
