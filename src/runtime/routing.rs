//! Getting a command to its lane, on whichever node has it or should take it.

use std::sync::Arc;
use std::time::Duration;

use relane_storage::StoreError;
use relane_storage::cluster::{Cluster, NodeId, Question, Silence};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::command::{Command, Receipt};
use super::shared::Shared;
use crate::error::{Error, Rejection, Result};
use crate::machine::Submission;
use crate::record::SentRejection;
use crate::record::{LaneName, RunId};

/// How long a lane may be between nodes before a request fails.
const ROUTE_TIMEOUT: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(50);
/// The longest that we serve a `Wait` for another node, whose client may have gone.
const PROXY_WAIT: Duration = Duration::from_secs(10);
const OUTAGE_PAUSE: Duration = Duration::from_millis(250);

/// Which lanes of a shared store this process takes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum NodeMode {
    /// Takes the lanes that it is asked about while no daemon serves, and its share once it is a daemon itself.
    #[default]
    Worker,
    /// Like `Worker`, but it has no tools, so it carries out no commands for other nodes.
    NoTools,
    /// Takes no lanes, and forwards every command.
    ForwardOnly,
}

#[derive(Serialize, Deserialize)]
enum RoutedReply {
    Done(Receipt),
    Rejected(#[serde(with = "SentRejection")] Rejection),
    Damaged(String),
    /// Nothing was done. The lane is elsewhere, or on its way there.
    NotHere,
    /// The command may or may not have been carried out.
    Unsure(String),
    StillWaiting,
}

impl From<Result<Receipt>> for RoutedReply {
    fn from(result: Result<Receipt>) -> Self {
        match result {
            Ok(receipt) => Self::Done(receipt),
            Err(Error::Rejected(rejection)) => Self::Rejected(rejection),
            Err(Error::Store(StoreError::Owned(_))) => Self::NotHere,
            Err(Error::Store(StoreError::Unavailable(why))) => Self::Unsure(why),
            Err(Error::Store(StoreError::Damaged(why))) => Self::Damaged(why),
            Err(error) if error.is_damage() => Self::Damaged(error.to_string()),
            Err(error) => Self::Unsure(error.to_string()),
        }
    }
}

impl Shared {
    pub(super) async fn ask(self: &Arc<Self>, lane: &LaneName, command: Command) -> Result<Receipt> {
        match self.journal.cluster() {
            None => self.ask_here(lane, command).await,
            // Boxed, or every caller's future would be as large as this one.
            Some(cluster) => Box::pin(self.route(cluster, lane, command)).await,
        }
    }

    /// For a lane of a client's function, which must be on the node that the client is connected to.
    pub(super) async fn ask_and_bring_here(
        self: &Arc<Self>,
        lane: &LaneName,
        command: Command,
    ) -> Result<Receipt> {
        let Some(cluster) = self.journal.cluster() else { return self.ask_here(lane, command).await };
        loop {
            match self.ask_here(lane, command.clone()).await {
                Err(Error::Store(StoreError::Owned(_))) => {}
                answered => return answered,
            }
            if let Some(owner) = cluster.owner(lane.as_str()).await? {
                forward(cluster, owner, lane, &Command::Yield).await;
            }
            sleep(PAUSE).await;
        }
    }

    /// Gives the run, and its first event if that is at hand.
    pub(super) async fn submit(
        self: &Arc<Self>,
        lane: &LaneName,
        submission: Submission,
    ) -> Result<(RunId, Option<u64>)> {
        let proposed = submission.run;
        let receipt = self.ask(lane, Command::Submit(Box::new(submission))).await?;
        Ok((receipt.run().unwrap_or(proposed), receipt.first_seq))
    }

    async fn route(
        self: &Arc<Self>,
        cluster: &dyn Cluster,
        lane: &LaneName,
        command: Command,
    ) -> Result<Receipt> {
        let mut trying_since = None;
        loop {
            let why = match self.try_once(cluster, lane, &command).await? {
                RoutedReply::Done(receipt) => return Ok(receipt),
                RoutedReply::Rejected(rejection) => return Err(rejection.into()),
                RoutedReply::Damaged(why) => return Err(StoreError::Damaged(why).into()),
                RoutedReply::Unsure(why) if !command.is_repeatable() => {
                    return Err(
                        StoreError::Unavailable(format!("{why}; the request may have been stored")).into()
                    );
                }
                RoutedReply::Unsure(why) => why,
                RoutedReply::NotHere => "the lane is moving between nodes".into(),
                RoutedReply::StillWaiting => {
                    trying_since = None;
                    continue;
                }
            };
            if trying_since.get_or_insert_with(Instant::now).elapsed() > ROUTE_TIMEOUT {
                return Err(StoreError::Unavailable(why).into());
            }
            sleep(PAUSE).await;
        }
    }

