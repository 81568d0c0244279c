//! The Unix socket, which only the store's user and root may use.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::net::UnixListener;

use super::{Connection, serve};
use crate::service::{Caller, Service, Session};
use crate::slots::Slots;

/// The socket's file name.
pub(crate) const SOCKET: &str = "socket";

pub(crate) struct Listener(UnixListener);

impl Listener {
    /// The caller must have `folder` to itself: a socket that is there is taken for a dead process's.
    pub(crate) fn bind(folder: &Path) -> io::Result<Self> {
        let path = folder.join(SOCKET);
        if path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket()) {
            fs::remove_file(&path)?;
        }
        let listener = UnixListener::bind(socket_in(&File::open(folder)?))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        Ok(Self(listener))
    }

    /// Never returns.
    pub(crate) async fn serve(self, service: Arc<Service>) {
        let our_user = rustix::process::geteuid().as_raw();
        let slots = Slots::new();
        loop {
            let ((stream, _), slot) = slots.accept(|| self.0.accept()).await;
            // The file's mode is set only after it is bound, so it cannot be the only guard.
            if stream.peer_cred().is_ok_and(|peer| [our_user, 0].contains(&peer.uid())) {
                let session = Session::new(service.clone(), Caller::LOCAL, Some(Arc::new(slot)));
                tokio::spawn(serve(session, Connection::new(stream)));
            }
        }
    }
}

/// A socket's address may have 107 bytes. This one is short however long the folder's path is.
pub(crate) fn socket_in(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into()
}
