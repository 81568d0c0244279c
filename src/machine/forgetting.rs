//! Which lanes may be erased.

use super::Machine;
use super::state::LaneState;
use crate::error::Rejection;
use crate::record::{LaneName, Timestamp};

impl LaneState {
    /// Refuses a lane that someone still depends on, or whose loss could lead to a second effect.
    pub(crate) fn check_may_forget(&self, lane: &LaneName, now: Timestamp) -> Result<(), Rejection> {
        let why = if !self.runs.is_empty() {
            "has unfinished work. Cancel that first"
        } else if self.doubts.len() > 0 {
            "has an unknown outcome. Resolve that first"
        } else if !self.background_jobs.is_empty() {
            "has a background job. Kill that first"
        } else if self.held {
            "is held. Release it first"
        } else if self.joinable.oldest_undelivered(now).is_some() {
            "has a result that an MCP client may still ask for"
        } else {
            return Ok(());
        };
        Err(Rejection::Conflict(format!("lane {lane} {why}")))
    }
}

impl Machine {
    /// `seq` is the lane's last event when it was chosen.
    pub(crate) fn check_may_forget(&self, lane: &LaneName, seq: u64) -> Result<(), Rejection> {
        self.state.check_may_forget(lane, self.now)?;
        let is_unchanged =
            self.state.seq == seq && self.changes.events.is_empty() && self.changes.keys.is_empty();
        is_unchanged.then_some(()).ok_or_else(|| Rejection::Busy(format!("lane {lane} has just been used")))
    }
}
