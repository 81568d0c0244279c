//! One run of a server's program, or one HTTP session: from the handshake to its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmcp::model::{
    ClientConfig, ClientRequest, ErrorCode, ErrorData, Implementation, PingRequest, ProtocolVersion,
    ServerResult, TASKS_EXTENSION_ID, Tool,
};
use rmcp::service::{
    ClientLifecycleMode, PeerRequestOptions, RequestHandle, RunningService, ServiceError,
    serve_client_with_lifecycle,
};
use rmcp::transport::Transport;
use rmcp::{Peer, RoleClient};
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::failure::RequestFailure;
use super::inbox::Inbox;
use super::listing::Listing;
use super::settings::{ServerAddress, Settings};
use super::stdio::Program;
use super::{http, listing};
use crate::process::Restarter;
use crate::sync::Lock;

/// For a server to wind up, once it is told that we are leaving.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

type Service = RunningService<RoleClient, ClientConfig>;

pub(super) struct Connection {
    peer: Peer<RoleClient>,
    service: Lock<Option<Service>>,
    program: Option<Program>,
    /// As they were when it opened.
    pub(super) tools: Arc<[Tool]>,
    _following_changes: AbortOnDropHandle<()>,
    left_unanswered: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Handshake {
    /// `server/discover`, and `initialize` if that gets an error or silence.
    Either,
    Initialize,
}

pub(super) enum NotOpened {
    /// The server was not asked anything.
    Unstarted(String),
    Failed(String),
    TimedOut(String),
}

impl Connection {
    pub(super) async fn open(
        settings: &Arc<Settings>,
        restarter: &Restarter,
        listing: &Arc<Listing>,
        handshake: Handshake,
    ) -> Result<Self, NotOpened> {
        let (limit, announced) = (settings.startup_timeout, Arc::new(Notify::new()));
        let (program, greeted) = match &settings.address {
            ServerAddress::Program(words) => {
                let started = Program::start(words, settings, restarter).await;
                let (program, transport) = started.map_err(NotOpened::Unstarted)?;
                (
                    Some(program),
                    timeout(limit, greet(Inbox::new(transport, announced.clone()), handshake)).await,
                )
            }
            ServerAddress::Url(url) => {
                let transport = http::transport(url, &settings.headers).map_err(NotOpened::Unstarted)?;
                (None, timeout(limit, greet(Inbox::new(transport, announced.clone()), handshake)).await)
            }
        };
        let (kind, why): (fn(String) -> NotOpened, _) = match greeted {
            Ok(Ok((service, tools))) => {
                let (peer, service) = (service.peer().clone(), Some(service).into());
                let _following_changes =
                    AbortOnDropHandle::new(tokio::spawn(listing.clone().follow(peer.clone(), announced)));
                let (tools, left_unanswered) = (tools.into(), false.into());
                return Ok(Self { peer, service, program, tools, _following_changes, left_unanswered });
            }
            Ok(Err(failure)) => (NotOpened::Failed, failure.to_string()),
            Err(_) => {
                let limit = humantime::format_duration(limit);
                (NotOpened::TimedOut, format!("it was not ready after {limit} (startup_timeout)"))
            }
        };
        Err(kind(match program {
            Some(program) => program.reap(&why).await,
            None => why,
        }))
    }

    /// Whether it speaks a revision that starts with `initialize`.
    pub(super) fn uses_initialize(&self) -> bool {
        self.peer.peer_info().is_none_or(|info| info.protocol_version.has_initialize())
    }

    /// What it has said of itself in the handshake.
    pub(super) fn introduction(&self) -> Value {
        let info = self.peer.peer_info();
        info.map(
            |info| serde_json::json!({"capabilities": info.capabilities, "instructions": info.instructions}),
        )
        .unwrap_or_default()
    }

    pub(super) fn may_make_tasks(&self) -> bool {
        !self.uses_initialize()
            || self.peer.peer_info().is_some_and(|info| info.capabilities.supports_tasks())
    }

    pub(super) fn is_closed(&self) -> bool {
        self.peer.is_transport_closed()
            || self.program.as_ref().is_some_and(|program| program.process.is_ending())
    }

    /// Whether the connection may be dead without having closed: the program may hang, or the session have expired.
    pub(super) fn may_be_dead(&self) -> bool {
        if self.program.is_some() {
            self.left_unanswered.load(Ordering::Relaxed)
        } else {
            self.uses_initialize()
        }
    }

