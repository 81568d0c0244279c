//! A crash-recoverable executor for AI agents' tool calls.
//!
//! A process can die between a tool's effect and the record of it. relane stores its intent first. After a
//! crash it replays what is safe to replay, asks the tool what happened where the tool can tell, and
//! otherwise reports the outcome as [unknown](Outcome::Unknown). It never guesses.
//!
//! ```
//! use relane::{Batch, Call, Invocation, Outcome, Output, Relane, tool};
//! use serde_json::{Value, json};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> relane::Result<()> {
//! # let folder = tempfile::tempdir().unwrap();
//! let charge = tool("charge", "Charge a card", |args: Value, call: Invocation| async move {
//!     Ok(Output::text(format!("charged {} under {}", args["cents"], call.idempotency_key())))
//! });
//! let relane = Relane::builder().tool(charge).open(folder.path()).await?;
//! relane.resume().await?;
//!
//! let batch = Batch::parallel([Call::new("charge", json!({"cents": 500}))]);
//! let report = relane.lane("main")?.run(batch.with_key("order-17").preapproved()).await?;
//! assert_eq!(report.results[0].outcome, Some(Outcome::Ok));
//! # Ok(()) }
//! ```
//!
//! Start at [`Relane::builder`], [`tool`] and [`Lane`].
//!
//! | feature | adds |
//! | --- | --- |
//! | none | the executor, on sled or any [`storage::Store`] |
//! | `tools` | the module `tools`: `bash`, the file tools, and tools that are other programs |
//! | `providers` | in [`model`], models behind the OpenAI and Anthropic protocols |
//! | `lua` | in `tools`, the `lua` tool |
//! | `mcp` | in `tools`, the tools of MCP servers |
//! | `postgres` | in [`storage`], a store that several processes share |
//! | `cli` (default) | the `relane` binary, and all of the above |
//!
//! To embed it, set `default-features = false` and name the features that you use.

#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, unused_imports, reason = "the daemon uses more than is public")
)]

pub mod agent;
mod batch;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod clock;
#[cfg(feature = "cli")]
mod config;
mod debug;
mod error;
#[cfg(all(any(test, fuzzing), feature = "cli"))]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(feature = "cli")]
mod gateway;
#[cfg(feature = "tools")]
mod home;
#[cfg(feature = "cli")]
mod host;
mod inspect;
mod journal;
#[cfg(test)]
mod layers;
mod limits;
mod machine;
mod memory;
pub mod model;
mod policy;
mod process;
mod record;
mod runtime;
#[cfg(feature = "cli")]
mod server;
#[cfg(feature = "cli")]
mod service;
mod shortage;
#[cfg(feature = "cli")]
mod slots;
#[cfg(feature = "cli")]
mod socket;
mod strict_json;
mod sync;
#[cfg(feature = "cli")]
mod text_file;
mod tool;

/// For implementing [`Tool`], [`Model`](model::Model) and the other traits that have async methods.
pub use async_trait::async_trait;
pub use relane_storage as storage;

pub use self::agent::{Agent, Prompt};
pub use self::batch::{Batch, Call};
pub use self::error::{Error, Rejection, Result};
pub use self::inspect::{
    CallReport, CallState, LaneStatus, LaneSummary, Need, Pending, RunReport, RunStatus, RunningJob,
};
pub use self::journal::{DecisionRecord, Pruned, Retention};
pub use self::machine::Finding;
pub use self::policy::{Access, Approval, OnRepeat, OnUnknown, Retry, ToolSpec};
#[doc(hidden)]
pub use self::record::EffectKey;
pub use self::record::{
    Bound, Bounds, CallId, Capability, Charge, Content, Decision, Discard, Ending, Event, EventKind,
    FailureCause, FailureKind, Ground, JobEnding, KeyFreed, Mode, Outcome, Output, Permission, PlannedCall,
    Reason, Replay, Ruling, RunFailure, RunId, SettledBy, Source, StoredCall, StoredPart, Task, Timestamp,
    Usage, Verdict, Wait,
};
pub use self::runtime::{
    Approver, BeforeTool, Builder, Lane, Lifecycle, Relane, RunInfo, Subscription, Update,
};
pub use self::tool::{CallInfo, FnTool, Invocation, Opening, Tool, ToolError, Toolset, tool};

/// The tools that come with relane.
pub mod tools {
    #[cfg(feature = "tools")]
    pub use crate::tool::builtin::Workspace;
    #[cfg(feature = "tools")]
    pub use crate::tool::command::CommandTool;
    #[cfg(feature = "lua")]
    pub use crate::tool::lua::lua;
    #[cfg(feature = "mcp")]
    pub use crate::tool::mcp::McpServer;
}
