//! Running short of descriptors, processes or memory. That says nothing about a call, so what could not start
//! for that reason waits and tries again.

use std::fmt::Display;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use tokio::time::{Instant, sleep};

pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// A shortage error with context added to the OS's message.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Explained(String);

/// An error that may be a shortage.
pub(crate) trait Shortage {
    fn is_shortage(&self) -> bool;
}

impl Shortage for io::Error {
    fn is_shortage(&self) -> bool {
        matches!(Errno::from_io_error(self), Some(Errno::MFILE | Errno::NFILE | Errno::AGAIN | Errno::NOMEM))
            || self.get_ref().is_some_and(|inner| inner.is::<Explained>())
    }
}

/// Puts `context` before the error's message. A shortage is still known as one.
pub(crate) fn explained(error: &io::Error, context: impl Display) -> io::Error {
    let message = format!("{context}: {error}");
    if error.is_shortage() {
        io::Error::other(Explained(message))
    } else {
        io::Error::new(error.kind(), message)
    }
}

/// The pauses between tries.
pub(crate) struct Backoff {
    pause: Duration,
    until: Instant,
}

impl Backoff {
    pub(crate) fn new() -> Self {
        Self { pause: FIRST_PAUSE, until: Instant::now() + LONGEST_WAIT }
    }

    /// Pauses, and gives whether there is time for another try.
    pub(crate) async fn pause(&mut self) -> bool {
        sleep(self.pause).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        Instant::now() < self.until
    }
}

/// Tries `start` until it meets no shortage, or [`LONGEST_WAIT`] is over.
pub(crate) async fn wait_out<T, E: Shortage, F: Future<Output = Result<T, E>>>(
    mut start: impl FnMut() -> F,
) -> Result<T, E> {
    let mut backoff = Backoff::new();
    loop {
        let shortage = match start().await {
            Err(error) if error.is_shortage() => error,
            started => return started,
        };
        if !backoff.pause().await {
            return Err(shortage);
        }
    }
}

/// How many descriptors this process may have open.
pub(crate) fn descriptor_limit() -> usize {
    getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

/// Fails if a new descriptor is one of the last few, which are kept for the store and for sweeps. The OS always
/// gives the lowest free number, so a high one means that all below it are taken.
pub(crate) fn check_reserve(new: &impl AsRawFd) -> io::Result<()> {
    let limit = descriptor_limit();
    let reserve = (limit / 4).min(64);
    if new.as_raw_fd().unsigned_abs() as usize >= limit - reserve { Err(Errno::MFILE.into()) } else { Ok(()) }
}
