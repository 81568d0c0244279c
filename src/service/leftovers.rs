//! Seeing to the supervisors that no call follows: background jobs, late results, and files that a crash has left.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::journal::store_tag;
use crate::machine::{Sender, SupervisorUse};
use crate::tool::Supervisors;
use crate::tool::supervisor::{Leftover, LocalSupervisors};
use crate::{CallId, Error, Ground, JobEnding, Lane, Reason, Rejection, Relane, Result, inspect};

/// For what another node has decided about this machine's supervisors. Their own ends are noticed at once.
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// An unclaimed file that is younger may be about to get its intent.
const RESERVED_FOR: Duration = Duration::from_secs(60);
/// The file of a call that this store lacks may belong to another store with the same folder.
const FOREIGN_KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub(crate) struct Leftovers {
    relane: Relane,
    supervisors: Arc<LocalSupervisors>,
    /// Each task waits for the end of one supervisor, and gives its name.
    watchers: JoinSet<Box<str>>,
    watched: HashSet<Box<str>>,
}

impl Leftovers {
    pub(crate) fn new(relane: Relane, supervisors: Arc<LocalSupervisors>) -> Self {
        Self { relane, supervisors, watchers: JoinSet::new(), watched: HashSet::new() }
    }

    /// Goes on in the background until the executor stops. Call it before any work starts.
    pub(crate) async fn start(mut self) {
        if self.relane.journal().cluster().is_none() {
            // So that even a short command sees the jobs that have ended. Nobody else can have reserved a file.
            self.look(Duration::ZERO).await;
        }
        let relane = self.relane.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = relane.stopped() => {}
                () = self.keep_looking() => {}
            }
        });
    }

    async fn keep_looking(&mut self) {
        loop {
            self.look(RESERVED_FOR).await;
            tokio::select! {
                () = sleep(LOOK_EVERY) => {}
                () = self.supervisors.new_job.notified() => {}
                Some(Ok(name)) = self.watchers.join_next() => drop(self.watched.remove(&name)),
            }
        }
    }

    /// Whatever fails is tried again at the next look.
    async fn look(&mut self, reserved_for: Duration) {
        for leftover in self.supervisors.leftovers().unwrap_or_default() {
            if let Err(error) = self.see_to(&leftover, reserved_for).await {
                tracing::debug!(call = %leftover.call, %error, "could not see to a supervisor");
            }
        }
    }

    async fn see_to(&mut self, leftover: &Leftover, reserved_for: Duration) -> Result<()> {
        let Leftover { name, call, claim, is_alive, age } = leftover;
        let Some((lane, used_for)) = self.use_of(leftover).await? else {
            if !is_alive && *age > FOREIGN_KEPT_FOR {
                self.supervisors.discard(name);
            }
            return Ok(());
        };
        // A job may have started while the lane was read. Taken for ended, it would be followed to its end here.
        let now = self.supervisors.leftover(name.clone(), *call).map_err(failed)?;
        if (now.is_alive, &now.claim) != (*is_alive, claim) {
            self.watch(name);
            return Ok(());
        }
        let is_background = claim.as_ref().is_some_and(|claim| claim.background);
        match (used_for, claim) {
            (SupervisorUse::Attempt, _) => {}
            (SupervisorUse::BackgroundJob, _) if *is_alive => self.watch(name),
            (SupervisorUse::BackgroundJob, _) => _ = self.end_job(&lane, leftover).await?,
            _ if *is_alive && (is_background || self.was_cancelled(&lane, *call).await?) => {
                self.supervisors.stop(name).await.map_err(failed)?;
                self.watch(name);
            }
            _ if *is_alive => self.watch(name),
            _ if is_background => self.supervisors.archive_job(leftover).map_err(failed)?,
            (SupervisorUse::LateResult, Some(claim)) => {
                if let Some(result) = self.supervisors.result_of(leftover).await.map_err(failed)? {
                    match lane.deliver(*call, claim.attempt, Sender::Supervisor, result).await {
                        // A person, or a later attempt, came first.
                        Err(Error::Rejected(Rejection::Conflict(_))) => {}
                        delivered => delivered?,
                    }
                }
                self.supervisors.discard(name);
            }
            (_, None) if *age < reserved_for => {}
            _ => self.supervisors.discard(name),
        }
        Ok(())
    }

    /// None if this store has no such call, or only a copy of it.
    async fn use_of(
        &self,
        Leftover { name, call, claim, .. }: &Leftover,
    ) -> Result<Option<(Lane, SupervisorUse)>> {
        if let Some(tag) = claim.as_ref().and_then(|claim| claim.store.as_ref())
            && self.relane.journal().callback_secret().await?.is_none_or(|secret| store_tag(&secret) != *tag)
        {
            return Ok(None);
        }
        let mut found = None;
        for lane in self.relane.journal().lanes_with(*call).await? {
            if claim.as_ref().is_none_or(|claim| claim.lane == lane.as_str()) {
                let lane = self.relane.lane_named(lane);
                let used_for = lane.state().await?.use_of_supervisor(*call, name);
                found = Some((lane, used_for));
                if used_for == SupervisorUse::Attempt {
                    break;
                }
            }
        }
        Ok(found)
    }

    /// Whether a node that could not reach the supervisor has cancelled its call.
    async fn was_cancelled(&self, lane: &Lane, call: CallId) -> Result<bool> {
        let report = inspect::read_call(self.relane.journal(), lane.lane_name(), call).await?;
        Ok(report.is_some_and(|call| {
            matches!(call.reason, Some(Reason::Cancel | Reason::Bound | Reason::Loop))
                || call.ground == Some(Ground::RunCutShort)
        }))
    }

    fn watch(&mut self, name: &str) {
        if !self.watched.insert(name.into()) {
            return;
        }
        let (relane, supervisors, name) =
            (self.relane.clone(), self.supervisors.clone(), Box::<str>::from(name));
        self.watchers.spawn(async move {
            let ended = tokio::select! {
                ended = supervisors.await_end(&name) => ended,
                never = relane.count_a_process(), if !supervisors.has_permits(&name) => match never {},
            };
            if ended.is_err() {
                sleep(LOOK_EVERY).await;
            }
            name
        });
    }

    async fn end_job(&self, lane: &Lane, leftover: &Leftover) -> Result<JobEnding> {
        let ending = self.supervisors.ending_of_job(leftover).await.map_err(failed)?;
        lane.background_job_ended(leftover.call, ending.clone()).await?;
        // If this fails, the next look does it.
        let _ = self.supervisors.archive_job(leftover);
        Ok(ending)
    }

    /// Kills a background job of this lane, and gives how it ended. One on another machine is given up, and a daemon
    /// there then stops it.
    pub(crate) async fn kill_job(&self, lane: &Lane, call: CallId) -> Result<JobEnding> {
        if let Some(job) = lane.state().await?.background_jobs.get(&call) {
            let killing = async {
                self.supervisors.stop(&job.supervisor).await?;
                self.supervisors.await_end(&job.supervisor).await?;
                self.supervisors.leftover(job.supervisor.clone(), call)
            };
            match killing.await {
                // It may have been archived meanwhile, and then its end is stored already.
                Ok(leftover) => drop(self.end_job(lane, &leftover).await),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    lane.background_job_ended(call, JobEnding::Abandoned).await?
                }
                Err(error) => return Err(failed(error)),
            }
        }
        let ending = self.relane.journal().job_ending(lane.lane_name(), call).await?;
        Ok(ending.ok_or_else(|| {
            Rejection::Conflict(format!("call {call} has no background job that can be killed"))
        })?)
    }
}

fn failed(error: io::Error) -> Error {
    Rejection::Busy(format!("a supervisor's file cannot be used: {error}")).into()
}
