//! A command's way to the store: through its owner, or by becoming that.

mod replies;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use relane_storage::{SledStore, StoreError};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::args::Global;
use super::config::Config;
use super::environment::Environment;
use super::exit::{Exit, Failure};
use super::owner::{Owner, Standing};
use super::place::Place;
use super::protocol::{Connection, GREETING, Item, Operation, Reply, Request, SOCKET, Settings, Work};
use super::tunnel::Remote;
use super::view;
use crate::Error;

const RETRY: Duration = Duration::from_millis(20);
/// After yielding the store, how long to leave it to the process that asked for it.
const STAND_BACK: Duration = Duration::from_millis(200);
/// An owner answers only once sled has read its log, which takes seconds in a large store.
const PATIENCE: Duration = Duration::from_secs(60);
const SILENT_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Session {
    place: Place,
    remote: Option<Remote>,
    has_connected: AtomicBool,
    /// Only a command that may start tools has one.
    config: Option<Arc<Config>>,
    owner: Mutex<Option<Owner>>,
}

impl Session {
    pub(super) fn new(global: &Global, config: Option<Config>) -> Result<Self, Failure> {
        let place = Place::parse("--store", &global.store)?;
        let remote = global.url.as_ref().map(|url| Remote::new(url, place.folder())).transpose()?;
        Ok(Self {
            place,
            remote,
            config: config.map(Arc::new),
            has_connected: AtomicBool::new(false),
            owner: Mutex::default(),
        })
    }

    pub(super) fn place(&self) -> &Place {
        &self.place
    }

    /// A node of a database gives its command tools a folder that has only its socket.
    pub(super) fn has_store(&self) -> bool {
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
    pub(super) async fn is_daemon(&self) -> bool {
        if self.remote.is_some() {
            return true;
        }
        let Some(mut connection) = self.find_owner().await else { return false };
        matches!(connection.ask_once(&Request::IsDaemon).await, Ok(Reply::Item(Item::Value(answer))) if answer == true)
    }

    pub(super) fn config(&self) -> Option<&Config> {
        self.config.as_deref()
    }

    /// Becomes the store's owner, as its daemon. A command that has it now first finishes its running calls.
    pub(super) async fn take_over(&self) -> Result<Owner, Failure> {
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

    pub(super) async fn is_owner(&self) -> bool {
        self.owner.lock().await.is_some()
    }

    pub(super) fn execute(&self, work: Work) -> Request {
        let settings = self.config.as_ref().map(|config| Settings {
            digest: config.digest.clone(),
            file: config.file().map(|file| file.to_string_lossy().into()),
            environment: (!matches!(work, Work::Finish { .. })).then(Environment::ours),
        });
        Request::Execute { settings, work }
    }

    /// Waits until no lane is at work in this process.
    pub(super) async fn wait_for_idle(&self) {
        while self.owner.lock().await.as_ref().is_some_and(Owner::is_busy) {
            sleep(RETRY).await;
        }
    }

    /// Gives the store up, if it is ours, once running calls have ended or had their `grace`.
    pub(super) async fn close(&self, grace: Duration) {
        let owner = self.owner.lock().await.clone();
        if let Some(owner) = owner {
            owner.close(grace).await;
        }
    }

    async fn connect(&self, request: &Request) -> Result<Connection, Failure> {
        let (started, mut told) = (Instant::now(), false);
        while started.elapsed() < PATIENCE {
            let found = match &self.remote {
                Some(remote) => match remote.connect().await? {
                    // A daemon that was there may be restarting. One that never was is a mistake.
                    Err(unreachable) if !self.has_connected.load(Ordering::Relaxed) => {
                        return Err(unreachable);
                    }
                    connected => {
                        connected.ok().inspect(|_| self.has_connected.store(true, Ordering::Relaxed))
                    }
                },
                None => self.find_or_become_owner(request).await?,
            };
            if let Some(mut connection) = found {
                match timeout(SILENT_WAIT, connection.receive::<String>()).await {
                    Ok(Ok(greeting)) if greeting == GREETING => return Ok(connection),
                    Ok(Ok(other)) => {
                        return Err(self.failure(format_args!("is open in {other}, and this is {GREETING}")));
                    }
                    Ok(Err(_)) | Err(_) => {}
                }
            }
            if started.elapsed() >= SILENT_WAIT && !std::mem::replace(&mut told, true) {
                view::note(format_args!("Waiting for the process that has the store {} open.", self.name()));
            }
            sleep(RETRY).await;
        }
        Err(self.failure("is open in another process, which does not answer"))
    }

    async fn find_or_become_owner(&self, request: &Request) -> Result<Option<Connection>, Failure> {
        let mut ours = self.owner.lock().await;
        if let Some(yielded) = ours.take_if(|owner| owner.has_yielded()) {
            yielded.close(Duration::MAX).await;
            sleep(STAND_BACK).await;
        }
        if ours.is_none() {
            if let Some(connection) = self.find_owner().await {
                return Ok(Some(connection));
            }
            let creates = matches!(request, Request::Execute { work, .. } if work.submits())
                || matches!(request, Request::Operate(Operation::Credit { .. }) | Request::Import { .. });
            let opened = if creates || self.has_store() {
                Owner::open(&self.place, self.config.clone(), Standing::Command).await
            } else {
                Owner::of_nothing(self.config.clone()).await
            };
            *ours = match opened {
                Err(Error::Store(StoreError::Locked(_))) => None,
                opened => Some(opened?),
            };
        }
        ours.as_ref()
            .map(Owner::connect)
            .transpose()
            .map_err(|error| self.failure(format_args!("cannot be reached: {error}")))
    }

    fn failure(&self, what: impl std::fmt::Display) -> Failure {
        Failure::new(Exit::Store, format_args!("the store {} {what}", self.name()))
    }

    fn name(&self) -> String {
        if self.remote.is_some() { "at --url".into() } else { self.place.to_string() }
    }
}
