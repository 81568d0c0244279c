//! The files that an owner keeps on its machine.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ulid::Ulid;

use super::{token, user};
use crate::config::ToolContext;
use crate::service::credentials::Credentials;
use crate::socket::{SOCKET, socket_in};

const NODES: &str = "nodes";
/// Only an owner makes these. The folder around them may have been made by anyone.
pub(crate) const OWN_FOLDERS: [&str; 2] = ["sled", NODES];
/// A younger socket may refuse connections only because it is not listening yet.
const SETTLED: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub(crate) struct Home {
    /// Absolute and without links, if it exists.
    pub(crate) folder: PathBuf,
    /// Where `step` and `memo` find the socket.
    pub(crate) socket_folder: PathBuf,
}

impl Home {
    pub(crate) fn of_store(folder: &Path) -> Self {
        Self { folder: folder.into(), socket_folder: folder.into() }
    }

    /// Other nodes, and a sled store, may have the same folder.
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
                let _ = fs::remove_dir_all(node);
            }
        }
        Ok(Self { socket_folder: folder.join(socket_folder), folder })
    }

    /// For output that is too long for a result.
    pub(crate) fn output(&self) -> PathBuf {
        self.folder.join("output")
    }

    pub(crate) fn tool_context(&self, credentials: &Credentials, workspace: &Path) -> ToolContext {
        ToolContext {
            store_folder: self.folder.clone(),
            token_file: self.folder.join(token::FILE),
            output_folder: self.output(),
            servers_folder: self.is_in_use().then(|| self.folder.join("servers")),
            setup: credentials.setup(&self.socket_folder, workspace),
        }
    }

    /// Whether our user has opened a store in the folder. Listing the tools must create nothing in any other.
    fn is_in_use(&self) -> bool {
        OWN_FOLDERS.iter().any(|name| self.folder.join(name).exists())
            && user::check_is_ours(&self.folder).is_ok()
    }

    pub(crate) fn remove_socket(&self) {
        let _ = fs::remove_file(self.socket_folder.join(SOCKET));
        if self.socket_folder != self.folder {
            let _ = fs::remove_dir(&self.socket_folder);
        }
    }
}

pub(crate) fn keep_from_git(folder: &Path) -> io::Result<()> {
    fs::write(folder.join(".gitignore"), "*\n")
}

fn is_abandoned(node: &Path) -> io::Result<bool> {
    let is_settled = node.join(SOCKET).metadata()?.modified()?.elapsed().is_ok_and(|age| age > SETTLED);
    Ok(is_settled
        && UnixStream::connect(socket_in(&File::open(node)?))
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused))
}
