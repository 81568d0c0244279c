//! A lane's running jobs. Dropping this drops them all.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use relane_storage::cluster::Lease;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::{JoinError, JoinSet};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span, info_span};

use super::model_runner::ModelRunner;
use super::shared::Shared;
use super::{attempt, subagent};
use crate::machine::{AttemptEnd, Effect, Job, ModelReport, NestedResults, Report, Target, Ticket};
use crate::record::{CallId, Event, EventKind, LaneName, RunId, Timestamp};
use crate::tool::{CallInfo, Context, Invocation, Link, Message, Tool};
use crate::{clock, process};

const ABORT_TIMEOUT: Duration = Duration::from_millis(100);

type Permits = Vec<OwnedSemaphorePermit>;
/// Resolved by the first call of a batch that is about to run. A failure holds for the whole batch.
type BatchContext = Arc<OnceCell<Result<Option<Context>, String>>>;

pub(super) struct Jobs {
    shared: Arc<Shared>,
    lane: LaneName,
    lease: Option<Lease>,
    memos: mpsc::Sender<Message>,
    tasks: JoinSet<(Ticket, Report, Permits)>,
    aborts: HashMap<CallId, CancellationToken>,
    permits: HashMap<CallId, Permits>,
    /// The calls that may have processes here, with their attempts.
    programs: HashMap<CallId, u32>,
    awaiting: HashMap<Ticket, HashMap<u32, oneshot::Sender<NestedResults>>>,
    context: BatchContext,
    model_reports: mpsc::Sender<(u64, ModelReport)>,
    model_job: Option<AbortOnDropHandle<()>>,
    run_span: Option<(RunId, Span)>,
    batch_span: Option<(RunId, Span)>,
}

impl Jobs {
    pub(super) fn new(
        shared: Arc<Shared>,
        lane: LaneName,
        lease: Option<Lease>,
        memos: mpsc::Sender<Message>,
        model_reports: mpsc::Sender<(u64, ModelReport)>,
    ) -> Self {
        let (awaiting, tasks, aborts, permits, context, model_job, run_span, batch_span) = Default::default();
        Self {
            shared,
            lane,
            lease,
            programs: HashMap::new(),
            memos,
            awaiting,
            tasks,
            aborts,
            permits,
            context,
            model_reports,
            model_job,
            run_span,
            batch_span,
        }
    }

    /// Closes the tracing spans of the batches and runs that these events end. A run that only queued has none.
    pub(super) fn close_spans(&mut self, events: &[Event]) {
        for event in events {
            match event.kind {
                EventKind::BatchEnded { run, .. } => drop(self.batch_span.take_if(|(open, _)| *open == run)),
                EventKind::RunEnded { run, .. } => drop(self.run_span.take_if(|(open, _)| *open == run)),
                _ => {}
            }
        }
    }

    /// Ends every job, and every process that they have started.
    pub(super) async fn abandon(&mut self) {
        self.model_job = None;
        // Signal the jobs first, so that a tool can pass the cancellation on, for example to an MCP server.
        self.aborts.values().for_each(CancellationToken::cancel);
        let _ = timeout(ABORT_TIMEOUT, async { while self.tasks.join_next().await.is_some() {} }).await;
        // A tool that blocks its thread is not waited for.
        let _ = timeout(ABORT_TIMEOUT, self.tasks.shutdown()).await;
        join_all(self.programs.drain().map(|(call, attempt)| process::sweep(call, attempt))).await;
    }

    pub(super) fn await_nested(
        &mut self,
        ticket: Ticket,
        position: u32,
        reply: oneshot::Sender<NestedResults>,
    ) {
        self.awaiting.entry(ticket).or_default().insert(position, reply);
    }

    fn run_span(&mut self, run: RunId) -> Span {
        self.run_span
            .get_or_insert_with(|| (run, info_span!(parent: None, "run", lane = %self.lane, %run)))
            .1
            .clone()
    }

