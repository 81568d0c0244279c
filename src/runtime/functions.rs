//! What is asked of a lane for a client's function. Each request brings the lane to this node.

use std::sync::Arc;

use serde_json::Value;

use super::Lane;
use super::command::Command;
use super::probing::probe_again;
use crate::Batch;
use crate::error::Result;
use crate::inspect::{self, RunReport};
use crate::machine::Submission;
use crate::policy::KnownTool;
use crate::record::{CallId, RunId, Timestamp};

pub(crate) struct FunctionRun {
    pub(crate) run: RunId,
    /// False if the key had a run already.
    pub(crate) is_new: bool,
    first_seq: u64,
}

impl Lane {
    pub(crate) async fn submit_function(
        &self,
        batch: Batch,
        key: String,
        declaration: Arc<Value>,
    ) -> Result<FunctionRun> {
        let submission = batch.with_key(key).into_submission(Timestamp::now())?;
        let (proposed, submission) =
            (submission.run, Submission { function: Some(declaration), ..submission });
        let receipt =
            self.shared().ask_and_bring_here(self.lane_name(), Command::Submit(Box::new(submission))).await?;
        let run = receipt.run().unwrap_or(proposed);
        let first_seq = match receipt.first_seq {
            Some(seq) => seq,
            None => self.first_seq(run).await?,
        };
        Ok(FunctionRun { run, is_new: run == proposed, first_seq })
    }

    pub(crate) async fn resume_here(&self) -> Result<()> {
        self.shared().ask_and_bring_here(self.lane_name(), Command::Resume).await.map(drop)
    }

    /// Carries the lane on, until the run has ended or waits. Gives the lane's last event.
    pub(crate) async fn follow_here(&self, run: RunId) -> Result<u64> {
        Ok(self.shared().ask_and_bring_here(self.lane_name(), Command::Follow(run)).await?.last_seq)
    }

    pub(crate) async fn follow_function(&self, run: &FunctionRun) -> Result<(RunReport, u64)> {
        let last_seq = self.follow_here(run.run).await?;
        let report =
            inspect::read_run(&self.shared().journal, self.lane_name(), run.run, run.first_seq..=last_seq);
        Ok((report.await?, last_seq))
    }

    /// Has a program that attends this lane probe an unknown call again.
    pub(crate) async fn probe_function(
        &self,
        call: CallId,
        function: &Arc<KnownTool>,
    ) -> Result<Option<String>> {
        probe_again(self.shared(), self.lane_name(), call, Some((function, self.lane_name()))).await
    }
}
