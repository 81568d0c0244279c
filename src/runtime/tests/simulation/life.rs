//! One life of the process, from opening the store to a crash or to calm.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::try_join_all;
use relane_storage::MemoryStore;
use serde_json::json;
use tokio::time::sleep;

use super::history::{journal_of, journals_of};
use super::scenario::{LANES, Scenario, Submission, SubmissionKind};
use super::{invariants, keyed, outliving, tools};
use crate::sync::Lock;
use crate::*;

/// What the world outside knows, which no crash erases.
#[derive(Debug, Clone, Default)]
pub(super) struct Ledger {
    pub(super) starts: Vec<CallId>,
    pub(super) effects: Vec<CallId>,
    pub(super) cleared_by_probe: HashSet<(CallId, u32)>,
    pub(super) retries_ordered: Vec<CallId>,
    requests: HashSet<(Arc<str>, u32)>,
    pub(super) acknowledged_runs: HashMap<usize, RunId>,
    pub(super) acknowledged_decisions: Vec<(CallId, Verdict)>,
    pub(super) acknowledged_cancels: HashSet<RunId>,
    pub(super) published: HashMap<&'static str, Vec<Event>>,
    /// The attempts' files, by their supervisors' names, and how many there have been.
    pub(super) files: HashMap<String, outliving::File>,
    pub(super) reserved: usize,
    pub(super) has_lost_power: bool,
    /// Each deferred attempt's token, and whether its result comes only after the timeout.
    pub(super) callbacks: Vec<(CallId, String, bool)>,
    pub(super) acknowledged_results: HashSet<CallId>,
    /// A tool's panic would only become its outcome, so checks inside tools report here.
    pub(super) violations: Vec<String>,
}

#[derive(Clone)]
pub(super) struct Life {
    pub(super) seed: u64,
    pub(super) scenario: Arc<Scenario>,
    pub(super) shutdown_at: Option<u64>,
    pub(super) store: MemoryStore,
    pub(super) ledger: Arc<Lock<Ledger>>,
    pub(super) running: Arc<Lock<Vec<Arc<CallInfo>>>>,
}

impl Life {
    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    /// Checks that an attempt may start. It counts as running until the result is dropped.
    pub(super) async fn starting(&self, call: &Invocation) -> Arc<CallInfo> {
        let synced = journal_of(&self.store, call.lane()).await.unwrap();
        let mut running = self.running.lock();
        running.retain(|other| Arc::strong_count(other) > 1);
        running.push(Arc::new(CallInfo::clone(call)));
        let beside: Vec<&str> =
            running.iter().filter(|other| other.lane() == call.lane()).map(|other| other.tool()).collect();
        let mut ledger = self.ledger();
        ledger.starts.push(call.id());
        let verdict = invariants::check_start(&self.scenario, &ledger, call, &synced, &beside);
        ledger.violations.extend(verdict.err());
        running.last().unwrap().clone()
    }

    /// Checks that the request is stored, and has no stored response. Gives whether it was made before.
    pub(super) async fn requesting(&self, request: &model::Request) -> bool {
        let synced = Vec::from_iter(
            journals_of(&self.store).await.unwrap().into_iter().flat_map(|(_, events)| events),
        );
        let verdict = invariants::check_sample(request, &synced);
        self.ledger().violations.extend(verdict.err());
        !self.ledger().requests.insert((request.prompt.clone(), request.step))
    }

    /// For a call that has no timeout, and was told to stop.
    pub(super) async fn signalled(&self, call: &Invocation) {
        let synced = journal_of(&self.store, call.lane()).await.unwrap();
        let stored = synced.iter().any(|event| event.kind == EventKind::CancelRequested { run: call.run() });
        if !stored && self.shutdown_at.is_none() {
            self.ledger().violations.push("7: a cancel was signalled before it was stored".into());
        }
    }

    pub(super) async fn open(&self) -> Result<Relane> {
        let Scenario { approval, on_repeat, concurrency, hooks, .. } = *self.scenario;
        let mut builder = [tools::register, outliving::register, keyed::register]
            .into_iter()
            .fold(Relane::builder(), |builder, register| register(builder, self))
            .approval(approval)
            .on_repeat(on_repeat)
            .concurrency(concurrency)
            .model("default", self.clone())
            .agent(
                Agent::new("default")
                    .with_instructions(|| Ok(super::model::INSTRUCTIONS.into()))
                    .with_compaction(agent::KeepMessages::new(self.scenario.keep_messages)),
            );
        if self.scenario.has_rules {
            builder = builder.setting(super::ruled::set);
        }
        if hooks {
            let stamp = |call: CallInfo| {
                let mut args = call.args().clone();
                args["stamp"] = json!(true);
                async { BeforeTool::Rewrite(args) }
            };
            builder = builder
                .before_tool(stamp)
                .after_tool(|_, output| async { output })
                .context(|_| async { Ok(()) });
        }
        builder.open_store(self.store.clone()).await
    }

