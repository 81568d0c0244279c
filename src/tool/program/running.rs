//! A program that has started, with the pipes of its output.

use std::io::{self, PipeWriter};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Receiver;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep_until};

use crate::tool::Stderr;
use crate::{process, shortage};

/// How long to go on reading after the program's exit, since a background child may hold the pipe for ever.
pub(crate) const DRAIN: Duration = Duration::from_millis(200);
/// From SIGTERM to SIGKILL. It must fit in the grace that a stopped tool gets.
const TERM_GRACE: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::tool) enum Stream {
    Stdout,
    Stderr,
}

/// How a program ended by itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::tool) enum Exit {
    Code(i32),
    Signal(i32),
    /// Waiting for it failed, for this reason.
    Unknown(String),
}

impl From<io::Result<ExitStatus>> for Exit {
    fn from(status: io::Result<ExitStatus>) -> Self {
        match status {
            Ok(status) => status.code().map_or(Self::Signal(status.signal().unwrap_or_default()), Self::Code),
            Err(error) => Self::Unknown(error.to_string()),
        }
    }
}

pub(in crate::tool) enum Activity {
    Printed(Stream, Vec<u8>),
    Exited(Exit),
}

/// Dropping it kills the program.
pub(in crate::tool) struct Running {
    child: Child,
    pipes: Pipes,
}

/// Each is `None` once it has ended.
struct Pipes {
    stdout: Option<Receiver>,
    stderr: Option<Receiver>,
}

impl Running {
    pub(in crate::tool) fn spawn(
        mut command: Command,
        input: Option<String>,
        stderr: Stderr,
    ) -> io::Result<Self> {
        let (stdout, stdout_writer) = pipe()?;
        let (stderr, stderr_writer) = match stderr {
            Stderr::Merged => (None, stdout_writer.try_clone()?),
            Stderr::Separate => pipe()?,
        };
        command.stdout(stdout_writer).stderr(stderr_writer);
        let mut child =
            command.stdin(if input.is_some() { Stdio::piped() } else { Stdio::null() }).spawn()?;
        if let Some((mut stdin, input)) = child.stdin.take().zip(input) {
            // Write in the background: the program may never read its input, or print a lot before it does.
            tokio::spawn(async move { stdin.write_all(input.as_bytes()).await });
        }
        Ok(Self { child, pipes: Pipes { stdout, stderr } })
    }

    /// Dropping the future loses nothing.
    pub(in crate::tool) async fn next(&mut self) -> Activity {
        tokio::select! {
            biased;
            status = self.child.wait() => Activity::Exited(status.into()),
            Some((stream, bytes)) = self.pipes.read() => Activity::Printed(stream, bytes),
        }
    }

    /// After the program's exit: gives `keep` its last output, and lets its background children go on printing.
    pub(in crate::tool) async fn finish(mut self, keep: impl FnMut(Stream, &[u8])) {
        self.pipes.drain(DRAIN, keep).await;
        let open = [self.pipes.stdout.take(), self.pipes.stderr.take()].into_iter().flatten();
        open.filter_map(|pipe| pipe.into_blocking_fd().ok()).for_each(process::discard_rest);
    }

    /// Sends SIGTERM, and gives `keep` the last output. The exit status is ignored: after SIGTERM it could be anything.
    pub(in crate::tool) async fn stop(mut self, keep: impl FnMut(Stream, &[u8])) {
        self.signal(Signal::TERM);
        self.pipes.drain(TERM_GRACE, keep).await;
    }

    /// Signals the child's process group, unless the child has been reaped: its pid may then have been reused.
    fn signal(&self, signal: Signal) {
        if let Some(group) = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(group, signal);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Processes that left the group are killed by the sweep that follows an interruption.
        self.signal(Signal::KILL);
    }
}

impl Pipes {
    /// Reads from whichever has output. `None` once both have ended.
    async fn read(&mut self) -> Option<(Stream, Vec<u8>)> {
        tokio::select! {
            Some(bytes) = read(&mut self.stdout) => Some((Stream::Stdout, bytes)),
            Some(bytes) = read(&mut self.stderr) => Some((Stream::Stderr, bytes)),
            else => None,
        }
    }

    async fn drain(&mut self, limit: Duration, mut keep: impl FnMut(Stream, &[u8])) {
        let deadline = Instant::now() + limit;
        // Allow some reads past the deadline, so that output left in the pipes is not lost if this process stalled.
        let mut late_reads = 0;
        while late_reads < 32 {
            tokio::select! {
                biased;
                read = self.read() => {
                    let Some((stream, bytes)) = read else { return };
                    keep(stream, &bytes);
                    late_reads += u32::from(Instant::now() >= deadline);
                }
                () = sleep_until(deadline) => return,
            }
        }
    }
}

fn pipe() -> io::Result<(Option<Receiver>, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    shortage::check_reserve(&writer)?;
    Ok((Some(Receiver::from_owned_fd(reader.into())?), writer))
}

async fn read(pipe: &mut Option<Receiver>) -> Option<Vec<u8>> {
    // Yield now and then, so that a flood of output does not starve this thread's other tasks.
    tokio::task::coop::consume_budget().await;
    loop {
        let open = pipe.as_ref()?;
        let ready = open.readable().await;
        let mut bytes = Vec::with_capacity(READ_BYTES);
        match ready.and_then(|()| open.try_read_buf(&mut bytes)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => *pipe = None,
            Ok(_) => return Some(bytes),
        }
    }
}
