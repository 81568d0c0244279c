//! One connection of a program that runs functions, from its greeting on.

mod attend;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod messages;
mod peer;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use self::messages::PROTOCOL;
pub(crate) use self::messages::{FromProgram, ToProgram};
use self::peer::{POLL_INTERVAL, Peer};
use super::access::Access;
use super::{HostMode, Session, Writer};
use crate::policy::KnownTool;
use crate::record::DEFAULT_ACCOUNT;
use crate::tool::functions::{AttemptName, GRACE, Identity, Order, Programs, Undo};
use crate::{Error, Output, Rejection, Result, limits};

const OUTAGE_PAUSE: Duration = Duration::from_millis(250);
const MAX_OPEN_REQUESTS: usize = 10_000;
const UNREAD_REPLIES: usize = 2 * MAX_OPEN_REQUESTS;
const MAX_CACHED_DECLARATIONS: usize = 1000;

pub(crate) struct Conversation {
    peer: Arc<Peer>,
    tasks: JoinSet<Option<u64>>,
    requests: HashMap<u64, AbortHandle>,
    /// Checked declarations, by their text.
    functions: HashMap<String, Arc<KnownTool>>,
    _connected: Undo,
}

/// What is to be sent to the program.
pub(crate) struct Outbox {
    orders: mpsc::UnboundedReceiver<Order>,
    replies: mpsc::Receiver<ToProgram>,
    peer: Arc<Peer>,
}

impl Outbox {
    pub(crate) async fn next(&mut self) -> Option<ToProgram> {
        tokio::select! {
            biased;
            // An order goes before the reply that follows from it.
            order = self.orders.recv() => order.map(ToProgram::Order),
            reply = self.replies.recv() => reply,
            () = self.peer.hang_up.cancelled() => None,
            _ = self.peer.service.relane.stopped() => None,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.orders.is_empty() && self.replies.is_empty()
    }
}

impl Conversation {
    pub(crate) async fn open(session: &Session, hello: FromProgram) -> Result<(Self, Outbox)> {
        let FromProgram::Hello { protocol: PROTOCOL, identity, holding } = hello else {
            let why = format!("this relane needs a greeting in version {PROTOCOL} of the protocol first");
            return Err(Rejection::Invalid(why).into());
        };
        let (service, writer) = (&session.service, Writer::grant(session)?);
        if service.config().is_none() {
            // This process runs no tools, and is not meant to stay.
            service.handover.cancel();
        }
        let is_open = !service.handover.is_cancelled() && !service.relane.is_closing();
        let programs =
            service.context.as_ref().filter(|_| is_open).ok_or(Error::ShuttingDown)?.programs.clone();
        if service.mode == HostMode::Daemon {
            service.restored.cancelled().await;
        }
        Self::welcome(session, writer, programs, identity, holding)
    }

    fn welcome(
        session: &Session,
        writer: Writer,
        programs: Arc<Programs>,
        mut identity: Identity,
        holding: HashSet<AttemptName>,
    ) -> Result<(Self, Outbox)> {
        let service = session.service.clone();
        identity.account.clone_from(&session.caller.account);
        identity.is_local = session.caller.token.is_none() && service.relane.journal().cluster().is_none();
        if identity.to_handle().len() > limits::MESSAGE_CHARS {
            return Err(Rejection::TooLarge("the program's identity is too long".into()).into());
        }
        let ((program, orders, _connected), (replies, inbox)) =
            (programs.connect(&identity, holding), mpsc::channel(UNREAD_REPLIES));
        let (version, daemon) = (env!("CARGO_PKG_VERSION"), service.mode == HostMode::Daemon);
        let _ = replies.try_send(ToProgram::Welcome {
            protocol: PROTOCOL,
            version,
            daemon,
            grace_s: GRACE.as_secs(),
        });
        let may_serve = session.caller.account.as_ref().is_none_or(|account| account == DEFAULT_ACCOUNT);
        let peer = Arc::new(Peer {
            service,
            writer,
            may_serve,
            programs,
            program,
            replies,
            hang_up: Default::default(),
        });
        let (tasks, requests, functions) = Default::default();
        Ok((
            Self { peer: peer.clone(), tasks, requests, functions, _connected },
            Outbox { orders, replies: inbox, peer },
        ))
    }

