//! The public handle on the executor, and the operations that span lanes.

use std::sync::Arc;
use std::time::Duration;

use super::command::Command;
use super::shared::{Phase, Shared};
use super::{Builder, Lane};
use crate::error::{Error, Rejection, Result};
use crate::inspect::{self, LaneSummary, Need, Pending};
use crate::journal::{Journal, Lanes, Pruned, Retention};
use crate::record::{CallId, Decision, LaneName, RunId, Timestamp};

/// The executor: one store, its tools, and any number of lanes. Clones are handles on the same one.
///
/// Dropping the last handle, its [`Lane`]s included, stops it as a crash would. [`shutdown`](Self::shutdown)
/// stops it cleanly.
#[derive(Clone)]
pub struct Relane(Arc<HaltOnDrop>);

/// How many calls of all lanes need a person.
#[derive(Default)]
pub(crate) struct Backlog {
    pub(crate) approvals: usize,
    pub(crate) resolutions: usize,
    pub(crate) unknowns: usize,
}

struct HaltOnDrop(Arc<Shared>);

impl Drop for HaltOnDrop {
    fn drop(&mut self) {
        self.0.enter(Phase::Halted(Error::ShuttingDown));
    }
}

impl Relane {
    /// Returns a builder for a new executor.
    pub fn builder() -> Builder {
        Builder::new()
    }

