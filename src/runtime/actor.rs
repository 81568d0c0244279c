//! One lane's loop: take every waiting input, commit once, and only then act, publish and answer.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use futures_util::FutureExt;
use relane_storage::StoreError;
use tokio::sync::{mpsc, oneshot, watch};

use super::command::{Command, Receipt};
use super::jobs::Jobs;
use super::mailbox::{Envelope, Reply, Status};
use super::parking;
use super::routing::through_outages;
use super::shared::{Phase, Shared};
use super::telemetry;
use crate::error::{Error, Rejection, Result};
use crate::journal::LaneWriter;
use crate::machine::{Attendant, Machine, ModelReport, Report, Submission, Ticket};
use crate::memory::Share;
use crate::record::{LaneName, RunId, Timestamp};
use crate::tool::Message;
use crate::{clock, limits};

const MEMOS_IN_MAILBOX: usize = 64;

pub(super) async fn run(
    shared: Arc<Shared>,
    lane: LaneName,
    inbox: mpsc::UnboundedReceiver<Envelope>,
    status: Arc<Status>,
) {
    let mut pending = PendingReplies { inbox, answers: Vec::new(), waiters: Vec::new() };
    let served = AssertUnwindSafe(serve(&shared, &lane, &mut pending, &status)).catch_unwind().await;
    let failure = match served {
        Ok(Ok(())) => return,
        Ok(Err(error)) => error,
        Err(_) => StoreError::Failed(format!("lane {lane} stopped on a bug in relane")).into(),
    };
    if failure != Error::ShuttingDown {
        tracing::debug!(%lane, error = %failure, "dropped a lane");
    }
    // Callers read the failure once their replies are dropped, so it must be set before `pending` is dropped.
    let _ = status.failure.set(failure);
    shared.mailboxes.close_if(&lane, &status, || true);
}

/// Everyone who waits for an answer from the lane.
struct PendingReplies {
    inbox: mpsc::UnboundedReceiver<Envelope>,
    /// To be given once the next commit is stored.
    answers: Vec<Box<dyn FnOnce() + Send>>,
    waiters: Vec<(RunId, Reply)>,
}

impl PendingReplies {
    fn answer_later<T: Send + 'static>(&mut self, reply: oneshot::Sender<Result<T>>, answer: Result<T>) {
        self.answers.push(Box::new(move || drop(reply.send(answer))));
    }
}

enum Input {
    Envelope(Envelope),
    Attempt(Message),
    Report(Ticket, Report),
    ModelReport(u64, ModelReport),
    Alarm,
    PhaseChanged,
}

struct Actor<'a> {
    shared: &'a Arc<Shared>,
    lane: &'a LaneName,
    pending: &'a mut PendingReplies,
    machine: Machine,
    writer: LaneWriter,
    jobs: Jobs,
    memos: mpsc::Receiver<Message>,
    model_reports: mpsc::Receiver<(u64, ModelReport)>,
    phase: watch::Receiver<Phase>,
    draining: bool,
    memory: Share,
}

async fn serve(
    shared: &Arc<Shared>,
    lane: &LaneName,
    pending: &mut PendingReplies,
    status: &Arc<Status>,
) -> Result<()> {
    // Keep the parked lane's fence until the new one is acquired, or another node could take the lane in between.
    let parked = shared.parked.take(lane);
    status.engaged.store(parked.is_some(), Ordering::Relaxed);
    let (writer, state) = LaneWriter::acquire(&shared.journal, lane).await?;
    let scratch =
        if state.runs.is_empty() { Ok(Default::default()) } else { shared.journal.scratch(lane).await };
    let scratch = writer.unless_damaged(scratch).await?;
    let lease = writer.lease().cloned();
    let (memo_sender, memos) = mpsc::channel(MEMOS_IN_MAILBOX);
    let (model_report_sender, model_reports) = mpsc::channel(1);
    let registry = shared.registry();
    let mut actor = Actor {
        model_reports,
        machine: Machine::restore(registry.rules.clone(), state, scratch)
            .with_partial_runs(writer.partial_runs().into()),
        memory: Share::default(),
        jobs: Jobs::new(
            shared.clone(),
            registry,
            lane.clone(),
            writer.fence().clone(),
            memo_sender,
            model_report_sender,
        ),
        phase: shared.phase.subscribe(),
        draining: false,
        shared,
        lane,
        pending,
        writer,
        memos,
    };
    actor.memory.resize(actor.machine.state().weight());
    if parked.map(drop).is_some() {
        actor.machine.set_time(Timestamp::now());
        actor.machine.unpark();
    }
    let Some(lease) = lease else { return actor.work(status).await };
    let worked = tokio::select! {
        biased;
        () = lease.lost() => Err(StoreError::Unavailable("the lane's node could not renew its lease".into()).into()),
        worked = actor.work(status) => worked,
    };
    // End the jobs first, since another node can take the lane over once the writer is dropped.
    let state = actor.machine.state();
    actor.jobs.abandon(|call| state.call(call).is_some_and(|(_, call)| call.handle.is_some())).await;
    actor.writer.unless_damaged(worked).await
}

