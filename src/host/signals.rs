//! The signals that ask a process to end.

use tokio::signal::unix::{self, SignalKind};

use super::{HostError, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    /// SIGINT, as from Ctrl-C.
    Interrupt,
    /// SIGTERM or SIGHUP.
    Terminate,
}

/// Listens for SIGINT, SIGTERM and SIGHUP, which then no longer end the process by themselves.
pub(crate) struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    hangup: Option<unix::Signal>,
}

impl Signals {
    pub(crate) fn listen() -> Result<Self> {
        let hangup = (!ignores_hangup()).then(|| listen(SignalKind::hangup())).transpose()?;
        Ok(Self { hangup, ..Self::without_hangup()? })
    }

    /// For a daemon, to which SIGHUP means something else.
    pub(super) fn without_hangup() -> Result<Self> {
        Ok(Self {
            hangup: None,
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
        })
    }

    pub(crate) async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupt.recv() => Signal::Interrupt,
            _ = self.terminate.recv() => Signal::Terminate,
            Some(()) = async { self.hangup.as_mut()?.recv().await } => Signal::Terminate,
        }
    }
}

pub(super) fn listen(kind: SignalKind) -> Result<unix::Signal> {
    unix::signal(kind).map_err(|error| HostError::Os(error.to_string()))
}

/// Whether SIGHUP is ignored, as under `nohup`. Installing a handler would undo that.
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|signals| signals & 1 != 0)
}
