//! Finding a call's processes in `/proc`, and killing them.
//!
//! A call may run again once a sweep reports that none of its processes is left. So a file that cannot be read leaves
//! the sweep unsure, unless the error says that its process is gone.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, getpid, kill_process, pidfd_open, pidfd_send_signal};

use super::Mark;
use crate::record::CallId;

/// The pauses between passes double, and add up to about 4 s. A process may be stuck in the kernel or belong
/// to another user, and we may be short of descriptors.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const PAUSES: u32 = 12;
/// Limits a sweep, because tokio keeps a blocking task waiting for ever if it has no thread to spare.
const TIMEOUT: Duration = Duration::from_secs(60);

/// A pass holds one of these, so that many sweeps at once cannot use up our descriptors.
static PASSES: [Mutex<()>; 4] = [const { Mutex::new(()) }; 4];

/// Kills every process of this attempt of the call, or of an earlier one. Gives whether it is sure that none is left.
pub(crate) async fn sweep(call: CallId, attempt: u32) -> bool {
    let sweeping = tokio::task::spawn_blocking(move || sweep_until_clear(&Mark::of(call, attempt)));
    let swept = async { tokio::time::timeout(TIMEOUT, sweeping).await?? }.await;
    swept
        .inspect_err(|error| tracing::warn!(%call, %error, "some process of this call may still be running"))
        .is_ok()
}

fn sweep_until_clear(mark: &Mark) -> io::Result<()> {
    let mut pauses = (0..PAUSES).map(|doublings| FIRST_PAUSE * (1 << doublings));
    // One pass can miss a process that forks and exits while the list is read.
    while let Err(error) = pass(mark).and_then(|()| pass(mark)) {
        std::thread::sleep(pauses.next().ok_or(error)?);
    }
    Ok(())
}

/// Kills what it finds. It succeeds only if it could look at every process, and found none.
fn pass(mark: &Mark) -> io::Result<()> {
    let turn = &PASSES[(mark.limit >> super::ATTEMPT_BITS) as usize % PASSES.len()];
    let _turn = turn.lock().unwrap_or_else(PoisonError::into_inner);
    let mut outcome = Ok(());
    for (pid, folder) in other_processes()? {
        match kill_if_marked(pid, &folder, mark) {
            Ok(false) => {}
            Ok(true) => outcome = Err(io::Error::other("it does not end when killed")),
            Err(error) => outcome = Err(io::Error::other(format!("{}: {error}", folder.display()))),
        }
    }
    outcome
}

fn other_processes() -> io::Result<Vec<(Pid, PathBuf)>> {
    let pid_of = |name: &Path| Pid::from_raw(name.file_name()?.to_str()?.parse().ok()?);
    if pid_of(&fs::read_link("/proc/self")?) != Some(getpid()) {
        return Err(io::Error::other("/proc belongs to another PID namespace"));
    }
    let mut processes = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let folder = entry?.path();
        if let Some(pid) = pid_of(&folder).filter(|&pid| pid != getpid()) {
            processes.push((pid, folder));
        }
    }
    Ok(processes)
}

fn kill_if_marked(pid: Pid, folder: &Path, mark: &Mark) -> io::Result<bool> {
    let read = |file: &str| fs::read(folder.join(file));
    if !is_marked(read, mark)? {
        return Ok(false);
    }
    // Check the mark again after opening a pidfd, which rules out a reused pid.
    let pinned = pidfd_open(pid, PidfdFlags::empty());
    if is_marked(read, mark)? {
        // A failure shows in the next pass.
        let _ =
            pinned.map_or_else(|_| kill_process(pid, Signal::KILL), |fd| pidfd_send_signal(fd, Signal::KILL));
    }
    Ok(true)
}

/// Whether a process lives and has the mark. `read` gives a file of its folder in `/proc`.
fn is_marked(read: impl Fn(&str) -> io::Result<Vec<u8>>, mark: &Mark) -> io::Result<bool> {
    let by_variable = || match read("environ") {
        Ok(environment) => Ok(environment.split(|&byte| byte == 0).any(|entry| mark.covers_variable(entry))),
        // Another user's environment is never readable, so for such a process only the limit counts.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(false),
        Err(error) => Err(error),
    };
    let look = || -> io::Result<bool> {
        let by_limit = lock_limit(&read("limits")?).is_some_and(|limit| mark.covers_limit(limit));
        Ok((by_limit || by_variable()?) && !has_exited(&String::from_utf8_lossy(&read("status")?)))
    };
    look().or_else(|error| match Errno::from_io_error(&error) {
        Some(Errno::NOENT | Errno::SRCH) => Ok(false),
        _ => Err(error),
    })
}

fn lock_limit(limits: &[u8]) -> Option<u64> {
    let limits = String::from_utf8_lossy(limits);
    limits
        .lines()
        .find_map(|line| line.strip_prefix("Max file locks")?.split_whitespace().next())?
        .parse()
        .ok()
}

/// Whether the process is a zombie. A zombie still shows its mark until it is reaped, which may never happen.
fn has_exited(status: &str) -> bool {
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    field("State:").is_some_and(|state| state.starts_with(['Z', 'X']))
        && field("Threads:").is_none_or(|threads| threads == "1" || threads == "0")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Timestamp;

    /// What is made of a live process, if one of its files cannot be read.
    fn look(marked_by: &str, unreadable: &str, errno: Errno) -> Option<bool> {
        let mark = Mark::of(CallId::mint(Timestamp::now()), 1);
        let read = |file: &str| {
            Ok(Vec::from(match file {
                _ if file == unreadable => return Err(errno.into()),
                "status" => "State:\tS (sleeping)\nThreads:\t1".into(),
                _ if file != marked_by => String::new(),
                "limits" => format!("Max file locks  {}  unlimited", mark.limit),
                _ => format!("{}=1", mark.variable),
            }))
        };
        is_marked(read, &mark).ok()
    }

    #[test]
    fn only_an_error_that_means_gone_proves_that_a_process_is_gone() {
        for file in ["limits", "environ", "status"] {
            for errno in [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::IO] {
                assert_eq!(look("environ", file, errno), None, "{file} {errno}");
            }
            for errno in [Errno::NOENT, Errno::SRCH] {
                assert_eq!(look("environ", file, errno), Some(false), "{file} {errno}");
            }
        }
        assert_eq!(look("limits", "limits", Errno::ACCESS), None);
    }

    #[test]
    fn the_limit_decides_about_another_users_process() {
        assert_eq!(look("limits", "environ", Errno::ACCESS), Some(true));
        assert_eq!(look("nothing", "environ", Errno::ACCESS), Some(false));
    }
}
