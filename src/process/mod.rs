//! Marking a call's processes, and ending the ones that outlive their attempt.
//!
//! A pid proves nothing after a restart, and is not even known when the intent is stored. So every process
//! inherits two marks that follow from the call's id and attempt alone.

#[cfg(feature = "mcp")]
mod restarter;
mod secrets;
mod session;
mod sweep;
#[cfg(feature = "mcp")]
mod watchdog;

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::process::Stdio;

use tokio::process::Command;

#[cfg(feature = "mcp")]
pub(crate) use self::restarter::{Pipes, Restarter, RunningProgram};
#[cfg(feature = "mcp")]
pub(crate) use self::secrets::is_secret;
pub(crate) use self::sweep::sweep;
use crate::record::CallId;

const MARK_PREFIX: &str = "RELANE_MARK_";

/// How many low bits of a mark's `limit` hold the attempt number.
const ATTEMPT_BITS: u32 = 16;

#[derive(Debug, Clone)]
struct Mark {
    /// The name of an environment variable. It contains the call's id, so a nested relane's mark replaces no other.
    variable: String,
    /// A value for `RLIMIT_LOCKS`, which Linux inherits, shows, and has not enforced since 2.4. It finds the
    /// processes that clear or overwrite their environment.
    limit: u64,
    /// The attempt number: the variable's value, and the low bits of `limit`. It lets the sweep of a lane's former
    /// owner spare the new owner's later attempt.
    attempt: u64,
}

impl Mark {
    fn of(call: CallId, attempt: u32) -> Self {
        let random = u128::from_be_bytes(call.to_bytes()) as u64;
        let attempt = u64::from(attempt.min((1 << ATTEMPT_BITS) - 1));
        // Far from any limit that someone might set, and from "unlimited".
        let limit = (1 << 62) | ((random % (1 << (62 - ATTEMPT_BITS))) << ATTEMPT_BITS) | attempt;
        Self { variable: format!("{MARK_PREFIX}{call}"), limit, attempt }
    }

    /// Whether `limit` is that of this attempt or an earlier one.
    fn covers_limit(&self, limit: u64) -> bool {
        (self.limit - self.attempt..=self.limit).contains(&limit)
    }

    /// Whether a `NAME=value` entry is the variable of this attempt or an earlier one.
    fn covers_variable(&self, entry: &[u8]) -> bool {
        let value = entry.strip_prefix(self.variable.as_bytes()).and_then(|rest| rest.strip_prefix(b"="));
        value.is_some_and(|value| {
            !String::from_utf8_lossy(value).parse().is_ok_and(|attempt: u64| attempt > self.attempt)
        })
    }
}

/// A command whose processes carry the marks of this attempt, and none of our secrets.
pub(crate) fn command(program: &OsStr, call: CallId, attempt: u32) -> Command {
    let mut command = Command::new(program);
    secrets::withhold(&mut command);
    mark(&mut command, call, attempt);
    command
}

/// Gives the command's processes the marks of this attempt, a session of their own, and no input.
pub(crate) fn mark(command: &mut Command, call: CallId, attempt: u32) {
    let mark = Mark::of(call, attempt);
    command.env(&mark.variable, mark.attempt.to_string()).stdin(Stdio::null()).kill_on_drop(true);
    session::detach_and_mark(command, mark.limit);
}

/// Has what is still written to `pipe` read and thrown away, even after this process has ended. A program that was
/// started with `&` would otherwise die of SIGPIPE at its next line.
pub(crate) fn discard_rest(pipe: OwnedFd) {
    let mut reader = Command::new("cat");
    reader.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into()));
    reader.current_dir("/").process_group(0).stdin(pipe).stdout(Stdio::null()).stderr(Stdio::null());
    if let Err(error) = reader.spawn() {
        tracing::warn!(%error, "nothing reads the output of a program that was left running");
    }
}
