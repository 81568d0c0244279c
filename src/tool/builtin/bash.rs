//! The `bash` tool, which runs a command in the workspace.

use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::Value;

use crate::policy::{BASH_INCIDENTAL_ARG, ToolSpec};
use crate::record::Output;
use crate::tool::function::schema_of;
use crate::tool::program::{self, DEFAULT_TIMEOUT, ProgramSettings};
use crate::tool::{Invocation, Launch, Stderr, Tool, ToolError};

/// Linux refuses a longer argument, so a longer command goes through standard input.
const ARGUMENT_BYTES: usize = 100 << 10;
/// Reads a command from standard input, and runs it only if its closing zero byte arrives. Otherwise a crash of relane
/// could make bash run half a command.
const READ_AND_RUN: &str = r#"IFS= read -r -d '' relane_command && eval "$relane_command""#;

pub(super) struct Bash {
    pub(super) settings: ProgramSettings,
    /// Only the `relane` binary has the supervisors that background jobs need.
    pub(super) starts_jobs: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    /// The command line.
    command: String,
    /// How long it may take: seconds, or text such as "2m".
    #[serde(default)]
    #[schemars(schema_with = "Timeout::schema")]
    timeout: Option<Timeout>,
    /// Start it as a job, and get the job's id at once. Use the tool `job` to read it, wait for it or kill it.
    background: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(crate) enum Timeout {
    Seconds(f64),
    Text(String),
}

impl Timeout {
    pub(crate) fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["number", "string", "null"], "exclusiveMinimum": 0, "pattern": r"^([1-9][0-9]*|([0-9]+(\.[0-9]+)? ?[a-z]+ ?)+)$"})
    }

    pub(crate) fn duration(&self) -> Result<Duration, ToolError> {
        let parsed = match self {
            Self::Seconds(seconds) => {
                Duration::try_from_secs_f64(*seconds).map_err(|error| error.to_string())
            }
            Self::Text(text) if let Ok(seconds) = text.parse() => Ok(Duration::from_secs(seconds)),
            Self::Text(text) => humantime::parse_duration(text).map_err(|error| error.to_string()),
        };
        parsed.map_err(|error| {
            ToolError::new(format!("the command was not started, as its timeout is invalid: {error}"))
        })
    }
}

#[async_trait::async_trait]
impl Tool for Bash {
    fn spec(&self) -> ToolSpec {
        let sandbox = self.settings.sandbox_description().map(|sandbox| format!(" It runs in {sandbox}."));
        let description = format!(
            "Run a bash command in the workspace. Gives its output and errors as they were printed.{}",
            sandbox.unwrap_or_default()
        );
        let mut parameters = schema_of::<Args>();
        if let Some(arguments) = parameters["properties"].as_object_mut().filter(|_| !self.starts_jobs) {
            arguments.remove("background");
        }
        ToolSpec {
            parameters,
            starts_jobs: self.starts_jobs,
            spawns: true,
            incidental_args: vec![BASH_INCIDENTAL_ARG.into()],
            timeout: Some(DEFAULT_TIMEOUT),
            ..ToolSpec::new("bash", description)
        }
    }

    async fn call(&self, call: Invocation) -> Result<Output, ToolError> {
        let mut args: Args = call.parse_args()?;
        if args.background == Some(true) {
            // The job lasts as long as what it has started with `&`, so that killing it ends those too.
            args.command.insert_str(0, "trap wait EXIT; ");
        }
        args.timeout.as_ref().map(Timeout::duration).transpose()?;
        let too_long = args.command.len() > ARGUMENT_BYTES && !args.command.contains('\0');
        let run = || async {
            let mut command = self.settings.command("bash", &call)?;
            command.args(["-c", "--", if too_long { READ_AND_RUN } else { &args.command }]);
            let input = too_long.then(|| format!("{}\0", args.command));
            let overflow = self.settings.overflow_of(&call);
            program::run(
                &call,
                Launch {
                    command,
                    input,
                    stderr: Stderr::Merged,
                    overflow,
                    lost_on_exit: Vec::new(),
                    sandbox: self.settings.sandbox_description(),
                },
            )
            .await
        };
        call.wait_out_shortage(run).await
    }

    fn timeout_for(&self, args: &Value) -> Option<Duration> {
        Timeout::deserialize(&args["timeout"]).ok()?.duration().ok()
    }
}
