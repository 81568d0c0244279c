//! What all lanes of one executor have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{Notify, OnceCell, Semaphore, watch};

use super::feed::Feed;
use super::hooks::Hooks;
use super::mailbox::Mailboxes;
use super::parking::ParkedLanes;
use super::registry::Registry;
use super::routing::NodeMode;
use crate::error::Error;
use crate::journal::Journal;
use crate::tool::Supervisors;

pub(super) struct Shared {
    pub(super) journal: Journal,
    pub(super) registry: watch::Sender<Arc<Registry>>,
    pub(super) hooks: Hooks,
    /// None unless programs can outlive this process.
    pub(super) supervisors: Option<Arc<dyn Supervisors>>,
    /// Runs the functions that clients call for themselves, each under its own declaration.
    pub(super) functions: crate::tool::functions::FunctionTool,
    pub(super) callback_secret: OnceCell<String>,
    /// Notified when a lane in this process has ended or removed a claim on an effect key.
    pub(super) key_changed: Notify,
    pub(super) max_processes: usize,
    pub(super) processes: Arc<Semaphore>,
    /// One permit, for the call that is suspected of killing the process.
    pub(super) quarantine: Arc<Semaphore>,
    pub(super) feed: Feed,
    pub(super) mailboxes: Mailboxes,
    pub(super) parked: ParkedLanes,
    pub(super) phase: watch::Sender<Phase>,
    pub(super) node_mode: NodeMode,
    pub(super) serving: AtomicBool,
}

/// How far the executor is in shutting down. The phase only moves down this list.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Phase {
    Open,
    /// Running calls may finish. Nothing else starts.
    Draining,
    /// The grace period is over, and running calls are interrupted.
    Interrupting,
    /// Every lane is dropped where it stands, and every operation gets this error.
    Halted(Error),
}

impl Phase {
    fn rank(&self) -> u8 {
        match self {
            Self::Open => 0,
            Self::Draining => 1,
            Self::Interrupting => 2,
            Self::Halted(_) => 3,
        }
    }
}

impl Shared {
    pub(super) fn registry(&self) -> Arc<Registry> {
        self.registry.borrow().clone()
    }

    /// Holds a process permit, from when one is free until the future is dropped.
    pub(super) async fn count_a_process(&self) -> std::convert::Infallible {
        let _permit = self.processes.acquire().await;
        std::future::pending().await
    }

    pub(super) fn enter(&self, next: Phase) {
        self.phase.send_if_modified(|phase| {
            let moves_on = next.rank() > phase.rank();
            if moves_on {
                *phase = next;
            }
            moves_on
        });
        self.parked.clear();
        self.journal.cluster().into_iter().for_each(|cluster| cluster.set_serving(false));
    }

    /// Whether this process is a daemon of a shared store, and takes work.
    pub(super) fn serves(&self) -> bool {
        self.serving.load(Ordering::Relaxed) && !self.is_closing()
    }

    pub(super) fn is_closing(&self) -> bool {
        *self.phase.borrow() != Phase::Open
    }

    pub(super) fn halt_cause(&self) -> Option<Error> {
        match &*self.phase.borrow() {
            Phase::Halted(cause) => Some(cause.clone()),
            _ => None,
        }
    }

    pub(super) async fn halted(&self) -> Error {
        let _ = self.phase.subscribe().wait_for(|phase| matches!(phase, Phase::Halted(_))).await;
        self.halt_cause().unwrap_or(Error::ShuttingDown)
    }
}
