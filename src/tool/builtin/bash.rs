use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::policy::ToolSpec;
use crate::record::Output;
use crate::tool::function::schema_of;
use crate::tool::program::{DEFAULT_TIMEOUT, Program, Stderr, Surroundings};
use crate::tool::{Invocation, Tool, ToolError};

pub(super) struct Bash(pub(super) Surroundings);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    /// The command line.
    command: String,
    /// How long it may take: seconds, or text such as "2m".
    timeout: Option<Timeout>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Timeout {
    Seconds(#[schemars(extend("exclusiveMinimum" = 0))] f64),
    Text(String),
}

impl Timeout {
    fn duration(&self) -> Result<Duration, ToolError> {
        let parsed = match self {
            Self::Seconds(seconds) => {
                Duration::try_from_secs_f64(*seconds).map_err(|error| error.to_string())
            }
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
            timeout: Some(DEFAULT_TIMEOUT),
            ..ToolSpec::new("bash", description)
        }
    }

    async fn call(&self, call: Invocation) -> Result<Output, ToolError> {
        let args: Args = call.parse_args()?;
        args.timeout.as_ref().map(Timeout::duration).transpose()?;
        let mut command = self.0.command("bash", &call);
        command.args(["-c", "--", &args.command]);
        Program::spawn(command, None, Stderr::Merged, self.0.overflow_of(&call))?.run(&call).await
    }

    fn timeout_for(&self, args: &Value) -> Option<Duration> {
        Timeout::deserialize(&args["timeout"]).ok()?.duration().ok()
    }
}
