//! A process that outlives ours just long enough to kill what carries a mark.
//!
//! `PR_SET_PDEATHSIG` would reach only the child itself, and fires when the spawning *thread* ends.

use std::io;
use std::process::Stdio;

use tokio::process::{Child, Command};

use super::{Mark, session};

/// The `read` returns when we die, however that happens. A zombie keeps its limits, so the loop ends when a
/// pass finds nothing new, and not when it finds nothing.
const SCRIPT: &str = r#"
PATH=$PATH:/usr/bin:/bin
read -r _
last=none
while found=$(grep -ls "^Max file locks  *$1 " /proc/[0-9]*/limits; grep -ls "$2=" /proc/[0-9]*/environ)
    [ "$found" != "$last" ]
do
    for file in $found; do file=${file#/proc/}; kill -KILL "${file%/*}"; done
    last=$found
done
"#;

/// Starts a watchdog, which kills the processes with `mark` when the handle is dropped or our process ends.
pub(super) fn start(mark: &Mark) -> io::Result<Child> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", SCRIPT, "relane-watchdog", &mark.limit.to_string(), &mark.variable]);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).current_dir("/");
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    // The watchdog gets a mark of its own, or the sweep of an outer relane would kill it before it has acted.
    session::detach_and_mark(&mut command, mark.limit + 1);
    command.spawn()
}
