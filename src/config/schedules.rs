//! A `[schedules.NAME]` table.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use croner::Cron;
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::file::Span;
use crate::machine::ticks::{Overlap, Ticks};
use crate::record::{LaneName, check_name};
use crate::{Batch, Prompt, Rejection, Timestamp, agent, home, limits, text_file};

const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
/// It must fit into an idempotency key, beside a time.
const NAME_BYTES: usize = 128;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as [schedules.nightly]")]
pub(super) struct ScheduleTable {
    cron: Option<String>,
    timezone: Option<String>,
    every: Option<Span>,
    prompt: Option<String>,
    batch: Option<PathBuf>,
    agent: Option<String>,
    #[serde(default)]
    yes: bool,
    lane: Option<String>,
    #[serde(default)]
    overlap: Overlap,
}

pub(crate) struct Schedule {
    pub(crate) timing: Timing,
    pub(crate) work: Work,
    pub(crate) lane: LaneName,
    pub(crate) overlap: Overlap,
    pub(super) agent: Option<String>,
    pub(super) batch_file: Option<PathBuf>,
}

pub(crate) enum Work {
    Prompt(Box<Prompt>),
    Batch(Batch),
}

pub(crate) enum Timing {
    Cron(Box<Cron>, TimeZone),
    Every(Duration),
}

impl ScheduleTable {
    pub(super) fn check(self, name: &str, folder: &Path) -> Result<Schedule, String> {
        let said = |rejection: Rejection| rejection.to_string();
        check_name("its name", name).map_err(said)?;
        let lane = LaneName::new(self.lane.as_deref().unwrap_or(name)).map_err(said)?;
        if name.len() > NAME_BYTES || lane.parent().is_some() {
            return Err(format!(
                "its name may have {NAME_BYTES} bytes, and its lane must not be a subagent's"
            ));
        }
        let timing = match (self.cron, self.every, self.timezone) {
            (Some(cron), None, zone) => Timing::cron(&cron, zone.as_deref())?,
            (None, Some(Span(period)), None) if period >= SHORTEST_PERIOD => Timing::Every(period),
            (None, Some(_), None) => return Err(r#""every" must be at least 100ms"#.into()),
            (None, Some(_), Some(_)) => return Err(r#"only "cron" has a timezone"#.into()),
            _ => return Err(r#"it needs one of "cron" and "every""#.into()),
        };
        let batch_file = self.batch.map(|file| folder.join(home::expand(file)));
        let (work, agent) = match (self.prompt, &batch_file, self.agent) {
            (Some(text), None, agent) => {
                let agent = agent.unwrap_or(agent::DEFAULT.into());
                let prompt = Prompt::new(text).with_agent(&agent);
                prompt.check().map_err(said)?;
                (Work::Prompt(Box::new(if self.yes { prompt.preapproved() } else { prompt })), Some(agent))
            }
            (None, Some(file), None) => {
                let text = text_file::read_text(file, limits::REQUEST_BYTES >> 20).map_err(said)?;
                let batch = Batch::from_json(&text).map_err(|why| format!("{}: {why}", file.display()))?;
                (Work::Batch(if self.yes { batch.preapproved() } else { batch }), None)
            }
            (None, Some(_), Some(_)) => return Err("only a prompt has an agent".into()),
            _ => return Err(r#"it needs one of "prompt" and "batch""#.into()),
        };
        Ok(Schedule { timing, work, lane, overlap: self.overlap, agent, batch_file })
    }
}

impl Timing {
    fn cron(pattern: &str, zone: Option<&str>) -> Result<Self, String> {
        let cron: Cron =
            pattern.parse().map_err(|error| format!(r#""cron" must be like "0 3 * * *": {error}"#))?;
        let zone = zone.map_or(Ok(TimeZone::UTC), TimeZone::get).map_err(|_| {
            format!(
                r#"this machine knows no timezone {:?}. It must be like "Europe/Berlin""#,
                zone.unwrap_or_default()
            )
        })?;
        let timing = Self::Cron(Box::new(cron), zone);
        timing
            .next_after(Timestamp::default())
            .map(|_| timing)
            .ok_or(r#""cron" names a day that never comes"#.into())
    }
}

impl Ticks for Timing {
    fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let (cron, zone) = match self {
            Self::Every(period) => return Some(time.plus(*period)),
            Self::Cron(cron, zone) => (cron, zone),
        };
        let second = jiff::Timestamp::from_second((time.as_millis() / 1000).try_into().ok()?).ok()?;
        let next = cron.find_next_occurrence(&ZonedDateTime::new(second, zone.clone()), false).ok()?;
        Some(Timestamp::from_millis(next.timestamp().as_millisecond().try_into().ok()?))
    }

    fn period(&self) -> Option<Duration> {
        if let Self::Every(period) = self { Some(*period) } else { None }
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cron(cron, zone) => write!(f, "{cron} ({})", zone.iana_name().unwrap_or("UTC")),
            Self::Every(period) => write!(f, "every {}", humantime::format_duration(*period)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks(pattern: &str, after: &str) -> Vec<String> {
        let timing = Timing::cron(pattern, Some("Europe/Berlin")).unwrap();
        let after = Timestamp::from(humantime::parse_rfc3339(after).unwrap());
        let ticks =
            std::iter::successors(Some(after), |tick| timing.next_after(tick.plus(Duration::from_millis(7))));
        ticks.skip(1).take(3).map(|tick| tick.to_string()[5..16].to_owned()).collect()
    }

    #[test]
    fn a_time_that_spring_skips_ticks_once_just_after_the_change() {
        assert_eq!(
            ticks("30 2 * * *", "2027-03-27T00:00:00Z"),
            ["03-27T01:30", "03-28T01:00", "03-29T00:30"]
        );
    }

    #[test]
    fn a_time_that_autumn_repeats_ticks_once() {
        assert_eq!(
            ticks("30 2 * * *", "2027-10-30T00:00:00Z"),
            ["10-30T00:30", "10-31T00:30", "11-01T01:30"]
        );
        // Also if its run was made late, in the repeated hour.
        assert_eq!(ticks("30 2 * * *", "2027-10-31T01:10:00Z")[0], "11-01T01:30");
    }

    #[test]
    fn an_hourly_schedule_ticks_in_every_hour_of_both_changes() {
        assert_eq!(ticks("0 * * * *", "2027-10-30T23:30:00Z"), ["10-31T00:00", "10-31T01:00", "10-31T02:00"]);
        assert_eq!(ticks("0 * * * *", "2027-03-27T23:30:00Z"), ["03-28T00:00", "03-28T01:00", "03-28T02:00"]);
    }
}
