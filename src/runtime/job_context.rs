//! Carrying out one job of a call.

use std::sync::Arc;

use relane_storage::Fence;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinError;
use tokio_util::sync::CancellationToken;

use super::keys::KeyQuest;
use super::registry::Registry;
use super::shared::Shared;
use super::{attempt, subagent};
use crate::error::Result;
use crate::journal::store_tag;
use crate::machine::state::Handle;
use crate::machine::{Job, Report};
use crate::policy::ToolSpec;
use crate::record::{Ruling, Timestamp};
use crate::tool::{CallInfo, Context, Invocation, Link, Message, Tool};
use crate::{clock, process, shortage};

pub(super) type Permits = Vec<OwnedSemaphorePermit>;
/// Resolved by the first call of a batch that is about to run. A failure holds for the whole batch.
pub(super) type BatchContext = Arc<OnceCell<Result<Option<Context>, String>>>;

/// What one job has to work with.
pub(super) struct JobContext {
    pub(super) shared: Arc<Shared>,
    pub(super) registry: Arc<Registry>,
    pub(super) call: CallInfo,
    pub(super) abort: CancellationToken,
    /// Set if the job is to stop following its detached attempt.
    pub(super) leave: CancellationToken,
    /// None for a job that no lane's actor has started.
    pub(super) fence: Option<Fence>,
    pub(super) memos: mpsc::Sender<Message>,
    pub(super) context: BatchContext,
}

impl JobContext {
    pub(super) fn outside_of_a_lane(
        shared: Arc<Shared>,
        registry: Arc<Registry>,
        call: CallInfo,
        memos: mpsc::Sender<Message>,
    ) -> Self {
        let (abort, leave, context) = Default::default();
        Self { shared, registry, call, abort, leave, fence: None, memos, context }
    }

    pub(super) async fn run(&self, job: Job, permits: &mut Permits) -> Report {
        // The lease may have lapsed since the intent was stored. If so, do nothing until the actor drops this job.
        if self.fence.as_ref().and_then(Fence::lease).is_some_and(|lease| !lease.is_held()) {
            return std::future::pending().await;
        }
        let hooks = &self.shared.hooks;
        match job {
            Job::Execute => Report::Executed(attempt::execute(self).await),
            Job::Sweep => Report::Swept { sure: process::sweep(self.call.id(), self.call.attempt()).await },
            Job::CheckFamilyForRepeat => {
                let checking = Box::pin(subagent::check_family_for_repeat(&self.shared, &self.call));
                self.unless_aborted(checking, Report::FamilyChecked).await
            }
            Job::CancelSubagent => {
                Report::SubagentCancelled(Box::pin(subagent::cancel_subagent(&self.shared, &self.call)).await)
            }
            Job::Prepare => self.unless_aborted(hooks.prepare(self.call.clone()), Report::Prepared).await,
            Job::MatchRules => self.unless_aborted(Box::pin(self.match_rules()), Report::RulesMatched).await,
            Job::Consult => self.unless_aborted(hooks.consult(&self.call), Report::Consulted).await,
            Job::Admit { process, suspect } => {
                self.unless_aborted(self.admit(process, suspect, permits), Report::Admitted).await
            }
            Job::LookUpKey | Job::ClaimKey | Job::AwaitKey => Box::pin(self.see_to_key(job)).await,
            Job::Reach => {
                let reaching = async { self.tool().ok_or("it is not listed")?.0.reach().await };
                self.unless_aborted(Box::pin(reaching), Report::Reached).await
            }
            Job::Reserve => self.unless_aborted(self.reserve(), Report::Reserved).await,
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
        if process
            && self.shared.supervisors.as_ref().is_some_and(|it| it.jobs() >= self.shared.max_processes)
        {
            tracing::warn!(call = %self.call.id(), "background jobs take up all of max_processes, so this call waits");
        }
        for (wanted, pool) in [(suspect, &self.shared.quarantine), (process, &self.shared.processes)] {
            if wanted {
                permits.extend(Semaphore::acquire_owned(pool.clone()).await);
            }
        }
        Ok(())
    }

    async fn match_rules(&self) -> Vec<Ruling> {
        let (rules, call) = (self.registry.rules.clone(), self.call.clone());
        let matching = tokio::task::spawn_blocking(move || {
            rules.call_rules.as_ref().map(|all| all.matching(rules.names_of(call.tool()), call.args()))
        });
        match matching.await.map_err(JoinError::try_into_panic) {
            Ok(matching) => matching.unwrap_or_default(),
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(_runtime_shutting_down)) => std::future::pending().await,
        }
    }

    async fn see_to_key(&self, job: Job) -> Report {
        let Some((key, fence)) = self.call.target.key.as_deref().zip(self.fence.as_ref()) else {
            return Report::Aborted;
        };
        let quest = KeyQuest { shared: &self.shared, call: &self.call, key, fence };
        // A claim that lands although its job was aborted is found to be stale by the next call that wants the key.
        self.unless_aborted(quest.run(job), Report::Key).await
    }

    async fn reserve(&self) -> Result<Box<str>, String> {
        let supervisors = self.shared.supervisors.as_ref().ok_or("this executor has no supervisors")?;
        let reserved = shortage::wait_out(|| async { supervisors.reserve(self.call.id()) }).await;
        reserved.map_err(|error| format!("the file for its supervisor cannot be made: {error}"))
    }

    /// The machine starts only tools that it has. It may attach to an attempt whose tool is gone.
    pub(super) fn tool(&self) -> Option<(&dyn Tool, &ToolSpec)> {
        if let Some((function, _)) = self.call.target.function.as_deref() {
            return Some((&self.shared.functions, &function.spec));
        }
        let name = self.call.tool();
        Some((&**self.registry.tools.get(name)?, &self.registry.rules.tools.get(name)?.spec))
    }

    pub(super) fn is_function(&self) -> bool {
        self.tool().is_some_and(|(_, spec)| spec.is_function)
    }

    pub(super) async fn invocation(&self) -> Result<Invocation> {
        let (shared, lane, call) = (&self.shared, &self.call.lane, self.call.id());
        let callback = match self.call.target.is_deferred {
            true => Some(Box::new(Box::pin(shared.callback_token(lane, call, self.call.attempt())).await?)),
            false => None,
        };
        let args = self.call.args();
        let store_tag = match self.call.target.handle {
            Some(Handle::Supervisor(_)) => Some(store_tag(self.shared.secret().await?)),
            _ => None,
        };
        let link = Link {
            store_tag,
            memos: self.memos.clone(),
            subscribers: shared.clone(),
            secrets: self.registry.secrets.clone(),
            timeout: self.tool().and_then(|(tool, spec)| spec.timeout_of_call(args, tool.timeout_for(args))),
            callback,
            supervisors: self.shared.supervisors.clone(),
        };
        let context = self.context.get().and_then(|resolved| resolved.clone().ok().flatten());
        Ok(Invocation::new(self.call.clone(), context, link))
    }
}
