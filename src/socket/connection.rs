//! Frames of MessagePack, each after its length.

use std::fs::File;
use std::io;
use std::path::Path;

use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio_util::bytes::BytesMut;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::{Header, Remote, Reply, ReplyTo, socket_in};
use crate::service::{ExpectedSettings, Introduction, ServiceError};

/// The start of the host's first frame. The introduction follows it, where another version does not look.
pub(crate) const GREETING: &str = concat!("relane ", env!("CARGO_PKG_VERSION"));
/// A run's result is one frame.
const REPLY_BYTES: usize = u32::MAX as usize;

/// The greeting of a host that is another version of relane.
pub(crate) struct OtherVersion(pub(crate) String);

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

pub(crate) struct Connection(Framed<Box<dyn Stream>, LengthDelimitedCodec>);

/// The client's half.
impl Connection {
    pub(crate) async fn to_host_of(store: &Path) -> io::Result<Self> {
        let folder = File::open(store)?;
        Ok(Self::new(UnixStream::connect(socket_in(&folder)).await?))
    }

    pub(crate) async fn receive_introduction(&mut self) -> io::Result<Result<Introduction, OtherVersion>> {
        let frame = self.receive_frame().await?;
        let mut rest = &frame[..];
        let greeting: String = rmp_serde::from_read(&mut rest).map_err(invalid_data)?;
        match rest {
            _ if greeting != GREETING => Ok(Err(OtherVersion(greeting))),
            [] => Ok(Ok(Introduction::Command)),
            _ => rmp_serde::from_slice(rest).map(Ok).map_err(invalid_data),
        }
    }

    pub(crate) async fn request<O: Remote>(
        &mut self,
        operation: &O,
        expected: Option<ExpectedSettings>,
    ) -> io::Result<()> {
        self.send(Header { operation: O::NAME.into(), expected }).await?;
        self.send(operation).await
    }

    /// Sends an operation that has no items and no warnings, and gives its answer.
    pub(crate) async fn call<O: Remote<Item = ()>>(
        &mut self,
        operation: &O,
    ) -> io::Result<Result<O::Output, ServiceError>> {
        self.request(operation, None).await?;
        match self.receive::<ReplyTo<O>>().await? {
            Reply::Done(output) => Ok(Ok(output)),
            Reply::Failed(error) => Ok(Err(error)),
            Reply::Part(_) => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

/// The host's half.
impl Connection {
    pub(super) async fn greet(&mut self, introduction: &Introduction) -> io::Result<()> {
        let mut frame = frame_of(GREETING)?;
        rmp_serde::encode::write_named(&mut frame, introduction).map_err(io::Error::other)?;
        self.send_frame(frame).await
    }

    /// Completes once the client has begun to send.
    pub(super) async fn first_byte(&mut self) -> io::Result<()> {
        let byte = self.0.get_mut().read_u8().await?;
        self.0.read_buffer_mut().extend_from_slice(&[byte]);
        Ok(())
    }

    pub(super) fn limit_frames_to(&mut self, bytes: usize) {
        self.0.codec_mut().set_max_frame_length(bytes);
    }

    /// Completes when the client has gone, which it need not announce.
    pub(super) async fn hung_up(&mut self) {
        let _ = self.0.get_mut().read(&mut [0]).await;
    }
}

impl Connection {
    pub(crate) fn new(stream: impl Stream) -> Self {
        Self(LengthDelimitedCodec::builder().max_frame_length(REPLY_BYTES).new_framed(Box::new(stream)))
    }

    pub(crate) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        rmp_serde::from_slice(&self.receive_frame().await?).map_err(invalid_data)
    }

    /// A message may have many megabytes, so it is dropped once it is encoded. One of over 4 GiB is `InvalidInput`.
    pub(super) async fn send(&mut self, message: impl Serialize) -> io::Result<()> {
        self.send_frame(frame_of(message)?).await
    }

    async fn receive_frame(&mut self) -> io::Result<BytesMut> {
        self.0.next().await.ok_or(io::ErrorKind::UnexpectedEof)?
    }

    /// Not through the codec, which would copy it.
    async fn send_frame(&mut self, mut frame: Vec<u8>) -> io::Result<()> {
        let (head, body) = frame.split_at_mut(size_of::<u32>());
        let length = u32::try_from(body.len()).map_err(|_| io::ErrorKind::InvalidInput)?;
        head.copy_from_slice(&length.to_be_bytes());
        self.0.get_mut().write_all(&frame).await?;
        self.0.get_mut().flush().await
    }
}

/// With room for its length at the start.
fn frame_of(message: impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; size_of::<u32>()];
    rmp_serde::encode::write_named(&mut frame, &message).map_err(io::Error::other)?;
    Ok(frame)
}

fn invalid_data(error: rmp_serde::decode::Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}
