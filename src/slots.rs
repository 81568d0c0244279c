//! A bound on open connections, so that they leave descriptors for the store and the tools.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use crate::{Rejection, shortage};

/// A connection that sends no request for this long is closed.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The shorter limit on silence while other connections wait for a slot.
const SILENCE_IN_A_CROWD: Duration = Duration::from_millis(250);
const PAUSE: Duration = Duration::from_millis(50);
const MAX_SLOTS: usize = 16_384;
/// At most this many slots are reserved for requests that do not wait for a run or for events.
const KEPT_FREE: usize = 32;

/// The connections of one listener.
pub(crate) struct Slots {
    free: Arc<Semaphore>,
    for_waiting: Arc<Semaphore>,
    crowded: Arc<Notify>,
}

/// Held for as long as a connection is open.
pub(crate) struct Slot {
    _permit: OwnedSemaphorePermit,
    for_waiting: Arc<Semaphore>,
    crowded: Arc<Notify>,
}

impl Slots {
    pub(crate) fn new() -> Self {
        let slots = (shortage::descriptor_limit() / 2).saturating_sub(32).clamp(8, MAX_SLOTS);
        let [free, for_waiting] =
            [slots, slots - (slots / 4).min(KEPT_FREE)].map(|n| Arc::new(Semaphore::new(n)));
        Self { free, for_waiting, crowded: Arc::default() }
    }

    /// The next connection, once it has a slot. Those behind it wait in the kernel's queue.
    pub(crate) async fn accept<T, F: Future<Output = io::Result<T>>>(
        &self,
        accept: impl Fn() -> F,
    ) -> (T, Slot) {
        let connection = loop {
            match accept().await {
                Ok(connection) => break connection,
                Err(_out_of_descriptors) => {
                    self.crowded.notify_waiters();
                    sleep(PAUSE).await;
                }
            }
        };
        loop {
            if let Ok(Ok(permit)) = timeout(PAUSE, self.free.clone().acquire_owned()).await {
                let (for_waiting, crowded) = (self.for_waiting.clone(), self.crowded.clone());
                return (connection, Slot { _permit: permit, for_waiting, crowded });
            }
            self.crowded.notify_waiters();
        }
    }
}

impl Slot {
    /// Needed by a request that waits for a run or for events. If such requests had every slot, the memo, approval or
    /// cancel that they wait for could not get in.
    pub(crate) fn wait_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.for_waiting.clone().try_acquire_owned().ok()
    }

    /// Completes when another connection is waiting for a slot.
    pub(crate) async fn wanted(&self) {
        self.crowded.notified().await;
    }

    /// Completes when a connection that has sent no request is to be closed.
    pub(crate) async fn silent_too_long(&self) {
        let crowded_out = async {
            sleep(SILENCE_IN_A_CROWD).await;
            self.wanted().await;
        };
        let _ = timeout(IDLE_TIMEOUT, crowded_out).await;
    }
}

/// For a request that got no [`Slot::wait_permit`].
pub(crate) fn too_many_waiting() -> Rejection {
    Rejection::Busy("too many connections are waiting; raise the daemon's limit on open files".into())
}
