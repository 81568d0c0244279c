//! Opening a server's connection, and reopening it when a call finds it dead.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};
use rmcp::model::ErrorData;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, Handshake, NotOpened};
use super::listing::Listing;
use super::settings::Settings;
use crate::policy::Retry;
use crate::process::Restarter;
use crate::sync::Lock;

/// `rmcp` waits ten seconds for an answer to `server/discover`. A startup timeout below this constant leaves too little
/// time for `initialize` afterwards.
const MIN_DISCOVERY_TIMEOUT: Duration = Duration::from_secs(15);

/// The pause after a server has failed to open. It doubles five times, to 8 s.
const BACKOFF: Retry = Retry::new(5, Duration::from_millis(250));

type Opening = Shared<BoxFuture<'static, Result<Arc<Connection>, String>>>;

pub(super) struct Reconnector {
    opener: Arc<Opener>,
    current: Lock<Option<Opening>>,
    closing: CancellationToken,
}

/// The servers that are in use, so that a reload keeps those whose settings have not changed. A server ends once
/// nothing has its tools.
#[derive(Clone, Default)]
pub(crate) struct ServerPool {
    servers: Arc<Lock<Vec<Weak<Reconnector>>>>,
    changed: Arc<Notify>,
}

impl ServerPool {
    pub(super) fn reconnector_for(&self, settings: Settings) -> Arc<Reconnector> {
        let mut pool = self.servers.lock();
        pool.retain(|known| known.strong_count() > 0);
        pool.iter().filter_map(Weak::upgrade).find(|known| *known.settings() == settings).unwrap_or_else(
            || {
                let new = Arc::new(Reconnector::new(settings, self.changed.clone()));
                pool.push(Arc::downgrade(&new));
                new
            },
        )
    }

    fn servers(&self) -> Vec<Arc<Reconnector>> {
        self.servers.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Completes when a server's list of tools has changed.
    pub(crate) async fn changed(&self) {
        self.changed.notified().await
    }

    /// Starts the servers that were never reached, with backoff, until they all were.
    pub(crate) async fn reach_all(&self) {
        loop {
            let unlisted =
                self.servers().into_iter().filter(|server| server.listing().tools.lock().is_none());
            // An async closure here crashes rustc 1.95 in some incremental builds.
            if join_all(unlisted.map(|server| async move { server.reach().await })).await.is_empty() {
                return;
            }
            sleep(BACKOFF.backoff).await;
        }
    }

    /// Passes a request about resources or prompts on to the named server, and gives its result or its error. Without a
    /// request, gives what the server has said of itself.
    pub(crate) async fn relay(&self, name: &str, request: Option<Value>) -> Result<Value, Value> {
        let relaying = async {
            let away =
                |why: String| ErrorData::internal_error(format!("the MCP server is away: {why}"), None);
            // After a reload, the newest of that name is the one in force.
            let server = self.servers().into_iter().rfind(|server| server.settings().name == name);
            let connection =
                server.ok_or_else(|| away("it was not started".into()))?.reach().await.map_err(away)?;
            match request {
                Some(request) => connection.relay(request).await,
                None => Ok(connection.introduction()),
            }
        };
        relaying.await.map_err(|error| serde_json::json!(error))
    }
}

/// The openings that have failed in a row.
struct Failures {
    count: u32,
    why: String,
    next_try: Instant,
}

struct Opener {
    listing: Arc<Listing>,
    failures: Lock<Option<Failures>>,
    settings: Arc<Settings>,
    restarter: Restarter,
    /// Whether the server last spoke an old revision. A restart then skips `server/discover`, which may cost ten
    /// seconds or make the server exit.
    was_old: AtomicBool,
}

impl Reconnector {
    fn new(settings: Settings, changed: Arc<Notify>) -> Self {
        let opener = Opener {
            listing: Arc::new(Listing { tools: Lock::default(), changed }),
            failures: Lock::default(),
            restarter: Restarter::new(settings.tracking.clone()),
            settings: Arc::new(settings),
            was_old: false.into(),
        };
        Self { opener: Arc::new(opener), current: Lock::default(), closing: CancellationToken::new() }
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.opener.settings
    }