    async fn try_once(
        self: &Arc<Self>,
        cluster: &dyn Cluster,
        lane: &LaneName,
        command: &Command,
    ) -> Result<RoutedReply> {
        if self.is_closing() && command.starts_work() {
            return Err(Error::ShuttingDown);
        }
        let us = cluster.lease()?.node();
        // A subagent runs on its parent's node, so that a node's failure stops both.
        let node = if self.has(lane) || (lane.parent().is_some() && command.starts_work()) {
            Some(us)
        } else {
            cluster.owner(lane.as_str()).await?.or_else(|| server_for(cluster, lane.root().as_str()))
        };
        match node.filter(|&node| node != us) {
            Some(node) => Ok(forward(cluster, node, lane, command).await),
            None if self.node_mode == NodeMode::ForwardOnly => {
                Err(StoreError::Unavailable("no daemon serves it".into()).into())
            }
            None => match self.ask_here(lane, command.clone()).await {
                Err(Error::ShuttingDown) => Err(Error::ShuttingDown),
                result => Ok(result.into()),
            },
        }
    }

    pub(super) async fn keep_answering(self: Arc<Self>) {
        let Some(cluster) = self.journal.cluster() else { return };
        while let Some(question) = tokio::select! {
            question = cluster.next_question() => question,
            _ = self.halted() => None,
        } {
            let (shared, Question { body, lease, reply }) = (self.clone(), question);
            tokio::spawn(async move {
                // If our lease has lapsed since the question arrived, the node that asked has long given up.
                let answer = if lease.is_held() { shared.answer(&body).await } else { RoutedReply::NotHere };
                let _ = rmp_serde::to_vec_named(&answer).map(|answer| reply.send(answer));
            });
        }
    }

    async fn answer(self: &Arc<Self>, question: &[u8]) -> RoutedReply {
        let understood = rmp_serde::from_slice::<(String, Command)>(question).ok();
        let Some((Ok(lane), command)) = understood.map(|(lane, command)| (LaneName::new(&lane), command))
        else {
            return RoutedReply::Rejected(Rejection::Conflict(
                "the lane's node runs another version of relane".into(),
            ));
        };
        let is_ours = self.serves() || (self.node_mode == NodeMode::Worker && self.has(&lane));
        if !is_ours || (self.is_closing() && command.starts_work()) {
            RoutedReply::NotHere
        } else if matches!(command, Command::Wait(_)) {
            timeout(PROXY_WAIT, self.ask_here(&lane, command))
                .await
                .map_or(RoutedReply::StillWaiting, RoutedReply::from)
        } else {
            self.ask_here(&lane, command).await.into()
        }
    }

    /// Whether some process is carrying the lane's work on.
    pub(super) async fn is_driven(&self, lane: &LaneName) -> Result<bool> {
        match self.journal.cluster() {
            _ if self.parked.has(lane) => Ok(true),
            Some(cluster) if !self.mailboxes.has(lane) => Ok(cluster.owner(lane.as_str()).await?.is_some()),
            _ => Ok(self.mailboxes.is_engaged(lane)),
        }
    }
}

async fn forward(cluster: &dyn Cluster, node: NodeId, lane: &LaneName, command: &Command) -> RoutedReply {
    let question = match rmp_serde::to_vec_named(&(lane.as_str(), command)) {
        Ok(question) => question,
        Err(error) => return RoutedReply::Rejected(Rejection::Invalid(error.to_string())),
    };
    match cluster.ask(node, question).await {
        Ok(answer) => {
            rmp_serde::from_slice(&answer).unwrap_or_else(|error| RoutedReply::Unsure(error.to_string()))
        }
        Err(Silence::Undelivered) => RoutedReply::NotHere,
        Err(Silence::Unanswered) => RoutedReply::Unsure("the lane's node fell silent".into()),
    }
}

/// The daemon that should take `name`. With rendezvous hashing, nodes agree without talking, and a node that joins or
/// leaves moves only its own share.
pub(super) fn server_for(cluster: &dyn Cluster, name: &str) -> Option<NodeId> {
    let weight = |node: &NodeId| {
        *blake3::Hasher::new().update(&node.to_be_bytes()).update(name.as_bytes()).finalize().as_bytes()
    };
    cluster.nodes().iter().filter(|node| node.serves).map(|node| node.id).max_by_key(weight)
}

/// Retries repeatable `work` until an outage ends. In a lane, losing the lease drops the lane and this future.
pub(super) async fn through_outages<T, F: Future<Output = Result<T>>>(work: impl Fn() -> F) -> Result<T> {
    loop {
        if let Some(done) = pause_on_outage(work().await).await? {
            return Ok(done);
        }
    }
}

/// On an outage, pauses and returns `None`, so that the caller tries again.
pub(super) async fn pause_on_outage<T>(result: Result<T>) -> Result<Option<T>> {
    if result.as_ref().is_err_and(Error::is_outage) {
        sleep(OUTAGE_PAUSE).await;
        return Ok(None);
    }
    result.map(Some)
}
