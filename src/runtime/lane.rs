//! The public handle on one lane.

use std::sync::Arc;

use super::command::Command;
use super::shared::Shared;
use super::{Relane, Subscription};
use crate::agent::Prompt;
use crate::batch::Batch;
use crate::error::{Error, Rejection, Result, check_name};
use crate::inspect::{self, LaneStatus, LaneSummary, Pending, RunReader, RunReport};
use crate::journal::{EventReader, Lanes};
use crate::machine::state::LaneState;
use crate::machine::{Forecast, Machine, Submission, judge_late_decision};
use crate::policy::ToolSpec;
use crate::record::{CallId, Capability, Decision, Event, JobEnding, LaneName, RunId, Timestamp};

/// One named line of work, with its own journal. It has one run at a time, and queues the others.
#[derive(Debug, Clone)]
pub struct Lane {
    relane: Relane,
    name: LaneName,
}

impl Lane {
    pub(super) fn new(relane: Relane, name: LaneName) -> Self {
        Self { relane, name }
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        self.relane.shared()
    }

    pub(super) fn executor(&self) -> &Relane {
        &self.relane
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// Submits a batch and [waits](Self::wait) for it. Dropping the future does not cancel the run.
    pub async fn run(&self, batch: Batch) -> Result<RunReport> {
        let (run, first_seq) = self.enqueue(batch.into_submission(Timestamp::now())?).await?;
        self.wait_from(run, first_seq).await
    }

    /// Stores a batch as a new run, and returns once it is on stable storage. This resumes the lane, so
    /// any interrupted run is finished first.
    pub async fn submit(&self, batch: Batch) -> Result<RunId> {
        Ok(self.enqueue(batch.into_submission(Timestamp::now())?).await?.0)
    }

    /// Like [`submit`](Self::submit), unless the run of an earlier `request` with this hash has not been delivered.
    pub(crate) async fn submit_or_join(&self, batch: Batch, request: String) -> Result<RunId> {
        let submission = Submission { joinable: Some(request), ..batch.into_submission(Timestamp::now())? };
        Ok(self.enqueue(submission).await?.0)
    }

    pub(crate) async fn set_delivered(&self, run: RunId, delivered: bool) -> Result<()> {
        self.shared().ask(&self.name, Command::SetDelivered(run, delivered)).await.map(drop)
    }

    /// [Sends](Self::send) a prompt and [waits](Self::wait) for its run. Dropping the future does not cancel it.
    pub async fn ask(&self, prompt: Prompt) -> Result<RunReport> {
        let (run, first_seq) = self.enqueue(prompt.into_submission(Timestamp::now())?).await?;
        self.wait_from(run, first_seq).await
    }

    /// Stores a prompt, and gives the run that it starts or steers once it is on stable storage. This resumes
    /// the lane.
    pub async fn send(&self, prompt: Prompt) -> Result<RunId> {
        Ok(self.enqueue(prompt.into_submission(Timestamp::now())?).await?.0)
    }

    async fn enqueue(&self, submission: Submission) -> Result<(RunId, Option<u64>)> {
        if self.is_subagents() {
            return Err(Rejection::Invalid(format!(
                "lane {} is a subagent's, and takes no other work",
                self.name
            ))
            .into());
        }
        self.shared().submit(&self.name, submission).await
    }

    /// Recovers the lane's interrupted calls and carries its work on. Gives its unfinished runs, oldest
    /// first, without waiting for them. A subagent's lane is resumed through its parent, and gives none.
    pub async fn resume(&self) -> Result<Vec<RunId>> {
        let runs = self.shared().ask(&self.name.root(), Command::Resume).await?.runs;
        Ok(if self.is_subagents() { Vec::new() } else { runs })
    }

    pub(crate) fn is_subagents(&self) -> bool {
        self.name.parent().is_some()
    }

    /// Waits until the run has ended or cannot go on by itself: because it, or a run ahead of it, waits for
    /// a person or a deferred result, or because the lane was not resumed.
    pub async fn wait(&self, run: RunId) -> Result<RunReport> {
        self.wait_from(run, None).await
    }

    async fn wait_from(&self, run: RunId, first_seq: Option<u64>) -> Result<RunReport> {
        let journal = &self.shared().journal;
        let first_seq = match first_seq {
            Some(seq) => seq,
            None => self.first_seq(run).await?,
        };
        let last_seq = self.await_rest(run).await?;
        inspect::read_run(journal, &self.name, run, first_seq..=last_seq).await
    }

    /// Waits as [`wait`](Self::wait) does, and gives only the number of the lane's last event.
    pub(crate) async fn await_rest(&self, run: RunId) -> Result<u64> {
        Ok(self.shared().ask(&self.name, Command::Wait(run)).await?.last_seq)
    }

    /// Cancels the oldest unfinished run, if there is one, and gives it once that is stored. Its running
    /// calls are stopped, and the others never start. Queued runs go on.
    pub async fn cancel(&self) -> Result<Option<RunId>> {
        Ok(self.shared().ask(&self.name, Command::Cancel(None)).await?.run())
    }

    /// Cancels every unfinished run, so that no queued one starts, and gives them, oldest first.
    pub async fn cancel_all(&self) -> Result<Vec<RunId>> {
        self.cancel_through(self.state().await?.seq).await
    }

    /// The same for the runs that were submitted up to event `seq`, which makes it safe to repeat.
    pub(crate) async fn cancel_through(&self, seq: u64) -> Result<Vec<RunId>> {
        let mut runs = Vec::new();
        loop {
            let receipt = self.shared().ask(&self.name, Command::CancelThrough(seq)).await?;
            runs.splice(..0, receipt.runs);
            if !receipt.has_more {
                return Ok(runs);
            }
        }
    }

    /// Cancels one run, even a queued one. Gives whether it was still unfinished.
    pub async fn cancel_run(&self, run: RunId) -> Result<bool> {
        Ok(self.shared().ask(&self.name, Command::Cancel(Some(run))).await?.run().is_some())
    }

    /// Asks the oldest unfinished run, if there is one, to end once its present turn is over, and gives it
    /// once that is stored. Its work is kept, and queued runs go on.
    pub async fn stop(&self) -> Result<Option<RunId>> {
        Ok(self.shared().ask(&self.name, Command::Stop(None)).await?.run())
    }

    /// Stops one run, even a queued one. Gives whether it was still unfinished.
    pub async fn stop_run(&self, run: RunId) -> Result<bool> {
        Ok(self.shared().ask(&self.name, Command::Stop(Some(run))).await?.run().is_some())
    }

    /// Like [`Relane::decide`], but in this lane. Use it when a copy of the lane has the same call.
    pub async fn decide(&self, call: CallId, decision: Decision) -> Result<()> {
        let shared = self.shared();
        match shared.ask(&self.name, Command::deciding(call, decision.clone())).await {
            Err(Error::Rejected(refusal)) => {
                let earlier = shared.journal.decisions(&self.name, call).await?;
                return Ok(judge_late_decision(
                    refusal,
                    &decision,
                    earlier.iter().map(|record| &record.decision),
                )?);
            }
            decided => drop(decided?),
        }
        self.wake_parents().await
    }

    /// The parents would learn by themselves that this lane goes on, but too late for a caller that waits on them next.
    pub(super) async fn wake_parents(&self) -> Result<()> {
        for (parent, call) in self.name.ancestors() {
            self.shared().ask(&parent, Command::SubagentWaits(call, false)).await?;
        }
        Ok(())
    }

    pub(crate) async fn background_job_ended(&self, call: CallId, ending: JobEnding) -> Result<()> {
        self.shared().ask(&self.name, Command::BackgroundJobEnded(call, ending)).await.map(drop)
    }

    /// Makes a copied lane give up the attempts and background jobs that go on in its original.
    pub(crate) async fn disown_attempts(&self) -> Result<()> {
        self.shared().ask(&self.name, Command::DisownAttempts).await.map(drop)
    }

    /// What resuming would do about each interrupted call. A lane that is at work has none.
    pub(crate) async fn forecast(&self) -> Result<Vec<Forecast>> {
        let shared = self.shared();
        let state = self.state().await?;
        if !state.held && shared.is_driven(&self.name).await? {
            return Ok(Vec::new());
        }
        let mut machine = Machine::restore(
            shared.registry().rules.clone(),
            state,
            shared.journal.scratch(&self.name).await?,
        );
        machine.set_time(Timestamp::now());
        for (parent, call) in self.name.ancestors() {
            // On resuming, the parent would cancel this subagent.
            if shared.journal.load(&parent).await?.state.call(call).is_none_or(|(run, _)| run.is_cut_short())
            {
                machine.cancel(None);
            }
        }
        Ok(machine.forecast(self.name()))
    }

    /// Where the run stands now.
    pub async fn report(&self, run: RunId) -> Result<RunReport> {
        inspect::read_run(&self.shared().journal, &self.name, run, self.first_seq(run).await?..=u64::MAX)
            .await
    }

    pub(crate) async fn first_seq(&self, run: RunId) -> Result<u64> {
        inspect::find_run(&self.shared().journal, &self.name, run).await
    }

    pub(crate) async fn run_reader(&self, after: u64, limit: usize) -> Result<RunReader> {
        RunReader::new(&self.shared().journal, &self.name, after, limit).await
    }

    pub(crate) fn event_reader(&self, after: u64) -> EventReader {
        self.shared().journal.events(&self.name, after)
    }

    /// Its runs that have not ended, oldest first, each with its origin.
    #[cfg(feature = "cli")]
    pub(crate) async fn unfinished_runs(&self) -> Result<Vec<(RunId, Option<String>)>> {
        let runs = self.state().await?.runs;
        Ok(runs.into_iter().map(|run| (run.id, run.origin)).collect())
    }

    #[cfg(feature = "cli")]
    pub(crate) async fn has_key(&self, key: &str) -> Result<bool> {
        Ok(self.shared().journal.key_use(&self.name, key).await?.is_some())
    }

    /// Where the lane stands now.
    pub async fn summary(&self) -> Result<LaneSummary> {
        self.summary_of(&self.state().await?).await
    }

    pub(crate) async fn summary_of(&self, state: &LaneState) -> Result<LaneSummary> {
        if state.seq == 0 {
            return Err(Rejection::NoSuchLane(self.name.to_string()).into());
        }
        let is_driven = !state.runs.is_empty() && self.shared().is_driven(&self.name).await?;
        Ok(inspect::summarize(&self.name, state, is_driven))
    }

    /// Like `summary`, but damage becomes a status, so that one damaged lane does not fail a whole list.
    pub(crate) async fn summary_or_damage(&self) -> Result<LaneSummary> {
        match self.summary().await {
            Err(error) if error.is_damage() => Ok(LaneSummary {
                status: LaneStatus::Damaged,
                ..inspect::summarize(&self.name, &Default::default(), false)
            }),
            summary => summary,
        }
    }

    /// The number of its oldest event that was not pruned.
    pub async fn first_event(&self) -> Result<u64> {
        Ok(self.shared().journal.base(&self.name).await?.state.seq + 1)
    }

    /// Keeps a copied lane's unfinished work from starting.
    pub(crate) async fn hold(&self, why: &str) -> Result<()> {
        self.shared().ask(&self.name, Command::Hold(why.into())).await.map(drop)
    }

    /// Lets a [held](LaneStatus::Held) lane and its subagents go on when it is next resumed, and gives whether it was held. First
    /// make sure that its unfinished work has not run elsewhere since the copy was made.
    pub async fn release(&self, by: &str) -> Result<bool> {
        check_name("the name of whoever decides", by)?;
        let mut was_held = false;
        let subagents =
            self.shared().journal.lanes(Lanes::Unfinished, &self.name.descendants(), "", usize::MAX).await?;
        for lane in subagents.iter().chain([&self.name]) {
            was_held |= self.shared().ask(lane, Command::Release(by.into())).await?.was_held;
        }
        Ok(was_held)
    }

    pub(crate) async fn state(&self) -> Result<LaneState> {
        Ok(self.shared().journal.load(&self.name).await?.state)
    }

    pub(crate) fn lane_name(&self) -> &LaneName {
        &self.name
    }

    /// Its calls that wait for a person, in source order, and then those of its subagents.
    pub async fn pending(&self) -> Result<Vec<Pending>> {
        let mut pending = inspect::Listing::default();
        pending.extend(self.own_pending().await?);
        for lane in
            self.shared().journal.lanes(Lanes::Unfinished, &self.name.descendants(), "", usize::MAX).await?
        {
            pending.extend(Self::new(self.relane.clone(), lane).own_pending().await?);
        }
        Ok(pending.calls)
    }

    pub(crate) async fn own_pending(&self) -> Result<Vec<Pending>> {
        let journal = &self.shared().journal;
        let state = journal.load(&self.name).await?.state;
        Ok(inspect::pending_in(&self.name, &state, &journal.scratch(&self.name).await?))
    }

    /// Up to `limit` stored events that follow event number `after`. If those were pruned, it fails with
    /// [`Rejection::Pruned`], which names the first that is kept.
    pub async fn events(&self, after: u64, limit: usize) -> Result<Vec<Event>> {
        let (mut stored, mut events) = (self.event_reader(after), Vec::new());
        while events.len() < limit {
            let Some(event) = stored.next().await? else { break };
            events.push(event);
        }
        Ok(events)
    }

    /// Every event that follows event number `after`, stored or yet to come. It fails as [`events`](Self::events) does.
    ///
    /// ```
    /// use relane::{EventKind, Prompt, Relane, Update, model::Scripted};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> relane::Result<()> {
    /// # let store = relane::storage::MemoryStore::new();
    /// let lane = Relane::builder().model("default", Scripted::default()).open_store(store).await?.lane("main")?;
    /// let (mut updates, mut said) = (lane.subscribe(0).await?, String::new());
    /// lane.send(Prompt::new("hello")).await?;
    /// loop {
    ///     let Update::Event(event) = updates.next().await? else { continue };
    ///     match event.kind {
    ///         EventKind::TextDelta { text, .. } => said += &text,
    ///         EventKind::RunEnded { .. } => break,
    ///         _ => {}
    ///     }
    /// }
    /// assert_eq!(said, "I received: hello");
    /// # Ok(()) }
    /// ```
    pub async fn subscribe(&self, after: u64) -> Result<Subscription> {
        Subscription::open(self.shared().clone(), self.name.clone(), after).await
    }

    /// The tools to offer a model in this lane: those that a run with this `capability` could dispatch.
    pub async fn tools(&self, capability: Capability) -> Result<Vec<ToolSpec>> {
        let state = self.state().await?;
        Ok(self.shared().registry().rules.offered(capability, &state.added_tools, None).cloned().collect())
    }
}
