//! Read-only views of what is stored. Nothing here can start a tool.

mod call;
mod lane;
mod report;

pub use self::call::{CallReport, CallState};
pub use self::lane::{LaneStatus, LaneSummary, Need, Pending};
pub(crate) use self::lane::{pending_in, summarize};
pub use self::report::{RunReport, RunStatus};
pub(crate) use self::report::{find_run, read_run};
