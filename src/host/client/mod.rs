//! A command's way to the store: through its owner, or by becoming that.

mod replies;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use relane_storage::{SledStore, StoreError};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::location::Place;
use super::user;
use crate::Error;
use crate::cli::args::Global;
use crate::cli::exit::{Exit, Failure};
use crate::cli::owner::{Owner, Standing};
use crate::cli::view;
use crate::config::Config;
use crate::server::tunnel::Remote;
use crate::service::environment::Environment;
use crate::socket::{Connection, GREETING, Introduction, Operation, Reply, Request, SOCKET, Settings, Work};
use crate::sync::Lock;

const RETRY: Duration = Duration::from_millis(20);
/// After yielding the store, how long to leave it to the process that asked for it.
const STAND_BACK: Duration = Duration::from_millis(200);
/// An owner answers only once sled has read its log, which takes seconds in a large store.
const PATIENCE: Duration = Duration::from_secs(60);
const SILENT_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Session {
    place: Place,
    remote: Option<Remote>,
    /// Once set, this process never opens the store to run its calls. They would run as another user, or with
    /// another environment, than the ones before them.
    has_met_daemon: AtomicBool,
    /// The settings that the user takes to be in force, until they are compared with a daemon's.
    expected: Lock<Option<Arc<Config>>>,
    /// Only a command that may start tools has one.
    config: Option<Arc<Config>>,
    owner: Mutex<Option<Owner>>,
}

impl Session {
    pub(crate) fn new(global: &Global, config: Option<Config>) -> Result<Self, Failure> {
        let place = Place::parse("--store", &global.store)?;
        let remote = global.url.as_ref().map(|url| Remote::new(url, place.folder())).transpose()?;
        let config = config.map(Arc::new);
        Ok(Self {
            place,
            remote,
            expected: config.clone().into(),
            config,
            has_met_daemon: AtomicBool::new(false),
            owner: Mutex::default(),
        })
    }

    /// For a command that starts no tool here, but whose outcome depends on the settings.
    pub(crate) fn expect(&self, config: Config) {
        *self.expected.lock() = Some(Arc::new(config));
    }

    fn meet(&self, owner: &Introduction) {
        if matches!(owner, Introduction::Command) {
            return;
        }
        self.has_met_daemon.store(true, Ordering::Relaxed);
        if let Some(warning) = self.expected.lock().take().and_then(|config| settings_warning(&config, owner))
        {
            view::note(warning);
        }
    }

    pub(crate) fn place(&self) -> &Place {
        &self.place
    }

    /// A node of a database gives its command tools a folder that has only its socket.
    pub(crate) fn has_store(&self) -> bool {
        let folder = self.place.folder();
        self.remote.is_some()
            || self.place.is_database()
            || SledStore::exists(folder)
            || folder.join(SOCKET).exists()
    }

    async fn find_owner(&self) -> Option<Connection> {
        let Place::Folder(folder) = &self.place else { return None };
        Connection::to_owner_of(folder).await.ok()
    }

    /// Whether a daemon would answer, whose settings then count.
    pub(crate) async fn is_daemon(&self) -> bool {
        if self.remote.is_some() {
            return true;
        }
        let Some(mut connection) = self.find_owner().await else { return false };
        if let Ok(Ok(Ok(owner))) = timeout(SILENT_WAIT, connection.receive_introduction()).await {
            self.meet(&owner);
        }
        self.has_met_daemon.load(Ordering::Relaxed)
    }

    pub(crate) fn config(&self) -> Option<&Config> {
        self.config.as_deref()
    }

    /// Becomes the store's owner, as its daemon. A command that has it now first finishes its running calls.
    pub(crate) async fn take_over(&self) -> Result<Owner, Failure> {
        let (started, mut told) = (Instant::now(), false);
        loop {
            match Owner::open(&self.place, self.config.clone(), Standing::Daemon).await {
                Err(Error::Store(StoreError::Locked(_))) => {}
                Err(error) if error.is_outage() => {
                    if !std::mem::replace(&mut told, true) {
                        tracing::warn!(%error, "waiting for the database");
                    }
                    sleep(STAND_BACK).await;
                }
                opened => return Ok(opened?),
            }
            if let Some(mut connection) = self.find_owner().await
                && let Ok(Reply::Failed(refusal)) = connection.ask_once(&Request::TakeOver).await
            {
                return Err(refusal);
            }
            if started.elapsed() >= SILENT_WAIT && !std::mem::replace(&mut told, true) {
                tracing::info!("waiting for the process that has the store open");
            }
            sleep(RETRY).await;
        }
    }

    pub(crate) async fn is_owner(&self) -> bool {
        self.owner.lock().await.is_some()
    }

