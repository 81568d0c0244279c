//! Having the store open: its executor, its service and its socket.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use relane_storage::admin::{Admin, embedded};
use relane_storage::{MemoryStore, StoreError};

use super::files::{self, HostFolders};
use super::{StoreLocation, location, user};
use crate::config::{Config, operator_token};
use crate::runtime::NodeMode;
use crate::service::operations::tools::{ListTools, ListedTool};
use crate::service::{Caller, HostMode, Leftovers, Service, ServiceError, Session};
use crate::socket::{Listener, SOCKET};
use crate::{Relane, Result};

#[derive(Clone)]
pub(super) struct Host {
    pub(super) service: Arc<Service>,
    /// None on PostgreSQL, unless this process runs tools.
    folders: Option<HostFolders>,
    has_socket: Arc<AtomicBool>,
}

impl Host {
    /// Opens the store. Without `config`, this host starts no tool.
    pub(super) async fn open(
        location: &StoreLocation,
        config: Option<Arc<Config>>,
        mode: HostMode,
    ) -> Result<Self> {
        let (store, folders): (Arc<dyn Admin>, _) = match location {
            StoreLocation::Folder(folder) => {
                user::check_is_ours(folder)?;
                let store = open_folder(folder).await?;
                (store, Some(HostFolders::of_store(&folder.canonicalize().map_err(failed_on(folder))?)))
            }
            StoreLocation::Database(options) => {
                let mut options = *options.clone();
                if let Some(lease) = config.as_ref().and_then(|config| config.lease()) {
                    options = options.with_lease(lease);
                }
                (Arc::new(location::connect(options).await?), None)
            }
        };
        let started = Self::start(location.folder(), store.clone(), folders, config, mode).await;
        if started.is_err() {
            // Close the store, or our lease would count as a user of it until the lease expires.
            store.close().await;
        }
        started
    }

    /// A host on an empty store in memory, so that a command that only reads creates nothing on disk.
    pub(super) async fn without_store(config: Option<Arc<Config>>) -> Result<Self> {
        let relane = Relane::builder().open_store(MemoryStore::new()).await?;
        let service = Arc::new(Service::new(relane, HostMode::Command, config));
        Ok(Self { service, folders: None, has_socket: Arc::default() })
    }

    async fn start(
        folder: &Path,
        store: Arc<dyn Admin>,
        mut folders: Option<HostFolders>,
        config: Option<Arc<Config>>,
        mode: HostMode,
    ) -> Result<Self> {
        let has_daemons =
            store.cluster().is_some_and(|cluster| cluster.nodes().iter().any(|node| node.serves));
        let mode = if mode == HostMode::Command && has_daemons { HostMode::ForwardOnly } else { mode };
        let tools = config.as_ref().filter(|_| mode != HostMode::ForwardOnly);
        if folders.is_none() && tools.is_some() {
            user::check_is_ours(folder)?;
            folders = Some(HostFolders::of_node(folder).map_err(failed_on(folder))?);
        }
        if let (HostMode::Daemon, Some(folders)) = (mode, &folders) {
            // Create the token file before the tools, since only an existing file can be protected from them.
            operator_token::of_daemon(&folders.store).map_err(failed_on(&folders.store))?;
        }
        // Even a process that runs no tools must reach this machine's supervisors, to cancel their calls.
        let mut context = folders.clone().unwrap_or_else(|| HostFolders::of_store(folder)).tool_context();
        context.is_daemon = mode == HostMode::Daemon;
        let builder = match tools {
            Some(config) => {
                *context.public_url.lock() = config.serving().public_url(None);
                config.builder(&context)?
            }
            None if mode == HostMode::ForwardOnly => Relane::builder().node_mode(NodeMode::ForwardOnly),
            None => Relane::builder().node_mode(NodeMode::NoTools),
        };
        let relane = builder
            .supervisors(context.supervisors.clone())
            .programs(context.programs.clone())
            .exporting_spans(super::traces::exporter())
            .open_store(store.clone())
            .await?;
        if folders.is_some() {
            Leftovers::new(relane.clone(), context.supervisors.clone()).start().await;
        }
        // A daemon may get a sandbox by a reload.
        let may_use_sandbox = mode == HostMode::Daemon || tools.is_some_and(|config| config.has_sandbox());
        let service = Arc::new(Service::new(relane, mode, config).with_store(store, context));
        tokio::spawn(service.clone().follow_servers());
        let host = Self { service, folders, has_socket: Arc::default() };
        if let Some(folders @ HostFolders { socket, .. }) = &host.folders {
            let for_sandbox = may_use_sandbox.then(|| folders.prepare_for_sandbox()).transpose();
            let listener = for_sandbox.and_then(|folder| Listener::bind(socket, folder.as_deref()));
            host.listen(listener.map_err(failed_on(&socket.join(SOCKET)))?);
        }
        Ok(host)
    }

    /// Serves other processes over the socket, and closes the store when one of them asks for a handover.
    fn listen(&self, listener: Listener) {
        self.has_socket.store(true, Ordering::Relaxed);
        let host = self.clone();
        tokio::spawn(async move {
            let hand_over = async {
                host.service.handover.cancelled().await;
                host.close(Duration::MAX).await
            };
            tokio::select! {
                () = listener.serve(host.service.clone()) => {}
                () = hand_over => {}
            }
        });
    }

    /// For this process's own requests.
    pub(super) fn session(&self) -> Session {
        Session::new(self.service.clone(), Caller::LOCAL, None)
    }

    pub(super) fn relane(&self) -> &Relane {
        &self.service.relane
    }

    /// Whether it has given the store up to another process, or is about to.
    pub(super) fn has_handed_over(&self) -> bool {
        self.service.handover.is_cancelled()
    }

    /// The socket stays up while calls drain, since they may need it for their memos.
    pub(super) async fn close(&self, grace: Duration) {
        self.relane().drain(grace).await;
        // Remove the socket while the store is still ours. Later the path could be the next host's socket.
        if let Some(folders) = &self.folders
            && self.has_socket.swap(false, Ordering::Relaxed)
        {
            folders.remove_socket();
        }
        self.relane().shutdown(Duration::ZERO).await;
    }
}

/// Lists the tools of these settings without opening the store, so that it creates nothing.
pub(crate) async fn list_tools(
    location: &StoreLocation,
    config: &Config,
    list: ListTools,
) -> Result<Vec<ListedTool>> {
    let context = HostFolders::of_store(location.folder()).tool_context();
    let relane = config.builder(&context)?.open_store(MemoryStore::new()).await?;
    let session = Session::new(Arc::new(Service::new(relane, HostMode::Command, None)), Caller::LOCAL, None);
    session.call(list).await.map_err(ServiceError::into_error)
}

async fn open_folder(folder: &Path) -> Result<Arc<dyn Admin>, StoreError> {
    let is_new = !folder.exists();
    let path = folder.to_owned();
    let opening = tokio::task::spawn_blocking(move || embedded::open(&path));
    let store = opening.await.map_err(io::Error::other).map_err(failed_on(folder))??;
    if is_new {
        files::keep_from_git(folder).map_err(failed_on(folder))?;
    }
    Ok(store)
}

fn failed_on(path: &Path) -> impl Fn(io::Error) -> StoreError {
    move |error| StoreError::Failed(format!("{}: {error}", path.display()))
}
