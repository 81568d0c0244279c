//! The machine alone, for what a real runtime cannot be made to report, or not at a chosen moment.

mod approvals;
mod copies;
mod deferred;
mod detached;
mod driver;
mod functions;
mod invalid_transitions;
mod joining;
mod keys;
mod limits;
mod nesting;
mod probing;
mod recovery;
mod redaction;
mod retries;
mod runs;
mod turns;

use std::time::Duration;

use serde_json::json;

use self::driver::{Driver, assert_refused, call, rules, tool, unchanged};
use super::*;
use crate::policy::{Approval, OnUnknown};
use crate::record::{Capability, Decision, Ending, Ground, Kept, Outcome, Output, Reason, Replay, Verdict};
use crate::{Batch, Call, Prompt, Rejection};

const MOMENT: Duration = Duration::from_millis(1);
const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