impl Actor<'_> {
    async fn work(&mut self, status: &Arc<Status>) -> Result<()> {
        self.follow_phase()?;
        loop {
            match self.next_input().await {
                Some(first) => {
                    self.take_inputs(first).await?;
                    self.commit_and_act(status).await?;
                }
                None if self.shared.mailboxes.close_if(self.lane, status, || self.retire()) => break,
                None => {}
            }
        }
        if self.machine.is_engaged() {
            return Ok(());
        }
        // Unfinished work is left as an orphan, for a daemon that can go on with it.
        let (state, is_shared) = (self.machine.state(), self.writer.lease().is_some());
        let is_orphan = is_shared && !state.runs.is_empty() && !state.held;
        if is_orphan { Ok(()) } else { Ok(self.writer.release().await?) }
    }

    /// Returns whether the actor may exit, and if so parks a waiting lane. Runs under the mailboxes' lock.
    fn retire(&self) -> bool {
        let is_unwanted = self.pending.inbox.is_empty();
        if is_unwanted && self.machine.is_engaged() {
            self.shared.park(self.lane, self.writer.fence().clone(), self.machine.wake_at());
        }
        is_unwanted
    }

    /// `None` when it is time to retire.
    async fn next_input(&mut self) -> Option<Input> {
        let idle = !self.machine.is_engaged();
        if idle && self.draining && self.pending.inbox.is_empty() {
            return None;
        }
        let wake_at = self.machine.wake_at();
        let has_lingered = async {
            tokio::time::sleep(parking::linger(&self.machine, &self.memory)).await;
            idle || self.machine.can_park()
        };
        tokio::select! {
            biased;
            Ok(()) = self.phase.changed() => Some(Input::PhaseChanged),
            Some(envelope) = self.pending.inbox.recv() => Some(Input::Envelope(envelope)),
            Some(message) = self.memos.recv() => Some(Input::Attempt(message)),
            Some((ticket, report)) = self.jobs.next_report() => Some(Input::Report(ticket, report)),
            Some((number, report)) = self.model_reports.recv() => Some(Input::ModelReport(number, report)),
            () = async { clock::sleep_until(wake_at.unwrap_or_default()).await }, if wake_at.is_some() => Some(Input::Alarm),
            true = has_lingered, if !self.machine.has_work_under_way() => None,
        }
    }

    async fn take_inputs(&mut self, first: Input) -> Result<()> {
        self.machine.set_time(Timestamp::now());
        self.adopt_registry();
        let mut reported = matches!(first, Input::Report(..));
        self.take(first).await?;
        // Bounded, so that a stream of requests cannot put the commit off.
        for _ in 0..2 * limits::COMMANDS_IN_MAILBOX {
            let Ok(envelope) = self.pending.inbox.try_recv() else { break };
            self.take(Input::Envelope(envelope)).await?;
        }
        for _ in 0..MEMOS_IN_MAILBOX {
            let Ok(message) = self.memos.try_recv() else { break };
            self.take(Input::Attempt(message)).await?;
        }
        loop {
            while let Some((ticket, report)) = self.jobs.try_next_report() {
                self.machine.report(ticket, report);
                reported = true;
            }
            if !std::mem::take(&mut reported) || !self.machine.is_busy() {
                return Ok(());
            }
            // Siblings that are about to finish then share this commit, and need not wait for the next.
            tokio::task::yield_now().await;
        }
    }

    fn adopt_registry(&mut self) {
        let newest = self.shared.registry();
        if !Arc::ptr_eq(&newest, &self.jobs.registry) && self.machine.adopt(&newest.rules) {
            self.jobs.registry = newest;
        }
    }

    async fn take(&mut self, input: Input) -> Result<()> {
        match input {
            Input::PhaseChanged => self.follow_phase()?,
            Input::Alarm => {}
            Input::ModelReport(number, report) => self.machine.model_report(number, report),
            Input::Report(ticket, report) => self.machine.report(ticket, report),
            Input::Attempt(Message::Nest { ticket, position, calls, reply }) => {
                self.jobs.await_nested(ticket, position, reply);
                self.machine.nest(ticket, position, calls);
            }
            Input::Attempt(Message::Memo { ticket, request, reply }) => {
                self.pending.answer_later(reply, self.machine.memo(ticket, request).map_err(Error::from));
            }
            Input::Envelope(Envelope { command, reply, .. }) => self.handle_command(command, reply).await?,
        }
        Ok(())
    }

    /// An `Err` ends the actor. An error that concerns only the command is sent to `reply` instead.
    async fn handle_command(&mut self, command: Command, reply: Reply) -> Result<()> {
        let mut answer = Ok(Receipt::default());
        match command {
            command if self.draining && command.starts_work() => answer = Err(Error::ShuttingDown),
            Command::Submit(submission) => answer = self.submit(*submission).await,
            Command::Resume => answer = self.resume(),
            Command::Cancel(run) => answer = Ok(Receipt::of_runs(self.machine.cancel(run))),
            Command::CancelThrough(seq) => {
                let (runs, has_more) = self.machine.cancel_through(seq);
                answer = Ok(Receipt { runs, has_more, ..Receipt::default() });
            }
            Command::Stop(run) => answer = Ok(Receipt::of_runs(self.machine.stop(run))),
            Command::Decide(..) | Command::DecideAttempt(..) | Command::DecideRequest(..)
                if let Err(busy) = self.memory.check_fits() =>
            {
                answer = Err(busy.into())
            }
            Command::Decide(call, decision)
            | Command::DecideAttempt(call, decision)
            | Command::DecideRequest(call, decision) => {
                answer = self.machine.decide(call, decision).map_err(Error::from).and(answer);
            }
            Command::SubagentWaits(call, waiting) => self.machine.subagent_waits(call, waiting),
            Command::Deliver(delivery) => {
                answer = self.machine.deliver(*delivery).map_err(Error::from).and(answer)
            }
            Command::BackgroundJobEnded(call, ending) => self.machine.background_job_ended(call, ending),
            Command::ReleaseKey { call, digest, person } => {
                answer = self.machine.release_key(call, digest, person).map_err(Error::from).and(answer)
            }
            Command::Probed(probed) => {
                let settled = self.machine.probed_again(*probed).map_err(Error::from);
                answer = settled.map(|settled| Receipt { unsettled: settled.err(), ..Receipt::default() })
            }
            Command::SetDelivered(run, delivered) => self.machine.set_delivered(run, delivered),
            Command::Yield if self.machine.state().has_functions && self.attendants().is_empty() => {
                return Err(StoreError::Unavailable("the lane is moving to its program's node".into()).into());
            }
            Command::Yield => {}
            Command::DisownAttempts => self.machine.disown_attempts(),
            Command::Hold(why) => self.machine.hold(why, false),
            Command::Release(by) => {
                answer = Ok(Receipt { was_held: self.machine.release(by), ..Receipt::default() })
            }
            Command::Prune(pruning) => match self.shared.journal.base(self.lane).await {
                Ok(base) if pruning.follows(&base) => {
                    self.writer.prune(*pruning).await.map_err(|error| self.lost_commit(error))?
                }
                Ok(_) => {
                    answer =
                        Err(Rejection::Conflict("another node has pruned the lane meanwhile".into()).into())
                }
                Err(error) => answer = Err(error),
            },
            Command::Forget { seq, .. }
                if let Err(refusal) = self.machine.check_may_forget(self.lane, seq) =>
            {
                answer = Err(refusal.into())
            }
            Command::Forget { claims, .. } => {
                match Box::pin(self.shared.journal.erasure(self.lane, &claims)).await {
                    Ok(erasure) => {
                        self.writer.erase(erasure).await.map_err(|error| self.lost_commit(error))?;
                        self.machine = Machine::restore(
                            self.jobs.registry.rules.clone(),
                            Default::default(),
                            Default::default(),
                        );
                        self.machine.set_time(Timestamp::now());
                        self.follow_phase()?;
                    }
                    Err(error) => answer = Err(error),
                }
            }
            Command::Follow(_) if let Err(error) = self.resume() => answer = Err(error),
            Command::Wait(run) | Command::Follow(run) => {
                self.pending.waiters.push((run, reply));
                return Ok(());
            }
        }
        self.pending.answer_later(reply, answer);
        Ok(())
    }

    fn attendants(&self) -> Vec<Attendant> {
        self.shared.functions.programs.attendants_in(self.lane)
    }

    fn resume(&mut self) -> Result<Receipt> {
        self.machine.resume()?;
        Ok(Receipt::of_runs(self.machine.state().runs.iter().map(|run| run.id)))
    }

    async fn submit(&mut self, submission: Submission) -> Result<Receipt> {
        let stored = match &submission.key {
            Some((key, _)) => self.shared.journal.key_use(self.lane, key).await?,
            None => None,
        };
        let funds = self.shared.journal.funds(self.lane.account()).await?;
        let run = self.machine.submit(submission, stored, funds)?;
        Ok(Receipt {
            first_seq: self.machine.state().run(run).map(|run| run.first_seq),
            ..Receipt::of_runs([run])
        })
    }

    fn follow_phase(&mut self) -> Result<()> {
        match &*self.phase.borrow_and_update() {
            Phase::Open => return Ok(()),
            Phase::Draining => self.machine.drain(false),
            Phase::Interrupting => self.machine.drain(true),
            Phase::Halted(cause) => return Err(cause.clone()),
        }
        self.draining = true;
        Ok(())
    }

    async fn commit_and_act(&mut self, status: &Status) -> Result<()> {
        if self.shared.serves() && !self.draining && self.lane.parent().is_none() {
            // A daemon resumes every lane that it owns, since no other node will. An explicit `Resume` reports any
            // error.
            let _ = self.machine.resume();
        }
        if self.machine.wants_transcript() {
            let (journal, lane, from) = (&self.shared.journal, self.lane, self.machine.state().context_from);
            self.machine.set_transcript(through_outages(|| journal.transcript(lane, from)).await?);
        }
        if self.machine.state().has_functions {
            self.machine.set_attendants(self.attendants());
        }
        let mut changes = self.machine.advance();
        status.engaged.store(self.machine.is_engaged(), Ordering::Relaxed);
        status.busy.store(self.machine.is_busy(), Ordering::Relaxed);
        self.memory.resize(self.machine.state().weight());
        let started = Instant::now();
        self.writer.commit(&changes, self.machine.state()).await.map_err(|error| self.lost_commit(error))?;
        #[cfg(test)]
        super::tests::audit(&self.shared.journal, self.lane, &mut self.machine, &changes).await;

        if !changes.events.is_empty() {
            telemetry::committed(started.elapsed());
        }
        telemetry::stored(&self.shared.hooks.lifecycles, self.lane, &changes.events);
        self.shared
            .hooks
            .spans
            .iter()
            .for_each(|sink| sink.export(self.lane, changes.spans.drain(..).collect()));
        if !changes.keys.is_empty() {
            self.shared.key_changed.notify_waiters();
        }
        self.jobs.close_spans(&changes.events);
        self.shared.feed.publish_events(self.lane, changes.events);
        changes.effects.into_iter().for_each(|effect| self.jobs.perform(effect));
        self.pending.answers.drain(..).for_each(|answer| answer());
        self.answer_waiters();
        Ok(())
    }

    /// Handles a failed commit, after which memory is ahead of the store and nothing may be retried. Halts the
    /// executor, unless the store is shared or the lane was fenced: then the lane can be reloaded.
    fn lost_commit(&self, error: StoreError) -> Error {
        if self.writer.lease().is_none() && !matches!(error, StoreError::Fenced(_)) {
            self.shared.enter(Phase::Halted(error.clone().into()));
        }
        error.into()
    }

    fn answer_waiters(&mut self) {
        let (state, stalled) = (self.machine.state(), !self.machine.is_busy());
        let settled =
            |(run, reply): &mut (RunId, Reply)| stalled || state.run(*run).is_none() || reply.is_closed();
        for (run, reply) in self.pending.waiters.extract_if(.., settled) {
            let abandoned = self.draining && state.run(run).is_some();
            let _ = reply.send(if abandoned {
                Err(Error::ShuttingDown)
            } else {
                Ok(Receipt { last_seq: state.seq, ..Receipt::default() })
            });
        }
    }
}
