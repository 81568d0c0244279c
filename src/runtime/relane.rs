use std::sync::Arc;
use std::time::Duration;

use super::mailbox::Command;
use super::shared::{Phase, Shared};
use super::{Builder, Lane};
use crate::error::{Error, Rejection, Result};
use crate::inspect::{LaneSummary, Pending};
use crate::machine::judge_late_decision;
use crate::record::{CallId, Decision, LaneName, RunId};

/// The executor: one store, its tools, and any number of lanes. Clones are handles on the same one.
///
/// Dropping the last handle, its [`Lane`]s included, stops it as a crash would. [`shutdown`](Self::shutdown)
/// stops it cleanly.
#[derive(Clone)]
pub struct Relane(Arc<HaltOnDrop>);

struct HaltOnDrop(Arc<Shared>);

impl Drop for HaltOnDrop {
    fn drop(&mut self) {
        self.0.enter(Phase::Halted(Error::ShuttingDown));
    }
}

impl Relane {
    /// Starts setting one up.
    pub fn builder() -> Builder {
        Builder::new()
    }

    pub(super) fn new(shared: Shared) -> Self {
        Self(Arc::new(HaltOnDrop(Arc::new(shared))))
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    /// A handle on the lane of this name. The lane exists once something is submitted to it.
    pub fn lane(&self, name: &str) -> Result<Lane> {
        Ok(Lane::new(self.clone(), LaneName::new(name)?))
    }

    /// Up to `limit` lanes, in the order of their names, from the first or from the one that follows `after`.
    pub async fn lanes(&self, after: Option<&str>, limit: usize) -> Result<Vec<LaneSummary>> {
        let mut summaries = Vec::new();
        for name in self.shared().journal.lanes(after.map(LaneName::new).transpose()?.as_ref(), limit).await?
        {
            summaries.push(Lane::new(self.clone(), name).summary().await?);
        }
        Ok(summaries)
    }

    /// The lanes that have a run that has not ended.
    pub async fn unfinished_lanes(&self) -> Result<Vec<Lane>> {
        let names = self.shared().journal.unfinished_lanes().await?;
        Ok(names.into_iter().map(|name| Lane::new(self.clone(), name)).collect())
    }

    /// [Resumes](Lane::resume) every unfinished lane, and gives their runs without waiting for them.
    pub async fn resume(&self) -> Result<Vec<(Lane, RunId)>> {
        let lanes = self.unfinished_lanes().await?;
        let resumed = futures_util::future::join_all(lanes.iter().map(Lane::resume)).await;
        let mut runs = Vec::new();
        for (lane, resumed) in lanes.iter().zip(resumed) {
            runs.extend(resumed?.into_iter().map(|run| (lane.clone(), run)));
        }
        Ok(runs)
    }

    /// Every call that waits for a person.
    pub async fn pending(&self) -> Result<Vec<Pending>> {
        let mut pending = Vec::new();
        for lane in self.unfinished_lanes().await? {
            pending.extend(lane.pending().await?);
        }
        Ok(pending)
    }

    /// Stores a decision on a call, and gives the call's lane. The lane acts on it at once if this process
    /// has resumed it or submitted to it, and otherwise when it is resumed.
    ///
    /// The same verdict twice changes nothing, and a contrary one is refused.
    pub async fn decide(&self, call: CallId, decision: Decision) -> Result<Lane> {
        let shared = self.shared();
        let origin = shared.journal.find_call(call, None).await?;
        let (lane, _) = origin.ok_or(Rejection::NoSuchCall(call))?;
        match shared.ask(&lane, |reply| Command::Decide(call, decision, reply)).await {
            Err(Error::Rejected(refusal)) => {
                let earlier = shared.journal.decisions(call).await?;
                judge_late_decision(refusal, earlier.iter().map(|record| &record.decision))?;
            }
            decided => decided?,
        }
        Ok(Lane::new(self.clone(), lane))
    }

    /// Starts nothing more, gives running calls `grace` to finish, interrupts the rest, and closes the store.
    ///
    /// It cancels nothing: unfinished runs go on when they are resumed, and the interruption does not count
    /// as a crash. Calling it again can shorten the grace.
    pub async fn shutdown(&self, grace: Duration) {
        self.drain(grace).await;
        self.shared().enter(Phase::Halted(Error::ShuttingDown));
        self.shared().journal.close().await;
    }

    /// Whether any lane is at work, as opposed to idle or waiting for a person.
    #[cfg(feature = "cli")]
    pub(crate) fn is_busy(&self) -> bool {
        self.shared().mailboxes.any_busy()
    }

    /// The first half of a shutdown, after which the store is still ours.
    pub(crate) async fn drain(&self, grace: Duration) {
        let shared = self.shared();
        let actors = &shared.mailboxes.actors;
        shared.enter(Phase::Draining);
        actors.close();
        if tokio::time::timeout(grace, actors.wait()).await.is_err() {
            shared.enter(Phase::Interrupting);
            actors.wait().await;
        }
    }

    /// Waits until the executor has stopped, and gives the cause: a shutdown, or a failed commit.
    pub async fn stopped(&self) -> Error {
        self.shared().halted().await
    }
}