    pub(super) fn new(shared: Shared) -> Self {
        Self(Arc::new(HaltOnDrop(Arc::new(shared))))
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    /// Why each tool that is away is so, as far as is known without asking it.
    #[cfg(feature = "cli")]
    pub(crate) fn tools_away(&self) -> std::collections::BTreeMap<String, String> {
        let registry = self.shared().registry();
        let unlisted = registry.rules.away.iter().map(|(prefix, why)| (format!("{prefix}*"), why.clone()));
        let listed = registry.tools.iter().filter_map(|(name, tool)| Some((name.clone(), tool.why_away()?)));
        unlisted.chain(listed).collect()
    }

    pub(crate) fn journal(&self) -> &Journal {
        &self.shared().journal
    }

    pub(crate) fn lane_named(&self, name: LaneName) -> Lane {
        Lane::new(self.clone(), name)
    }

    /// Counts a program against the limit on processes, until the future is dropped.
    pub(crate) async fn count_a_process(&self) -> std::convert::Infallible {
        self.shared().count_a_process().await
    }

    pub(crate) fn rules(&self) -> Arc<crate::policy::Rules> {
        self.shared().registry().rules.clone()
    }

    /// Completes once the rules are no longer these.
    pub(crate) async fn rules_changed_from(&self, rules: &Arc<crate::policy::Rules>) {
        let _ = self.shared().registry.subscribe().wait_for(|now| !Arc::ptr_eq(&now.rules, rules)).await;
    }

    /// Whether it takes no more work.
    pub(crate) fn is_closing(&self) -> bool {
        self.shared().is_closing()
    }

    /// A handle on the lane of this name. The lane exists once something is submitted to it.
    pub fn lane(&self, name: &str) -> Result<Lane> {
        Ok(Lane::new(self.clone(), LaneName::new(name)?))
    }

    /// Up to `limit` lanes, in the order of their names, from the first or from the one that follows `after`.
    pub async fn lanes(&self, after: Option<&str>, limit: usize) -> Result<Vec<LaneSummary>> {
        let mut summaries = Vec::new();
        for name in self.journal().lanes(Lanes::All, "", after.unwrap_or_default(), limit).await? {
            summaries.push(self.lane_named(name).summary_or_damage().await?);
        }
        Ok(summaries)
    }

    /// The lanes that have a run that has not ended, those of subagents included.
    pub async fn unfinished_lanes(&self) -> Result<Vec<Lane>> {
        let names = self.journal().lanes(Lanes::Unfinished, "", "", usize::MAX).await?;
        Ok(names.into_iter().map(|name| Lane::new(self.clone(), name)).collect())
    }

    /// [Resumes](Lane::resume) every unfinished lane, and gives their runs without waiting for them.
    ///
    /// If one cannot be resumed, the others still are, and its error is given. To learn each lane's fate, resume
    /// the [`unfinished_lanes`](Self::unfinished_lanes) one by one.
    pub async fn resume(&self) -> Result<Vec<(Lane, RunId)>> {
        let mut lanes = self.unfinished_lanes().await?;
        lanes.retain(|lane| !lane.is_subagents());
        let resumed = futures_util::future::join_all(lanes.iter().map(Lane::resume)).await;
        let mut runs = Vec::new();
        for (lane, resumed) in lanes.iter().zip(resumed) {
            runs.extend(resumed?.into_iter().map(|run| (lane.clone(), run)));
        }
        Ok(runs)
    }

    /// Every call that cannot go on without a person. See also [`unresolved`](Self::unresolved).
    pub async fn pending(&self) -> Result<Vec<Pending>> {
        let mut pending = inspect::Listing::default();
        for lane in self.unfinished_lanes().await? {
            pending.extend(lane.own_pending().await?);
        }
        Ok(pending.calls)
    }

    /// Every call that has ended as unknown, and that nobody has resolved since.
    pub async fn unresolved(&self) -> Result<Vec<Pending>> {
        let mut unresolved = inspect::Listing::default();
        for lane in self.journal().lanes_in_doubt().await? {
            unresolved.extend(inspect::unresolved_in(self.journal(), &lane).await?);
        }
        Ok(unresolved.calls)
    }

    /// Counts the calls that need a person. Loads one lane at a time, and skips damaged lanes.
    pub(crate) async fn backlog(&self) -> Result<Backlog> {
        let (journal, mut backlog) = (self.journal(), Backlog::default());
        let mut lanes = journal.lanes_in_doubt().await?;
        lanes.extend(journal.lanes(Lanes::Unfinished, "", "", usize::MAX).await?);
        for lane in lanes {
            let state = match journal.load(&lane).await {
                Err(error) if error.is_damage() => continue,
                stored => stored?.state,
            };
            backlog.unknowns += state.doubts.unknown_count();
            for call in inspect::pending_in(&lane, &state, &Default::default()) {
                match call.needs {
                    Need::Approval => backlog.approvals += 1,
                    Need::Resolution => backlog.resolutions += 1,
                }
            }
        }
        Ok(backlog)
    }

    /// Stores a decision on a call, and gives the call's lane. The lane acts on it at once if this process
    /// has resumed it or submitted to it, and otherwise when it is resumed.
    ///
    /// The same verdict twice changes nothing, and a contrary one is refused.
    ///
    /// ```
    /// use relane::{Batch, Call, Decision, Invocation, Outcome, Output, Relane, Verdict, tool};
    /// use serde_json::{Value, json};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> relane::Result<()> {
    /// # let store = relane::storage::MemoryStore::new();
    /// let deploy = tool("deploy", "", |_: Value, _: Invocation| async { Ok(Output::text("deployed")) });
    /// let relane = Relane::builder().tool(deploy).open_store(store).await?;
    /// let waiting = relane.lane("main")?.run(Batch::parallel([Call::new("deploy", json!({}))])).await?;
    ///
    /// let lane = relane.decide(waiting.results[0].call, Decision::new(Verdict::Approve, "ops")).await?;
    /// assert_eq!(lane.wait(waiting.run).await?.results[0].outcome, Some(Outcome::Ok));
    /// # Ok(()) }
    /// ```
    pub async fn decide(&self, call: CallId, decision: Decision) -> Result<Lane> {
        let lane = self.lane_to_decide_in(call, self.journal().lanes_with(call).await?).await?;
        lane.decide(call, decision).await.map(|()| lane)
    }

    /// Picks among the lanes that have `call`: the one where it awaits a decision, or else one where it was decided.
    pub(crate) async fn lane_to_decide_in(&self, call: CallId, lanes: Vec<LaneName>) -> Result<Lane> {
        let (mut in_question, mut decided) = (Vec::new(), None);
        for lane in lanes.iter().filter(|_| lanes.len() > 1) {
            let state = self.journal().load(lane).await?.state;
            if state.doubts.is_unknown(call)
                || state.takes_callback(call)
                || state.call(call).is_some_and(|(_, call)| call.needs_a_person())
            {
                in_question.push(lane);
            } else if !self.journal().decisions(lane, call).await?.is_empty() {
                decided = Some(lane);
            }
        }
        if in_question.len() > 1 {
            return Err(Rejection::Conflict(format!(
                "call {call} waits in {}; name the lane to decide in",
                Vec::from_iter(in_question.iter().map(|lane| lane.as_str())).join(" and ")
            ))
            .into());
        }
        Ok(self.lane_named(
            in_question.pop().or(decided).or(lanes.first()).ok_or(Rejection::NoSuchCall(call))?.clone(),
        ))
    }

    /// Removes what is older than `retention` allows, in steps that are each atomic. A lane keeps everything from
    /// its oldest unfinished run, unresolved unknown or message in the model's context on. A damaged lane is
    /// left as it is.
    pub async fn prune(&self, retention: Retention) -> Result<Pruned> {
        const LANES_PER_PAGE: usize = 500;
        let turn = self.journal().lock_pruning().await?;

        let (now, mut pruned, mut after) = (Timestamp::now(), Pruned::default(), String::new());
        pruned.keys += self.prune_effect_keys(now).await?;
        if let Some(idle) = retention.lanes {
            pruned.lanes += self.forget_lanes_idle_since(now.minus(idle)).await?;
        }
        pruned.keys += self.journal().prune_forgotten_keys(now.minus(retention.keys)).await?;
        loop {
            let lanes = self.journal().lanes(Lanes::All, "", &after, LANES_PER_PAGE).await?;
            let Some(last) = lanes.last() else { return turn.end().await.map(|()| pruned) };
            after = last.to_string();
            for lane in lanes {
                match self.prune_lane(&lane, retention, now, &mut pruned).await {
                    Err(error)
                        if error.is_damage() || matches!(error, Error::Rejected(Rejection::TooLarge(_))) =>
                    {
                        tracing::warn!(%lane, %error, "a lane was not pruned")
                    }
                    done => done?,
                }
            }
        }
    }

    async fn prune_lane(
        &self,
        lane: &LaneName,
        retention: Retention,
        now: Timestamp,
        pruned: &mut Pruned,
    ) -> Result<()> {
        // A parent that is replayed must find its subagent's run.
        if let Some((parent, call)) = lane.parent()
            && self.journal().load(&parent).await?.state.call(call).is_some()
        {
            return Ok(());
        }
        let commit = |step| self.shared().ask(lane, Command::Prune(Box::new(step)));
        while let Some(step) = self.journal().prune_events(lane, now.minus(retention.events), pruned).await? {
            commit(step).await?;
        }
        let mut after = Some(Vec::new());
        while after.is_some() {
            if let Some(step) =
                self.journal().prune_keys(lane, now.minus(retention.keys), &mut after, pruned).await?
            {
                commit(step).await?;
            }
        }
        Ok(())
    }

    /// Starts nothing more, gives running calls `grace` to finish, interrupts the rest, and closes the store.
    ///
    /// It cancels nothing: unfinished runs go on when they are resumed, and the interruption does not count
    /// as a crash. Calling it again can shorten the grace.
    pub async fn shutdown(&self, grace: Duration) {
        self.drain(grace).await;
        self.shared().enter(Phase::Halted(Error::ShuttingDown));
        futures_util::future::join_all(self.shared().registry().toolsets.iter().map(|set| set.close())).await;
        self.shared().journal.close().await;
    }

    /// Whether any lane is at work, as opposed to idle or waiting for a person.
    #[cfg(feature = "cli")]
    pub(crate) fn is_busy(&self) -> bool {
        self.shared().mailboxes.any_busy()
    }

    /// The first half of a shutdown: ends the lanes' work, but leaves the store open.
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

    /// Waits until the executor has stopped, and gives the cause: a shutdown, or a failed commit on a store
    /// that does not recover by itself.
    pub async fn stopped(&self) -> Error {
        self.shared().halted().await
    }
}
