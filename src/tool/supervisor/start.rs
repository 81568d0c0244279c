//! Starting a supervisor.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream as StdUnixStream;
use std::path::Path;
use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::process::Command;

use super::file::Claim;
use super::process::{Orders, PROGRAM_NAME};
use super::{FILE_VARIABLE, socket_name};
use crate::shortage;
use crate::tool::credentials::CREDENTIAL_VARIABLE;
use crate::tool::{Invocation, Launch};

/// Hands `file`, which is locked and unclaimed, to a new supervisor, and gives the socket to it. After an error no
/// program has started, or will.
pub(super) async fn start(
    folder: &Path,
    name: &str,
    file: File,
    call: &Invocation,
    launch: Launch,
) -> io::Result<UnixStream> {
    let program = launch.command.as_std();
    // This is our own binary even after an upgrade has replaced its file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0(PROGRAM_NAME).arg(name).current_dir(folder);
    // The program inherits the supervisor's environment.
    for (variable, value) in program.get_envs() {
        match value {
            Some(value) => command.env(variable, value),
            None => command.env_remove(variable),
        };
    }
    command.env(FILE_VARIABLE, folder.join(name));

    let credential = program.get_envs().find(|(variable, _)| *variable == CREDENTIAL_VARIABLE);
    let claim = Claim {
        lane: call.lane().into(),
        attempt: call.attempt(),
        background: call.target.is_background,
        deferred: call.target.is_deferred,
        credential: credential.and_then(|(_, value)| Some(value?.to_str()?.into())),
        lost_on_exit: launch.lost_on_exit,
        sandbox: launch.sandbox,
        store: call.store_tag(),
        overflow: launch.overflow.filter(|path| path.to_str().is_some()),
    };
    let orders = Orders {
        call: call.id(),
        claim,
        socket: socket_name(name),
        program: program.get_program().into(),
        arguments: program.get_args().map(Into::into).collect(),
        directory: std::path::absolute(program.get_current_dir().unwrap_or(Path::new(".")))?.into(),
        input: launch.input,
        stderr: launch.stderr,
        timeout: call.timeout(),
    };
    let orders = rmp_serde::to_vec(&orders).map_err(io::Error::other)?;

    let (ours, theirs) = StdUnixStream::pair()?;
    shortage::check_reserve(&theirs)?;
    ours.set_nonblocking(true)?;
    let mut socket = UnixStream::from_std(ours)?;
    command.stdin(OwnedFd::from(theirs)).stdout(file).stderr(Stdio::null()).spawn()?;
    // Our copy of the file shares its lock, which must end with the supervisor.
    drop(command);
    socket.write_all(&orders).await.map(|()| socket)
}
