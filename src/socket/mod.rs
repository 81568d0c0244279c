//! What a command and the store's owner say to each other: one request a connection, then its replies.
//!
//! Nearly every request may be sent twice, since a command starts over with whoever owns the store next.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::cli::args::Filter;
use crate::cli::exit::{Exit, Failure};
use crate::inspect::{Moment, Passage, Sampled};
use crate::journal::{Line, Verified};
use crate::limits;
use crate::machine::Forecast;
use crate::machine::MemoRequest;
use crate::record::Kept;
use crate::server::Spending;
use crate::service::environment::Environment;
use crate::{
    CallId, Capability, Decision, LaneSummary, Pending, Prompt, Retention, RunId, RunReport, Update,
};
use crate::{CallReport, Event};

/// The owner's first frame. The rest is private to a version.
pub(crate) const GREETING: &str = concat!("relane ", env!("CARGO_PKG_VERSION"));
pub(crate) const SOCKET: &str = "socket";

/// Follows the greeting in its frame, where another version does not look.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Introduction {
    /// A command has the store.
    Command,
    /// With its settings file, if it has one, and the [digest](crate::config::Config::text_digest) of that.
    Daemon { file: Option<String>, text_digest: String },
    /// It passes all work on to the daemons of a database.
    Cluster,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Work that starts tools. A command that uses `--url` has no settings.
    Execute {
        settings: Option<Settings>,
        work: Work,
    },
    Operate(Operation),
    /// From a daemon that is starting.
    TakeOver,
    Tools {
        capability: Capability,
    },
    Release {
        lane: String,
        by: String,
    },
    Usage {
        lane: Option<String>,
    },
    Lanes,
    Lane {
        lane: String,
    },
    /// The runs whose first event follows `after`.
    Runs {
        lane: String,
        after: u64,
    },
    Events {
        lane: String,
        after: Option<u64>,
        follow: bool,
    },
    Pending {
        lane: Option<String>,
    },
    Inspect(Inspection),
    /// Answered with the whole id.
    Complete {
        start: String,
        of_run: bool,
    },
    Import {
        text: String,
        to: Option<String>,
    },
    Fork {
        lane: String,
        at: u64,
        to: String,
    },
    /// Answered with the lane's name, and unless a daemon carries the lane on, with its summary.
    Decide {
        call: CallId,
        lane: Option<String>,
        decision: Decision,
    },
    /// If told to `wait`, it is answered with the run once that has ended.
    Cancel {
        lane: String,
        run: RunId,
        wait: bool,
    },
    /// Cancels the runs that were submitted up to event `through`. Answered with their ids.
    CancelAll {
        lane: String,
        through: u64,
    },
    /// Answered with the run as it stands.
    Stop {
        lane: String,
        run: RunId,
    },
    Memo {
        credential: String,
        request: MemoRequest,
    },
}

impl Request {
    /// Whether its answer takes as long as a run does.
    pub(crate) fn waits(&self) -> bool {
        matches!(self, Self::Execute { work: Work::Finish { .. }, .. } | Self::Events { follow: true, .. })
    }

    /// A second `retry` could give a call that is held again one more attempt.
    pub(crate) fn is_repeatable(&self) -> bool {
        !matches!(self, Self::Decide { decision, .. } if decision.verdict == crate::Verdict::Retry)
    }
}

/// Each is answered with a list that only ever grows at its end, so a new owner can go on where one left off.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Inspection {
    Story { lane: String },
    Call { call: CallId },
    Calls { lane: Option<String>, filter: Filter },
    Unresolved,
    Commits { lane: String },
    Moment { lane: String, at: u64 },
    Request { lane: String, at: Option<u64> },
    Export { lane: String },
    Verify,
}

/// What a command expects its tools to run with.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) digest: String,
    pub(crate) file: Option<String>,
    pub(crate) environment: Option<Environment>,
}

/// What only the operator may do. Each is answered with one value.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Operation {
    Credit {
        account: String,
        id: String,
        credits: u32,
        by: String,
    },
    /// `configured` is from the command's settings, and counts only if the owner's have no retention.
    Prune {
        older_than: Option<Duration>,
        configured: Option<Retention>,
    },
    Compact,
    Backup(PathBuf),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Work {
    /// Answered with the unfinished runs ahead of it, and then with its own.
    Submit { lane: String, batch: String, key: String, preapproved: bool, capability: Capability },
    /// Likewise.
    Ask {
        lane: String,
        key: String,
        #[serde(with = "crate::agent::SentPrompt")]
        prompt: Prompt,
    },
    /// Answered with the unfinished runs.
    Resume { lane: Option<String> },
    /// It starts nothing, but depends on the settings as much.
    Forecast { lane: Option<String> },
    /// Answered with the run once it has ended or waits, after its updates if those are wanted.
    Finish { lane: String, run: RunId, updates: bool },
}

