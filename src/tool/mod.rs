//! Tools: the trait, the handle that a running tool holds, and the tools that come with relane.

#[cfg(feature = "tools")]
pub(crate) mod builtin;
mod callback;
#[cfg(feature = "tools")]
pub(crate) mod command;
#[cfg(feature = "cli")]
pub(crate) mod credentials;
mod error;
mod function;
pub(crate) mod functions;
#[cfg(feature = "cli")]
pub(crate) mod http;
mod invocation;
#[cfg(feature = "lua")]
pub(crate) mod lua;
#[cfg(feature = "mcp")]
pub(crate) mod mcp;
mod memos;
mod nested;
#[cfg(feature = "tools")]
pub(crate) mod program;
mod starting;
mod supervision;
#[cfg(feature = "cli")]
pub(crate) mod supervisor;
mod with_probe;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

pub(crate) use self::callback::CallbackToken;
pub use self::error::ToolError;
pub use self::function::{FnTool, tool};
pub use self::invocation::{CallInfo, Invocation};
pub(crate) use self::invocation::{Context, Link, Subscribers};
pub(crate) use self::memos::Message;
pub(crate) use self::supervision::{Attached, Launch, Stderr, Supervisors};
pub(crate) use self::with_probe::WithProbe;
use crate::machine::Finding;
use crate::policy::ToolSpec;
use crate::record::Output;

/// Tools that are not known until something is asked, such as a server's.
#[async_trait::async_trait]
pub trait Toolset: Send + Sync + 'static {
    /// What all of its tools' names start with. An agent may name such a tool even while it is missing.
    fn prefix(&self) -> String;

    /// Asked once, when the executor opens, side by side with the other sets. A failure costs only these tools.
    async fn tools(&self, opening: &Opening) -> Vec<Arc<dyn Tool>>;

    /// Asked at a shutdown, once no call is running.
    async fn close(&self) {}
}

/// What a [`Toolset`] is told of the executor that is opening.
#[derive(Debug, Clone, Default)]
pub struct Opening {
    pub(crate) hidden_env: Arc<[String]>,
    /// Where a set notes its prefix, and the reason, if its server is down.
    pub(crate) away: Arc<crate::sync::Lock<BTreeMap<String, String>>>,
}

impl Opening {
    /// The environment variables that no tool's process may inherit, such as those with the models' keys.
    pub fn hidden_env(&self) -> &[String] {
        &self.hidden_env
    }
}

/// Something that a call can run. [`tool`] makes one from a closure.
///
/// ```
/// use relane::{Finding, Invocation, Output, Relane, Tool, ToolError, ToolSpec};
///
/// /// Leaves a file that is named after the call, which its probe can then look for.
/// struct Stamp(std::path::PathBuf);
///
/// #[relane::async_trait]
/// impl Tool for Stamp {
///     fn spec(&self) -> ToolSpec {
///         let mut spec = ToolSpec::new("stamp", "Leave a stamp");
///         spec.has_probe = true;
///         spec
///     }
///
///     async fn call(&self, call: Invocation) -> Result<Output, ToolError> {
///         tokio::fs::write(self.0.join(call.idempotency_key()), "").await?;
///         Ok(Output::text("stamped"))
///     }
///
///     async fn probe(&self, call: Invocation) -> Finding {
///         match tokio::fs::try_exists(self.0.join(call.idempotency_key())).await {
///             Ok(true) => Finding::Happened(Output::text("stamped")),
///             // Someone may have removed it, so its absence proves nothing.
///             _ => Finding::CannotTell,
///         }
///     }
/// }
///
/// let builder = Relane::builder().tool(Stamp("stamps".into()));
/// ```
#[async_trait::async_trait]
pub trait Tool: Send + Sync + 'static {
    /// What it says about itself. This is read once, when it is registered.
    fn spec(&self) -> ToolSpec;

    /// Makes one attempt. The intent is on stable storage by now, and the arguments fit the schema.
    ///
    /// The future may be dropped at any `await`, after a cancel or a timeout, and must not block its thread.
    async fn call(&self, call: Invocation) -> Result<Output, ToolError>;

    /// Goes on with an attempt that was [detached](Invocation::detach) under `handle` before a restart, and gives its
    /// result. It must start nothing. If the attempt is gone, return [`ToolError::lost_connection`].
    async fn attach(&self, _call: Invocation, _handle: &str) -> Result<Output, ToolError> {
        Err(ToolError::lost_connection("its tool cannot find it again"))
    }

    /// Finds out whether an interrupted attempt took effect, if the spec [has a probe](ToolSpec::has_probe).
    /// It may be asked more than once, and must change nothing.
    async fn probe(&self, _call: Invocation) -> Finding {
        Finding::CannotTell
    }

    /// For relane's own tools that come from a server: whether that is up, or why not.
    #[doc(hidden)]
    async fn reach(&self) -> Result<(), String> {
        Ok(())
    }

    /// The same from what is known already, without asking the server.
    #[doc(hidden)]
    fn why_away(&self) -> Option<String> {
        None
    }

    /// A timeout that these arguments ask for, in place of the [spec's](ToolSpec::timeout).
    fn timeout_for(&self, _args: &Value) -> Option<Duration> {
        None
    }
}

/// Whether `byte` can start a UTF-8 character, that is, is no continuation byte. Needs no valid text around it.
#[cfg(feature = "tools")]
fn starts_a_character(byte: u8) -> bool {
    byte & 0xc0 != 0x80
}
