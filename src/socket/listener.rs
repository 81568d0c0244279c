//! The Unix sockets, which only the store's user and root may use.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::net::{UnixListener, UnixStream};

use super::serve::serve_memos;
use super::{Connection, functions, serve};
use crate::service::{Caller, Service, Session};
use crate::slots::Slots;

/// The file name of the socket for commands.
pub(crate) const SOCKET: &str = "socket";
/// That of the socket for programs that run functions.
pub(crate) const FUNCTIONS_SOCKET: &str = "functions.socket";

pub(crate) struct Listener {
    commands: UnixListener,
    programs: UnixListener,
    memos: Option<UnixListener>,
}

impl Listener {
    /// The caller must have `folder` to itself: a socket that is there is taken for a dead process's.
    pub(crate) fn bind(folder: &Path, for_sandbox: Option<&Path>) -> io::Result<Self> {
        let memos = for_sandbox.map(|folder| bind(folder, SOCKET)).transpose()?;
        Ok(Self { commands: bind(folder, SOCKET)?, programs: bind(folder, FUNCTIONS_SOCKET)?, memos })
    }

    /// Never returns.
    pub(crate) async fn serve(self, service: Arc<Service>) {
        let slots = Slots::new();
        tokio::join!(
            accept(&self.commands, &slots, &service, |session, stream| serve(
                session,
                Connection::new(stream)
            )),
            accept(&self.programs, &slots, &service, functions::serve),
            OptionFuture::from(self.memos.as_ref().map(|memos| {
                accept(memos, &slots, &service, |session, stream| {
                    serve_memos(session, Connection::new(stream))
                })
            })),
        );
    }
}

fn bind(folder: &Path, name: &str) -> io::Result<UnixListener> {
    let path = folder.join(name);
    if path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket()) {
        fs::remove_file(&path)?;
    }
    let listener = UnixListener::bind(socket_in(&File::open(folder)?).with_file_name(name))?;
    fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

async fn accept<F: Future<Output: Send> + Send + 'static>(
    listener: &UnixListener,
    slots: &Slots,
    service: &Arc<Service>,
    serve: impl Fn(Session, UnixStream) -> F,
) {
    let our_user = rustix::process::geteuid().as_raw();
    loop {
        let ((stream, _), slot) = slots.accept(|| listener.accept()).await;
        // The file's mode is set only after it is bound, so it cannot be the only guard.
        if stream.peer_cred().is_ok_and(|peer| [our_user, 0].contains(&peer.uid())) {
            tokio::spawn(serve(Session::new(service.clone(), Caller::LOCAL, Some(Arc::new(slot))), stream));
        }
    }
}

/// A socket's address may have 107 bytes. This one is short however long the folder's path is.
pub(crate) fn socket_in(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into()
}
