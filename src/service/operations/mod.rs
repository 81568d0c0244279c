//! Every operation, in a file for its family.
//!
//! The doc comments of the types that derive `JsonSchema` are the text of the OpenAPI document.

pub(crate) mod complete;
pub(crate) mod copy;
pub(crate) mod decide;
pub(crate) mod end_run;
pub(crate) mod events;
pub(crate) mod forget;
pub(crate) mod gateway;
pub(crate) mod history;
pub(crate) mod jobs;
pub(crate) mod lanes;
mod mcp_shapes;
pub(crate) mod memo;
pub(crate) mod pending;
pub(crate) mod queue;
pub(crate) mod reload;
pub(crate) mod resume;
pub(crate) mod runs;
pub(crate) mod schedules;
pub(crate) mod search;
pub(crate) mod submit;
pub(crate) mod timeline;
pub(crate) mod tools;
pub(crate) mod upkeep;
pub(crate) mod usage;

use serde::{Deserialize, Serialize};

use super::access::{Callback, LaneView, Monitor, Operator, Reader, ServedTools, ToolProcess, Writer};
use super::error::Result;
use super::operation::{Items, Operation, ToolUse};
use crate::RunId;

/// A page ends early once what it holds weighs this much.
const PAGE_BYTES: usize = 8 << 20;
/// How many lanes' names are read from the store at a time.
const LANES_PER_READ: usize = 500;

/// A run, and where to find it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct LaneRun {
    pub(crate) lane: String,
    pub(crate) run: RunId,
}

impl LaneRun {
    fn new(lane: &LaneView, run: RunId) -> Self {
        Self { lane: lane.name().into(), run }
    }
}