    pub(super) async fn run(&self) -> Result<()> {
        let relane = self.open().await?;
        let ended = tokio::select! {
            biased;
            () = sleep(Duration::from_millis(self.shutdown_at.unwrap_or_default())), if self.shutdown_at.is_some() => {
                relane.shutdown(Duration::from_millis(3)).await;
                Ok(())
            }
            failed = try_join_all(LANES.map(|lane| self.read(&relane, lane))) => failed.map(drop),
            worked = self.work(&relane) => worked,
            () = sleep(Duration::from_secs(600)) => Err(Rejection::Conflict("the work never came to rest".into()).into()),
        };
        // Whatever a failed executor would still do, it now has the time for.
        sleep(Duration::from_millis(20)).await;
        ended
    }

    async fn read(&self, relane: &Relane, lane: &'static str) -> Result<()> {
        let after = self.ledger().published.entry(lane).or_default().len();
        let mut updates = relane.lane(lane)?.subscribe(after as u64).await?;
        loop {
            if let Update::Event(event) = updates.next().await? {
                self.ledger().published.entry(lane).or_default().push(event);
            }
        }
    }

    async fn work(&self, relane: &Relane) -> Result<()> {
        relane.resume().await?;
        let clients = self
            .scenario
            .submissions
            .iter()
            .enumerate()
            .map(|(number, submission)| self.client(relane, number, submission));
        let runs = try_join_all(clients).await?;
        loop {
            for (lane, run) in &runs {
                // The operator does not wait for a lane to come to rest.
                let _ = tokio::time::timeout(Duration::from_millis(4), lane.wait(*run)).await;
            }
            if !self.operate(relane).await? {
                try_join_all(runs.iter().map(|(lane, run)| lane.wait(*run))).await?;
                if !self.operate(relane).await? && !self.may_yet_get_keys(relane, &runs).await? {
                    return Ok(());
                }
            }
        }
    }

    /// A call behind a stalled holder looks at it only now and then, and an approval expires. Gives whether any has moved.
    async fn may_yet_get_keys(&self, relane: &Relane, runs: &[(Lane, RunId)]) -> Result<bool> {
        if !self.scenario.has_keys && !self.scenario.has_rules {
            return Ok(false);
        }
        let last_events = async || -> Result<Vec<u64>> {
            Ok(relane.lanes(None, usize::MAX).await?.iter().map(|lane| lane.seq).collect())
        };
        let before = last_events().await?;
        sleep(Duration::from_millis(1100)).await;
        try_join_all(runs.iter().map(|(lane, run)| lane.wait(*run))).await?;
        Ok(last_events().await? != before)
    }

    async fn client(&self, relane: &Relane, number: usize, submission: &Submission) -> Result<(Lane, RunId)> {
        sleep(Duration::from_millis(number as u64)).await;
        let lane = relane.lane(submission.lane)?;
        let run = match &submission.work {
            SubmissionKind::Batch(batch) => lane.submit(batch.clone()).await?,
            SubmissionKind::Prompt(prompt) => lane.send(prompt.clone()).await?,
        };
        if self.ledger().acknowledged_runs.insert(number, run).is_some_and(|earlier| earlier != run) {
            self.ledger()
                .violations
                .push("5: an acknowledged run was lost, and its key gave a new one".into());
        }
        if let Some(delay) = submission.stop_after {
            sleep(Duration::from_millis(delay)).await;
            lane.stop_run(run).await?;
        }
        if let Some(delay) = submission.cancel_after {
            sleep(Duration::from_millis(delay)).await;
            if lane.cancel_run(run).await? {
                self.ledger().acknowledged_cancels.insert(run);
            }
        }
        Ok((lane, run))
    }

    /// Decides on waiting calls, alike in every life, and leaves some for ever. Gives whether it decided any.
    async fn operate(&self, relane: &Relane) -> Result<bool> {
        let mut decided = self.scenario.has_outliving && outliving::call_back(self, relane).await?;
        for pending in relane.pending().await? {
            let whim = Rng::with_seed(
                pending.id.unwrap().bytes().fold(self.seed, |hash, byte| hash * 31 + u64::from(byte)),
            )
            .u8(..12);
            let verdict = match (pending.needs, whim) {
                (_, 0) => continue,
                (Need::Approval, 1 | 2) => Verdict::Deny,
                (Need::Approval, _) => Verdict::Approve,
                (Need::Resolution, 3..8) if self.ledger().retries_ordered.len() < 3 => Verdict::Retry,
                (Need::Resolution, _) if self.ledger().effects.contains(&pending.call) => Verdict::Succeeded,
                (Need::Resolution, _) => Verdict::Failed,
            };
            if verdict == Verdict::Retry {
                self.ledger().retries_ordered.push(pending.call);
            }
            let mut decision = Decision { asked: pending.asked, ..Decision::new(verdict, "ops") };
            if self.scenario.has_rules
                && verdict == Verdict::Approve
                && whim > 7
                && let Some(args) = super::ruled::edit(&pending.tool, &pending.args)
            {
                decision = decision.with_args(Arc::unwrap_or_clone(args));
            }
            relane.decide(pending.call, decision).await?;
            self.ledger().acknowledged_decisions.push((pending.call, verdict));
            decided = true;
        }
        Ok(decided)
    }
}
