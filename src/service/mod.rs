//! Everything that can be asked of an open store. Each request is an [`Operation`].
//!
//! A *door* is a way in: the HTTP API, the socket, or a command in this process. It finds out who is asking, makes a
//! [`Session`] for them, and translates their request into an operation.

mod access;
mod error;
pub(crate) mod functions;
mod leftovers;
mod operation;
pub(crate) mod operations;
mod servers;
mod session;
mod settings;
mod tokens;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use relane_storage::StoreError;
use relane_storage::admin::Admin;
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub(crate) use self::access::{Caller, LaneView, Writer};
pub(crate) use self::error::ServiceError;
pub(crate) use self::leftovers::Leftovers;
pub(crate) use self::operation::{Operation, Part, Sink, ToolUse};
pub(crate) use self::session::Session;
pub(crate) use self::settings::{ExpectedSettings, Introduction};
pub(crate) use self::tokens::{Token, Tokens};
use crate::config::{Config, ToolContext};
use crate::sync::Lock;
use crate::{Error, Relane};

/// How long a host that was started for programs stays after the last has left.
const LINGER: Duration = Duration::from_secs(2);

/// Why this process has the store open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HostMode {
    /// For one command. It hands the store over to a daemon, and runs tools only for commands with the same settings.
    Command,
    /// To keep it. The daemon's settings count, whatever a command's are.
    Daemon,
    /// For one command, on a database that daemons serve. It passes all work on to them.
    ForwardOnly,
}

/// One open store and its executor, shared by every session.
pub(crate) struct Service {
    pub(crate) relane: Relane,
    pub(crate) mode: HostMode,
    /// None if the store does not exist yet.
    pub(crate) store: Option<Arc<dyn Admin>>,
    /// This machine's folders and supervisors. None if the store does not exist yet.
    context: Option<ToolContext>,
    /// None if this process starts no tool. It then hands the store over to any command that would.
    config: watch::Sender<Option<Arc<Config>>>,
    /// The settings from before any reload.
    first_config: Option<Arc<Config>>,
    tokens: Lock<Tokens>,
    /// Where a daemon listens.
    address: OnceLock<SocketAddr>,
    /// Set when this process is to hand the store over.
    pub(crate) handover: CancellationToken,
    /// Set once a daemon has held the lanes that it must not resume. Until then it starts no work for commands.
    pub(crate) restored: CancellationToken,
    backup_lock: Mutex<()>,
    reload_lock: Mutex<()>,
}

impl Service {
    pub(crate) fn new(relane: Relane, mode: HostMode, config: Option<Arc<Config>>) -> Self {
        Self {
            relane,
            mode,
            config: watch::Sender::new(config.clone()),
            first_config: config,
            store: None,
            context: None,
            tokens: Lock::default(),
            address: OnceLock::new(),
            reload_lock: Mutex::default(),
            handover: CancellationToken::new(),
            restored: CancellationToken::new(),
            backup_lock: Mutex::default(),
        }
    }

    pub(crate) fn with_store(self, store: Arc<dyn Admin>, context: ToolContext) -> Self {
        Self { store: Some(store), context: Some(context), ..self }
    }

    pub(crate) fn config(&self) -> Option<Arc<Config>> {
        self.config.borrow().clone()
    }

    pub(crate) fn watch_config(&self) -> watch::Receiver<Option<Arc<Config>>> {
        self.config.subscribe()
    }

    pub(crate) fn open_to_http(&self, address: SocketAddr, tokens: Tokens) {
        let _ = self.address.set(address);
        self.set_public_url();
        *self.tokens.lock() = tokens;
    }

    fn set_public_url(&self) {
        if let Some((context, config)) = self.context.as_ref().zip(self.config()) {
            *context.public_url.lock() = self.public_url(&config);
        }
    }

    pub(crate) fn public_url(&self, config: &Config) -> String {
        config.serving().public_url(self.address.get().copied())
    }

    pub(crate) fn token(&self, secret: &[u8]) -> Option<Token> {
        self.tokens.lock().find(secret).cloned()
    }

    /// Fails unless work is accepted. Anyone may ask, so the error does not say where the database is.
    pub(crate) fn check_health(&self) -> Result<(), Error> {
        if self.relane.journal().cluster().is_some_and(|cluster| cluster.lease().is_err()) {
            return Err(StoreError::Unavailable("this node cannot reach the database".into()).into());
        }
        if self.relane.is_closing() { Err(Error::ShuttingDown) } else { Ok(()) }
    }

    /// Also completes if the executor stops.
    pub(crate) async fn until_no_program_is_connected(&self) {
        let Some(programs) = self.context.as_ref().map(|context| &context.programs) else { return };
        let deserted = async {
            loop {
                let changed = programs.changed.notified();
                let linger = if programs.is_empty() { LINGER } else { Duration::MAX };
                if timeout(linger, changed).await.is_err() {
                    return;
                }
            }
        };
        tokio::select! {
            () = deserted => {}
            _ = self.relane.stopped() => {}
        }
    }
}
