//! Carries out what the machine decides: an actor for each busy lane, its jobs, and the public handles.

mod actor;
mod attempt;
mod builder;
mod command;
mod delivery;
mod feed;
mod forgetting;
mod functions;
mod hooks;
mod job_context;
mod jobs;
mod keys;
mod lane;
mod mailbox;
mod model_runner;
mod parking;
mod probing;
mod read_result;
mod registry;
mod relane;
mod routing;
mod shared;
mod subagent;
mod takeover;
mod telemetry;
#[cfg(test)]
mod tests;

pub use self::builder::Builder;
pub use self::feed::{Subscription, Update};
#[cfg(feature = "cli")]
pub(crate) use self::functions::FunctionRun;
pub use self::hooks::{Approver, BeforeTool, RunInfo};
pub use self::lane::Lane;
pub(crate) use self::relane::Backlog;
pub use self::relane::Relane;
pub(crate) use self::routing::NodeMode;
pub use self::telemetry::Lifecycle;
pub(crate) use self::telemetry::{SpanSink, announce_metrics};
