//! Owning the store: the executor, and the private socket on which other commands reach it.

mod answer;
mod backend;
mod execute;
mod history;
mod operate;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use relane_storage::{MemoryStore, PostgresOptions};
use tokio::net::UnixListener;
use tokio_util::sync::CancellationToken;

use self::backend::{Backend, failed_on};
use crate::config::Config;
pub(crate) use crate::host::files::{Home, OWN_FOLDERS};
use crate::host::location::{self, Place};
use crate::host::user;
use crate::runtime::Role;
use crate::server::{Caller, Desk, Slot, Slots};
pub(crate) use crate::service::credentials::{CREDENTIAL_VARIABLE, Credentials};
use crate::socket::{self, Connection, Introduction};
use crate::{Relane, Result};

#[derive(Clone)]
pub(crate) struct Owner(Arc<Inner>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    /// It gives the store up to a daemon, and runs tools only for commands with its own settings.
    Command,
    /// It keeps the store, and its settings count.
    Daemon,
    /// On PostgreSQL, it leaves every lane to the daemons, whose settings count.
    Guest,
}

struct Inner {
    relane: Relane,
    standing: Standing,
    /// An owner of nothing has none.
    backend: Option<Backend>,
    /// On PostgreSQL, only a node that runs tools has one.
    home: Option<Home>,
    /// Without one it starts no tool, and yields the store to any command that would.
    config: Option<Arc<Config>>,
    credentials: Credentials,
    has_socket: AtomicBool,
    yielded: CancellationToken,
    /// Set once a daemon has held the lanes that it must not resume.
    restored: CancellationToken,
    backups: tokio::sync::Mutex<()>,
}

impl Inner {
    fn new(relane: Relane, config: Option<Arc<Config>>) -> Self {
        let (credentials, has_socket, yielded, restored, backups) = Default::default();
        Self {
            relane,
            standing: Standing::Command,
            backend: None,
            home: None,
            config,
            credentials,
            has_socket,
            yielded,
            restored,
            backups,
        }
    }
}

impl Owner {
    pub(crate) async fn open(place: &Place, config: Option<Arc<Config>>, standing: Standing) -> Result<Self> {
        let (backend, home) = match place {
            Place::Folder(folder) => {
                user::check_is_ours(folder)?;
                Backend::sled(folder).await.map(|(backend, home)| (backend, Some(home)))?
            }
            Place::Database(options) => {
                let lease = config.as_ref().and_then(|config| config.lease());
                let options = lease.into_iter().fold(*options.clone(), PostgresOptions::with_lease);
                (Backend::Postgres(Arc::new(location::connect(options).await?)), None)
            }
        };
        let opened = Self::open_on(place, backend.clone(), home, config, standing).await;
        if opened.is_err() {
            // Or our lease would count as a user of the store until it has run out.
            backend.store().close().await;
        }
        opened
    }

    async fn open_on(
        place: &Place,
        backend: Backend,
        mut home: Option<Home>,
        config: Option<Arc<Config>>,
        standing: Standing,
    ) -> Result<Self> {
        let standing =
            if standing == Standing::Command && backend.is_served() { Standing::Guest } else { standing };
        let tools = config.as_ref().filter(|_| standing != Standing::Guest);
        if home.is_none() && tools.is_some() {
            user::check_is_ours(place.folder())?;
            home = Some(Home::of_node(place.folder()).map_err(failed_on(place.folder()))?);
        }
        if let Some(Home { folder, .. }) = home.as_ref().filter(|_| standing == Standing::Daemon) {
            // Before the tools are made, which are then kept from it.
            crate::host::token::of_daemon(folder).map_err(failed_on(folder))?;
        }
        let credentials = Credentials::default();
        let builder = match tools.zip(home.as_ref()) {
            Some((config, home)) => config.builder(&home.tool_context(&credentials, config.workspace()))?,
            None => {
                Relane::builder().role(if standing == Standing::Guest { Role::Guest } else { Role::Clerk })
            }
        };
        let relane = builder.open_store(backend.store()).await?;
        let inner =
            Inner { standing, backend: Some(backend), home, credentials, ..Inner::new(relane, config) };
        let owner = Self(Arc::new(inner));
        if let Some(Home { socket_folder, .. }) = &owner.0.home {
            owner.listen(socket_folder).map_err(failed_on(&socket_folder.join(socket::SOCKET)))?;
        }
        Ok(owner)
    }

    /// Answers as an empty store would, so that looking creates nothing.
    pub(crate) async fn of_nothing(config: Option<Arc<Config>>) -> Result<Self> {
        Ok(Self(Arc::new(Inner::new(Relane::builder().open_store(MemoryStore::new()).await?, config))))
    }

    pub(crate) fn relane(&self) -> &Relane {
        &self.0.relane
    }

    fn listen(&self, folder: &Path) -> io::Result<()> {
        let path = folder.join(socket::SOCKET);
        // We hold the store's lock, so one that is there was left by a process that died.
        if path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket()) {
            fs::remove_file(&path)?;
        }
        let listener = UnixListener::bind(socket::socket_in(&File::open(folder)?))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        self.0.has_socket.store(true, Ordering::Relaxed);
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
        let (ours, slots) = (rustix::process::geteuid().as_raw(), Slots::new());
        loop {
            let ((stream, _), slot) = slots.accept(|| listener.accept()).await;
            // The file's mode is set only after it is bound, so it cannot be the only guard.
            if stream.peer_cred().is_ok_and(|peer| [ours, 0].contains(&peer.uid())) {
                self.serve(Connection::new(stream), self.local_desk(), Some(Arc::new(slot)));
            }
        }
    }

    fn local_desk(&self) -> Desk {
        Desk::new(self.0.relane.clone(), Caller::LOCAL)
    }

    pub(crate) fn serve(&self, connection: Connection, desk: Desk, slot: Option<Arc<Slot>>) {
        tokio::spawn(answer::serve(self.clone(), connection, desk, slot));
    }

    /// A connection for this process's own command. It takes no descriptor.
    pub(crate) fn connect(&self) -> Connection {
        let (ours, theirs) = tokio::io::duplex(64 << 10);
        self.serve(Connection::new(theirs), self.local_desk(), None);
        Connection::new(ours)
    }

    fn introduction(&self) -> Introduction {
        match (self.0.standing, &self.0.config) {
            (Standing::Daemon, Some(config)) => {
                Introduction::Daemon { file: config.file_name(), text_digest: config.text_digest.clone() }
            }
            (Standing::Guest, _) => Introduction::Cluster,
            _ => Introduction::Command,
        }
    }

    /// Until this, a daemon keeps commands that would start tools waiting.
    pub(crate) fn admit_work(&self) {
        self.0.restored.cancel();
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.0.relane.is_busy()
    }

    /// Whether a command should look for an owner afresh.
    pub(crate) fn has_yielded(&self) -> bool {
        self.0.yielded.is_cancelled()
    }

    /// The socket stays up while calls drain, since they may need it for their memos.
    pub(crate) async fn close(&self, grace: Duration) {
        self.0.relane.drain(grace).await;
        // Removed while the store is still ours, or it could be the next owner's.
        self.0
            .home
            .iter()
            .filter(|_| self.0.has_socket.swap(false, Ordering::Relaxed))
            .for_each(Home::remove_socket);
        self.0.relane.shutdown(Duration::ZERO).await;
    }
}