impl Work {
    pub(crate) fn submits(&self) -> bool {
        matches!(self, Self::Submit { .. } | Self::Ask { .. })
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "it is sent or taken apart, never kept")]
pub(crate) enum Reply {
    Item(Item),
    Done,
    Failed(Failure),
    /// Ask again: the owner is about to give the store up.
    Closing,
    /// Ask again, for a while: the database or the lane's node is out of reach.
    Outage(Failure),
    /// Ask again: the owner, which has this process id, runs tools with other settings.
    OtherConfig(u32),
    /// Ask again: too many others are waiting.
    Crowded,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Item {
    RunId {
        lane: String,
        run: RunId,
    },
    Run(RunReport),
    Lane(LaneSummary),
    Update(Update),
    Pending(Pending),
    Memo(Option<Kept>),
    Spending(Spending),
    /// With how deep among subagents it is.
    Passage(usize, Passage),
    /// With its lane.
    Call(String, CallReport),
    Commit(Vec<Event>),
    Moment(Moment),
    Sampled(Sampled),
    Exported(Line),
    Verified(Verified),
    Forecast(Forecast),
    /// Some lane could not be resumed, so the command is to end with this.
    Setback(Exit),
    Value(Value),
    /// For standard error.
    Note(String),
}

impl Item {
    pub(crate) fn run_id(self) -> Option<(String, RunId)> {
        if let Self::RunId { lane, run } = self { Some((lane, run)) } else { None }
    }

    pub(crate) fn run(self) -> Option<RunReport> {
        if let Self::Run(run) = self { Some(run) } else { None }
    }

    pub(crate) fn lane(self) -> Option<LaneSummary> {
        if let Self::Lane(lane) = self { Some(lane) } else { None }
    }

    pub(crate) fn value(self) -> Option<Value> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }

    pub(crate) fn pending(self) -> Option<Pending> {
        if let Self::Pending(pending) = self { Some(pending) } else { None }
    }
}

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

pub(crate) struct Connection(Framed<Box<dyn Stream>, LengthDelimitedCodec>);

/// A run's result is one frame.
const REPLY_BYTES: usize = u32::MAX as usize;

impl Connection {
    pub(crate) fn new(stream: impl Stream) -> Self {
        Self(LengthDelimitedCodec::builder().max_frame_length(REPLY_BYTES).new_framed(Box::new(stream)))
    }

    /// The inner error is the greeting of another version.
    pub(crate) async fn receive_introduction(&mut self) -> io::Result<Result<Introduction, String>> {
        let frame = self.0.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        let mut rest = &frame[..];
        let greeting: String = rmp_serde::from_read(&mut rest).map_err(makes_no_sense)?;
        match rest {
            _ if greeting != GREETING => Ok(Err(greeting)),
            [] => Ok(Ok(Introduction::Command)),
            _ => rmp_serde::from_slice(rest).map(Ok).map_err(makes_no_sense),
        }
    }

    pub(crate) async fn greet(&mut self, introduction: &Introduction) -> io::Result<()> {
        let mut frame = frame_of(GREETING)?;
        rmp_serde::encode::write_named(&mut frame, introduction).map_err(io::Error::other)?;
        self.send_frame(frame).await
    }

    /// Completes once the other end has begun to send.
    pub(crate) async fn first_byte(&mut self) -> io::Result<()> {
        let byte = self.0.get_mut().read_u8().await?;
        self.0.read_buffer_mut().extend_from_slice(&[byte]);
        Ok(())
    }

    /// A request may come from anyone with a token, so it has a limit.
    pub(crate) async fn receive_request(&mut self, is_operator: bool) -> io::Result<Request> {
        self.0.codec_mut().set_max_frame_length(
            limits::REQUEST_BYTES + if is_operator { limits::COPY_BYTES } else { limits::REQUEST_BYTES },
        );
        let request = self.receive().await;
        self.0.codec_mut().set_max_frame_length(REPLY_BYTES);
        request
    }

    pub(crate) async fn to_owner_of(store: &Path) -> io::Result<Self> {
        let folder = File::open(store)?;
        Ok(Self::new(UnixStream::connect(socket_in(&folder)).await?))
    }

    /// A message may have many megabytes, so it is dropped once it is encoded.
    pub(crate) async fn send(&mut self, message: impl Serialize) -> io::Result<()> {
        self.send_frame(frame_of(message)?).await
    }

    /// Not through the codec, which would copy it.
    async fn send_frame(&mut self, mut frame: Vec<u8>) -> io::Result<()> {
        let (head, body) = frame.split_at_mut(size_of::<u32>());
        head.copy_from_slice(
            &u32::try_from(body.len()).map_err(|_| io::ErrorKind::InvalidInput)?.to_be_bytes(),
        );
        self.0.get_mut().write_all(&frame).await?;
        self.0.get_mut().flush().await
    }

    pub(crate) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let frame = self.0.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        rmp_serde::from_slice(&frame).map_err(makes_no_sense)
    }

    /// For a question that is not worth waiting or asking again for. Gives the first reply.
    pub(crate) async fn ask_once(&mut self, request: &Request) -> io::Result<Reply> {
        let exchange = async {
            if let Err(other) = self.receive_introduction().await? {
                let why = format!("the store is open in {other}, and this is {GREETING}");
                return Ok(Reply::Failed(Failure::new(Exit::BadInput, why)));
            }
            self.send(request).await?;
            self.receive().await
        };
        tokio::time::timeout(Duration::from_secs(2), exchange).await?
    }

    /// Completes when the other end has gone, which it need not announce.
    pub(crate) async fn hung_up(&mut self) {
        let _ = self.0.get_mut().read(&mut [0]).await;
    }
}

/// With room for its length at the start.
fn frame_of(message: impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; size_of::<u32>()];
    rmp_serde::encode::write_named(&mut frame, &message).map_err(io::Error::other)?;
    Ok(frame)
}

fn makes_no_sense(error: rmp_serde::decode::Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

/// A socket's address may have 107 bytes. This one is short however long the folder's path is.
pub(crate) fn socket_in(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into()
}
