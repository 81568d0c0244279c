//! Running another program for a call: its input, its streamed output, and its end.

mod capture;
mod excerpt;
mod screen;

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep_until};

use self::capture::Capture;
use super::{Invocation, ToolError};
use crate::record::{Output, Reason};

const PROGRESS_EVERY: Duration = Duration::from_millis(100);
const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);
/// How long to go on reading after the program's exit, since a background child may hold the pipe for ever.
pub(crate) const DRAIN: Duration = Duration::from_millis(200);
/// From SIGTERM to SIGKILL. It must fit in the grace that a stopped tool gets.
const TERM_GRACE: Duration = Duration::from_secs(1);
/// For a program whose tool and call set no timeout.
pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60 * 60);

/// What programs have in common, besides their command.
#[derive(Debug, Clone, Default)]
pub(super) struct ProgramSettings {
    pub(super) directory: PathBuf,
    /// Where output that is too long for a result goes.
    pub(super) output_folder: Option<PathBuf>,
    /// Inherited variables that are passed on although they look like secrets.
    pub(super) pass_env: Vec<String>,
}

impl ProgramSettings {
    pub(super) fn command(&self, program: &str, call: &Invocation) -> Command {
        let mut command = call.command(program);
        command.envs(self.pass_env.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.current_dir(&self.directory).env("RELANE_IDEMPOTENCY_KEY", call.idempotency_key());
        command.env("RELANE_LANE", call.lane()).env("RELANE_ATTEMPT", call.attempt().to_string());
        command
    }

    /// The path, without extension, of the files for the call's long output.
    pub(super) fn overflow_of(&self, call: &Invocation) -> Option<PathBuf> {
        self.output_folder.as_ref().map(|folder| folder.join(call.id().to_string()))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stderr {
    /// In one pipe with standard output, so that their order is kept.
    Merged,
    Separate,
}

pub(super) struct Program {
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Program {
    pub(super) fn spawn(
        mut command: Command,
        input: Option<String>,
        stderr: Stderr,
        overflow: Option<PathBuf>,
    ) -> Result<Self, ToolError> {
        let name = command.as_std().get_program().to_owned();
        let spawn = || -> io::Result<Self> {
            let (stdout_capture, stdout_pipe) =
                Capture::open(overflow.as_ref().map(|path| path.with_extension("log")))?;
            let (stderr_capture, stderr_pipe) = match stderr {
                Stderr::Merged => (Capture::default(), stdout_pipe.try_clone()?),
                Stderr::Separate => Capture::open(overflow.map(|path| path.with_extension("stderr.log")))?,
            };
            command.stdout(stdout_pipe).stderr(stderr_pipe);
            let mut child =
                command.stdin(if input.is_some() { Stdio::piped() } else { Stdio::null() }).spawn()?;
            if let Some((mut stdin, input)) = child.stdin.take().zip(input) {
                // Write in the background: the program may never read its input, or print a lot before it does.
                tokio::spawn(async move { stdin.write_all(input.as_bytes()).await });
            }
            Ok(Self { child, stdout: stdout_capture, stderr: stderr_capture })
        };
        spawn().map_err(|error| ToolError::unstarted(format_args!("cannot start {name:?}"), &error))
    }

    /// Streams the output to `call` until the program ends or the call is told to stop.
    pub(super) async fn run(mut self, call: &Invocation) -> Result<Output, ToolError> {
        let (mut unshown, mut unsaved) = (false, false);
        // The first checkpoint is delayed, so that a program that ends at once costs none.
        let (mut show_at, mut save_at) = (Instant::now(), Instant::now() + PROGRESS_EVERY);
        let status = loop {
            tokio::select! {
                biased;
                status = self.child.wait() => break status,
                () = call.cancelled() => return Err(self.stop(call).await),
                () = sleep_until(save_at), if unsaved => {
                    call.checkpoint(self.output_so_far());
                    (unshown, unsaved, save_at) = (false, false, Instant::now() + CHECKPOINT_EVERY);
                }
                () = sleep_until(show_at), if unshown => {
                    call.progress(self.output_so_far());
                    (unshown, show_at) = (false, Instant::now() + PROGRESS_EVERY);
                }
                Some(()) = capture::read_either(&mut self.stdout, &mut self.stderr) => (unshown, unsaved) = (true, true),
            }
        };
        self.drain(DRAIN).await;
        self.result(status, call)
    }

    /// Sends SIGTERM and collects the last output. The exit status is ignored: after SIGTERM it could be anything.
    async fn stop(&mut self, call: &Invocation) -> ToolError {
        call.progress(self.output_so_far());
        self.signal(Signal::TERM);
        self.drain(TERM_GRACE).await;
        call.progress(self.output_so_far());
        ToolError::new("stopped")
    }

    async fn drain(&mut self, limit: Duration) {
        let deadline = Instant::now() + limit;
        // Allow some reads past the deadline, so that output left in the pipes is not lost if relane itself stalled.
        let mut late_reads = 0;
        while late_reads < 32 {
            tokio::select! {
                biased;
                read = capture::read_either(&mut self.stdout, &mut self.stderr) => match read {
                    Some(()) => late_reads += u32::from(Instant::now() >= deadline),
                    None => return,
                },
                () = sleep_until(deadline) => return,
            }
        }
    }

    fn output_so_far(&self) -> Output {
        let mut output = Output::default();
        self.stdout.add_to(&mut output);
        if self.stderr.is_empty() {
            output
        } else {
            output.with_details(json!({"stderr": self.stderr.text()}))
        }
    }

    fn result(&self, status: io::Result<ExitStatus>, call: &Invocation) -> Result<Output, ToolError> {
        let Some(code) = status.as_ref().ok().and_then(ExitStatus::code) else {
            call.progress(self.output_so_far());
            let signal = status.map(|status| status.signal().unwrap_or_default());
            let message = signal.map_or_else(|error| error.to_string(), |signal| format!("signal {signal}"));
            return Err(ToolError::cut_short(Reason::Killed, message));
        };
        let mut output = self.output_so_far();
        if code != 0 {
            output.is_error = true;
            if !self.stderr.is_empty() {
                self.stderr.add_to(&mut output);
            }
            output.push_text(format!("[exit status {code}]"));
        }
        output.details.get_or_insert_default()["exit_code"] = code.into();
        Ok(output)
    }

    /// Signals the child's process group, unless the child has been reaped: its pid may then have been reused.
    fn signal(&self, signal: Signal) {
        if let Some(group) = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(group, signal);
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // Processes that left the group are killed by the sweep that follows an interruption.
        self.signal(Signal::KILL);
    }
}
