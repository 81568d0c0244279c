//! A command's way to the store: through its host, or by becoming the host.

mod daemon_url;
mod replies;
mod retry;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use relane_storage::StoreError;
use relane_storage::admin::embedded;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use self::daemon_url::DaemonUrl;
pub(crate) use self::replies::Piece;
use super::{Host, HostError, Result, StoreLocation, Warn, user};
use crate::Error;
use crate::config::Config;
use crate::service::{ExpectedSettings, HostMode, Introduction, Session, ToolUse};
use crate::socket::{Connection, GREETING, OtherVersion, SOCKET};
use crate::sync::Lock;

pub(super) const SHORT_PAUSE: Duration = Duration::from_millis(20);
/// Long enough for another process to take a store that this one has handed over.
pub(super) const LONG_PAUSE: Duration = Duration::from_millis(200);
/// A host answers only once the store has read its log, which takes seconds if that is large.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
pub(super) const GREETING_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to wait silently before telling the user what the process is waiting for.
pub(super) const SILENT_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Client {
    location: StoreLocation,
    url: Option<DaemonUrl>,
    /// The settings. Only a command that may start tools has them.
    config: Option<Arc<Config>>,
    warn: Warn,
    /// Once set, this process never becomes the host: the calls would run as another user, or with another environment,
    /// than they did in the daemon.
    has_met_daemon: AtomicBool,
    has_sent_environment: AtomicBool,
    /// The settings that the user takes to be in force, until they are compared with a daemon's.
    assumed: Lock<Option<Arc<Config>>>,
    /// Set while this process has the store open.
    host: Mutex<Option<Host>>,
}

/// How one operation reaches the host.
enum Transport {
    InProcess(Session),
    Socket(Connection),
}

/// What an operation requires of its host.
#[derive(Clone, Copy)]
struct Needs {
    tool_use: ToolUse,
    creates_store: bool,
}

impl Client {
    pub(crate) fn new(
        location: StoreLocation,
        url: Option<&str>,
        config: Option<Config>,
        warn: Warn,
    ) -> Result<Self> {
        let config = config.map(Arc::new);
        Ok(Self {
            url: url.map(|url| DaemonUrl::new(url, location.folder())).transpose()?,
            location,
            assumed: config.clone().into(),
            config,
            warn,
            has_met_daemon: AtomicBool::new(false),
            has_sent_environment: AtomicBool::new(false),
            host: Mutex::default(),
        })
    }

    /// Asks for a warning if a daemon has other settings than these. For a command that starts no tool itself.
    pub(crate) fn expect_settings(&self, config: Config) {
        *self.assumed.lock() = Some(Arc::new(config));
    }

    pub(crate) fn location(&self) -> &StoreLocation {
        &self.location
    }

    pub(crate) fn config(&self) -> Option<&Config> {
        self.config.as_deref()
    }

    pub(crate) fn has_store(&self) -> bool {
        let folder = self.location.folder();
        self.url.is_some()
            || self.location.is_database()
            || embedded::exists(folder)
            // A node of a database gives its command tools a folder that has only its socket.
            || folder.join(SOCKET).exists()
    }

    /// Whether a daemon would answer, whose settings then count.
    pub(crate) async fn finds_daemon(&self) -> bool {
        if self.url.is_some() {
            return true;
        }
        let Some(mut connection) = self.location.find_host().await else { return false };
        if let Ok(Ok(Ok(introduction))) = timeout(GREETING_TIMEOUT, connection.receive_introduction()).await {
            self.note_host(&introduction);
        }
        self.has_met_daemon()
    }

    /// The same, but it also counts the daemons of a database, which it connects to.
    pub(crate) async fn has_daemon(&self) -> Result<bool> {
        if self.url.is_some() || !self.location.is_database() {
            return Ok(self.finds_daemon().await);
        }
        self.connect(Needs { tool_use: ToolUse::None, creates_store: false }).await?;
        Ok(self.host.lock().await.as_ref().is_some_and(|host| host.service.mode == HostMode::ForwardOnly))
    }

    pub(crate) fn has_met_daemon(&self) -> bool {
        self.has_met_daemon.load(Ordering::Relaxed)
    }

    pub(crate) async fn is_host(&self) -> bool {
        self.host.lock().await.is_some()
    }

    /// Waits until no lane is at work in this process.
    pub(crate) async fn wait_for_idle(&self) {
        while self.host.lock().await.as_ref().is_some_and(|host| host.relane().is_busy()) {
            sleep(SHORT_PAUSE).await;
        }
    }

    /// Opens the store unless another process has it, and keeps it for as long as programs use it.
    pub(crate) async fn host_for_programs(&self) -> Result<()> {
        self.connect(Needs { tool_use: ToolUse::Starts, creates_store: true }).await?;
        let host = self.host.lock().await.clone();
        if let Some(host) = host {
            host.service.until_no_program_is_connected().await;
        }
        Ok(())
    }

