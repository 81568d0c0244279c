//! The `clock.now` and `sleep` tools.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::clock;
use crate::record::{Output, Timestamp};
use crate::tool::{FnTool, Invocation, tool};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("properties" = {}))]
struct NoArgs {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Sleep {
    /// How long to wait.
    #[schemars(range(min = 0, max = 315_360_000))]
    seconds: f64,
}

pub(super) fn now() -> FnTool {
    let now = |_: NoArgs, _: Invocation| async {
        let now = Timestamp::now();
        Ok(Output::json(json!({"now": now, "unix_ms": now.as_millis()})))
    };
    tool("clock.now", "Give the current time, in UTC.", now).read_only()
}

pub(super) fn sleep() -> FnTool {
    let sleep = |args: Sleep, call: Invocation| async move {
        let duration = Duration::try_from_secs_f64(args.seconds)?;
        let wake = call.memo("wake").await?.unwrap_or(Timestamp::now().plus(duration));
        call.set_memo("wake", wake).await?;
        call.progress(Output::text(format!("sleeping until {wake}")));
        clock::sleep_until(wake).await;
        Ok(Output::text(format!("slept until {wake}")))
    };
    let description = "Wait for some seconds. A restart does not move the time of waking.";
    tool("sleep", description, sleep).read_only().with_spec(|spec| spec.only_waits = true)
}