    /// Checks with a harmless request that the server answers, so that no real call is lost on a dead connection.
    pub(super) async fn answers(&self) -> bool {
        let request = if self.uses_initialize() {
            ClientRequest::PingRequest(PingRequest::default())
        } else {
            listing::request(None)
        };
        let answered = match timeout(CHECK_TIMEOUT, self.peer.send_request(request)).await {
            Ok(Ok(_)) => true,
            Ok(Err(ServiceError::McpError(error))) => error.code == ErrorCode::METHOD_NOT_FOUND,
            _ => false,
        };
        self.left_unanswered.store(!answered, Ordering::Relaxed);
        answered
    }

    /// Sends a request that has no effect, and gives the server's own error if it answers with one.
    pub(super) async fn relay(&self, request: Value) -> Result<Value, ErrorData> {
        use ClientRequest as Request;
        let Ok(
            request @ (Request::ListResourcesRequest(_)
            | Request::ListResourceTemplatesRequest(_)
            | Request::ReadResourceRequest(_)
            | Request::ListPromptsRequest(_)
            | Request::GetPromptRequest(_)
            | Request::CompleteRequest(_)),
        ) = serde_json::from_value(request)
        else {
            return Err(ErrorData::invalid_request(
                "only requests about resources and prompts are passed on",
                None,
            ));
        };
        match self.peer.send_request(request).await {
            Ok(result) => Ok(as_json(&result)),
            Err(ServiceError::McpError(error)) => Err(error),
            Err(error) => Err(ErrorData::internal_error(RequestFailure::of(error).to_string(), None)),
        }
    }

    /// Sends a request once. If `stop` completes before the answer comes, the server is told to cancel it.
    pub(super) async fn ask(
        &self,
        request: ClientRequest,
        stop: impl Future<Output = ()>,
    ) -> Result<Value, RequestFailure> {
        let queued = self.peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await;
        let failure = match queued {
            Ok(handle) => match self.await_answer(handle, stop).await {
                Some(Ok(result)) => return Ok(as_json(&result)),
                Some(Err(failure)) => failure,
                None => return Err(RequestFailure::Lost("it was told to cancel the request".into())),
            },
            Err(_) => RequestFailure::Undelivered("the connection closed".into()),
        };
        // End the server's processes first, so that none of them can still act once the call is settled.
        Err(match (&self.program, failure) {
            (Some(program), RequestFailure::Lost(why)) => RequestFailure::Lost(program.reap(&why).await),
            (Some(program), RequestFailure::Undelivered(why)) => {
                RequestFailure::Undelivered(program.reap(&why).await)
            }
            (_, failure) => failure,
        })
    }

    async fn await_answer(
        &self,
        mut handle: RequestHandle<RoleClient>,
        stop: impl Future<Output = ()>,
    ) -> Option<Result<ServerResult, RequestFailure>> {
        tokio::select! {
            biased;
            answer = &mut handle.rx => Some(answer.map_or(Err(RequestFailure::closed()), |it| it.map_err(RequestFailure::of))),
            () = stop => {
                self.left_unanswered.store(true, Ordering::Relaxed);
                let _ = handle.cancel(None).await;
                None
            }
        }
    }

    pub(super) async fn close(&self) {
        let service = self.service.lock().take();
        if let Some(mut service) = service {
            let _ = timeout(CLOSE_TIMEOUT, service.close()).await;
        }
        if let Some(program) = &self.program {
            program.process.end(CLOSE_TIMEOUT).await;
        }
    }
}

/// `rmcp` gives up on a whole result for one part that it does not know, so results are read as plain JSON.
pub(super) fn as_json(result: &ServerResult) -> Value {
    serde_json::to_value(result).unwrap_or_default()
}

async fn greet(
    transport: impl Transport<RoleClient> + 'static,
    handshake: Handshake,
) -> Result<(Service, Vec<Tool>), RequestFailure> {
    let mut us = ClientConfig::default();
    us.client_info = Implementation::new("relane", env!("CARGO_PKG_VERSION"));
    us.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
    us.capabilities.extensions.get_or_insert_default().insert(TASKS_EXTENSION_ID.into(), Default::default());
    let mode = match handshake {
        Handshake::Either => ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::LATEST],
            legacy_version: None,
        },
        Handshake::Initialize => ClientLifecycleMode::Initialize,
    };
    let service = serve_client_with_lifecycle(us, transport, mode).await;
    let service = service.map_err(RequestFailure::of_handshake)?;
    // The tools are listed after a restart too: rmcp learns from the list which arguments go into HTTP headers.
    let tools = listing::fetch(service.peer()).await?;
    Ok((service, tools))
}
