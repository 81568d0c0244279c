//! A lane's running jobs. Dropping this drops them all.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use super::attempt;
use super::shared::Shared;
use crate::machine::{Effect, Job, Report, Target, Ticket};
use crate::process;
use crate::record::{CallId, LaneName};
use crate::tool::{CallInfo, Context, Invocation, Link, MemoMessage, Tool};

type Permits = Vec<OwnedSemaphorePermit>;
/// Resolved by the first call of a batch that is about to run. A failure holds for the whole batch.
type BatchContext = Arc<OnceCell<Result<Option<Context>, String>>>;

pub(super) struct Jobs {
    shared: Arc<Shared>,
    lane: LaneName,
    memos: mpsc::Sender<MemoMessage>,
    tasks: JoinSet<(Ticket, Report, Permits)>,
    aborts: HashMap<CallId, CancellationToken>,
    permits: HashMap<CallId, Permits>,
    context: BatchContext,
}

impl Jobs {
    pub(super) fn new(shared: Arc<Shared>, lane: LaneName, memos: mpsc::Sender<MemoMessage>) -> Self {
        let (tasks, aborts, permits, context) = Default::default();
        Self { shared, lane, memos, tasks, aborts, permits, context }
    }

    pub(super) fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Start(job, target) => self.start(job, target),
            Effect::Abort(call) => self.aborts.get(&call).into_iter().for_each(CancellationToken::cancel),
            Effect::Release(call) => drop(self.permits.remove(&call)),
            Effect::ForgetContext => self.context = BatchContext::default(),
        }
    }

    fn start(&mut self, job: Job, target: Target) {
        let (ticket, abort) = (target.ticket, CancellationToken::new());
        self.aborts.insert(ticket.call, abort.clone());
        let work = Work {
            shared: self.shared.clone(),
            call: CallInfo { lane: self.lane.clone(), target },
            memos: self.memos.clone(),
            context: self.context.clone(),
            abort,
        };
        self.tasks.spawn(async move {
            let mut permits = Permits::new();
            let report = work.run(job, &mut permits).await;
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
            // Panics of tools and hooks are caught where they are called, so this one is ours.
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(_runtime_shutting_down)) => return None,
        };
        self.aborts.remove(&ticket.call);
        if matches!(report, Report::Admitted(Ok(()))) {
            self.permits.insert(ticket.call, permits);
        }
        Some((ticket, report))
    }
}

/// What one job has to work with.
pub(super) struct Work {
    pub(super) shared: Arc<Shared>,
    pub(super) call: CallInfo,
    pub(super) abort: CancellationToken,
    memos: mpsc::Sender<MemoMessage>,
    context: BatchContext,
}

impl Work {
    async fn run(&self, job: Job, permits: &mut Permits) -> Report {
        let hooks = &self.shared.hooks;
        match job {
            Job::Execute => Report::Executed(attempt::execute(self).await),
            Job::Sweep => Report::Swept { sure: process::sweep(self.call.id()).await },
            Job::Prepare => self.unless_aborted(hooks.prepare(self.call.clone()), Report::Prepared).await,
            Job::Consult => self.unless_aborted(hooks.consult(&self.call), Report::Consulted).await,
            Job::Admit { process, suspect } => {
                self.unless_aborted(self.admit(process, suspect, permits), Report::Admitted).await
            }
            Job::Delay(delay) => self.unless_aborted(tokio::time::sleep(delay), |()| Report::Delayed).await,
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
        // Always in this order, so that no two calls wait for each other.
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
        let link = Link { memos: self.memos.clone(), publish, stop: CancellationToken::new() };
        Invocation::new(self.call.clone(), context, link)
    }
}
