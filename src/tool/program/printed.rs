//! What a program has printed, as its call's progress and then as its result.

use std::path::Path;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::capture::Capture;
use super::running::{Exit, Stream};
use super::sandbox::OFTEN_OWN_STATUSES;
use crate::record::{Output, Reason};
use crate::tool::{Invocation, ToolError};

const PROGRESS_EVERY: Duration = Duration::from_millis(100);
const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);

pub(in crate::tool) struct Printed {
    stdout: Capture,
    stderr: Capture,
    is_shown: bool,
    is_saved: bool,
    show_at: Instant,
    save_at: Instant,
}

impl Printed {
    /// `overflow` is the path, without extension, of the files for long output.
    pub(in crate::tool) fn new(overflow: Option<&Path>) -> Self {
        let capture = |extension| Capture::new(overflow.map(|path| path.with_extension(extension)));
        Self {
            stdout: capture("log"),
            stderr: capture("stderr.log"),
            is_shown: true,
            is_saved: true,
            show_at: Instant::now(),
            // The first checkpoint is delayed, so that a program that ends at once costs none.
            save_at: Instant::now() + PROGRESS_EVERY,
        }
    }

    pub(in crate::tool) fn keep(&mut self, stream: Stream, bytes: &[u8]) {
        self.capture(stream).keep(bytes);
        (self.is_shown, self.is_saved) = (false, false);
    }

    /// Counts output that was not kept.
    pub(in crate::tool) fn skip(&mut self, stream: Stream, bytes: usize) {
        self.capture(stream).skip(bytes);
    }

    fn capture(&mut self, stream: Stream) -> &mut Capture {
        if stream == Stream::Stdout { &mut self.stdout } else { &mut self.stderr }
    }

    /// Gives `call` the output so far, once there is more and it is time to. Dropping the future loses nothing.
    pub(in crate::tool) async fn report_to(&mut self, call: &Invocation) {
        tokio::select! {
            biased;
            () = sleep_until(self.save_at), if !self.is_saved => {
                call.checkpoint(self.so_far());
                (self.is_shown, self.is_saved, self.save_at) = (true, true, Instant::now() + CHECKPOINT_EVERY);
            }
            () = sleep_until(self.show_at), if !self.is_shown => {
                call.progress(self.so_far());
                (self.is_shown, self.show_at) = (true, Instant::now() + PROGRESS_EVERY);
            }
            else => std::future::pending().await,
        }
    }

    pub(in crate::tool) fn so_far(&self) -> Output {
        let mut output = Output::default();
        self.stdout.add_to(&mut output);
        if self.stderr.is_empty() {
            output
        } else {
            output.with_details(json!({"stderr": self.stderr.text()}))
        }
    }

    /// `sandbox` describes the one that the program ran in.
    pub(in crate::tool) fn result(
        &self,
        exit: Exit,
        lost_on_exit: &[i32],
        sandbox: Option<&str>,
    ) -> Result<Output, ToolError> {
        let code = match exit {
            Exit::Code(code) if lost_on_exit.contains(&code) => {
                return Err(ToolError::lost_connection(format!("exit status {code}")));
            }
            // That is all that bubblewrap says of a program that was killed.
            Exit::Code(code @ 129..=192) if sandbox.is_some() && !OFTEN_OWN_STATUSES.contains(&code) => {
                return Err(ToolError::cut_short(Reason::Killed, format!("signal {}", code - 128)));
            }
            Exit::Code(code) => code,
            Exit::Signal(signal) => {
                return Err(ToolError::cut_short(Reason::Killed, format!("signal {signal}")));
            }
            Exit::Unknown(why) => return Err(ToolError::cut_short(Reason::Killed, why)),
        };
        let mut output = self.so_far();
        if code != 0 {
            output.is_error = true;
            if !self.stderr.is_empty() {
                self.stderr.add_to(&mut output);
            }
            output.push_text(format!("[exit status {code}]"));
        }
        if let Some(sandbox) =
            sandbox.filter(|_| code != 0 || output.to_text().contains("Read-only file system"))
        {
            output.push_text(format!("[It ran in {sandbox}.]"));
        }
        output.details.get_or_insert_default()["exit_code"] = code.into();
        Ok(output)
    }
}
