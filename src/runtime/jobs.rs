//! A lane's running jobs. Dropping this drops them all.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use relane_storage::Fence;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinError, JoinSet};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span, info_span};

use super::job_context::{BatchContext, JobContext, Permits};
use super::model_runner::ModelRunner;
use super::registry::Registry;
use super::shared::Shared;
use crate::machine::{AttemptEnd, Effect, Job, ModelReport, NestedResults, Report, Target, Ticket};
use crate::process;
use crate::record::{CallId, Event, EventKind, LaneName, RunId};
use crate::tool::{CallInfo, Message};

const ABORT_TIMEOUT: Duration = Duration::from_millis(100);

/// The two ways to end a job early.
#[derive(Default)]
struct Signals {
    abort: CancellationToken,
    leave: CancellationToken,
}

pub(super) struct Jobs {
    shared: Arc<Shared>,
    /// The one whose rules the machine has.
    pub(super) registry: Arc<Registry>,
    lane: LaneName,
    fence: Fence,
    memos: mpsc::Sender<Message>,
    tasks: JoinSet<(Ticket, Report, Permits)>,
    signals: HashMap<CallId, Signals>,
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
        registry: Arc<Registry>,
        lane: LaneName,
        fence: Fence,
        memos: mpsc::Sender<Message>,
        model_reports: mpsc::Sender<(u64, ModelReport)>,
    ) -> Self {
        let (awaiting, tasks, signals, permits, context, model_job, run_span, batch_span) =
            Default::default();
        Self {
            shared,
            registry,
            lane,
            fence,
            programs: HashMap::new(),
            memos,
            awaiting,
            tasks,
            signals,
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

    /// Ends every job, and every process that they have started. The detached attempts go on, for the lane's next owner.
    pub(super) async fn abandon(&mut self, is_detached: impl Fn(CallId) -> bool) {
        self.model_job = None;
        // Signal the jobs first, so that a tool can pass the cancellation on, for example to an MCP server.
        for (&call, Signals { abort, leave }) in &self.signals {
            if is_detached(call) { leave.cancel() } else { abort.cancel() }
        }
        self.programs.retain(|&call, _| !is_detached(call));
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
            Effect::Abort(call) => {
                self.signals.get(&call).into_iter().for_each(|signals| signals.abort.cancel())
            }
            Effect::Leave(call) => {
                self.signals.get(&call).into_iter().for_each(|signals| signals.leave.cancel())
            }
            Effect::DiscardSupervisor(name) => {
                self.shared.supervisors.iter().for_each(|all| all.discard(&name))
            }
            Effect::KeepBackgroundJob { call, supervisor } => {
                if let Some(supervisors) = &self.shared.supervisors {
                    supervisors
                        .keep_background_job(&supervisor, self.permits.remove(&call).unwrap_or_default());
                }
            }
            Effect::Release(call) => drop(self.permits.remove(&call)),
            Effect::ForgetContext => self.context = BatchContext::default(),
            Effect::StartModelJob { number, run, agent, model, job } => {
                let (registry, lane, model_reports) =
                    (self.registry.clone(), self.lane.clone(), self.model_reports.clone());
                let running =
                    ModelRunner { registry, lane, run, agent, model, number, model_reports }.run(job);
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
        let (ticket, signals) = (target.ticket, Signals::default());
        let (abort, leave) = (signals.abort.clone(), signals.leave.clone());
        self.signals.insert(ticket.call, signals);
        let run_span = self.run_span(target.run);
        let (_, batch_span) =
            self.batch_span.get_or_insert_with(|| (target.run, info_span!(parent: run_span, "batch")));
        let span = match job {
            Job::Execute => {
                info_span!(parent: &*batch_span, "call", call = %ticket.call, tool = target.tool, attempt = target.attempt)
            }
            _ => batch_span.clone(),
        };
        let spawns = || self.registry.rules.tools.get(&target.tool).is_some_and(|tool| tool.spec.spawns);
        if self.fence.lease().is_some() && matches!(job, Job::Execute | Job::Probe) && spawns() {
            self.programs.insert(ticket.call, target.attempt);
        }
        let work = JobContext {
            fence: Some(self.fence.clone()),
            shared: self.shared.clone(),
            call: CallInfo { lane: self.lane.clone(), attended_in: None, target },
            memos: self.memos.clone(),
            context: self.context.clone(),
            registry: self.registry.clone(),
            abort,
            leave,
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
        self.signals.remove(&ticket.call);
        if matches!(
            report,
            Report::Executed(
                AttemptEnd::Returned(_) | AttemptEnd::Left | AttemptEnd::Withdrawn | AttemptEnd::NotFound
            ) | Report::Swept { sure: true }
                | Report::Probed(_)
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