    /// An error ends the connection.
    pub(crate) fn take(&mut self, message: FromProgram) -> Result<()> {
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            if let Ok((task, Some(request))) = ended
                && self.requests.get(&request).is_some_and(|newest| newest.id() == task)
            {
                self.requests.remove(&request);
            }
        }
        let peer = self.peer.clone();
        match message {
            FromProgram::Hello { .. } => return Err(Rejection::Invalid("a second greeting".into()).into()),
            FromProgram::Ping => peer.reply(ToProgram::Pong),
            FromProgram::Leave { request } => {
                if let Some(task) = self.requests.remove(&request) {
                    task.abort()
                }
            }
            FromProgram::Progress { of, text } => {
                if let Some(call) = peer.programs.invocation(&peer.program, of) {
                    call.checkpoint(Output::text(text))
                }
            }
            FromProgram::Begin(begin) => match self.function(&begin.function) {
                Ok(function) => self.answer(Some(begin.request), attend::attend(peer, begin, function)),
                Err(why) => {
                    peer.reply(ToProgram::Refused { request: Some(begin.request), why: why.to_string() })
                }
            },
            FromProgram::End { of, answer, request } => {
                let was_awaited = peer.programs.answer(&peer.program, of, &answer);
                if request.is_some() || !was_awaited {
                    self.answer(request, async move {
                        peer.store_end(of, &answer).await?;
                        Ok(request.map(|request| ToProgram::Stored { request, value: None }))
                    });
                }
            }
            FromProgram::Memo { request, of, name, value } => self.answer(Some(request), async move {
                Ok(Some(ToProgram::Stored { request, value: peer.use_memo(of, &name, value).await? }))
            }),
            FromProgram::Serve { request, functions } => self.answer(Some(request), async move {
                peer.serve(functions).await.map(|()| Some(ToProgram::Stored { request, value: None }))
            }),
        }
        Ok(())
    }

    fn function(&mut self, declaration: &Value) -> Result<Arc<KnownTool>, Rejection> {
        let text = declaration.to_string();
        if let Some(known) = self.functions.get(&text) {
            return Ok(known.clone());
        }
        let function = Arc::new(KnownTool::of_function(declaration)?);
        if self.functions.len() < MAX_CACHED_DECLARATIONS && text.len() < limits::MESSAGE_CHARS {
            self.functions.insert(text, function.clone());
        }
        Ok(function)
    }

    fn answer(
        &mut self,
        request: Option<u64>,
        work: impl Future<Output = Result<Option<ToProgram>>> + Send + 'static,
    ) {
        let (peer, is_crowded) = (self.peer.clone(), self.tasks.len() >= MAX_OPEN_REQUESTS);
        let task = self.tasks.spawn(async move {
            let too_many =
                || Rejection::Busy(format!("a program may have {MAX_OPEN_REQUESTS} requests open")).into();
            match if is_crowded { Err(too_many()) } else { work.await } {
                Ok(Some(reply)) => peer.reply(reply),
                Ok(None) => {}
                // Each request may be sent again, and the program does so on its next connection.
                Err(error) if error == Error::ShuttingDown || error.is_outage() => {
                    sleep(if error.is_outage() { OUTAGE_PAUSE } else { POLL_INTERVAL }).await;
                    peer.hang_up.cancel()
                }
                Err(error) if request.is_some() => {
                    peer.reply(ToProgram::Refused { request, why: error.to_string() })
                }
                Err(error) => tracing::warn!(%error, "could not store a function's end"),
            }
            request
        });
        if let Some(earlier) = request.and_then(|request| self.requests.insert(request, task)) {
            earlier.abort();
        }
    }
}