    /// Gives the store up, if it is ours, once running calls have ended or had their `grace`.
    pub(crate) async fn close(&self, grace: Duration) {
        let host = self.host.lock().await.clone();
        if let Some(host) = host {
            host.close(grace).await;
        }
    }

    /// Only the first operation that uses tools sends the environment, so a difference is warned of once.
    fn expected_settings(&self, tool_use: ToolUse) -> Option<ExpectedSettings> {
        let expected = ExpectedSettings::of(self.config().filter(|_| tool_use != ToolUse::None)?);
        let is_first = !self.has_sent_environment.swap(true, Ordering::Relaxed);
        Some(if is_first { expected.with_environment() } else { expected })
    }

    fn note_host(&self, host: &Introduction) {
        if matches!(host, Introduction::Command) {
            return;
        }
        self.has_met_daemon.store(true, Ordering::Relaxed);
        if let Some(warning) = self.assumed.lock().take().and_then(|config| host.settings_warning(&config)) {
            (self.warn)(&warning);
        }
    }

    async fn connect(&self, needs: Needs) -> Result<Transport> {
        let started = Instant::now();
        let needs_daemon = self.has_met_daemon();
        let mut has_told = false;
        while started.elapsed() < CONNECT_TIMEOUT {
            let found = match &self.url {
                Some(url) => match url.connect().await {
                    // A daemon that answered before may be restarting. If none ever did, the URL is likely wrong.
                    Err(HostError::Unreachable(_)) if needs_daemon => None,
                    connected => Some(Transport::Socket(connected?)),
                },
                None => self.find_or_become_host(needs).await?,
            };
            if let Some(mut transport) = found {
                match self.introduction_on(&mut transport).await? {
                    Some(Introduction::Command) if needs_daemon && needs.tool_use != ToolUse::None => {}
                    Some(host) => {
                        self.note_host(&host);
                        return Ok(transport);
                    }
                    None => {}
                }
            }
            if started.elapsed() >= SILENT_WAIT && !std::mem::replace(&mut has_told, true) {
                (self.warn)(&match needs_daemon {
                    true => format!("Waiting for the daemon of the store {} to come back.", self.name()),
                    false => format!("Waiting for the process that has the store {} open.", self.name()),
                });
            }
            sleep(SHORT_PAUSE).await;
        }
        Err(self.unreachable(match needs_daemon {
            true => "has lost its daemon, which did not come back in 60 s. Stored work goes on when the daemon starts",
            false => "is open in another process, which does not answer",
        }))
    }

    /// None if the host has gone, or stays silent.
    async fn introduction_on(&self, transport: &mut Transport) -> Result<Option<Introduction>> {
        let connection = match transport {
            Transport::InProcess(session) => return Ok(Some(session.introduction())),
            Transport::Socket(connection) => connection,
        };
        match timeout(GREETING_TIMEOUT, connection.receive_introduction()).await {
            Ok(Ok(Ok(introduction))) => Ok(Some(introduction)),
            Ok(Ok(Err(OtherVersion(other)))) => {
                Err(self.unreachable(format_args!("is open in {other}, and this is {GREETING}")))
            }
            Ok(Err(_)) | Err(_) => Ok(None),
        }
    }

    async fn find_or_become_host(&self, needs: Needs) -> Result<Option<Transport>> {
        let mut ours = self.host.lock().await;
        if let Some(former) = ours.take_if(|host| host.has_handed_over()) {
            former.close(Duration::MAX).await;
            sleep(LONG_PAUSE).await;
        }
        if ours.is_none() {
            let found = self.location.find_host().await;
            if found.is_some() || self.has_met_daemon() {
                return Ok(found.map(Transport::Socket));
            }
            *ours = match self.open_for(needs).await {
                Err(Error::Store(StoreError::Locked(_))) => None,
                opened => Some(opened?),
            };
        }
        Ok(ours.as_ref().map(|host| Transport::InProcess(host.session())))
    }

    async fn open_for(&self, needs: Needs) -> Result<Host, Error> {
        if !needs.creates_store && !self.has_store() {
            return Host::without_store(self.config.clone()).await;
        }
        if needs.tool_use == ToolUse::Consults || (self.config.is_none() && !self.location.is_database()) {
            user::become_its_user(self.location.folder())?;
        }
        Host::open(&self.location, self.config.clone(), HostMode::Command).await
    }

    fn unreachable(&self, what: impl std::fmt::Display) -> HostError {
        HostError::Unreachable(format!("the store {} {what}", self.name()))
    }

    fn name(&self) -> String {
        if self.url.is_some() { "at --url".into() } else { self.location.to_string() }
    }
}
