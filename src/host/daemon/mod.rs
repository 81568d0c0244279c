//! The daemon's start and end.

mod notify;
mod restore;
mod schedules;
mod upkeep;

use std::fs::{self, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use relane_storage::StoreError;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::client::{GREETING_TIMEOUT, LONG_PAUSE, SHORT_PAUSE, SILENT_WAIT};
use super::{Host, HostError, Result, Signals, StoreLocation, signals};
use crate::config::{Config, DEFAULT_ADDRESS, operator_token};
use crate::server;
use crate::service::operations::reload::Reload;
use crate::service::operations::upkeep::HandOver;
use crate::service::{HostMode, Tokens};
use crate::socket::{Connection, GREETING, OtherVersion};
use crate::{Error, Rejection};

const DEFAULT_GRACE: Duration = Duration::from_secs(30);
/// How long to wait for answers that are still being sent when the store has closed.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves the store until a signal comes, or the store fails.
pub(crate) async fn serve(
    location: StoreLocation,
    config: Config,
    listen: Option<&str>,
    on_listening: impl FnOnce(SocketAddr) -> Result<()>,
) -> Result<()> {
    let config = Arc::new(config);
    let named_tokens = config.tokens()?;
    config.webhook()?;
    raise_descriptor_limit();
    let (mut signals, hangups) = (Signals::without_hangup()?, signals::listen(SignalKind::hangup())?);
    let host = tokio::select! {
        host = take_over(&location, &config) => host?,
        _ = signals.next() => return Ok(()),
    };
    let mut tasks = JoinSet::new();
    let closed = CancellationToken::new();
    let running = async {
        let (listener, address) =
            bind(listen.or(config.serving().listen.as_deref()).unwrap_or(DEFAULT_ADDRESS)).await?;
        let operator_token = prepare_folder(location.folder(), &config)?;
        host.service.open_to_http(address, Tokens::new(named_tokens, &operator_token)?);
        let recorder = upkeep::record_metrics().map_err(|error| HostError::Os(error.to_string()))?;
        let router = server::router(host.service.clone(), move || recorder.render());
        // The lanes of a shared store are restored as this node gets its share of them.
        if !location.is_database() {
            restore::restore(host.relane(), &config).await?;
        } else if config.file().is_none() {
            tracing::warn!(
                "this daemon has no settings file, and will take lanes over from those that have one"
            );
        }
        let relane = host.relane().clone();
        tasks.spawn(async move { relane.serve_cluster().await });
        host.service.restored.cancel();

        tasks.spawn(server::serve(listener, router, closed.clone()));
        if !address.ip().is_loopback() {
            tracing::warn!(%address, "this API runs commands, and has no TLS: put a proxy in front of it");
        }
        tracing::info!(%address, "listening");
        on_listening(address)?;
        tokio::select! {
            cause = host.relane().stopped() => Err(cause.into()),
            cause = upkeep::watch_store(&host) => Err(cause.into()),
            () = follow_settings(&host) => Ok(()),
            () = reload_on(hangups, &host) => Ok(()),
        }
    };
    let ended = tokio::select! {
        ended = running => ended,
        _ = signals.next() => Ok(()),
    };
    let config = host.service.config().unwrap_or(config);
    let grace = config.serving().grace.map_or(DEFAULT_GRACE, |span| span.0);
    tracing::info!(
        grace_seconds = grace.as_secs_f64(),
        "stopping; unfinished runs go on elsewhere, or at the next start"
    );
    tokio::select! {
        () = host.close(grace) => {}
        _ = signals.next() => host.close(Duration::ZERO).await,
    }
    closed.cancel();
    let _ = timeout(FLUSH_TIMEOUT, tasks.join_all()).await;
    ended
}

/// Does the daemon's standing work, and begins it again with each new set of settings.
async fn follow_settings(host: &Host) {
    let mut settings = host.service.watch_config();
    loop {
        let Some(config) = settings.borrow_and_update().clone() else { return };
        tokio::select! {
            () = notify::deliver(host.relane(), &config, host.service.public_url(&config)) => return,
            () = schedules::keep(host.relane(), &config) => return,
            () = upkeep::keep_pruning(host, config.retention()) => return,
            Ok(()) = settings.changed() => {}
        }
    }
}

async fn reload_on(mut hangups: Signal, host: &Host) {
    while hangups.recv().await.is_some() {
        // The operation logs how it went.
        let _ = host.session().call(Reload).await;
    }
}

/// Becomes the store's host. A command that has the store now first finishes its running calls.
async fn take_over(location: &StoreLocation, config: &Arc<Config>) -> Result<Host, Error> {
    let started = Instant::now();
    let mut has_told = false;
    loop {
        match Host::open(location, Some(config.clone()), HostMode::Daemon).await {
            Err(Error::Store(StoreError::Locked(_))) => {}
            Err(error) if error.is_outage() => {
                if !std::mem::replace(&mut has_told, true) {
                    tracing::warn!(%error, "waiting for the database");
                }
                sleep(LONG_PAUSE).await;
            }
            opened => return opened,
        }
        if let Some(connection) = location.find_host().await
            && let Ok(Some(refusal)) = timeout(GREETING_TIMEOUT, ask_to_hand_over(connection)).await
        {
            return Err(refusal);
        }
        if started.elapsed() >= SILENT_WAIT && !std::mem::replace(&mut has_told, true) {
            tracing::info!("waiting for the process that has the store open");
        }
        sleep(SHORT_PAUSE).await;
    }
}

/// Gives the host's refusal, if it makes one.
async fn ask_to_hand_over(mut connection: Connection) -> Option<Error> {
    if let Err(OtherVersion(other)) = connection.receive_introduction().await.ok()? {
        return Some(
            Rejection::Conflict(format!("the store is open in {other}, and this is {GREETING}")).into(),
        );
    }
    connection.call(&HandOver).await.ok()?.err()?.as_final().cloned()
}

async fn bind(address: &str) -> Result<(TcpListener, SocketAddr), Rejection> {
    let listener = TcpListener::bind(address).await;
    let listener =
        listener.map_err(|error| Rejection::at(format_args!("cannot listen on {address}"), error))?;
    let bound = listener.local_addr().map_err(|error| Rejection::at(address, error))?;
    Ok((listener, bound))
}

/// Gives the operator's token.
fn prepare_folder(folder: &Path, config: &Config) -> Result<String> {
    let failed = |error| HostError::Unreachable(format!("{}: {error}", folder.display()));
    let store = folder.canonicalize().map_err(failed)?;
    // Make the folder private, unless it holds the workspace and so is the user's own. relane's files in it are private
    // either way.
    if !config.workspace().starts_with(&store) {
        let _ = fs::set_permissions(&store, Permissions::from_mode(0o700));
    }
    operator_token::of_daemon(&store).map_err(failed)
}

/// Raises the soft limit, usually 1,024, since each client and each running program takes descriptors. If this fails,
/// they wait for free ones.
fn raise_descriptor_limit() {
    let files = getrlimit(Resource::Nofile);
    let current = files.current.max(files.maximum.map(|most| most.min(65_536)));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, ..files });
}
