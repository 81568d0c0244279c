//! Owning the store: the executor, and the private socket on which other commands reach it.

mod answer;
mod credentials;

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
use crate::sync::Lock;
use crate::{Relane, Result};

#[derive(Clone)]
pub(super) struct Owner(Arc<Inner>);

struct Inner {
    relane: Relane,
    /// Without one it starts no tool, and yields the store to any command that would.
    config: Option<Arc<Config>>,
    credentials: Credentials,
    socket: Lock<Option<PathBuf>>,
    yielded: CancellationToken,
}

impl Owner {
    pub(super) async fn open(folder: &Path, config: Option<Arc<Config>>) -> Result<Self> {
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
        let credentials = Credentials::default();
        let builder = config.as_ref().map(|config| config.builder(&folder, &credentials)).transpose()?;
        let owner =
            Self::new(builder.unwrap_or_else(Relane::builder).open_store(store).await?, config, credentials);
        owner.listen(&folder).map_err(|error| {
            StoreError::Failed(format!("{}: {error}", folder.join(protocol::SOCKET).display()))
        })?;
        Ok(owner)
    }

    /// Answers as an empty store would, so that looking creates nothing.
    pub(super) async fn of_nothing(config: Option<Arc<Config>>) -> Result<Self> {
        Ok(Self::new(Relane::builder().open_store(MemoryStore::new()).await?, config, Credentials::default()))
    }

    fn new(relane: Relane, config: Option<Arc<Config>>, credentials: Credentials) -> Self {
        Self(Arc::new(Inner {
            relane,
            config,
            credentials,
            socket: Lock::default(),
            yielded: CancellationToken::new(),
        }))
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
        tokio::spawn(self.clone().accept(listener));
        Ok(())
    }

    async fn accept(self, listener: UnixListener) {
        let ours = rustix::process::geteuid().as_raw();
        while let Some(accepted) = self.0.yielded.run_until_cancelled(listener.accept()).await {
            match accepted {
                // The file's mode is set only after it is bound, so it cannot be the only guard.
                Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| [ours, 0].contains(&peer.uid())) => {
                    self.serve(stream)
                }
                Ok(_) => {}
                Err(_out_of_descriptors) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
        self.close(Duration::MAX).await;
    }

    fn serve(&self, stream: UnixStream) {
        tokio::spawn(answer::serve(self.clone(), Connection::new(stream)));
    }

    /// A connection for this process's own command.
    pub(super) fn connect(&self) -> io::Result<Connection> {
        let (ours, theirs) = UnixStream::pair()?;
        self.serve(theirs);
        Ok(Connection::new(ours))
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
