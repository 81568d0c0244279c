//! The machine alone, for what a real runtime cannot be made to report, or not at a chosen moment.

mod copies;
mod driver;
mod invalid_transitions;
mod limits;
mod nesting;
mod recovery;
mod runs;
mod turns;

use serde_json::json;

use self::driver::{Driver, call, tool, unchanged};
use super::*;
use crate::policy::{Approval, OnUnknown};
use crate::record::{Capability, Decision, Ending, Ground, Outcome, Output, Reason, Replay, Verdict};
use crate::{Batch, Call, Prompt, Rejection};
