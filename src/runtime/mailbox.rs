//! Sending commands to a lane's actor, which is started when needed and exits when idle.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio_util::task::TaskTracker;

use super::actor;
use super::command::{Command, Receipt};
use super::shared::Shared;
use crate::error::{Error, Rejection, Result};
use crate::limits;
use crate::record::LaneName;
use crate::sync::Lock;

pub(super) type Reply = oneshot::Sender<Result<Receipt>>;

/// A command with its reply channel. It holds a place in the mailbox until it is read.
pub(super) struct Envelope {
    pub(super) command: Command,
    pub(super) reply: Reply,
    _room: OwnedSemaphorePermit,
}

/// The state of an actor, as the senders of commands see it.
#[derive(Default)]
pub(super) struct Status {
    pub(super) engaged: AtomicBool,
    pub(super) busy: AtomicBool,
    /// Why the actor ended without answering its commands.
    pub(super) failure: OnceLock<Error>,
}

struct Mailbox {
    envelopes: mpsc::UnboundedSender<Envelope>,
    room: Arc<Semaphore>,
    status: Arc<Status>,
}

pub(super) struct Mailboxes {
    open: Lock<HashMap<LaneName, Mailbox>>,
    /// Cancels have room of their own, so that they get through a full mailbox.
    room_for_cancels: Arc<Semaphore>,
    pub(super) actors: TaskTracker,
}

impl Default for Mailboxes {
    fn default() -> Self {
        let room_for_cancels = Arc::new(Semaphore::new(limits::COMMANDS_IN_MAILBOX));
        Self { open: Lock::default(), room_for_cancels, actors: TaskTracker::new() }
    }
}

impl Mailboxes {
    pub(super) fn has(&self, lane: &LaneName) -> bool {
        self.open.lock().contains_key(lane)
    }

    pub(super) fn is_engaged(&self, lane: &LaneName) -> bool {
        self.open.lock().get(lane).is_some_and(|mailbox| mailbox.status.engaged.load(Ordering::Relaxed))
    }

    #[cfg(feature = "cli")]
    pub(super) fn any_busy(&self) -> bool {
        self.open.lock().values().any(|mailbox| mailbox.status.busy.load(Ordering::Relaxed))
    }

    /// Removes the lane's mailbox if `is_empty`. Commands are sent under the same lock, so none is lost.
    pub(super) fn close_if(
        &self,
        lane: &LaneName,
        status: &Arc<Status>,
        is_empty: impl FnOnce() -> bool,
    ) -> bool {
        let mut open = self.open.lock();
        let closing = is_empty();
        if closing && open.get(lane).is_some_and(|mailbox| Arc::ptr_eq(&mailbox.status, status)) {
            open.remove(lane);
        }
        closing
    }
}

impl Shared {
    pub(super) async fn ask_here(self: &Arc<Self>, lane: &LaneName, command: Command) -> Result<Receipt> {
        let (reply, answer) = oneshot::channel();
        let reserved = match command {
            Command::Cancel(_) | Command::CancelThrough(_) => {
                self.mailboxes.room_for_cancels.clone().acquire_owned().await.ok()
            }
            _ => None,
        };
        let status = self.deliver(lane, command, reply, reserved)?;
        let cause =
            || status.failure.get().cloned().or_else(|| self.halt_cause()).unwrap_or(Error::ShuttingDown);
        answer.await.unwrap_or_else(|_| Err(cause()))
    }

    fn deliver(
        self: &Arc<Self>,
        lane: &LaneName,
        command: Command,
        reply: Reply,
        reserved: Option<OwnedSemaphorePermit>,
    ) -> Result<Arc<Status>> {
        if let Some(cause) = self.halt_cause() {
            return Err(cause);
        }
        let mut open = self.mailboxes.open.lock();
        let mailbox = open.entry(lane.clone()).or_insert_with(|| {
            let ((envelopes, inbox), status) = (mpsc::unbounded_channel(), Arc::<Status>::default());
            self.mailboxes.actors.spawn(actor::run(self.clone(), lane.clone(), inbox, status.clone()));
            Mailbox { envelopes, room: Arc::new(Semaphore::new(limits::COMMANDS_IN_MAILBOX)), status }
        });
        let room = reserved.or_else(|| mailbox.room.clone().try_acquire_owned().ok());
        let room =
            room.ok_or_else(|| Rejection::Busy(format!("lane {lane} has too many requests waiting")))?;
        // If the actor is gone, the reply is dropped here, and the caller learns why from the status.
        let _ = mailbox.envelopes.send(Envelope { command, reply, _room: room });
        Ok(mailbox.status.clone())
    }
}
