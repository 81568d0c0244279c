//! Read-only views of what is stored. Nothing here can start a tool.

mod call;
mod call_fold;
mod calls;
mod entry;
mod entry_fold;
mod entry_reader;
mod lane;
mod lane_at;
mod listing;
mod recorder;
mod report;
mod runs;
mod transcript;
mod tree;
mod urgency;

pub use self::call::{CallReport, CallState};
pub(crate) use self::calls::{read_call, read_ended_calls};
pub(crate) use self::entry::{Entry, EntryKind, Place, outline};
pub(crate) use self::entry_reader::EntryReader;
pub use self::lane::{LaneStatus, LaneSummary, Need, Pending, RunningJob};
pub(crate) use self::lane::{pending_in, summarize, unresolved_among, unresolved_in};
pub(crate) use self::lane_at::{LaneAt, ModelRequest, lane_at, request_at};
pub(crate) use self::listing::Listing;
pub(crate) use self::recorder::Recorder;
pub use self::report::{RunReport, RunStatus};
pub(crate) use self::report::{find_run, read_run};
pub(crate) use self::runs::RunReader;
pub(crate) use self::transcript::{TranscriptItem, TranscriptReader};
pub(crate) use self::tree::CallTree;
pub(crate) use self::urgency::Urgency;
