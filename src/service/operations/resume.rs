//! Going on with unfinished runs, or saying what going on would do.

use serde::{Deserialize, Serialize};

use super::{Items, LaneRun, LaneView, Operation, Reader, Result, ToolUse, Writer};
use crate::journal::Lanes;
use crate::machine::Forecast;
use crate::service::error::SentError;
use crate::service::{HostMode, ServiceError, Sink};
use crate::{Error, LaneStatus, Rejection, RunId, RunReport, Update};

/// Why some lane was left out, while the others were dealt with. A warning has named the lane.
#[derive(Serialize, Deserialize)]
pub(crate) struct LaneFailure(#[serde(with = "SentError")] pub(crate) Error);

impl LaneFailure {
    async fn report<T>(lane: &LaneView, error: Error, items: &mut dyn Sink<T>) -> Result<Self> {
        items.warn(format!("Lane {} cannot go on: {error}", lane.name())).await?;
        Ok(Self(error))
    }
}

/// Resumes one lane, or else all. It does not wait for their runs.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Resume {
    pub(crate) lane: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Resumed {
    pub(crate) runs: Vec<LaneRun>,
    pub(crate) first_failure: Option<LaneFailure>,
}

impl Operation for Resume {
    type Access = Writer;
    type Item = ();
    type Output = Resumed;

    const TOOL_USE: ToolUse = ToolUse::Starts;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, writer: Writer, items: Items<'_, Self>) -> Result<Resumed> {
        if let Some(name) = &self.lane {
            let lane = writer.existing_lane(name).await?.root();
            return Ok(Resumed { runs: resume(&writer, &lane).await?, first_failure: None });
        }
        let mut resumed = Resumed::default();
        let lanes = writer.lanes(Lanes::Unfinished, "", usize::MAX).await?;
        for lane in lanes.iter().filter(|lane| !lane.is_subagents()) {
            match resume(&writer, lane).await {
                Ok(runs) => resumed.runs.extend(runs),
                Err(error) if error.concerns_one_lane() => {
                    let failure = LaneFailure::report(lane, error, items).await?;
                    resumed.first_failure.get_or_insert(failure);
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(resumed)
    }
}

async fn resume(writer: &Writer, lane: &LaneView) -> Result<Vec<LaneRun>, Error> {
    writer.runs_to_continue(lane).await?;
    let runs = writer.control(lane).resume().await?;
    Ok(runs.into_iter().map(|run| LaneRun::new(lane, run)).collect())
}

/// Says what [`Resume`] would do about each interrupted call.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ForecastResume {
    pub(crate) lane: Option<String>,
}

impl Operation for ForecastResume {
    type Access = Reader;
    type Item = Forecast;
    type Output = Option<LaneFailure>;

    const TOOL_USE: ToolUse = ToolUse::Consults;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, items: Items<'_, Self>) -> Result<Option<LaneFailure>> {
        let mut lanes = reader.lanes(Lanes::Unfinished, "", usize::MAX).await?;
        if let Some(name) = &self.lane {
            let only = reader.existing_lane(name).await?.root();
            lanes.retain(|lane| lane.root().name() == only.name());
        }
        let mut last_failure = None;
        for lane in lanes {
            if reader.host_mode() == HostMode::ForwardOnly && is_at_rest(&lane).await {
                let why =
                    format!("The daemons' settings decide about lane {}. Ask one with --url.", lane.name());
                items.warn(&why).await?;
                last_failure = Some(LaneFailure(Rejection::Conflict(why).into()));
                continue;
            }
            match forecast(&reader, &lane).await {
                Ok(forecasts) => items.send_all(forecasts).await?,
                Err(error) => last_failure = Some(LaneFailure::report(&lane, error, items).await?),
            }
        }
        Ok(last_failure)
    }
}

async fn is_at_rest(lane: &LaneView) -> bool {
    lane.summary().await.is_ok_and(|lane| !matches!(lane.status, LaneStatus::Running | LaneStatus::Waiting))
}

async fn forecast(reader: &Reader, lane: &LaneView) -> Result<Vec<Forecast>, Error> {
    reader.runs_to_continue(lane).await?;
    lane.forecast().await
}

/// Carries one run on until it has ended or waits for a person.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FinishRun {
    pub(crate) lane: String,
    pub(crate) run: RunId,
    /// Whether to send the lane's updates, from the run's first event on.
    pub(crate) with_updates: bool,
}

impl Operation for FinishRun {
    type Access = Writer;
    type Item = Update;
    type Output = RunReport;

    const TOOL_USE: ToolUse = ToolUse::Starts;

    fn is_repeatable(&self) -> bool {
        true
    }

    fn waits(&self) -> bool {
        true
    }

    async fn run(self, writer: Writer, items: Items<'_, Self>) -> Result<RunReport> {
        let lane = writer.lane(&self.lane)?;
        // The run may have been submitted to an earlier host.
        if writer.runs_to_continue(&lane).await?.contains(&self.run) {
            writer.control(&lane).resume().await?;
            if let Some(at) = lane.retry_time().await? {
                items.warn(format!("The run asks its model again at {at}.")).await?;
            }
        }
        if self.with_updates {
            return wait_with_updates(&lane, self.run, items).await;
        }
        tokio::select! {
            report = lane.wait(self.run) => Ok(report?),
            () = items.closed() => Err(ServiceError::CallerGone),
        }
    }
}

async fn wait_with_updates(lane: &LaneView, run: RunId, items: &mut dyn Sink<Update>) -> Result<RunReport> {
    let mut sent = lane.first_seq(run).await? - 1;
    let mut updates = lane.subscribe(sent).await?;
    let mut waiting = std::pin::pin!(lane.wait(run));
    let mut report = None::<RunReport>;
    loop {
        // The report comes after the last of its events, or the end of an answer would go unprinted.
        if let Some(report) = report.take_if(|report| report.last_seq <= sent) {
            return Ok(report);
        }
        tokio::select! {
            biased;
            settled = &mut waiting, if report.is_none() => report = Some(settled?),
            () = items.closed() => return Err(ServiceError::CallerGone),
            update = updates.next() => {
                let update = match update? {
                    Update::Event(event) => {
                        sent = event.seq;
                        Update::Event(event.redacted())
                    }
                    progress => progress,
                };
                items.send(update).await?;
            }
        }
    }
}
