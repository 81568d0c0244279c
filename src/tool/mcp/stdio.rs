//! An MCP server that runs as a child process, over standard input and output.

use std::sync::Arc;
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio::process::{ChildStderr, ChildStdin, Command};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::repair::repaired;
use super::settings::Settings;
use crate::limits;
use crate::process::{Pipes, Restarter, RunningProgram};
use crate::sync::Lock;

const STDERR_BYTES: usize = 1024;
/// How long to wait for a dying process's exit status and last output, which come a moment after its pipes close.
const EXIT_DELAY: Duration = Duration::from_millis(200);

pub(super) struct Program {
    pub(super) process: RunningProgram,
    stderr: Arc<Stderr>,
}

/// The end of what the server has written to standard error.
#[derive(Default)]
struct Stderr {
    tail: Lock<Vec<u8>>,
    closed: CancellationToken,
}

impl Program {
    pub(super) async fn start(
        words: &[String],
        settings: &Arc<Settings>,
        restarter: &Restarter,
    ) -> Result<(Self, AsyncRwTransport<RoleClient, DuplexStream, ChildStdin>), String> {
        let (program, arguments) = words.split_first().ok_or("its command is empty")?;
        let prepare = |command: &mut Command| {
            settings.hidden.iter().for_each(|name| _ = command.env_remove(name));
            command.args(arguments).envs(&settings.env).current_dir(&settings.directory);
        };
        let started = restarter.start(program, prepare).await;
        let (process, Pipes { stdin, stdout, stderr: pipe }) = started
            .map_err(|error| format!("{program:?} cannot be started in {:?}: {error}", settings.directory))?;
        let stderr = Arc::<Stderr>::default();
        tokio::spawn(stderr.clone().read(pipe, settings.clone()));
        let transport =
            AsyncRwTransport::new(repaired(stdout), stdin).with_max_line_length(limits::RESULT_BYTES);
        Ok((Self { process, stderr }, transport))
    }

    /// Ends the server and its descendants. Returns `why` with the exit status and the end of standard error, if any.
    pub(super) async fn reap(&self, why: &str) -> String {
        let status = self.process.end(EXIT_DELAY).await;
        let _ = timeout(EXIT_DELAY, self.stderr.closed.cancelled()).await;
        let why = status.map_or_else(|| why.into(), |status| format!("{why}; it ended with {status}"));
        match String::from_utf8_lossy(&self.stderr.tail.lock()).trim() {
            "" => why,
            tail => format!("{why}; its standard error ends with: {tail}"),
        }
    }
}

impl Stderr {
    async fn read(self: Arc<Self>, mut pipe: ChildStderr, settings: Arc<Settings>) {
        let mut chunk = vec![0; 16 << 10];
        while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
            let chunk = &chunk[..length];
            tracing::debug!(server = settings.name, "{}", settings.quote(&String::from_utf8_lossy(chunk)));
            let mut tail = self.tail.lock();
            tail.extend_from_slice(chunk);
            let excess = tail.len().saturating_sub(STDERR_BYTES);
            tail.drain(..excess);
        }
        self.closed.cancel();
    }
}
