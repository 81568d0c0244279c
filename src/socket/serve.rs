//! Answering one connection.

use std::io;
use std::time::Duration;

use serde::Serialize;
use tokio::time::timeout;

use super::{Connection, Header, Remote, Reply, ReplyTo};
use crate::service::operations::memo::UseMemo;
use crate::service::{Part, ServiceError, Session, Sink};
use crate::{Rejection, limits};

/// For a frame of a request to arrive, once the request has begun. An import is a long one.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(600);
const MEMO_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) async fn serve(session: Session, mut connection: Connection) -> io::Result<()> {
    connection.greet(&session.introduction()).await?;
    if let Some(slot) = session.slot() {
        tokio::select! {
            biased;
            begun = connection.first_byte() => begun?,
            () = slot.silent_too_long() => return Ok(()),
        }
    }
    // A request may come from anyone with a token, so it has a limit.
    let payload_bytes = if session.is_operator() { limits::COPY_BYTES } else { limits::REQUEST_BYTES };
    connection.limit_frames_to(limits::REQUEST_BYTES + payload_bytes);
    let header: Header = timeout(REQUEST_TIMEOUT, connection.receive()).await??;
    super::dispatch(&header.operation, session.expecting(header.expected), connection).await
}

/// For programs in the sandbox, which may do nothing else.
pub(super) async fn serve_memos(session: Session, mut connection: Connection) -> io::Result<()> {
    connection.greet(&session.introduction()).await?;
    connection.limit_frames_to(limits::REQUEST_BYTES);
    match timeout(MEMO_TIMEOUT, connection.receive::<Header>()).await??.operation.as_str() {
        UseMemo::NAME => answer::<UseMemo>(session, connection).await,
        _ => {
            let refusal =
                Rejection::Invalid("in the sandbox, only `relane step` and `relane memo` work".into());
            connection.send(Reply::<(), ()>::Failed(refusal.into())).await
        }
    }
}

pub(super) async fn answer<O: Remote>(session: Session, mut connection: Connection) -> io::Result<()> {
    let operation: O = timeout(REQUEST_TIMEOUT, connection.receive()).await??;
    let ended = session.run(operation, &mut connection).await;
    match connection.send(ReplyTo::<O>::from(ended)).await.map_err(unsent) {
        Ok(()) | Err(ServiceError::CallerGone) => Ok(()),
        Err(error) => connection.send(Reply::<(), ()>::Failed(error)).await,
    }
}

#[async_trait::async_trait]
impl<T: Serialize + Send + 'static> Sink<T> for Connection {
    async fn put(&mut self, part: Part<T>) -> Result<(), ServiceError> {
        self.send(Reply::<T, ()>::Part(part)).await.map_err(unsent)
    }

    async fn closed(&mut self) {
        self.hung_up().await;
    }
}

fn unsent(error: io::Error) -> ServiceError {
    match error.kind() {
        io::ErrorKind::InvalidInput => {
            Rejection::TooLarge("the answer is over 4 GiB; read it with `events`".into()).into()
        }
        _ => ServiceError::CallerGone,
    }
}
