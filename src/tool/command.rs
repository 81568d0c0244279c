//! A tool that is another program, in any language.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::process::Command;

use super::program::sandbox::{MemoAccess, Sandbox};
use super::program::{self, DEFAULT_TIMEOUT, ProgramSettings};
use super::with_probe::finding_in;
use super::{Invocation, Launch, Stderr, Tool, ToolError};
use crate::machine::Finding;
use crate::policy::ToolSpec;
use crate::record::Output;

const DEFERRED_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Adjusts a command before it starts. The returned guard is dropped when the program has ended.
pub(crate) type Setup = Arc<dyn Fn(&Invocation, &mut Command) -> Box<dyn Send> + Send + Sync>;

/// A tool that runs a program. The arguments come as one line of JSON on its standard input, and its
/// standard output is the result. An exit status other than 0 is an error.
///
/// It finds `RELANE_IDEMPOTENCY_KEY`, `RELANE_ATTEMPT` and `RELANE_LANE` in its environment.
///
/// ```
/// use relane::{Batch, Call, Relane, ToolSpec, tools::CommandTool};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> relane::Result<()> {
/// # let store = relane::storage::MemoryStore::new();
/// let echo = CommandTool::new(ToolSpec::new("echo", "Print the arguments"), ["cat"]);
/// let lane = Relane::builder().tool(echo).open_store(store).await?.lane("main")?;
/// let batch = Batch::parallel([Call::new("echo", serde_json::json!({"n": 1}))]);
/// assert_eq!(lane.run(batch.preapproved()).await?.results[0].text, "{\"n\":1}\n");
/// # Ok(()) }
/// ```
pub struct CommandTool {
    spec: ToolSpec,
    command: Vec<String>,
    probe: Vec<String>,
    lost_on_exit: Vec<i32>,
    program_settings: ProgramSettings,
    setup: Option<Setup>,
}

impl CommandTool {
    /// `command` is the program and its fixed arguments. If `spec` sets no timeout, it is an hour, or a week for a
    /// deferred tool.
    pub fn new(mut spec: ToolSpec, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        spec.spawns = true;
        spec.timeout.get_or_insert(if spec.deferred { DEFERRED_TIMEOUT } else { DEFAULT_TIMEOUT });
        let program_settings = ProgramSettings { directory: ".".into(), ..ProgramSettings::default() };
        Self {
            spec,
            command: command.into_iter().map(Into::into).collect(),
            probe: Vec::new(),
            lost_on_exit: Vec::new(),
            program_settings,
            setup: None,
        }
    }

    /// Sets a program that gets the same input, and prints `{"happened": true, "output": "…"}` or
    /// `{"happened": false}`. Anything else, or an exit status other than 0, means that it cannot tell.
    pub fn with_probe(mut self, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.probe = command.into_iter().map(Into::into).collect();
        self.spec.has_probe = true;
        self
    }

    /// Sets the exit statuses that mean "the request was sent, and no answer came". They count as a
    /// [lost connection](ToolError::lost_connection), and not as an error.
    pub fn lost_on_exit(mut self, statuses: impl IntoIterator<Item = i32>) -> Self {
        self.lost_on_exit = statuses.into_iter().collect();
        self
    }

    /// Sets the working directory.
    pub fn in_directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.program_settings.directory = directory.into();
        self
    }

    /// Sets where output that is too long for a result is kept. Otherwise only its head and tail are.
    pub fn with_output_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.program_settings.output_folder = Some(folder.into());
        self
    }

    /// Passes these variables on, although their names or values look like secrets.
    pub fn passing_env(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.program_settings.pass_env.extend(names.into_iter().map(Into::into));
        self
    }

    pub(crate) fn in_sandbox(mut self, sandbox: Option<Arc<Sandbox>>, memos: MemoAccess) -> Self {
        (self.program_settings.sandbox, self.program_settings.memo_access) = (sandbox, Some(memos));
        self
    }

    #[cfg(feature = "cli")]
    pub(crate) fn with_setup(mut self, setup: Setup) -> Self {
        self.setup = Some(setup);
        self
    }

    async fn run(
        &self,
        words: &[String],
        call: &Invocation,
        overflow: Option<PathBuf>,
        lost_on_exit: &[i32],
    ) -> Result<Output, ToolError> {
        let (program, arguments) =
            words.split_first().ok_or_else(|| ToolError::new("the tool's command is empty"))?;
        let run = || async {
            let mut command = self.program_settings.command(program, call)?;
            command.args(arguments);
            let _held_while_it_runs = self.setup.as_ref().map(|setup| setup(call, &mut command));
            let input = Some(format!("{}\n", call.args()));
            program::run(
                call,
                Launch {
                    command,
                    input,
                    stderr: Stderr::Separate,
                    overflow: overflow.clone(),
                    lost_on_exit: [lost_on_exit, self.program_settings.ambiguous_statuses()].concat(),
                    sandbox: self.program_settings.sandbox_description(),
                },
            )
            .await
        };
        call.wait_out_shortage(run).await
    }
}

#[async_trait::async_trait]
impl Tool for CommandTool {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, call: Invocation) -> Result<Output, ToolError> {
        self.run(&self.command, &call, self.program_settings.overflow_of(&call), &self.lost_on_exit).await
    }

    async fn probe(&self, call: Invocation) -> Finding {
        let printed = self.run(&self.probe, &call, None, &[]).await;
        finding_in(&printed.unwrap_or_else(|error| Output::error(error.message)))
    }
}