    pub(super) fn listing(&self) -> &Listing {
        &self.opener.listing
    }

    /// Like [`connection`](Self::connection), but for a while after a failure it gives that failure again.
    pub(super) async fn reach(&self) -> Result<Arc<Connection>, String> {
        if let Some(failures) = self.opener.failures.lock().as_ref().filter(|it| it.next_try > Instant::now())
        {
            return Err(failures.why.clone());
        }
        self.connection().await
    }

    /// Why the last opening failed, if it did.
    pub(super) fn last_failure(&self) -> Option<String> {
        self.opener.failures.lock().as_ref().map(|failures| failures.why.clone())
    }

    /// The connection, opened if necessary. Concurrent callers share one opening, and its failure.
    pub(super) fn connection(&self) -> Opening {
        let mut current = self.current.lock();
        let mut last = None;
        if let Some(opening) = &*current {
            match opening.peek() {
                None => return opening.clone(),
                // A connection that other calls are using is not checked: the server may only be busy with them.
                Some(Ok(open))
                    if !open.is_closed() && (!open.may_be_dead() || Arc::strong_count(open) > 1) =>
                {
                    return opening.clone();
                }
                Some(opened) => last = opened.clone().ok(),
            }
        }
        let renewing = self.closing.clone().run_until_cancelled_owned(self.opener.clone().renew(last));
        let opening = renewing.map(|opened| opened.unwrap_or(Err("relane is shutting down".into())));
        let opening = opening.boxed().shared();
        // The opening goes on even if the call that began it gives up, or a slow server would never come back.
        tokio::spawn(opening.clone().map(drop));
        current.insert(opening).clone()
    }

    pub(super) async fn close(&self) {
        self.closing.cancel();
        let current = self.current.lock().clone();
        if let Some(opening) = current
            && let Ok(connection) = opening.await
        {
            connection.close().await;
        }
    }
}

impl Opener {
    async fn renew(self: Arc<Self>, last: Option<Arc<Connection>>) -> Result<Arc<Connection>, String> {
        if let Some(last) = last {
            if !last.is_closed() && last.answers().await {
                return Ok(last);
            }
            last.close().await;
        }
        let opened = self.open().await;
        self.was_old.store(opened.as_ref().is_ok_and(Connection::uses_initialize), Ordering::Relaxed);
        let mut failures = self.failures.lock();
        let earlier = failures.take();
        match opened {
            Ok(connection) => {
                // Whoever has asked for the very first opening takes the list from here.
                let is_first = earlier.is_none() && self.listing.tools.lock().is_none();
                if self.listing.replace(connection.tools.clone()) && !is_first {
                    self.listing.changed.notify_one();
                }
                Ok(Arc::new(connection))
            }
            Err(NotOpened::Unstarted(why) | NotOpened::Failed(why) | NotOpened::TimedOut(why)) => {
                let (count, why) = (earlier.map_or(0, |earlier| earlier.count), self.settings.quote(&why));
                let next_try = Instant::now() + BACKOFF.pause_after(count.min(BACKOFF.max));
                *failures = Some(Failures { count: count.saturating_add(1), why: why.clone(), next_try });
                Err(why)
            }
        }
    }

    async fn open(&self) -> Result<Connection, NotOpened> {
        if !self.was_old.load(Ordering::Relaxed) {
            match Connection::open(&self.settings, &self.restarter, &self.listing, Handshake::Either).await {
                // Some old servers exit when they are asked anything before `initialize`.
                Err(NotOpened::Failed(_)) => {}
                Err(NotOpened::TimedOut(_)) if self.settings.startup_timeout < MIN_DISCOVERY_TIMEOUT => {}
                opened => return opened,
            }
        }
        Connection::open(&self.settings, &self.restarter, &self.listing, Handshake::Initialize).await
    }
}
