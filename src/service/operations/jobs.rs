//! Background jobs. A lane's summary lists them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Items, Operation, Result, Writer};
use crate::{CallId, JobEnding, Rejection};

/// Kills a background job, and waits for its end.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KillJob {
    pub(crate) job: CallId,
}

/// The job is over, perhaps since before the request.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct EndedJob {
    lane: String,
    job: CallId,
    pub(crate) ending: JobEnding,
}

impl Operation for KillJob {
    type Access = Writer;
    type Item = ();
    type Output = EndedJob;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, writer: Writer, _: Items<'_, Self>) -> Result<EndedJob> {
        let Self { job } = self;
        // Of a lane and its copies, at most one has the job running.
        let mut lanes = writer.lanes_with(job).await?;
        let mut chosen = 0;
        for (index, lane) in lanes.iter().enumerate() {
            if lane.summary().await?.jobs.iter().any(|running| running.id == job) {
                chosen = index;
            }
        }
        let lane = lanes.drain(..).nth(chosen).ok_or(Rejection::NoSuchCall(job))?;
        Ok(EndedJob { lane: lane.name().into(), job, ending: writer.kill_job(&lane, job).await? })
    }
}
