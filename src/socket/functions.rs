//! The door for programs that run functions: one JSON object on each line, as `docs/function-protocol.md` describes.

use std::time::Duration;

use futures_util::StreamExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::service::Session;
use crate::service::functions::{Conversation, FromProgram, Outbox, ToProgram};
use crate::{Error, Rejection, limits};

/// A program sends something every few seconds. Over a network, nothing else shows that it is still there.
const LONGEST_SILENCE: Duration = Duration::from_secs(20);

/// Ends when either side hangs up. The program connects again unless it was told why.
pub(crate) async fn serve(session: Session, stream: impl AsyncRead + AsyncWrite + Send) {
    let (reader, writer) = tokio::io::split(stream);
    let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(limits::REQUEST_BYTES));
    let mut writer = BufWriter::new(writer);
    let silence_limit = if session.token_name().is_empty() { Duration::MAX } else { LONGEST_SILENCE };
    let mut next = async |silence_limit| match timeout(silence_limit, lines.next()).await {
        Ok(Some(Ok(line))) => FromProgram::parse(&line).map(Some).map_err(Error::from),
        Ok(Some(Err(tokio_util::codec::LinesCodecError::MaxLineLengthExceeded))) => {
            Err(Rejection::TooLarge(format!("a message may have {} bytes", limits::REQUEST_BYTES)).into())
        }
        _ => Ok(None),
    };
    let talk = async {
        let Some(hello) = next(LONGEST_SILENCE).await? else { return Ok(()) };
        let (mut conversation, outbox) = Conversation::open(&session, hello).await?;
        let listen = async {
            while let Some(message) = next(silence_limit).await? {
                conversation.take(message)?;
            }
            Ok(())
        };
        tokio::select! {
            listened = listen => listened,
            _ = speak(outbox, &mut writer) => Ok(()),
            () = session.revoked() => Err(Error::from(Rejection::Forbidden("this token was revoked".into()))),
        }
    };
    if let Err(Error::Rejected(why)) = talk.await {
        let refusal = line_of(&ToProgram::Refused { request: None, why: why.to_string() });
        let _ =
            timeout(LONGEST_SILENCE, async { writer.write_all(&refusal).await.and(writer.flush().await) })
                .await;
    }
}

fn line_of(message: &ToProgram) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}

async fn speak(mut outbox: Outbox, writer: &mut (impl AsyncWrite + Unpin)) -> std::io::Result<()> {
    while let Some(message) = outbox.next().await {
        writer.write_all(&line_of(&message)).await?;
        if outbox.is_empty() {
            writer.flush().await?;
        }
    }
    Ok(())
}
