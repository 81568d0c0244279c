//! Tools: the trait, the handle that a running tool holds, and the tools that come with relane.

#[cfg(feature = "tools")]
pub(crate) mod builtin;
#[cfg(feature = "tools")]
pub(crate) mod command;
mod error;
mod function;
mod invocation;
#[cfg(feature = "lua")]
pub(crate) mod lua;
#[cfg(feature = "mcp")]
pub(crate) mod mcp;
mod memos;
mod nested;
#[cfg(feature = "tools")]
pub(crate) mod program;

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

pub use self::error::ToolError;
pub use self::function::{FnTool, tool};
pub use self::invocation::{CallInfo, Invocation};
pub(crate) use self::invocation::{Context, Link};
pub(crate) use self::memos::Message;
use crate::machine::Finding;
use crate::policy::ToolSpec;
use crate::record::Output;

/// Tools that are not known until something is asked, such as a server's.
#[async_trait::async_trait]
pub trait Toolset: Send + Sync + 'static {
    /// What all of its tools' names start with. An agent may name such a tool even while it is missing.
    fn prefix(&self) -> String;

    /// Asked once, when the executor opens, side by side with the other sets. A failure costs only these tools.
    async fn tools(&self) -> Vec<Arc<dyn Tool>>;

    /// Asked at a shutdown, once no call is running.
    async fn close(&self) {}
}

/// Something that a call can run. [`tool`] makes one from a closure.
#[async_trait::async_trait]
pub trait Tool: Send + Sync + 'static {
    /// What it says about itself. This is read once, when it is registered.
    fn spec(&self) -> ToolSpec;

    /// Makes one attempt. The intent is on stable storage by now, and the arguments fit the schema.
    ///
    /// The future may be dropped at any `await`, after a cancel or a timeout, and must not block its thread.
    async fn call(&self, call: Invocation) -> Result<Output, ToolError>;

    /// Finds out whether an interrupted attempt took effect, if the spec [has a probe](ToolSpec::has_probe).
    /// It may be asked more than once, and must change nothing.
    async fn probe(&self, _call: Invocation) -> Finding {
        Finding::CannotTell
    }

    /// A timeout that these arguments ask for, in place of the [spec's](ToolSpec::timeout).
    fn timeout_for(&self, _args: &Value) -> Option<Duration> {
        None
    }
}