    pub(super) fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Start(job, target) => self.start(job, target),
            Effect::Abort(call) => self.aborts.get(&call).into_iter().for_each(CancellationToken::cancel),
            Effect::Release(call) => drop(self.permits.remove(&call)),
            Effect::ForgetContext => self.context = BatchContext::default(),
            Effect::StartModelJob { number, run, agent, model, job } => {
                let (shared, lane, model_reports) =
                    (self.shared.clone(), self.lane.clone(), self.model_reports.clone());
                let running = ModelRunner { shared, lane, run, agent, model, number, model_reports }.run(job);
                self.model_job =
                    Some(AbortOnDropHandle::new(tokio::spawn(running.instrument(self.run_span(run)))));
            }
            Effect::AnswerNested { ticket, position, results } => {
                let reply = self.awaiting.get_mut(&ticket).and_then(|requests| requests.remove(&position));
                if self.awaiting.get(&ticket).is_some_and(HashMap::is_empty) {
                    self.awaiting.remove(&ticket);
                }
                let _ = reply.map(|reply| reply.send(results));
            }
            Effect::AbortModelJob => self.model_job = None,
        }
    }

    fn start(&mut self, job: Job, target: Target) {
        let (ticket, abort) = (target.ticket, CancellationToken::new());
        self.aborts.insert(ticket.call, abort.clone());
        let run_span = self.run_span(target.run);
        let (_, batch_span) =
            self.batch_span.get_or_insert_with(|| (target.run, info_span!(parent: run_span, "batch")));
        let span = match job {
            Job::Execute => {
                info_span!(parent: &*batch_span, "call", call = %ticket.call, tool = target.tool, attempt = target.attempt)
            }
            _ => batch_span.clone(),
        };
        let spawns = || self.shared.rules.tools.get(&target.tool).is_some_and(|tool| tool.spec.spawns);
        if self.lease.is_some() && matches!(job, Job::Execute | Job::Probe) && spawns() {
            self.programs.insert(ticket.call, target.attempt);
        }
        let work = JobContext {
            lease: self.lease.clone(),
            shared: self.shared.clone(),
            call: CallInfo { lane: self.lane.clone(), target },
            memos: self.memos.clone(),
            context: self.context.clone(),
            abort,
        };
        self.tasks.spawn(async move {
            let mut permits = Permits::new();
            let report = work.run(job, &mut permits).instrument(span).await;
            (ticket, report, permits)
        });
    }

    pub(super) async fn next_report(&mut self) -> Option<(Ticket, Report)> {
        let joined = self.tasks.join_next().await?;
        self.receive(joined)
    }

    pub(super) fn try_next_report(&mut self) -> Option<(Ticket, Report)> {
        let joined = self.tasks.try_join_next()?;
        self.receive(joined)
    }

    fn receive(&mut self, joined: Result<(Ticket, Report, Permits), JoinError>) -> Option<(Ticket, Report)> {
        let (ticket, report, permits) = match joined.map_err(JoinError::try_into_panic) {
            Ok(finished) => finished,
            // Panics of tools and hooks are caught where they are called, so this panic is a bug in relane.
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(_runtime_shutting_down)) => return None,
        };
        self.aborts.remove(&ticket.call);
        if matches!(
            report,
            Report::Executed(AttemptEnd::Returned(_)) | Report::Swept { sure: true } | Report::Probed(_)
        ) {
            self.programs.remove(&ticket.call);
        }
        if !self.awaiting.is_empty() {
            self.awaiting.remove(&ticket);
        }
        if matches!(report, Report::Admitted(Ok(()))) {
            self.permits.insert(ticket.call, permits);
        }
        Some((ticket, report))
    }
}

/// What one job has to work with.
pub(super) struct JobContext {
    pub(super) shared: Arc<Shared>,
    pub(super) call: CallInfo,
    pub(super) abort: CancellationToken,
    lease: Option<Lease>,
    memos: mpsc::Sender<Message>,
    context: BatchContext,
}

impl JobContext {
    async fn run(&self, job: Job, permits: &mut Permits) -> Report {
        // The lease may have lapsed since the intent was stored. If so, do nothing until the actor drops this job.
        if self.lease.as_ref().is_some_and(|lease| !lease.is_held()) {
            return std::future::pending().await;
        }
        let hooks = &self.shared.hooks;
        match job {
            Job::Execute => Report::Executed(attempt::execute(self).await),
            Job::Sweep => Report::Swept { sure: process::sweep(self.call.id(), self.call.attempt()).await },
            Job::CheckFamilyForRepeat => {
                self.unless_aborted(
                    Box::pin(subagent::check_family_for_repeat(&self.shared, &self.call)),
                    Report::FamilyChecked,
                )
                .await
            }
            Job::CancelSubagent => {
                Report::SubagentCancelled(Box::pin(subagent::cancel_subagent(&self.shared, &self.call)).await)
            }
            Job::Prepare => self.unless_aborted(hooks.prepare(self.call.clone()), Report::Prepared).await,
            Job::Consult => self.unless_aborted(hooks.consult(&self.call), Report::Consulted).await,
            Job::Admit { process, suspect } => {
                self.unless_aborted(self.admit(process, suspect, permits), Report::Admitted).await
            }
            Job::Delay(delay) => {
                let over = clock::sleep_until(Timestamp::now().plus(delay));
                self.unless_aborted(over, |()| Report::Delayed).await
            }
            // Boxed, since every job's task would otherwise be as large as this rare one.
            Job::Probe => self.unless_aborted(Box::pin(attempt::probe(self)), Report::Probed).await,
        }
    }

    async fn unless_aborted<T>(
        &self,
        work: impl Future<Output = T>,
        report: impl FnOnce(T) -> Report,
    ) -> Report {
        self.abort.run_until_cancelled(work).await.map_or(Report::Aborted, report)
    }

    pub(super) async fn admit(
        &self,
        process: bool,
        suspect: bool,
        permits: &mut Permits,
    ) -> Result<(), String> {
        let resolved = self.context.get_or_init(|| self.shared.hooks.resolve_context(&self.call)).await;
        resolved.as_ref().map_err(String::clone)?;
        // Permits are always taken in this order, to avoid deadlock.
        for (wanted, pool) in [(suspect, &self.shared.quarantine), (process, &self.shared.processes)] {
            if wanted {
                permits.extend(Semaphore::acquire_owned(pool.clone()).await);
            }
        }
        Ok(())
    }

    pub(super) fn tool(&self) -> &dyn Tool {
        // The machine starts only tools that its rules list, and both come from one registry.
        &*self.shared.tools[self.call.tool()]
    }

    pub(super) fn invocation(&self) -> Invocation {
        let (shared, lane, call) = (self.shared.clone(), self.call.lane.clone(), self.call.id());
        let publish = Box::new(move |output| shared.feed.publish_progress(&lane, call, output));
        let context = self.context.get().and_then(|resolved| resolved.clone().ok().flatten());
        let link = Link {
            memos: self.memos.clone(),
            publish,
            secrets: self.shared.secrets.clone(),
            stop: CancellationToken::new(),
        };
        Invocation::new(self.call.clone(), context, link)
    }
}
