//! The `bash` tool, which runs a command in the workspace.

use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::Value;

use crate::policy::ToolSpec;
use crate::record::Output;
use crate::tool::function::schema_of;
use crate::tool::program::{DEFAULT_TIMEOUT, Program, ProgramSettings, Stderr};
use crate::tool::{Invocation, Tool, ToolError};

/// Linux refuses a longer argument, so a longer command goes through standard input.
const ARGUMENT_BYTES: usize = 100 << 10;
/// Reads a command from standard input, and runs it only if its closing zero byte arrives. Otherwise a crash of relane
/// could make bash run half a command.
const READ_AND_RUN: &str = r#"IFS= read -r -d '' relane_command && eval "$relane_command""#;

pub(super) struct Bash(pub(super) ProgramSettings);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    /// The command line.
    command: String,
    /// How long it may take: seconds, or text such as "2m".
    #[serde(default)]
    #[schemars(schema_with = "timeout_schema")]
    timeout: Option<Timeout>,
}

fn timeout_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": ["number", "string", "null"], "exclusiveMinimum": 0, "pattern": r"^([1-9][0-9]*|([0-9]+(\.[0-9]+)? ?[a-z]+ ?)+)$"})
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Timeout {
    Seconds(f64),
    Text(String),
}

impl Timeout {
    fn duration(&self) -> Result<Duration, ToolError> {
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
        let description =
            "Run a bash command in the workspace. Gives its output and errors as they were printed.";
        ToolSpec {
            parameters: schema_of::<Args>(),
            spawns: true,
            incidental_args: vec!["timeout".into()],
            timeout: Some(DEFAULT_TIMEOUT),
            ..ToolSpec::new("bash", description)
        }
    }

    async fn call(&self, call: Invocation) -> Result<Output, ToolError> {
        let args: Args = call.parse_args()?;
        args.timeout.as_ref().map(Timeout::duration).transpose()?;
        let too_long = args.command.len() > ARGUMENT_BYTES && !args.command.contains('\0');
        let run = || async {
            let mut command = self.0.command("bash", &call);
            command.args(["-c", "--", if too_long { READ_AND_RUN } else { &args.command }]);
            let input = too_long.then(|| format!("{}\0", args.command));
            Program::spawn(command, input, Stderr::Merged, self.0.overflow_of(&call))?.run(&call).await
        };
        call.wait_out_shortage(run).await
    }

    fn timeout_for(&self, args: &Value) -> Option<Duration> {
        Timeout::deserialize(&args["timeout"]).ok()?.duration().ok()
    }
}
