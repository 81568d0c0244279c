use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::process::{Pid, PidfdFlags, Signal, getpid, kill_process, pidfd_open, pidfd_send_signal};

use super::Mark;
use crate::record::CallId;

/// A process may be stuck in the kernel, or belong to another user.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(2);

/// Kills every process of this attempt of the call, or of an earlier one. Gives whether it is sure that none is left.
pub(crate) async fn sweep(call: CallId, attempt: u32) -> bool {
    match tokio::task::spawn_blocking(move || sweep_until_clear(&Mark::of(call, attempt))).await {
        Ok(Ok(())) => true,
        Ok(Err(error)) => {
            tracing::warn!(%call, %error, "some process of this call may still be running");
            false
        }
        Err(_) => false,
    }
}

fn sweep_until_clear(mark: &Mark) -> io::Result<()> {
    let (started, mut clear_passes) = (Instant::now(), 0);
    // One pass can miss a process that forks and exits while the list is read.
    while clear_passes < 2 {
        if kill_marked(mark)? == 0 {
            clear_passes += 1;
        } else if started.elapsed() < PATIENCE {
            clear_passes = 0;
            std::thread::sleep(PAUSE);
        } else {
            return Err(io::Error::other("it does not end when killed"));
        }
    }
    Ok(())
}

fn kill_marked(mark: &Mark) -> io::Result<usize> {
    let (mut found, mut saw_ourselves) = (0, false);
    for entry in fs::read_dir("/proc")? {
        let entry = entry?;
        let Some(pid) = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?)) else {
            continue;
        };
        let folder = entry.path();
        if pid == getpid() {
            saw_ourselves = true;
        } else if is_marked(&folder, mark) {
            found += 1;
            // Looking again once the process is pinned rules out a reused pid.
            let pinned = pidfd_open(pid, PidfdFlags::empty());
            if is_marked(&folder, mark) {
                // A failure shows in the next pass.
                let _ = pinned.map_or_else(
                    |_| kill_process(pid, Signal::KILL),
                    |fd| pidfd_send_signal(fd, Signal::KILL),
                );
            }
        }
    }
    if saw_ourselves { Ok(found) } else { Err(io::Error::other("/proc does not list this process")) }
}

fn is_marked(process: &Path, mark: &Mark) -> bool {
    let read = |file| fs::read(process.join(file)).unwrap_or_default();
    let by_limit = || {
        let limits = String::from_utf8_lossy(&read("limits")).into_owned();
        let soft =
            limits.lines().find_map(|line| line.strip_prefix("Max file locks")?.split_whitespace().next());
        soft.and_then(|soft| soft.parse().ok()).is_some_and(|limit| mark.covers_limit(limit))
    };
    let by_variable = || read("environ").split(|&byte| byte == 0).any(|entry| mark.covers_variable(entry));
    (by_limit() || by_variable()) && !has_exited(&String::from_utf8_lossy(&read("status")))
}

/// A zombie keeps its limits until it is reaped, which in a container may be never.
fn has_exited(status: &str) -> bool {
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    field("State:")
        .is_none_or(|state| state.starts_with(['Z', 'X']) && field("Threads:").is_none_or(|n| n == "1"))
}
