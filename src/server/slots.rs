//! A bound on open connections, so that they leave descriptors for the store and the tools.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use crate::shortage;

/// A connection that sends no request for this long is closed.
pub(super) const SILENCE: Duration = Duration::from_secs(30);
/// The same while others wait for a slot.
const SILENCE_IN_A_CROWD: Duration = Duration::from_millis(250);
const PAUSE: Duration = Duration::from_millis(50);
const MOST: usize = 16_384;

/// The connections of one listener.
pub(crate) struct Slots {
    free: Arc<Semaphore>,
    crowded: Arc<Notify>,
}

/// Held for as long as a connection is open.
pub(crate) struct Slot {
    _permit: OwnedSemaphorePermit,
    crowded: Arc<Notify>,
}

impl Slots {
    pub(crate) fn new() -> Self {
        let slots = (shortage::descriptor_limit() / 2).saturating_sub(32).clamp(8, MOST);
        Self { free: Arc::new(Semaphore::new(slots)), crowded: Arc::default() }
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
                return (connection, Slot { _permit: permit, crowded: self.crowded.clone() });
            }
            self.crowded.notify_waiters();
        }
    }
}

impl Slot {
    /// Completes when another connection is waiting for a slot.
    pub(super) async fn wanted(&self) {
        self.crowded.notified().await;
    }

    /// Completes when a connection that has sent no request is to be closed.
    pub(crate) async fn silent_too_long(&self) {
        let crowded_out = async {
            sleep(SILENCE_IN_A_CROWD).await;
            self.wanted().await;
        };
        let _ = timeout(SILENCE, crowded_out).await;
    }
}