    pub(crate) fn execute(&self, work: Work) -> Request {
        let settings = self.config.as_ref().map(|config| Settings {
            digest: config.digest.clone(),
            file: config.file_name(),
            environment: (!matches!(work, Work::Finish { .. })).then(Environment::ours),
        });
        Request::Execute { settings, work }
    }

    /// Waits until no lane is at work in this process.
    pub(crate) async fn wait_for_idle(&self) {
        while self.owner.lock().await.as_ref().is_some_and(Owner::is_busy) {
            sleep(RETRY).await;
        }
    }

    /// Gives the store up, if it is ours, once running calls have ended or had their `grace`.
    pub(crate) async fn close(&self, grace: Duration) {
        let owner = self.owner.lock().await.clone();
        if let Some(owner) = owner {
            owner.close(grace).await;
        }
    }

    async fn connect(&self, request: &Request) -> Result<Connection, Failure> {
        let (started, mut told) = (Instant::now(), false);
        let needs_daemon = self.has_met_daemon.load(Ordering::Relaxed);
        while started.elapsed() < PATIENCE {
            let found = match &self.remote {
                Some(remote) => match remote.connect().await? {
                    // A daemon that was there may be restarting. One that never was is a mistake.
                    Err(unreachable) if !needs_daemon => return Err(unreachable),
                    connected => connected.ok(),
                },
                None => self.find_or_become_owner(request).await?,
            };
            if let Some(mut connection) = found {
                match timeout(SILENT_WAIT, connection.receive_introduction()).await {
                    Ok(Ok(Ok(Introduction::Command)))
                        if needs_daemon && matches!(request, Request::Execute { .. }) => {}
                    Ok(Ok(Ok(owner))) => {
                        self.meet(&owner);
                        return Ok(connection);
                    }
                    Ok(Ok(Err(other))) => {
                        return Err(self.failure(format_args!("is open in {other}, and this is {GREETING}")));
                    }
                    Ok(Err(_)) | Err(_) => {}
                }
            }
            if started.elapsed() >= SILENT_WAIT && !std::mem::replace(&mut told, true) {
                view::note(match needs_daemon {
                    true => format!("Waiting for the daemon of the store {} to come back.", self.name()),
                    false => format!("Waiting for the process that has the store {} open.", self.name()),
                });
            }
            sleep(RETRY).await;
        }
        Err(self.failure(match needs_daemon {
            true => "has lost its daemon, which did not come back in 60 s. Stored work goes on when the daemon starts",
            false => "is open in another process, which does not answer",
        }))
    }

    async fn find_or_become_owner(&self, request: &Request) -> Result<Option<Connection>, Failure> {
        let mut ours = self.owner.lock().await;
        if let Some(yielded) = ours.take_if(|owner| owner.has_yielded()) {
            yielded.close(Duration::MAX).await;
            sleep(STAND_BACK).await;
        }
        if ours.is_none() {
            let found = self.find_owner().await;
            if found.is_some() || self.has_met_daemon.load(Ordering::Relaxed) {
                return Ok(found);
            }
            *ours = match self.open_for(request).await {
                Err(Error::Store(StoreError::Locked(_))) => None,
                opened => Some(opened?),
            };
        }
        Ok(ours.as_ref().map(Owner::connect))
    }

    async fn open_for(&self, request: &Request) -> Result<Owner, Error> {
        let creates = matches!(request, Request::Execute { work, .. } if work.submits())
            || matches!(request, Request::Operate(Operation::Credit { .. }) | Request::Import { .. });
        if !creates && !self.has_store() {
            return Owner::of_nothing(self.config.clone()).await;
        }
        let only_forecasts = matches!(request, Request::Execute { work: Work::Forecast { .. }, .. });
        if only_forecasts || (self.config.is_none() && !self.place.is_database()) {
            user::become_its_user(self.place.folder())?;
        }
        Owner::open(&self.place, self.config.clone(), Standing::Command).await
    }

    fn failure(&self, what: impl std::fmt::Display) -> Failure {
        Failure::new(Exit::Store, format_args!("the store {} {what}", self.name()))
    }

    fn name(&self) -> String {
        if self.remote.is_some() { "at --url".into() } else { self.place.to_string() }
    }
}

/// A warning, unless the host's settings are known to be the expected ones.
fn settings_warning(expected: &Config, host: &Introduction) -> Option<String> {
    let ours = expected.file_name()?;
    match host {
        Introduction::Daemon { text_digest, .. } if *text_digest == expected.text_digest => None,
        Introduction::Daemon { file: Some(file), .. } if *file == ours => {
            Some(format!("{ours} has changed since the daemon started. Restart it for that to count."))
        }
        Introduction::Daemon { .. } => {
            Some(format!("{ours} differs from the daemon's settings, and only those count."))
        }
        Introduction::Cluster if expected.was_asked_for => {
            Some(format!("{ours} may differ from the daemons' settings, and only those count."))
        }
        Introduction::Cluster | Introduction::Command => None,
    }
}
