//! Where the schedules stand.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Items, Operation, Reader, Result, ToolUse};
use crate::machine::ticks::Ticks;
use crate::{Error, Rejection, RunId, RunStatus, Timestamp};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListSchedules;

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct ListedSchedule {
    pub(crate) name: String,
    pub(crate) lane: String,
    /// Its `cron` and `timezone`, or its `every`.
    pub(crate) timing: String,
    /// Its next tick. One in the past has been missed, and makes a run once a daemon is there.
    pub(crate) next: Option<Timestamp>,
    pub(crate) last_run: Option<RunId>,
    /// Where that stands, unless it has been pruned.
    pub(crate) last_status: Option<RunStatus>,
    /// How many calls of that run have not succeeded, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub(crate) trouble: Option<String>,
    /// Why the last tick made no run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) skipped: Option<String>,
}

impl Operation for ListSchedules {
    type Access = Reader;
    type Item = ();
    type Output = Vec<ListedSchedule>;

    const TOOL_USE: ToolUse = ToolUse::Consults;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, _: Items<'_, Self>) -> Result<Vec<ListedSchedule>> {
        let (config, mut listed) = (reader.config(), Vec::new());
        for (name, schedule) in config.iter().flat_map(|config| config.schedules()) {
            let Some((lane, progress)) = reader.schedule(name, schedule).await? else { continue };
            let last_run =
                progress.as_ref().and_then(|progress| progress.last_run.as_ref()).map(|(_, run)| *run);
            let report = match async { Some(lane.report(last_run?).await) }.await {
                Some(Err(Error::Rejected(Rejection::NoSuchRun(_) | Rejection::Pruned { .. }))) => None,
                report => report.transpose()?,
            };
            listed.push(ListedSchedule {
                name: name.clone(),
                lane: lane.name().into(),
                timing: schedule.timing.to_string(),
                next: match &progress {
                    Some(progress) => progress.next_tick(&schedule.timing),
                    None => schedule.timing.next_after(Timestamp::now()),
                },
                last_run,
                last_status: report.as_ref().map(|report| report.status),
                trouble: report.and_then(|report| report.failed_calls()),
                skipped: progress.and_then(|progress| progress.skipped),
            });
        }
        Ok(listed)
    }
}
