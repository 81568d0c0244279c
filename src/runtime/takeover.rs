//! Taking over this node's share of the lanes that other nodes have left behind.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use relane_storage::cluster::Cluster;
use tokio::time::{Instant, sleep};

use super::Relane;
use super::command::{Command, Receipt};
use super::routing::{server_for, through_outages};
use super::shared::Phase;
use crate::error::{Error, Result};
use crate::journal::Lanes;
use crate::record::LaneName;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const LANES_AT_ONCE: usize = 128;
/// How long a lane that could not be resumed is left alone.
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(60);

impl Relane {
    /// Makes this process a daemon of a store that several share, until it shuts down. It gets its share of new
    /// work, and resumes the lanes of nodes that die or stop. On any other store this only waits.
    pub async fn serve_cluster(&self) {
        let (shared, mut phase) = (self.shared(), self.shared().phase.subscribe());
        let closing = async { drop(phase.wait_for(|phase| *phase != Phase::Open).await) };
        let Some(cluster) = shared.journal.cluster().filter(|_| !shared.is_closing()) else {
            return closing.await;
        };
        shared.serving.store(true, Ordering::Relaxed);
        cluster.set_serving(true);
        tokio::select! {
            () = closing => {}
            _ = async { tokio::join!(self.resume_unowned(cluster), self.keep_taking_over(cluster)) } => {}
        }
    }

    /// Whether this daemon is the one chosen for `duty`. Briefly, two daemons or none may be chosen.
    pub(crate) fn is_chosen_for(&self, duty: &str) -> bool {
        self.journal().cluster().is_none_or(|cluster| is_ours(cluster, duty))
    }

    /// Resumes unfinished lanes without an owner. They need not be listed as orphans: they may have been migrated, or
    /// be in a format that only now can be read.
    async fn resume_unowned(&self, cluster: &dyn Cluster) {
        let unfinished =
            through_outages(|| self.journal().lanes(Lanes::Unfinished, "", "", usize::MAX)).await;
        let roots = unfinished.into_iter().flatten().filter(|lane| lane.parent().is_none());
        stream::iter(Vec::from_iter(roots))
            .for_each_concurrent(LANES_AT_ONCE, |lane| async move {
                let is_unowned = || async { Ok(cluster.owner(lane.as_str()).await?.is_none()) };
                if through_outages(is_unowned).await == Ok(true) {
                    let resumed = through_outages(|| self.shared().ask(&lane, Command::Resume)).await;
                    log_resumption(&lane, &resumed);
                }
            })
            .await;
    }

    async fn keep_taking_over(&self, cluster: &dyn Cluster) {
        let mut failed_lanes = HashMap::new();
        loop {
            failed_lanes.retain(|_, since: &mut Instant| since.elapsed() < RETRY_AFTER_FAILURE);
            if let Err(error) = self.take_over_orphans(cluster, &mut failed_lanes).await {
                tracing::debug!(%error, "could not look for orphaned lanes");
            }
            sleep(LOOK_EVERY).await;
        }
    }

    async fn take_over_orphans(
        &self,
        cluster: &dyn Cluster,
        failed_lanes: &mut HashMap<LaneName, Instant>,
    ) -> Result<()> {
        let mut after = None;
        loop {
            let orphans = cluster.orphans(after.as_deref()).await?;
            let Some(last) = orphans.last() else { return Ok(()) };
            after = Some(last.clone());
            let (mut lanes, mut others) = (Vec::new(), Vec::new());
            for scope in orphans.into_iter().filter(|scope| is_ours(cluster, scope)) {
                // A subagent is resumed by its parent, and a scope lock is not a lane.
                match LaneName::new(&scope).ok().filter(|lane| lane.parent().is_none()) {
                    Some(lane) => lanes.extend(Some(lane).filter(|lane| !failed_lanes.contains_key(lane))),
                    None => others.push(scope),
                }
            }
            let mut taking_over =
                stream::iter(lanes).map(|lane| self.take_over(lane)).buffer_unordered(LANES_AT_ONCE);
            while let Some(failed) = taking_over.next().await {
                failed_lanes.extend(failed.map(|lane| (lane, Instant::now())));
            }
            if !others.is_empty() {
                cluster.forget(&others).await?;
            }
        }
    }

    /// Resumes an orphaned lane here. Returns its name if that failed and an immediate retry would not help.
    async fn take_over(&self, lane: LaneName) -> Option<LaneName> {
        let resumed = self.shared().ask_here(&lane, Command::Resume).await;
        log_resumption(&lane, &resumed);
        resumed.is_err_and(|error| !is_transient(&error)).then_some(lane)
    }
}

fn log_resumption(lane: &LaneName, resumed: &Result<Receipt>) {
    match resumed {
        Ok(Receipt { runs, .. }) if !runs.is_empty() => {
            tracing::info!(%lane, runs = runs.len(), "took a lane over")
        }
        Err(error) if !is_transient(error) => tracing::error!(%lane, %error, "a lane cannot go on"),
        _ => {}
    }
}

fn is_transient(error: &Error) -> bool {
    error.is_outage() || *error == Error::ShuttingDown
}

fn is_ours(cluster: &dyn Cluster, name: &str) -> bool {
    cluster.lease().is_ok_and(|lease| server_for(cluster, name) == Some(lease.node()))
}
