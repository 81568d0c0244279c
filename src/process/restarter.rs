//! Starting and restarting a program that serves many calls. It carries marks of its own, not those of any call.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Mark, sweep, watchdog};
use crate::record::{CallId, Timestamp};
use crate::shortage;
use crate::sync::Lock;

const AFTER_SIGTERM: Duration = Duration::from_secs(1);

/// Starts one program repeatedly, each time only once every process of the previous start is gone.
pub(crate) struct Restarter {
    /// The folder with a [`StartLock`] for each start, by which a later relane process finds what this one left running.
    folder: Option<PathBuf>,
    previous: Lock<Option<CallId>>,
}

pub(crate) struct Pipes {
    pub(crate) stdin: ChildStdin,
    pub(crate) stdout: ChildStdout,
    pub(crate) stderr: ChildStderr,
}

/// A started program. Dropping this ends the program, and the program's descendants end with it.
pub(crate) struct RunningProgram {
    stop: CancellationToken,
    ended: Shared<BoxFuture<'static, Option<ExitStatus>>>,
    _stop_when_dropped: DropGuard,
}

impl Restarter {
    pub(crate) fn new(folder: Option<PathBuf>) -> Self {
        Self { folder, previous: Lock::default() }
    }

    pub(crate) async fn start(
        &self,
        program: &str,
        prepare: impl Fn(&mut Command),
    ) -> io::Result<(RunningProgram, Pipes)> {
        shortage::wait_out(|| self.start_once(program, &prepare)).await
    }

    async fn start_once(
        &self,
        program: &str,
        prepare: impl Fn(&mut Command),
    ) -> io::Result<(RunningProgram, Pipes)> {
        self.end_leftovers().await?;
        let id = CallId::mint(Timestamp::now());
        *self.previous.lock() = Some(id);
        // The claim and the watchdog come first, so that the program never runs unrecorded or unwatched.
        let claim = self.folder.as_deref().map(|folder| StartLock::new(folder, id)).transpose()?;
        let watchdog = watchdog::start(&Mark::of(id, 1))
            .map_err(|error| shortage::explained(&error, "its watchdog, /bin/sh, does not start"))?;

        let mut command = super::command(program.as_ref(), id, 1);
        prepare(&mut command);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("it has no pipes"));
        };
        let stop = CancellationToken::new();
        let attending = tokio::spawn(keep_running(child, id, stop.clone(), watchdog, claim));
        let ended = attending.map(|joined| joined.ok().flatten()).boxed().shared();
        let resident = RunningProgram { _stop_when_dropped: stop.clone().drop_guard(), stop, ended };
        Ok((resident, Pipes { stdin, stdout, stderr }))
    }

    async fn end_leftovers(&self) -> io::Result<()> {
        let survivor = || io::Error::other("a process of its last start cannot be ended");
        let previous = *self.previous.lock();
        if let Some(id) = previous
            && !sweep(id, 1).await
        {
            return Err(survivor());
        }
        for claim in self.folder.as_deref().map(StartLock::abandoned).transpose()?.unwrap_or_default() {
            if !sweep(claim.id, 1).await {
                return Err(survivor());
            }
            claim.remove();
        }
        Ok(())
    }
}

impl RunningProgram {
    pub(crate) fn is_ending(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Waits up to `grace` for the program to exit, then ends it. Returns its status, if it exited by itself.
    pub(crate) async fn end(&self, grace: Duration) -> Option<ExitStatus> {
        let _ = timeout(grace, self.ended.clone()).await;
        self.stop.cancel();
        self.ended.clone().await
    }
}

async fn keep_running(
    mut child: Child,
    id: CallId,
    stop: CancellationToken,
    mut watchdog: Child,
    claim: Option<StartLock>,
) -> Option<ExitStatus> {
    let status = stop.run_until_cancelled(child.wait()).await.and_then(Result::ok);
    stop.cancel();
    // `id()` is `None` once the child is reaped, so this pid cannot have been reused.
    if let Some(group) = child.id().and_then(|pid| Pid::from_raw(pid.try_into().ok()?)) {
        let _ = kill_process_group(group, Signal::TERM);
        let _ = timeout(AFTER_SIGTERM, child.wait()).await;
    }
    // The sweep also closes the pipes, which a descendant may be holding open.
    if sweep(id, 1).await {
        claim.into_iter().for_each(StartLock::remove);
        let _ = watchdog.kill().await;
    }
    status
}

/// A file that is named after a start's mark, and locked while the process that made it lives. It is not synced, since
/// no process survives a crash of the machine.
struct StartLock {
    id: CallId,
    path: PathBuf,
    _locked: File,
}

impl StartLock {
    fn new(folder: &Path, id: CallId) -> io::Result<Self> {
        let (path, draft) = (folder.join(id.to_string()), folder.join(format!("{id}.new")));
        let create = || {
            fs::create_dir_all(folder)?;
            // Lock the file before it gets its final name, or another process could take it for abandoned.
            let file = File::create(&draft)?;
            file.lock()?;
            fs::rename(&draft, &path).map(|()| file)
        };
        let file = create().map_err(|error| within(folder, &error))?;
        Ok(Self { id, path, _locked: file })
    }

    fn abandoned(folder: &Path) -> io::Result<Vec<Self>> {
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| within(folder, &error))?,
        };
        let claims =
            entries.filter_map(|entry| entry.and_then(|entry| Self::if_abandoned(entry.path())).transpose());
        claims.collect::<io::Result<_>>().map_err(|error| within(folder, &error))
    }

    fn if_abandoned(path: PathBuf) -> io::Result<Option<Self>> {
        let Some(id) = path.file_name().and_then(|name| name.to_str()?.parse().ok()) else { return Ok(None) };
        let file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        // A shared lock, so that two processes that look at once both see the claim as abandoned, and both sweep.
        match file.try_lock_shared() {
            Ok(()) => Ok(Some(Self { id, path, _locked: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn remove(self) {
        let _ = fs::remove_file(self.path);
    }
}

fn within(folder: &Path, error: &io::Error) -> io::Error {
    shortage::explained(error, folder.display())
}
