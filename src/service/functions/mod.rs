//! One connection of a program that runs functions, from its greeting on.

mod attend;
mod messages;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::messages::PROTOCOL;
pub(crate) use self::messages::{FromProgram, ToProgram};
use super::access::Access;
use super::{HostMode, Service, Session, Writer};
use crate::config::served;
use crate::machine::Sender;
use crate::machine::state::Stage;
use crate::policy::KnownTool;
use crate::record::DEFAULT_ACCOUNT;
use crate::tool::functions::{Answer, AttemptName, GRACE, Identity, Order, Program, Programs, Undo};
use crate::{Error, Output, Rejection, Result, ToolSpec, limits};

/// How long a host that was started for programs stays after the last has left.
const LINGER: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(10);
const OUTAGE_PAUSE: Duration = Duration::from_millis(250);
const REQUESTS: usize = 10_000;
const UNREAD_REPLIES: usize = 2 * REQUESTS;
const DECLARATIONS: usize = 1000;

pub(crate) struct Conversation {
    peer: Arc<Peer>,
    tasks: JoinSet<Option<u64>>,
    requests: HashMap<u64, AbortHandle>,
    /// Checked declarations, by their text.
    functions: HashMap<String, Arc<KnownTool>>,
    _connected: Undo,
}

/// The program, and what it may do.
struct Peer {
    service: Arc<Service>,
    writer: Writer,
    may_serve: bool,
    programs: Arc<Programs>,
    program: Arc<Program>,
    replies: mpsc::Sender<ToProgram>,
    /// Set if the program is to connect again, to whichever process has the store by then.
    hang_up: CancellationToken,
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
                self.requests.remove(&request).iter().for_each(AbortHandle::abort)
            }
            FromProgram::Progress { of, text } => peer
                .programs
                .invocation(&peer.program, of)
                .iter()
                .for_each(|call| call.checkpoint(Output::text(&*text))),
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
        if self.functions.len() < DECLARATIONS && text.len() < limits::MESSAGE_CHARS {
            self.functions.insert(text, function.clone());
        }
        Ok(function)
    }

    fn answer(
        &mut self,
        request: Option<u64>,
        work: impl Future<Output = Result<Option<ToProgram>>> + Send + 'static,
    ) {
        let (peer, is_crowded) = (self.peer.clone(), self.tasks.len() >= REQUESTS);
        let task = self.tasks.spawn(async move {
            let too_many = || Rejection::Busy(format!("a program may have {REQUESTS} requests open")).into();
            match if is_crowded { Err(too_many()) } else { work.await } {
                Ok(reply) => reply.into_iter().for_each(|reply| peer.reply(reply)),
                // Each request may be sent again, and the program does so on its next connection.
                Err(error) if error == Error::ShuttingDown || error.is_outage() => {
                    sleep(if error.is_outage() { OUTAGE_PAUSE } else { PAUSE }).await;
                    peer.hang_up.cancel()
                }
                Err(error) if request.is_some() => {
                    peer.reply(ToProgram::Refused { request, why: error.to_string() })
                }
                Err(error) => tracing::warn!(%error, "could not store a function's end"),
            }
            request
        });
        request.and_then(|request| self.requests.insert(request, task)).iter().for_each(AbortHandle::abort);
    }
}

impl Peer {
    fn reply(&self, reply: ToProgram) {
        if self.replies.try_send(reply).is_err() {
            self.hang_up.cancel();
        }
    }

    /// The lane in which the attempt is still running, brought back to work if relane has restarted.
    async fn lane_running(&self, of: AttemptName) -> Result<Option<super::LaneView>> {
        for lane in self.writer.lanes_with(of.call).await? {
            let handle = self.writer.control(&lane);
            let state = handle.state().await?;
            let call = state.call(of.call).map(|(_, call)| call).filter(|call| call.attempts == of.attempt);
            if !of.probe
                && !state.held
                && call.is_some_and(|call| matches!(call.stage, Stage::Running { .. }))
            {
                if state.has_functions {
                    handle.resume_here().await?
                } else {
                    drop(handle.resume().await?)
                }
                return Ok(Some(lane));
            }
        }
        Ok(None)
    }

    /// Returns once the store has taken the answer, or has no use for it.
    async fn store_end(&self, of: AttemptName, answer: &Answer) -> Result<()> {
        while self.lane_running(of).await?.is_some() {
            self.programs.answer(&self.program, of, answer);
            sleep(PAUSE).await;
        }
        let lanes = self.writer.lanes_with(of.call).await?;
        let Some((lane, output)) = lanes.first().zip(answer.to_output()).filter(|_| !of.probe) else {
            return Ok(());
        };
        match self.writer.control(lane).deliver(of.call, of.attempt, Sender::Program, output).await {
            // It came in time, or a person or a later attempt came first.
            Err(Error::Rejected(Rejection::Conflict(_))) => Ok(()),
            delivered => delivered,
        }
    }

    async fn use_memo(&self, of: AttemptName, name: &str, value: Option<Value>) -> Result<Option<Value>> {
        let call = loop {
            match self.programs.invocation(&self.program, of) {
                Some(call) => break call,
                None if self.lane_running(of).await?.is_some() => sleep(PAUSE).await,
                None => return Err(Rejection::AttemptEnded.into()),
            }
        };
        let used = match value {
            Some(value) => call.set_memo(name, value).await.map(|()| None),
            None => call.memo(name).await,
        };
        // A relane that shuts down leaves the attempt running, for the next one.
        used.map_err(|error| if self.service.relane.is_closing() { Error::ShuttingDown } else { error })
    }

    async fn serve(&self, functions: Vec<Value>) -> Result<()> {
        let service = &self.service;
        let context = service.context.as_ref().filter(|_| self.may_serve).ok_or_else(|| {
            Rejection::Forbidden(
                "every account can call a served function, so this needs the default one".into(),
            )
        })?;
        let _only_reload = service.reload_lock.lock().await;
        let (rules, earlier) = (service.relane.rules(), served::read(&context.store_folder)?);
        let mut declarations = earlier.clone();
        let mut names = Vec::new();
        for declaration in functions {
            let name = KnownTool::new(ToolSpec::of_function(&declaration, true)?)?.spec.name;
            if rules.tools.get(&name).is_some_and(|tool| !tool.spec.is_function) {
                return Err(Rejection::Conflict(format!("relane has a tool named {name:?} already")).into());
            }
            names.push(name.clone());
            declarations.insert(name, declaration);
        }
        if declarations != earlier {
            served::write(&context.store_folder, &declarations)?;
        }
        if declarations != earlier || names.iter().any(|name| !rules.tools.contains_key(name)) {
            service.list_tools_again().await?;
        }
        names.into_iter().for_each(|name| self.programs.serve(&self.program, name));
        Ok(())
    }
}

impl Service {
    /// Also completes if the executor stops.
    pub(crate) async fn until_no_program_is_connected(&self) {
        let Some(programs) = self.context.as_ref().map(|context| &context.programs) else { return };
        let deserted = async {
            loop {
                let changed = programs.changed.notified();
                let patience = if programs.is_empty() { LINGER } else { Duration::MAX };
                if timeout(patience, changed).await.is_err() {
                    return;
                }
            }
        };
        tokio::select! {
            () = deserted => {}
            _ = self.relane.stopped() => {}
        }
    }
}
