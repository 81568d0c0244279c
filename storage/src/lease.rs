//! A node's own view of its lease. It expires earlier than the database's view, and once expired stays so.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio_util::sync::CancellationToken;

use crate::cluster::NodeId;

/// The right of one node to own scopes, and to start effects for them.
#[derive(Debug, Clone)]
pub struct Lease(Arc<Term>);

#[derive(Debug)]
struct Term {
    node: NodeId,
    /// In milliseconds of [`uptime`].
    until: AtomicU64,
    ended: CancellationToken,
}

/// The time since boot. Unlike `Instant`, it includes the time in which the machine was suspended.
pub(crate) fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or(Duration::MAX)
}

impl Lease {
    /// The node that holds the lease. A process that loses its lease goes on as a new node.
    pub fn node(&self) -> NodeId {
        self.0.node
    }

    /// Whether the lease is still valid. It reads the clock, so it is right even if the process was frozen until now.
    pub fn is_held(&self) -> bool {
        if self.time_left().is_zero() {
            self.end();
        }
        !self.0.ended.is_cancelled()
    }

    /// Completes once the lease has ended.
    pub async fn lost(&self) {
        self.0.ended.cancelled().await;
    }

    pub(crate) fn end(&self) {
        self.0.ended.cancel();
    }

    pub(crate) fn time_left(&self) -> Duration {
        Duration::from_millis(self.0.until.load(Ordering::SeqCst)).saturating_sub(uptime())
    }
}

#[cfg(feature = "postgres")]
impl Lease {
    pub(crate) fn new(node: NodeId, until: Duration) -> Self {
        let until = AtomicU64::new(until.as_millis() as u64);
        Self(Arc::new(Term { node, until, ended: CancellationToken::new() }))
    }

    pub(crate) fn extend(&self, until: Duration) {
        if self.is_held() {
            self.0.until.store(until.as_millis() as u64, Ordering::SeqCst);
        }
    }
}
