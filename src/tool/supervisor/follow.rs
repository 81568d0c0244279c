//! Reading an attempt's file while its supervisor writes it.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::sleep;

use super::file::{Claim, End, Frame, Reader, Record};
use super::process::STOP;
use crate::policy::JOB;
use crate::record::{Output, Reason};
use crate::tool::credentials::Credentials;
use crate::tool::program::Printed;
use crate::tool::{Invocation, ToolError};

/// The pauses while a living supervisor has no socket, as when it is starting or ending.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Follower {
    pub(super) reader: Reader,
    socket_path: PathBuf,
    socket: Option<UnixStream>,
    pause: Duration,
    is_stopping: bool,
    has_sent_stop: bool,
}

impl Follower {
    pub(super) fn new(reader: Reader, socket_path: PathBuf) -> Self {
        Self {
            reader,
            socket_path,
            socket: None,
            pause: FIRST_PAUSE,
            is_stopping: false,
            has_sent_stop: false,
        }
    }

    pub(super) fn connected_by(self, socket: UnixStream) -> Self {
        Self { socket: Some(socket), ..self }
    }

    /// Has the supervisor stop its program, while this goes on reading.
    pub(super) fn stop(&mut self) {
        self.is_stopping = true;
    }

    /// Waits for the next frame. None if the supervisor is gone. Dropping the future loses nothing.
    pub(super) async fn next(&mut self) -> io::Result<Option<Frame>> {
        // Yield now and then, so that a long file does not starve this thread's other tasks.
        tokio::task::coop::consume_budget().await;
        loop {
            if self.is_stopping && !self.has_sent_stop {
                self.send_stop().await;
            }
            if let Some(frame) = self.reader.next()? {
                return Ok(Some(frame));
            }
            if let Some(socket) = &mut self.socket {
                if !matches!(socket.read(&mut [0; 1024]).await, Ok(1..)) {
                    self.socket = None;
                }
            } else if !self.reader.has_writer()? {
                return self.reader.next();
            } else if let Ok(socket) = connect(&self.socket_path).await {
                (self.socket, self.has_sent_stop) = (Some(socket), false);
            } else {
                sleep(self.pause).await;
                self.pause = LONGEST_PAUSE.min(self.pause * 2);
            }
        }
    }

    pub(super) async fn send_stop(&mut self) {
        if self.socket.is_none() {
            self.socket = connect(&self.socket_path).await.ok();
        }
        if let Some(socket) = &mut self.socket {
            let _ = socket.write_u8(STOP).await;
        }
        self.has_sent_stop = true;
    }

    /// Reads to the end, and gives `printed` the output. None if the supervisor is gone without an end.
    pub(super) async fn end(&mut self, mut printed: Option<&mut Printed>) -> io::Result<Option<End>> {
        while let Some(frame) = self.next().await? {
            match (frame, &mut printed) {
                (Frame::Record(Record::Ended(end, _)), _) => return Ok(Some(end)),
                (frame, Some(printed)) => keep(printed, frame),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Follows the attempt that `claim` began, streaming its output to `call`.
    pub(super) async fn result(
        mut self,
        claim: Claim,
        call: &Invocation,
        credentials: &Credentials,
    ) -> Result<Output, ToolError> {
        let _granted = claim.credential.map(|credential| credentials.grant(credential, call));
        let mut printed = Printed::new(claim.overflow.as_deref());
        let end = loop {
            tokio::select! {
                biased;
                () = call.cancelled(), if !self.is_stopping => self.stop(),
                () = printed.report_to(call) => {}
                frame = self.next() => match frame {
                    Ok(Some(Frame::Record(Record::Started))) if claim.background => return Ok(job_started(call)),
                    Ok(Some(Frame::Record(Record::Ended(end, _)))) => break Ok(end),
                    Ok(Some(frame)) => keep(&mut printed, frame),
                    Ok(None) => break Err(ToolError::lost_connection("its supervisor is gone, and left no exit status")),
                    Err(error) => break Err(unreadable(&error)),
                },
            }
        };
        let result = end.and_then(|end| match end {
            End::Exited(exit) => printed.result(exit, &claim.lost_on_exit, claim.sandbox.as_deref()),
            End::TimedOut(limit) => Err(ToolError::cut_short(
                Reason::Timeout,
                format!("after {}", humantime::format_duration(limit)),
            )),
            End::Stopped => Err(ToolError::cut_short(Reason::Killed, "its supervisor was told to stop it")),
            End::Unstarted(why) => unstarted(call, why),
        });
        result.inspect_err(|_| call.progress(printed.so_far()))
    }
}

pub(super) fn keep(printed: &mut Printed, frame: Frame) {
    match frame {
        Frame::Output(stream, bytes) => printed.keep(stream, &bytes),
        Frame::Record(Record::Skipped(stream, bytes)) => printed.skip(stream, bytes),
        Frame::Record(_) => {}
    }
}

/// It says nothing of the program. The sweep that follows ends the supervisor too.
pub(super) fn unreadable(error: &io::Error) -> ToolError {
    ToolError::lost_connection(format!("its supervisor's file cannot be read: {error}"))
}

/// For an attempt whose program certainly did not start.
pub(super) fn unstarted(call: &Invocation, why: String) -> Result<Output, ToolError> {
    // An earlier attempt may have had effects.
    if call.attempt() > 1 { Err(ToolError::lost_connection(why)) } else { Ok(Output::error(why)) }
}

fn job_started(call: &Invocation) -> Output {
    let text =
        format!("Started job {}. Use the tool `job` to read its output, wait for it or kill it.", call.id());
    Output::text(text).with_details(serde_json::json!({"job": call.id()})).adding_tool(JOB)
}

/// A socket's address may have 107 bytes, so this goes through a descriptor of its folder.
async fn connect(socket: &Path) -> io::Result<UnixStream> {
    let (folder, name) = socket.parent().zip(socket.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = File::open(folder)?;
    UnixStream::connect(Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name)).await
}
