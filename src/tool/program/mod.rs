//! Running another program for a call: its input, its streamed output, and its end.

mod capture;
mod excerpt;
mod printed;
mod running;
pub(crate) mod sandbox;
mod screen;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::process::Command;

pub(super) use self::capture::FILE_BYTES;
pub(super) use self::excerpt::TAIL_BYTES;
pub(super) use self::printed::Printed;
pub(crate) use self::running::DRAIN;
pub(super) use self::running::{Activity, Exit, Running, Stream};
use self::sandbox::{MemoAccess, Sandbox};
use super::{Invocation, Launch, ToolError};
use crate::record::Output;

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
    pub(super) sandbox: Option<Arc<Sandbox>>,
    pub(super) memo_access: Option<MemoAccess>,
}

impl ProgramSettings {
    pub(super) fn command(&self, program: &str, call: &Invocation) -> Result<Command, ToolError> {
        let mut command = match self.sandbox.as_deref() {
            None => call.command(program),
            Some(Sandbox { unusable: Some(why), .. }) => return Err(ToolError::undelivered(why, None)),
            Some(sandbox) => {
                let mut command = call.command(&sandbox.program);
                command
                    .args(sandbox.arguments(&self.directory, self.memo_access.as_ref(), call))
                    .arg(program);
                ["RELANE_STORE", "RELANE_URL", "RELANE_TOKEN"]
                    .iter()
                    .for_each(|name| _ = command.env_remove(name));
                command
            }
        };
        command.envs(call.traceparent().map(|parent| ("TRACEPARENT", parent)));
        command.envs(self.pass_env.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.current_dir(&self.directory).env("RELANE_IDEMPOTENCY_KEY", call.idempotency_key());
        command.env("RELANE_LANE", call.lane()).env("RELANE_ATTEMPT", call.attempt().to_string());
        Ok(command)
    }

    /// The exit statuses that may stand for a kill, though they are not taken for one.
    pub(super) fn ambiguous_statuses(&self) -> &'static [i32] {
        if self.sandbox.is_some() { &sandbox::OFTEN_OWN_STATUSES } else { &[] }
    }

    pub(super) fn sandbox_description(&self) -> Option<String> {
        self.sandbox.as_ref().map(|sandbox| sandbox.description.clone())
    }

    /// The path, without extension, of the files for the call's long output. A call has none if `read` could show a
    /// model its callback token there, or a redacted argument.
    pub(super) fn overflow_of(&self, call: &Invocation) -> Option<PathBuf> {
        let has_secrets = call.target.is_deferred || !call.target.redact.is_empty();
        let folder = self.output_folder.as_ref().filter(|_| !has_secrets)?;
        Some(folder.join(call.id().to_string()))
    }
}

/// Streams the program's output to `call` until the program ends or the call is told to stop.
pub(super) async fn run(call: &Invocation, launch: Launch) -> Result<Output, ToolError> {
    if let Some((supervisors, name)) = call.supervisor() {
        return supervisors.start(name, call, launch).await;
    }
    let Launch { command, input, stderr, overflow, lost_on_exit, sandbox } = launch;
    let name = command.as_std().get_program().to_owned();
    let mut running = Running::spawn(command, input, stderr)
        .map_err(|error| ToolError::unstarted(format_args!("cannot start {name:?}"), &error))?;
    let mut printed = Printed::new(overflow.as_deref());
    let exit = loop {
        tokio::select! {
            biased;
            () = printed.report_to(call) => {}
            activity = running.next() => match activity {
                Activity::Exited(exit) => break Some(exit),
                Activity::Printed(stream, bytes) => printed.keep(stream, &bytes),
            },
            () = call.cancelled() => {}
        }
        if call.is_told_to_stop() {
            break None;
        }
    };
    let result = match exit {
        Some(exit) => {
            running.finish(|stream, bytes| printed.keep(stream, bytes)).await;
            printed.result(exit, &lost_on_exit, sandbox.as_deref())
        }
        None => {
            call.progress(printed.so_far());
            running.stop(|stream, bytes| printed.keep(stream, bytes)).await;
            Err(ToolError::new("stopped"))
        }
    };
    result.inspect_err(|_| call.progress(printed.so_far()))
}
