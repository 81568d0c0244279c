//! Being PID 1, as in a container. That process inherits every orphan, and must reap them.
//!
//! Reaping any child would take exit statuses away from the tools' own waiting. So PID 1 only starts the command as
//! its child, passes signals on, and reaps.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use futures_util::future::select_all;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, wait};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use tokio::signal::unix::{SignalKind, signal};

/// The signals that PID 1 handles. All but SIGCHLD are passed on to the child.
const SIGNALS: [Signal; 5] = [Signal::CHILD, Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT];

/// Gives the command's exit status.
pub(super) fn run() -> io::Result<ExitCode> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let listeners = SIGNALS.iter().map(|kind| signal(SignalKind::from_raw(kind.as_raw())));
        let mut listeners = listeners.collect::<io::Result<Vec<_>>>()?;
        let child = start()?;
        loop {
            let (_, index, _) =
                select_all(listeners.iter_mut().map(|listener| Box::pin(listener.recv()))).await;
            if SIGNALS[index] != Signal::CHILD {
                kill_process(child, SIGNALS[index])?;
            }
            while let Some((ended, status)) = wait(WaitOptions::NOHANG)? {
                if ended == child {
                    let code =
                        status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                    return Ok(code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)));
                }
            }
        }
    })
}

/// If we have the terminal, the child gets it and a process group of its own, or a Ctrl-C would reach it twice.
fn start() -> io::Result<Pid> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1));
    let is_foreground = |terminal: &BorrowedFd| tcgetpgrp(terminal).is_ok_and(Pid::is_init);
    let (input, errors) = (io::stdin(), io::stderr());
    let terminal = [input.as_fd(), errors.as_fd()].into_iter().find(is_foreground);
    if terminal.is_some() {
        command.process_group(0);
    }
    let child = Pid::from_child(&command.spawn()?);
    if let Some(terminal) = terminal {
        tcsetpgrp(terminal, child)?;
        // The child was stopped if it read the terminal before it became the foreground group.
        kill_process_group(child, Signal::CONT)?;
    }
    Ok(child)
}
