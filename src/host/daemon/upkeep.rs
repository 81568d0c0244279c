//! What a daemon does at intervals.

use std::time::Duration;

use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};
use tokio::time::sleep;

use crate::host::Host;
use crate::service::ServiceError;
use crate::service::operations::upkeep::Prune;
use crate::{Error, Retention};

const SECONDS_BUCKETS: [f64; 12] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0];

pub(super) fn record_metrics() -> Result<PrometheusHandle, BuildError> {
    let recorder = PrometheusBuilder::new().set_buckets(&SECONDS_BUCKETS)?.install_recorder()?;
    crate::runtime::announce_metrics();
    let upkeep = recorder.clone();
    // Without this task, a histogram's samples pile up until the metrics are scraped.
    tokio::spawn(async move {
        loop {
            sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(recorder)
}

/// Keeps the metrics of the store's size and mends, and returns once the store has failed for good.
///
/// The executor stops only on a failed commit, and a store can fail so that no lane gets as far as a commit.
pub(super) async fn watch_store(host: &Host) -> Error {
    let Some(store) = &host.service.store else { return std::future::pending().await };
    loop {
        if let Ok(bytes) = store.size().await {
            metrics::gauge!("relane_store_bytes").set(bytes as f64);
        }
        metrics::counter!("relane_store_mends_total").absolute(store.mends().len() as u64);
        sleep(Duration::from_secs(1)).await;
        if let Err(failure) = store.check_health().await {
            return failure.into();
        }
    }
}

pub(super) async fn keep_pruning(host: &Host, retention: Option<Retention>) {
    let Some(retention) = retention else { return std::future::pending().await };
    loop {
        let shortest = retention.events.min(retention.lanes.unwrap_or(Duration::MAX));
        sleep((shortest / 10).clamp(Duration::from_secs(1), Duration::from_secs(600))).await;
        match host.session().call(Prune::default()).await.map_err(ServiceError::into_error) {
            Ok(pruned) if pruned.events + pruned.keys + pruned.lanes == 0 => {}
            Ok(pruned) => {
                tracing::info!(pruned.events, pruned.keys, pruned.lanes, pruned.lanes_held_back, "pruned")
            }
            Err(error) => tracing::warn!(%error, "pruning failed"),
        }
    }
}
