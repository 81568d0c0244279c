//! Telling the other nodes which scopes have changed. These are only hints: a reader then looks in the store.
//!
//! They are sent apart from the commits, since `NOTIFY` holds a lock on the whole server until its transaction is
//! on disk.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::listener::Notifier;
use super::membership::{Membership, TICK};

/// Scopes are hashed into this many buckets, so that one notification has room to name them all.
const BUCKETS: usize = 1024;
const ANNOUNCE_EVERY: Duration = Duration::from_millis(20);
/// How often every watcher is woken anyway, in case a hint was lost.
const WAKE_ALL_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Changes {
    unannounced: watch::Sender<BTreeSet<usize>>,
    heard: Vec<watch::Sender<()>>,
}

impl Changes {
    pub(super) fn new() -> Self {
        Self {
            unannounced: watch::Sender::default(),
            heard: (0..BUCKETS).map(|_| watch::Sender::new(())).collect(),
        }
    }

    pub(super) fn note(&self, scope: &str) {
        self.unannounced.send_if_modified(|buckets| buckets.insert(bucket_of(scope)));
    }

    pub(super) fn watch(&self, scope: &str) -> watch::Receiver<()> {
        self.heard[bucket_of(scope)].subscribe()
    }

    pub(super) fn hear<'a>(&self, buckets: impl Iterator<Item = &'a str>) {
        buckets
            .filter_map(|bucket| self.heard.get(bucket.parse::<usize>().ok()?))
            .for_each(|heard| heard.send_replace(()));
    }

    pub(super) fn wake_all(&self) {
        self.heard.iter().for_each(|heard| heard.send_replace(()));
    }

    pub(super) async fn keep_announcing(&self, notifier: &Notifier, membership: &Membership) {
        let mut unannounced = self.unannounced.subscribe();
        while unannounced.wait_for(|buckets| !buckets.is_empty()).await.is_ok() {
            let buckets = self.unannounced.send_replace(BTreeSet::new());
            let node = membership.lease.borrow().node();
            let announced = notifier.changed(node, buckets).await;
            sleep(if announced.is_ok() { ANNOUNCE_EVERY } else { TICK }).await;
        }
    }

    /// Wakes every watcher at intervals and when the nodes change: a departed node may have unannounced commits.
    pub(super) async fn keep_waking(&self, membership: &Membership) {
        let mut nodes = membership.nodes.subscribe();
        loop {
            let _ = timeout(WAKE_ALL_EVERY, nodes.changed()).await;
            self.wake_all();
        }
    }
}

fn bucket_of(scope: &str) -> usize {
    crc32fast::hash(scope.as_bytes()) as usize % BUCKETS
}
