//! What the executor needs of supervisors: the processes under which programs outlive it.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio::sync::OwnedSemaphorePermit;

use super::{Invocation, ToolError};
use crate::record::{CallId, Output};

/// A program to run for a call.
pub(crate) struct Launch {
    pub(crate) command: Command,
    pub(crate) input: Option<String>,
    pub(crate) stderr: Stderr,
    /// The path, without extension, of the files for output that is too long for a result.
    pub(crate) overflow: Option<PathBuf>,
    /// The exit statuses that leave the program's effect in doubt.
    pub(crate) lost_on_exit: Vec<i32>,
    /// Describes the sandbox that the command sets up.
    pub(crate) sandbox: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stderr {
    /// In one pipe with standard output, so that their order is kept.
    Merged,
    Separate,
}

/// What became of an attempt that another process began.
pub(crate) enum Attached {
    /// It was followed to its end, or its supervisor is gone.
    Ended(Result<Output, ToolError>),
    /// Its program has not started, and may now.
    Unstarted,
    /// Its program never started, and no longer can.
    Withdrawn,
    NotFound,
}

/// The supervisors of one machine. Each has a name, which its attempt's intent stores.
///
/// A name can be *claimed* once: by the supervisor that starts the program, or by a process that withdraws the attempt.
/// Dropping a future that follows a supervisor leaves it running.
#[async_trait::async_trait]
pub(crate) trait Supervisors: Send + Sync + 'static {
    /// Makes a name that is not yet claimed. It comes before the intent, so that an attempt which never started can be
    /// told from one on another machine.
    fn reserve(&self, call: CallId) -> io::Result<Box<str>>;

    /// Runs the program under a supervisor, unless the name is claimed, and follows whichever has the name to its end.
    async fn start(&self, name: &str, call: &Invocation, launch: Launch) -> Result<Output, ToolError>;

    /// Without `may_start`, an attempt that has not started is withdrawn.
    async fn attach(&self, name: &str, call: &Invocation, may_start: bool) -> Attached;

    fn discard(&self, name: &str);

    /// Holds `permits` until the background job under this supervisor ends.
    fn keep_background_job(&self, name: &str, permits: Vec<OwnedSemaphorePermit>);

    /// How many background jobs are known to be running.
    fn jobs(&self) -> usize {
        0
    }
}
