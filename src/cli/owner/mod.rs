//! Owning the store: the executor, and the private socket on which other commands reach it.

mod answer;
mod credentials;
mod execute;
mod history;
mod operate;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use relane_storage::{MemoryStore, SledStore, StoreError};
use tokio::net::{UnixListener, UnixStream};
use tokio_util::sync::CancellationToken;

pub(super) use self::credentials::{CREDENTIAL_VARIABLE, Credentials};
use super::config::Config;
use super::protocol::{self, Connection};
use crate::server::{Caller, Desk};
use crate::sync::Lock;
use crate::{Relane, Result};

#[derive(Clone)]
pub(super) struct Owner(Arc<Inner>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// It gives the store up to a daemon, and runs tools only for commands with its own settings.
    Command,
    /// It keeps the store, and its settings count.
    Daemon,
}

struct Inner {
    relane: Relane,
    standing: Standing,
    /// With its folder. An owner of nothing has none.
    store: Option<(Arc<SledStore>, PathBuf)>,
    /// Without one it starts no tool, and yields the store to any command that would.
    config: Option<Arc<Config>>,
    credentials: Credentials,
    socket: Lock<Option<PathBuf>>,
    yielded: CancellationToken,
    /// Set once a daemon has held the lanes that it must not resume.
    restored: CancellationToken,
    backups: tokio::sync::Mutex<()>,
}

impl Inner {
    fn new(relane: Relane, config: Option<Arc<Config>>) -> Self {
        let (credentials, socket, yielded, restored, backups) = Default::default();
        Self {
            relane,
            standing: Standing::Command,
            store: None,
            config,
            credentials,
            socket,
            yielded,
            restored,
            backups,
        }
    }
}

impl Owner {
    pub(super) async fn open(folder: &Path, config: Option<Arc<Config>>, standing: Standing) -> Result<Self> {
        let failed = |error| StoreError::Failed(format!("{}: {error}", folder.display()));
        let (is_new, path) = (!folder.exists(), folder.to_owned());
        let store = tokio::task::spawn_blocking(|| SledStore::open(path))
            .await
            .map_err(io::Error::other)
            .map_err(failed)??;
        if is_new {
            fs::write(folder.join(".gitignore"), "*\n").map_err(failed)?;
        }
        let folder = folder.canonicalize().map_err(failed)?;
        if standing == Standing::Daemon {
            // Before the tools are made, which are then kept from it.
            super::token::of_daemon(&folder).map_err(failed)?;
        }
        let credentials = Credentials::default();
        let builder = config.as_ref().map(|config| config.builder(&folder, &credentials)).transpose()?;
        let store = Arc::new(store);
        let relane = builder.unwrap_or_else(Relane::builder).open_store(store.clone()).await?;
        let owner = Self(Arc::new(Inner {
            standing,
            store: Some((store, folder.clone())),
            credentials,
            ..Inner::new(relane, config)
        }));
        owner.listen(&folder).map_err(|error| {
            StoreError::Failed(format!("{}: {error}", folder.join(protocol::SOCKET).display()))
        })?;
        Ok(owner)
    }

    /// Answers as an empty store would, so that looking creates nothing.
    pub(super) async fn of_nothing(config: Option<Arc<Config>>) -> Result<Self> {
        Ok(Self(Arc::new(Inner::new(Relane::builder().open_store(MemoryStore::new()).await?, config))))
    }

    pub(super) fn relane(&self) -> &Relane {
        &self.0.relane
    }

    fn listen(&self, folder: &Path) -> io::Result<()> {
        let path = folder.join(protocol::SOCKET);
        // We hold the store's lock, so one that is there was left by a process that died.
        if path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket()) {
            fs::remove_file(&path)?;
        }
        let listener = UnixListener::bind(protocol::socket_in(&File::open(folder)?))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        *self.0.socket.lock() = Some(path);
        let owner = self.clone();
        tokio::spawn(async move {
            let give_way = async {
                owner.0.yielded.cancelled().await;
                owner.close(Duration::MAX).await
            };
            tokio::select! {
                () = owner.accept(listener) => {}
                () = give_way => {}
            }
        });
        Ok(())
    }

    async fn accept(&self, listener: UnixListener) {
        let ours = rustix::process::geteuid().as_raw();
        loop {
            match listener.accept().await {
                // The file's mode is set only after it is bound, so it cannot be the only guard.
                Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| [ours, 0].contains(&peer.uid())) => {
                    self.serve_locally(stream)
                }
                Ok(_) => {}
                Err(_out_of_descriptors) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }

    fn serve_locally(&self, stream: UnixStream) {
        self.serve(Connection::new(stream), Desk::new(self.0.relane.clone(), Caller::LOCAL));
    }

    pub(super) fn serve(&self, connection: Connection, desk: Desk) {
        tokio::spawn(answer::serve(self.clone(), connection, desk));
    }

    /// A connection for this process's own command.
    pub(super) fn connect(&self) -> io::Result<Connection> {
        let (ours, theirs) = UnixStream::pair()?;
        self.serve_locally(theirs);
        Ok(Connection::new(ours))
    }

    /// Until this, a daemon keeps commands that would start tools waiting.
    pub(super) fn admit_work(&self) {
        self.0.restored.cancel();
    }

    pub(super) fn is_busy(&self) -> bool {
        self.0.relane.is_busy()
    }

    pub(super) fn has_yielded(&self) -> bool {
        self.0.yielded.is_cancelled()
    }

    /// The socket stays up while calls drain, since they may need it for their memos.
    pub(super) async fn close(&self, grace: Duration) {
        self.0.relane.drain(grace).await;
        // Removed while the store is still ours, or it could be the next owner's.
        let _ = self.0.socket.lock().take().map(fs::remove_file);
        self.0.relane.shutdown(Duration::ZERO).await;
    }
}
