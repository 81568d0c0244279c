//! Opening a server's connection, and reopening it when a call finds it dead.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, Handshake, NotOpened};
use super::settings::Settings;
use crate::process::Restarter;
use crate::sync::Lock;

/// `rmcp` waits ten seconds for an answer to `server/discover`. A startup timeout below this constant leaves too little
/// time for `initialize` afterwards.
const MIN_DISCOVERY_TIMEOUT: Duration = Duration::from_secs(15);

type Opening = Shared<BoxFuture<'static, Result<Arc<Connection>, String>>>;

pub(super) struct Reconnector {
    opener: Arc<Opener>,
    current: Lock<Option<Opening>>,
    closing: CancellationToken,
}

/// The servers that are in use, so that a reload keeps those whose settings have not changed. A server ends once
/// nothing has its tools.
#[derive(Clone, Default)]
pub(crate) struct ServerPool(Arc<Lock<Vec<Weak<Reconnector>>>>);

impl ServerPool {
    pub(super) fn reconnector_for(&self, settings: Settings) -> Arc<Reconnector> {
        let mut pool = self.0.lock();
        pool.retain(|known| known.strong_count() > 0);
        pool.iter().filter_map(Weak::upgrade).find(|known| *known.settings() == settings).unwrap_or_else(
            || {
                let new = Arc::new(Reconnector::new(settings));
                pool.push(Arc::downgrade(&new));
                new
            },
        )
    }
}

struct Opener {
    settings: Arc<Settings>,
    restarter: Restarter,
    /// Whether the server last spoke an old revision. A restart then skips `server/discover`, which may cost ten
    /// seconds or make the server exit.
    was_old: AtomicBool,
}

impl Reconnector {
    fn new(settings: Settings) -> Self {
        let opener = Opener {
            restarter: Restarter::new(settings.tracking.clone()),
            settings: Arc::new(settings),
            was_old: false.into(),
        };
        Self { opener: Arc::new(opener), current: Lock::default(), closing: CancellationToken::new() }
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.opener.settings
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
        opened.map(Arc::new).map_err(|failure| {
            let (NotOpened::Unstarted(why) | NotOpened::Failed(why) | NotOpened::TimedOut(why)) = failure;
            self.settings.quote(&why)
        })
    }

    async fn open(&self) -> Result<Connection, NotOpened> {
        if !self.was_old.load(Ordering::Relaxed) {
            match Connection::open(&self.settings, &self.restarter, Handshake::Either).await {
                // Some old servers exit when they are asked anything before `initialize`.
                Err(NotOpened::Failed(_)) => {}
                Err(NotOpened::TimedOut(_)) if self.settings.startup_timeout < MIN_DISCOVERY_TIMEOUT => {}
                opened => return opened,
            }
        }
        Connection::open(&self.settings, &self.restarter, Handshake::Initialize).await
    }
}
