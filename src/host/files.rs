//! The files that a host keeps on its machine.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use relane_storage::admin::embedded;
use ulid::Ulid;

use super::user;
use crate::config::{ToolContext, operator_token};
use crate::socket::{FUNCTIONS_SOCKET, SOCKET, socket_in};
use crate::tool::credentials::Credentials;
use crate::tool::program::sandbox::MemoAccess;
use crate::tool::supervisor::{self, LocalSupervisors};

const NODES: &str = "nodes";
/// It is laid out like the store's folder, and has only sockets that take nothing but memos.
const FOR_SANDBOX: &str = "sandbox";
/// Only a host creates these, so they show whose store it is. Anyone may have made the outer folder.
pub(super) const OWN_ENTRIES: [&str; 3] = [embedded::COPIES[0], embedded::COPIES[1], NODES];
/// A socket younger than this may refuse connections only because it is not listening yet.
const SOCKET_STARTUP: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub(super) struct HostFolders {
    /// The store's folder: absolute and without links, if it exists.
    pub(super) store: PathBuf,
    /// Where `step` and `memo` find the socket.
    pub(super) socket: PathBuf,
}

impl HostFolders {
    pub(crate) fn of_store(folder: &Path) -> Self {
        Self { store: folder.into(), socket: folder.into() }
    }

    /// Creates a socket folder for this node alone, since other nodes and a sled store may share `folder`.
    pub(crate) fn of_node(folder: &Path) -> io::Result<Self> {
        let is_new = !folder.exists();
        let socket_folder = Path::new(NODES).join(Ulid::generate().to_string());
        DirBuilder::new().recursive(true).mode(0o700).create(folder.join(&socket_folder))?;
        if is_new {
            keep_from_git(folder)?;
        }
        let folder = folder.canonicalize()?;
        for node in fs::read_dir(folder.join(NODES))?.flatten().map(|entry| entry.path()) {
            if is_abandoned(&node).unwrap_or(false) {
                let _ = fs::remove_dir_all(
                    Self { store: folder.clone(), socket: node.clone() }.memo_socket_folder(),
                );
                let _ = fs::remove_dir_all(node);
            }
        }
        Ok(Self { socket: folder.join(socket_folder), store: folder })
    }

    fn memo_access(&self) -> MemoAccess {
        MemoAccess {
            folder: self.store.join(FOR_SANDBOX),
            host: self.socket.strip_prefix(&self.store).unwrap_or(Path::new("")).into(),
            attempts: self.store.join(supervisor::FOLDER),
        }
    }

    fn memo_socket_folder(&self) -> PathBuf {
        let MemoAccess { folder, host, .. } = self.memo_access();
        folder.join(host)
    }

    /// Gives the folder for this host's socket.
    pub(super) fn prepare_for_sandbox(&self) -> io::Result<PathBuf> {
        for folder in [self.memo_access().folder.join(supervisor::FOLDER), self.memo_socket_folder()] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        Ok(self.memo_socket_folder())
    }

    /// For output that is too long for a result.
    pub(crate) fn output(&self) -> PathBuf {
        self.store.join("output")
    }

    /// Creates nothing.
    pub(crate) fn tool_context(&self) -> ToolContext {
        let credentials = Credentials::default();
        ToolContext {
            store_folder: self.store.clone(),
            token_file: self.store.join(operator_token::FILE),
            output_folder: self.output(),
            servers_folder: self.is_in_use().then(|| self.store.join("servers")),
            servers: Default::default(),
            wrapped: Default::default(),
            programs: Default::default(),
            is_daemon: false,
            socket_folder: self.socket.clone(),
            memo_access: self.memo_access(),
            public_url: Default::default(),
            supervisors: Arc::new(LocalSupervisors::new(&self.store, self.output(), credentials.clone())),
            credentials,
        }
    }

    /// Whether our user has opened a store in the folder. If not, listing the tools must create nothing there.
    fn is_in_use(&self) -> bool {
        OWN_ENTRIES.iter().any(|name| self.store.join(name).exists())
            && user::check_is_ours(&self.store).is_ok()
    }

    pub(crate) fn remove_socket(&self) {
        [SOCKET, FUNCTIONS_SOCKET].iter().for_each(|name| _ = fs::remove_file(self.socket.join(name)));
        let _ = fs::remove_file(self.memo_socket_folder().join(SOCKET));
        if self.socket != self.store {
            let _ = fs::remove_dir(self.memo_socket_folder());
            let _ = fs::remove_dir(&self.socket);
        }
    }
}

/// Every folder in which a host of this store may have its socket.
pub(super) fn socket_folders_in(store: &Path) -> impl Iterator<Item = PathBuf> {
    let nodes = fs::read_dir(store.join(NODES)).into_iter().flatten().flatten();
    [store.to_owned()].into_iter().chain(nodes.map(|node| node.path()))
}

pub(crate) fn keep_from_git(folder: &Path) -> io::Result<()> {
    fs::write(folder.join(".gitignore"), "*\n")
}

fn is_abandoned(node: &Path) -> io::Result<bool> {
    let is_settled =
        node.join(SOCKET).metadata()?.modified()?.elapsed().is_ok_and(|age| age > SOCKET_STARTUP);
    Ok(is_settled
        && UnixStream::connect(socket_in(&File::open(node)?))
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused))
}
