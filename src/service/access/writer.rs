//! Changing the lanes of one account.

use std::ops::Deref;

use super::{Access, LaneView, Reader};
use crate::config::Role;
use crate::journal::LaneCopy;
use crate::service::{Leftovers, Session};
use crate::{CallId, JobEnding, Lane, Need, Outcome, Rejection, Result, RunReport, Verdict};

/// A [`Reader`] that may also submit, decide and cancel. A viewer gets none.
pub(crate) struct Writer(Reader);

impl Access for Writer {
    fn grant(session: &Session) -> Result<Self, Rejection> {
        match session.caller.role {
            Role::Owner => Reader::grant(session).map(Self),
            Role::Viewer => Err(Rejection::Forbidden("this token is a viewer's, and may only look".into())),
        }
    }
}

impl Deref for Writer {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.0
    }
}

impl Writer {
    /// The executor's handle on a lane, with the methods that change it.
    pub(crate) fn control<'a>(&self, lane: &'a LaneView) -> &'a Lane {
        lane.handle()
    }

    pub(crate) fn signature(&self, claimed: &str) -> String {
        self.0.caller.signature(claimed)
    }

    pub(crate) async fn import(&self, copies: Vec<(LaneView, LaneCopy)>) -> Result<()> {
        let copies = copies.into_iter().map(|(lane, copy)| (lane.stored_name().clone(), copy));
        self.0.journal().import(copies.collect()).await
    }

    pub(crate) async fn kill_job(&self, lane: &LaneView, job: CallId) -> Result<JobEnding> {
        let service = &self.0.service;
        let supervisors = service.context.as_ref().ok_or(Rejection::NoSuchCall(job))?.supervisors.clone();
        Leftovers::new(service.relane.clone(), supervisors).kill_job(lane.handle(), job).await
    }

    /// Cancels a run whose call waits for approval as the repeat of an unknown call, if that has been resolved and so
    /// answers the question. Gives whether it has. Its caller then asks afresh.
    pub(crate) async fn withdraw_settled_repeat(&self, lane: &LaneView, run: &RunReport) -> Result<bool> {
        let waiting = run.results.iter().find(|call| call.needs == Some(Need::Approval));
        let Some(earlier) = waiting.and_then(|call| call.repeats) else { return Ok(false) };
        for its_lane in self.lanes_with(earlier).await? {
            let Some(earlier) = its_lane.call(earlier).await? else { continue };
            let has_failed =
                earlier.decisions.iter().any(|record| record.decision.verdict == Verdict::Failed);
            // Without a key, a repeat of a success would take effect again.
            if earlier.is_unresolved() || !(earlier.claimed_key || has_failed) {
                return Ok(false);
            }
        }
        lane.handle().cancel_run(run.run).await?;
        Ok(lane.wait(run.run).await?.results.iter().all(|call| call.outcome == Some(Outcome::NotRun)))
    }

    pub(crate) async fn free_key(&self, holder: CallId, by: &str, reason: &str) -> Result<()> {
        self.0
            .service
            .relane
            .free_key_within(holder, &self.signature(by), reason, |lane| self.0.sees(lane))
            .await
    }

    pub(crate) async fn forget(&self, lane: &LaneView) -> Result<()> {
        lane.handle().forget().await?;
        self.0.service.remove_stale_output().await;
        Ok(())
    }

    /// Gives the last event that was copied.
    pub(crate) async fn fork(&self, from: &LaneView, at: u64, to: &LaneView) -> Result<u64> {
        self.0.journal().fork(from.stored_name(), at, to.stored_name()).await
    }
}
