//! What a child does between fork and exec. The standard library offers no safe way to run code there.
#![allow(unsafe_code)]

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, setsid};
use tokio::process::Command;

/// Gives the child a session of its own, so that it cannot reach our terminal, and its process group can be
/// signalled as one. Also sets the mark that it and its descendants carry from their first instruction.
pub(super) fn detach_and_mark(command: &mut Command, mark: u64) {
    let limit = Rlimit { current: Some(mark), maximum: getrlimit(Resource::Locks).maximum };
    let prepare = move || {
        setsid()?;
        // This fails only under a finite hard limit. The environment variable is then the only mark.
        let _ = setrlimit(Resource::Locks, limit);
        Ok(())
    };
    // SAFETY: the closure makes two system calls. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };
}
