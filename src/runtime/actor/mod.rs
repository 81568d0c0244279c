//! One lane's loop: take every waiting input, commit once, and only then act, publish and answer.

mod commands;

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use futures_util::FutureExt;
use relane_storage::StoreError;
use tokio::sync::{mpsc, oneshot, watch};

use super::command::Receipt;
use super::jobs::Jobs;
use super::mailbox::{Envelope, Reply, Status};
use super::parking;
use super::routing::through_outages;
use super::shared::{Phase, Shared};
use super::telemetry;
use crate::error::{Error, Result};
use crate::journal::LaneWriter;
use crate::machine::{Machine, ModelReport, Report, Ticket};
use crate::memory::Share;
use crate::record::{CallId, LaneName, RunId, Timestamp};
use crate::tool::Message;
use crate::{clock, limits};

const MEMOS_IN_MAILBOX: usize = 64;

pub(super) async fn run(
    shared: Arc<Shared>,
    lane: LaneName,
    inbox: mpsc::UnboundedReceiver<Envelope>,
    status: Arc<Status>,
) {
    let mut pending =
        PendingReplies { inbox, answers: Vec::new(), waiters: Vec::new(), waiting_subagents: HashMap::new() };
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
    waiting_subagents: HashMap<CallId, Reply>,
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
                self.pending.answer_later(reply, self.machine.memo(ticket, *request).map_err(Error::from));
            }
            Input::Envelope(Envelope { command, reply, .. }) => self.handle_command(command, reply).await?,
        }
        Ok(())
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
        let changes = self.machine.advance();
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
        if let Some(sink) = self.shared.hooks.spans {
            sink.export(self.lane, changes.spans);
        }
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
