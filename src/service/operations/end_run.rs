//! Ending runs: at once, or after the present turn.

use serde::{Deserialize, Serialize};

use super::{Items, LaneRun, Operation, Result, Writer};
use crate::{RunId, RunReport};

/// Asks a run to end once its present turn is over. The output is the run, unless it had ended already.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stop {
    pub(crate) lane: String,
    /// By default the lane's oldest unfinished run.
    pub(crate) run: Option<RunId>,
}

impl Operation for Stop {
    type Access = Writer;
    type Item = ();
    type Output = Option<RunId>;

    /// Without the run's id, a second request could stop the next run too.
    fn is_repeatable(&self) -> bool {
        self.run.is_some()
    }

    async fn run(self, writer: Writer, _: Items<'_, Self>) -> Result<Option<RunId>> {
        let lane = writer.existing_lane(&self.lane).await?;
        let lane = writer.control(&lane);
        Ok(match self.run {
            Some(run) => lane.stop_run(run).await?.then_some(run),
            None => lane.stop().await?,
        })
    }
}

/// Cancels runs. The output is those that were still unfinished, oldest first.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Cancel {
    pub(crate) lane: String,
    pub(crate) runs: Runs,
}

/// Which of a lane's unfinished runs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Runs {
    Oldest,
    One(RunId),
    All,
    /// Those that were submitted up to this event.
    Through(u64),
}

impl Operation for Cancel {
    type Access = Writer;
    type Item = ();
    type Output = Vec<RunId>;

    fn is_repeatable(&self) -> bool {
        matches!(self.runs, Runs::One(_) | Runs::Through(_))
    }

    async fn run(self, writer: Writer, _: Items<'_, Self>) -> Result<Vec<RunId>> {
        let lane = writer.existing_lane(&self.lane).await?;
        let lane = writer.control(&lane);
        Ok(match self.runs {
            Runs::Oldest => Vec::from_iter(lane.cancel().await?),
            Runs::One(run) => Vec::from_iter(lane.cancel_run(run).await?.then_some(run)),
            Runs::All => lane.cancel_all().await?,
            Runs::Through(seq) => lane.cancel_through(seq).await?,
        })
    }
}

/// Cancels a run, and reports it once it has ended.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CancelAndWait(pub(crate) LaneRun);

impl Operation for CancelAndWait {
    type Access = Writer;
    type Item = ();
    type Output = RunReport;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, writer: Writer, _: Items<'_, Self>) -> Result<RunReport> {
        let LaneRun { lane, run } = self.0;
        let lane = writer.lane(&lane)?;
        writer.control(&lane).cancel_run(run).await?;
        Ok(lane.wait(run).await?)
    }
}
