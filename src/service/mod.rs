//! Everything that can be asked of an open store. Each request is an [`Operation`].
//!
//! A *door* is a way in: the HTTP API, the socket, or a command in this process. It finds out who is asking, makes a
//! [`Session`] for them, and translates their request into an operation.

mod access;
mod credentials;
mod error;
mod operation;
pub(crate) mod operations;
mod session;
mod settings;

use std::path::PathBuf;
use std::sync::Arc;

use relane_storage::StoreError;
use relane_storage::admin::Admin;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

pub(crate) use self::access::{Caller, LaneView, Writer};
pub(crate) use self::credentials::{CREDENTIAL_VARIABLE, Credentials};
pub(crate) use self::error::ServiceError;
pub(crate) use self::operation::{Operation, Part, Sink, ToolUse};
pub(crate) use self::session::Session;
pub(crate) use self::settings::{ExpectedSettings, Introduction};
use crate::config::Config;
use crate::{Error, Relane};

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
    /// None on PostgreSQL, unless this process runs tools.
    pub(crate) folders: Option<LocalFolders>,
    /// None if this process starts no tool. It then hands the store over to any command that would.
    pub(crate) config: Option<Arc<Config>>,
    pub(crate) credentials: Credentials,
    /// Set when this process is to hand the store over.
    pub(crate) handover: CancellationToken,
    /// Set once a daemon has held the lanes that it must not resume. Until then it starts no work for commands.
    pub(crate) restored: CancellationToken,
    backup_lock: Mutex<()>,
}

/// Where this machine keeps the store's files.
pub(crate) struct LocalFolders {
    pub(crate) store: PathBuf,
    /// For output that is too long for a result.
    pub(crate) output: PathBuf,
}

impl Service {
    pub(crate) fn new(relane: Relane, mode: HostMode, config: Option<Arc<Config>>) -> Self {
        Self {
            relane,
            mode,
            config,
            store: None,
            folders: None,
            credentials: Credentials::default(),
            handover: CancellationToken::new(),
            restored: CancellationToken::new(),
            backup_lock: Mutex::default(),
        }
    }

    pub(crate) fn with_store(
        self,
        store: Arc<dyn Admin>,
        folders: Option<LocalFolders>,
        credentials: Credentials,
    ) -> Self {
        Self { store: Some(store), folders, credentials, ..self }
    }

    /// Fails unless work is accepted. Anyone may ask, so the error does not say where the database is.
    pub(crate) fn check_health(&self) -> Result<(), Error> {
        if self.relane.journal().cluster().is_some_and(|cluster| cluster.lease().is_err()) {
            return Err(StoreError::Unavailable("this node cannot reach the database".into()).into());
        }
        if self.relane.is_closing() { Err(Error::ShuttingDown) } else { Ok(()) }
    }
}
