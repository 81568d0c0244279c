//! The supervisor itself: the `relane` binary, started under another name.
//!
//! Its standard input is a socket to the relane that starts it, and its standard output is the attempt's file, already
//! locked. It has one thread, and wakes only for output, a connection, a signal or the timeout.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream as StdUnixStream;
use std::process::ExitCode;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::file::{Claim, End, Record, Writer};
use crate::record::CallId;
use crate::tool::Stderr;
use crate::tool::program::{Activity, FILE_BYTES, Running, Stream, TAIL_BYTES};
use crate::{process, shortage};

/// It lacks the word "relane", so that `pkill relane` spares it.
pub(crate) const PROGRAM_NAME: &str = "call-supervisor";
/// The byte with which a follower asks for the program to be stopped. Others are ignored.
pub(super) const STOP: u8 = b's';

/// What a supervisor is to do. It comes from the same binary, so it has no version.
#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    pub(super) call: CallId,
    pub(super) claim: Claim,
    /// The name of its socket, in its working directory.
    pub(super) socket: String,
    pub(super) program: OsString,
    pub(super) arguments: Vec<OsString>,
    pub(super) directory: OsString,
    pub(super) input: Option<String>,
    pub(super) stderr: Stderr,
    pub(super) timeout: Option<Duration>,
}

pub(crate) fn main() -> ExitCode {
    let _ = rustix::process::setsid();
    let _ = fs::write("/proc/self/comm", PROGRAM_NAME);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime
        .and_then(|runtime| runtime.block_on(supervise()))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn supervise() -> io::Result<()> {
    // Handled and not ignored, since the program would inherit that.
    for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
        let _ = signal(kind)?;
    }
    let starter = StdUnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let orders: Orders = rmp_serde::from_read(io::BufReader::new(&starter)).map_err(io::Error::other)?;
    let mut log = Log::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    log.file.record(&Record::Claimed(orders.claim.clone()))?;

    let end = match log.file.sync() {
        Ok(()) => run(&orders, &starter, &mut log).await,
        Err(error) => End::Unstarted(format!("its supervisor cannot sync its file: {error}")),
    };
    let _ = fs::remove_file(&orders.socket);
    log.end(end)?;
    // The starter need not wait for the sync: it stores the outcome itself.
    let _ = (&starter).write(&[0]);
    log.file.sync()
}

async fn run(orders: &Orders, starter: &StdUnixStream, log: &mut Log) -> End {
    let spawn = || async {
        let mut command = Command::new(&orders.program);
        command.args(&orders.arguments).current_dir(&orders.directory);
        process::mark(&mut command, orders.call, orders.claim.attempt);
        Running::spawn(command, orders.input.clone(), orders.stderr)
    };
    let mut running = match shortage::wait_out(spawn).await {
        Ok(running) => running,
        Err(error) => return End::Unstarted(format!("cannot start {:?}: {error}", orders.program)),
    };
    let _ = log.file.record(&Record::Started);

    let followers = Followers { news: log.news.subscribe(), stop: CancellationToken::new() };
    let stop = followers.stop.clone();
    let starter = starter.try_clone().and_then(|starter| {
        starter.set_nonblocking(true)?;
        UnixStream::from_std(starter)
    });
    if let Ok(starter) = starter {
        followers.add(starter);
    }
    // Without a socket, a follower looks at the file now and then, and stops the program by a sweep.
    if let Ok(listener) = UnixListener::bind(&orders.socket) {
        followers.accept_from(listener);
    }

    let mut timed_out = std::pin::pin!(sleep(orders.timeout.unwrap_or_default()));
    let end = loop {
        tokio::select! {
            activity = running.next() => match activity {
                Activity::Printed(stream, bytes) => log.output(stream, &bytes),
                Activity::Exited(exit) => {
                    running.finish(|stream, bytes| log.output(stream, bytes)).await;
                    return End::Exited(exit);
                }
            },
            () = stop.cancelled() => break End::Stopped,
            () = &mut timed_out, if orders.timeout.is_some() => break End::TimedOut(orders.timeout.unwrap_or_default()),
        }
    };
    running.stop(|stream, bytes| log.output(stream, bytes)).await;
    // relane may be away for long, and until then nothing else would end the processes that left the group.
    process::sweep(orders.call, orders.claim.attempt).await;
    end
}

/// The processes that follow the attempt. Each is sent a byte when the file has grown.
#[derive(Clone)]
struct Followers {
    news: watch::Receiver<()>,
    stop: CancellationToken,
}

impl Followers {
    fn accept_from(&self, listener: UnixListener) {
        let followers = self.clone();
        tokio::spawn(async move {
            while let Ok((follower, _)) = shortage::wait_out(|| listener.accept()).await {
                followers.add(follower);
            }
        });
    }

    fn add(&self, follower: UnixStream) {
        let Self { mut news, stop } = self.clone();
        let (mut from, mut to) = follower.into_split();
        tokio::spawn(async move { while to.write_u8(0).await.is_ok() && news.changed().await.is_ok() {} });
        tokio::spawn(async move {
            while let Ok(byte) = from.read_u8().await {
                if byte == STOP {
                    stop.cancel();
                }
            }
        });
    }
}

/// The attempt's file, with the limit on each stream.
struct Log {
    file: Writer,
    news: watch::Sender<()>,
    stdout: Room,
    stderr: Room,
}

/// Once a stream has used its room in the file, only its tail is kept, and written at the end.
struct Room {
    left: usize,
    tail: VecDeque<u8>,
    skipped: usize,
}

impl Log {
    fn new(file: File) -> Self {
        let room = || Room { left: FILE_BYTES, tail: VecDeque::new(), skipped: 0 };
        Self { file: Writer::new(file), news: watch::Sender::new(()), stdout: room(), stderr: room() }
    }

    fn output(&mut self, stream: Stream, bytes: &[u8]) {
        let room = if stream == Stream::Stdout { &mut self.stdout } else { &mut self.stderr };
        let mut fitting = bytes.len().min(room.left);
        if fitting > 0 {
            // A full disk must not stop the program.
            match self.file.output(stream, &bytes[..fitting]) {
                Ok(()) => room.left -= fitting,
                Err(_) => (room.left, fitting) = (0, 0),
            }
            self.news.send_replace(());
        }
        room.tail.extend(&bytes[fitting..]);
        room.skipped += room.tail.drain(..room.tail.len().saturating_sub(TAIL_BYTES)).len();
    }

    fn end(&mut self, end: End) -> io::Result<()> {
        for (stream, room) in [(Stream::Stdout, &mut self.stdout), (Stream::Stderr, &mut self.stderr)] {
            if room.skipped > 0 {
                self.file.record(&Record::Skipped(stream, room.skipped))?;
            }
            if !room.tail.is_empty() && self.file.output(stream, room.tail.make_contiguous()).is_err() {
                self.file.record(&Record::Skipped(stream, room.tail.len()))?;
            }
        }
        self.file.end(end)
    }
}
