//! When a schedule makes a run. A *tick* is one of its times.
//!
//! A tick's run has an idempotency key that follows from the stored progress alone. So whoever repeats the step, after
//! a crash or on another node, gets that same run.

use std::fmt::Display;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::record::{RunId, Timestamp};

pub(crate) trait Ticks: Display {
    fn next_after(&self, time: Timestamp) -> Option<Timestamp>;

    /// None if the ticks follow the calendar.
    fn period(&self) -> Option<Duration>;
}

/// What a tick does while the last run is unfinished.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Overlap {
    #[default]
    Skip,
    Queue,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    timing: String,
    /// The ticks up to this time have been dealt with.
    done_until: Timestamp,
    /// With its lane.
    pub(crate) last_run: Option<(String, RunId)>,
    /// Why the last tick made no run.
    pub(crate) skipped: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Store(Progress),
    /// None if there is no further tick.
    Wait(Option<Timestamp>),
    /// For this tick, and all that have been missed since.
    Submit(Timestamp),
}

impl Progress {
    pub(crate) fn next_tick(&self, ticks: &impl Ticks) -> Option<Timestamp> {
        ticks.next_after(self.done_until)
    }

    pub(crate) fn step(
        stored: Option<&Self>,
        ticks: &impl Ticks,
        overlap: Overlap,
        is_busy: bool,
        now: Timestamp,
    ) -> Step {
        let timing = ticks.to_string();
        let Some(stored) = stored else {
            return Step::Store(Self { timing, done_until: now, ..Self::default() });
        };
        match stored.next_tick(ticks) {
            // New times were not missed before they were set.
            _ if stored.timing != timing => {
                let done_until =
                    if ticks.period().is_some() { stored.done_until } else { now.max(stored.done_until) };
                Step::Store(Self { timing, done_until, ..stored.clone() })
            }
            Some(tick) if tick <= now && is_busy && overlap == Overlap::Skip => {
                Step::Store(stored.after(ticks, Err("the last run had not ended".into()), now))
            }
            Some(tick) if tick <= now => Step::Submit(tick),
            later => Step::Wait(later),
        }
    }

    /// Once the next tick has been dealt with. A run from before a crash stands only for the ticks before it.
    pub(crate) fn after(
        &self,
        ticks: &impl Ticks,
        run: Result<(String, RunId), String>,
        now: Timestamp,
    ) -> Self {
        let at =
            run.as_ref().map_or(now, |(_, run)| run.minted_at()).max(self.next_tick(ticks).unwrap_or(now));
        let past_tick =
            ticks.period().map_or(0, |period| at.since(self.done_until).as_millis() % period.as_millis());
        Self {
            timing: self.timing.clone(),
            done_until: at.minus(Duration::from_millis(past_tick as u64)),
            skipped: run.as_ref().err().cloned(),
            last_run: run.ok().or(self.last_run.clone()),
        }
    }
}
