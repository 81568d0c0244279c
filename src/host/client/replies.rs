//! One operation and its answer, across changes of host and outages.

use std::io;

use tokio::sync::mpsc;

use super::retry::{RequestFailure, RetryState};
use super::{Client, Needs, Transport};
use crate::host::Result;
use crate::service::{ExpectedSettings, Part, ServiceError, Session, Sink};
use crate::socket::{Connection, Remote, Reply, ReplyTo};

/// The next piece of an answer.
pub(crate) enum Piece<O: Remote> {
    Item(O::Item),
    Warning(String),
    Done(O::Output),
}

/// The answer to one operation. If the host goes, the operation is put to the next one.
pub(crate) struct Replies<'a, O: Remote> {
    client: &'a Client,
    operation: O,
    expected: Option<ExpectedSettings>,
    source: Option<Source<O>>,
    retry: RetryState,
    items_given: usize,
    /// How many of the items already given the current host has yet to send again.
    items_to_skip: usize,
}

enum Source<O: Remote> {
    Task(mpsc::Receiver<ReplyTo<O>>),
    Socket(Connection),
}

impl Client {
    /// Starts an operation whose answer is read piece by piece.
    pub(crate) fn request<O: Remote>(&self, operation: O) -> Replies<'_, O> {
        Replies {
            client: self,
            operation,
            expected: self.expected_settings(O::TOOL_USE),
            source: None,
            retry: RetryState::default(),
            items_given: 0,
            items_to_skip: 0,
        }
    }

    pub(crate) async fn call<O: Remote<Item = ()>>(&self, operation: O) -> Result<O::Output> {
        Ok(self.collect(operation).await?.1)
    }

    /// The whole answer, from one host.
    pub(crate) async fn collect<O: Remote>(&self, operation: O) -> Result<(Vec<O::Item>, O::Output)> {
        let mut replies = self.request(operation);
        let mut items = Vec::new();
        loop {
            match replies.receive_or_start_over().await? {
                Some(Piece::Item(item)) => items.push(item),
                Some(Piece::Warning(warning)) => (self.warn)(&warning),
                Some(Piece::Done(output)) => return Ok((items, output)),
                None => items.clear(),
            }
        }
    }
}

impl<O: Remote> Replies<'_, O> {
    /// With a new host, an operation that has a cursor or repeats its items goes on where it was. Others start over.
    pub(crate) async fn next(&mut self) -> Result<Piece<O>> {
        loop {
            match self.receive_or_start_over().await? {
                None if O::REPEATS_ITEMS => self.items_to_skip = self.items_given,
                None => {}
                Some(Piece::Item(_)) if self.items_to_skip > 0 => self.items_to_skip -= 1,
                Some(Piece::Item(item)) => {
                    self.operation.advance(&item);
                    self.items_given += 1;
                    return Ok(Piece::Item(item));
                }
                Some(other) => return Ok(other),
            }
        }
    }

    /// For a caller that needs only the items.
    pub(crate) async fn next_item(&mut self) -> Result<Option<O::Item>> {
        loop {
            match self.next().await? {
                Piece::Item(item) => return Ok(Some(item)),
                Piece::Warning(warning) => (self.client.warn)(&warning),
                Piece::Done(_) => return Ok(None),
            }
        }
    }

    /// None if the answer was cut short, and the next piece will be the first of a new one.
    async fn receive_or_start_over(&mut self) -> Result<Option<Piece<O>>> {
        let failure = match self.receive().await? {
            Ok(Reply::Part(Part::Item(item))) => return Ok(Some(Piece::Item(item))),
            Ok(Reply::Part(Part::Warning(warning))) => return Ok(Some(Piece::Warning(warning))),
            Ok(Reply::Done(output)) => return Ok(Some(Piece::Done(output))),
            Ok(Reply::Failed(error)) => RequestFailure::Service(error),
            Err(error) => RequestFailure::Connection(error),
        };
        self.source = None;
        self.retry.pause(self.client, failure, self.operation.is_repeatable()).await?;
        Ok(None)
    }

    /// Sends the operation first, if need be. The inner error is the connection's.
    async fn receive(&mut self) -> Result<io::Result<ReplyTo<O>>> {
        let source = match &mut self.source {
            Some(source) => source,
            unsent => {
                let needs = Needs { tool_use: O::TOOL_USE, creates_store: O::CREATES_STORE };
                unsent.insert(match Box::pin(self.client.connect(needs)).await? {
                    Transport::InProcess(session) => {
                        Source::Task(spawn(session.expecting(self.expected.clone()), self.operation.clone()))
                    }
                    Transport::Socket(mut connection) => {
                        if let Err(error) = connection.request(&self.operation, self.expected.clone()).await {
                            return Ok(Err(error));
                        }
                        Source::Socket(connection)
                    }
                })
            }
        };
        Ok(match source {
            Source::Task(replies) => replies.recv().await.ok_or(io::ErrorKind::UnexpectedEof.into()),
            Source::Socket(connection) => connection.receive().await,
        })
    }
}

/// Runs an operation on a task of its own, so that a signal which ends the wait for it does not cut it in two.
fn spawn<O: Remote>(session: Session, operation: O) -> mpsc::Receiver<ReplyTo<O>> {
    let (sender, replies) = mpsc::channel(1);
    tokio::spawn(async move {
        let mut sink = Channel(sender);
        let ended = session.run(operation, &mut sink).await;
        let _ = sink.0.send(ended.into()).await;
    });
    replies
}

struct Channel<Item, Output>(mpsc::Sender<Reply<Item, Output>>);

#[async_trait::async_trait]
impl<Item: Send, Output: Send> Sink<Item> for Channel<Item, Output> {
    async fn put(&mut self, part: Part<Item>) -> Result<(), ServiceError> {
        self.0.send(Reply::Part(part)).await.map_err(|_| ServiceError::CallerGone)
    }

    async fn closed(&mut self) {
        self.0.closed().await;
    }
}
