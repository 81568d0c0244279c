//! `serve`: the daemon's start and end.

mod notify;
mod restore;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::client::Session;
use super::signals::Signals;
use super::token;
use crate::Retention;
use crate::cli::args::Global;
use crate::cli::commands::Ended;
use crate::cli::exit::{Exit, Failure};
use crate::cli::owner::Owner;
use crate::cli::view::Out;
use crate::config::{Config, Role};
use crate::server::tunnel;
use crate::server::{self, Caller, Service, Tokens};

const LISTEN: &str = "127.0.0.1:7411";
const GRACE: Duration = Duration::from_secs(30);
/// For answers that are on their way when the store has closed.
const LAST_WORDS: Duration = Duration::from_secs(1);
const SECONDS_BUCKETS: [f64; 12] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0];

pub(crate) async fn serve(global: &Global, out: &Out, listen: Option<String>) -> Ended {
    if global.url.is_some() {
        return Err(Failure::bad_input("--url", "it names a daemon to use; `serve` takes --listen"));
    }
    let config = Config::load(global.config.as_deref())?;
    let tokens = Tokens::new(config.tokens()?);
    raise_descriptor_limit();
    let (session, mut signals) = (Session::new(global, Some(config))?, Signals::listen()?);
    let owner = tokio::select! {
        owner = session.take_over() => owner?,
        _ = signals.next() => return Ok(Exit::Ok),
    };
    let Some(config) = session.config() else { return Ok(Exit::Ok) };
    let (mut tasks, closed) = (JoinSet::new(), CancellationToken::new());
    let running = async {
        let listen = listen.as_deref().or(config.serving().listen.as_deref()).unwrap_or(LISTEN);
        let listener = TcpListener::bind(listen)
            .await
            .map_err(|error| Failure::bad_input(format_args!("cannot listen on {listen}"), error))?;
        let address = listener.local_addr().map_err(|error| Failure::bad_input(listen, error))?;
        let service = prepare(session.place().folder(), config, &owner, tokens)?;
        // The lanes of a shared store are restored as this node gets its share of them.
        if !session.place().is_database() {
            restore::restore(owner.relane(), config).await?;
        } else if config.file().is_none() {
            tracing::warn!(
                "this daemon has no settings file, and will take lanes over from those that have one"
            );
        }
        let serving = owner.relane().clone();
        tasks.spawn(async move { serving.serve_cluster().await });
        owner.admit_work();

        tasks.spawn(server::serve(
            listener,
            server::router(service, tunnel::route(owner.clone())),
            closed.clone(),
        ));
        if !address.ip().is_loopback() {
            tracing::warn!(%address, "this API runs commands, and has no TLS: put a proxy in front of it");
        }
        tracing::info!(%address, "listening");
        out.print(&json!({"listen": address, "url": format!("http://{address}")}), || {
            format!("Listening on http://{address}")
        })?;
        tokio::select! {
            cause = owner.relane().stopped() => Err(Failure::from(cause)),
            cause = owner.watch_store() => Err(Failure::from(cause)),
            () = notify::deliver(owner.relane(), config) => Ok(()),
            () = keep_pruning(&owner, config.retention()) => Ok(()),
        }
    };
    let ended = tokio::select! {
        ended = running => ended,
        _ = signals.next() => Ok(()),
    };
    let grace = config.serving().grace.map_or(GRACE, |span| span.0);
    tracing::info!(
        grace_seconds = grace.as_secs_f64(),
        "stopping; unfinished runs go on elsewhere, or at the next start"
    );
    tokio::select! {
        () = owner.close(grace) => {}
        _ = signals.next() => owner.close(Duration::ZERO).await,
    }
    closed.cancel();
    let _ = timeout(LAST_WORDS, tasks.join_all()).await;
    ended.map(|()| Exit::Ok)
}

fn prepare(folder: &Path, config: &Config, owner: &Owner, mut tokens: Tokens) -> Result<Service, Failure> {
    let failed = |error| Failure::new(Exit::Store, format_args!("{}: {error}", folder.display()));
    let store = folder.canonicalize().map_err(failed)?;
    // A store that holds the workspace is the user's own folder. What we put there is private by itself.
    if !config.workspace().starts_with(&store) {
        let _ = fs::set_permissions(&store, Permissions::from_mode(0o700));
    }
    let operator = Caller { token: Some(Caller::OPERATOR.into()), account: None, role: Role::Owner };
    tokens.add(&token::of_daemon(&store).map_err(failed)?, operator).map_err(|other| {
        Failure::bad_input(
            format_args!("[tokens.{}]", other.token.unwrap_or_default()),
            "it has the operator's token",
        )
    })?;
    let recorder = record_metrics().map_err(|error| Failure::new(Exit::Failed, error))?;
    Ok(Service {
        relane: owner.relane().clone(),
        tokens: Arc::new(tokens),
        streams: Default::default(),
        metrics: Arc::new(move || recorder.render()),
    })
}

/// Each reader and each running program takes descriptors, and the usual soft limit is 1,024. If this fails, they wait.
fn raise_descriptor_limit() {
    let files = getrlimit(Resource::Nofile);
    let current = files.current.max(files.maximum.map(|most| most.min(65_536)));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, ..files });
}

fn record_metrics() -> Result<PrometheusHandle, metrics_exporter_prometheus::BuildError> {
    let recorder = PrometheusBuilder::new().set_buckets(&SECONDS_BUCKETS)?.install_recorder()?;
    crate::runtime::announce_metrics();
    let upkeep = recorder.clone();
    // Without this, a histogram's samples pile up until someone asks for them.
    tokio::spawn(async move {
        loop {
            sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(recorder)
}

async fn keep_pruning(owner: &Owner, retention: Option<Retention>) {
    let Some(retention) = retention else { return std::future::pending().await };
    loop {
        sleep((retention.events / 10).clamp(Duration::from_secs(1), Duration::from_secs(600))).await;
        match owner.prune(retention).await {
            Ok(pruned) if pruned.events + pruned.keys == 0 => {}
            Ok(pruned) => tracing::info!(pruned.events, pruned.keys, pruned.lanes_held_back, "pruned"),
            Err(error) => tracing::warn!(%error, "pruning failed"),
        }
    }
}
