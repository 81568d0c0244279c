//! The `lua` tool. A script has no effect but its nested calls, and is deterministic, so it is replay-safe.
//!
//! It runs on a thread of its own, which cannot hold up a lane. All that it needs from outside, it asks of
//! the call's task.

#[cfg(feature = "cli")]
pub(crate) mod condition;
mod convert;
mod pattern;
mod sandbox;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::{FnTool, Invocation, ToolError, tool};
use crate::batch::Call;
use crate::memory::{self, Share};
use crate::policy::LUA;
use crate::record::{Output, Timestamp};

/// The script thread's stack. Lua limits C calls to a depth of 200, and our patterns and JSON have similar limits.
const STACK_BYTES: usize = 8 << 20;
const INSTRUCTIONS: u64 = 50_000_000;

const DESCRIPTION: &str = "Run a Lua 5.4 script, and get what it prints and returns. Use it to chain, loop over or \
filter tool calls.
- tools.<name>(args) calls a tool with a table of named arguments. It gives the tool's structured result, or else \
its text, and raises an error if the call fails.
- parallel{{\"name\", args}, …} runs calls side by side, and gives a list of their results.
- fs.read(path) and fs.write(path, text) use the workspace, which is also /workspace.
- There are json.encode, json.decode, json.null, json.array(t), print, os.time, and the string, table, math and \
utf8 libraries. There is no io, require or load.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    /// The Lua source.
    script: String,
}

/// What a script needs from outside.
enum ScriptRequest {
    Calls(Vec<Call>, oneshot::Sender<Result<Vec<Output>, ToolError>>),
    Time(oneshot::Sender<Result<Timestamp, ToolError>>),
    /// All that the script has printed. Sent before it waits, if it has printed more since the last time.
    Printed(String),
}

struct Ended {
    printed: String,
    returned: Result<Value, ToolError>,
}

/// Stops the script when its call's task is dropped.
struct StopOnDrop(Arc<AtomicBool>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// The `lua` tool, with which one call makes many. Each of those is validated, approved and recovered by itself.
pub fn lua() -> FnTool {
    tool(LUA, DESCRIPTION, run).read_only().waiting_out_shortage()
}

async fn run(Args { script }: Args, call: Invocation) -> Result<Output, ToolError> {
    let mut memory = Share::default();
    if !memory.try_resize(sandbox::share_to_compute()) {
        return Err(ToolError::shortage(format!("beside the work under way, the script {}", memory::lack())));
    }
    let ((needs, mut needed), (end, ended)) = (mpsc::channel(1), oneshot::channel());
    let (stop_on_drop, seed) = (StopOnDrop(Arc::default()), u128::from_be_bytes(call.id().to_bytes()) as i64);
    let stop = stop_on_drop.0.clone();
    let thread = std::thread::Builder::new().name("relane-lua".into()).stack_size(STACK_BYTES);
    let started = thread.spawn(move || {
        let script =
            sandbox::Script { source: &script, input: &Value::Null, seed, instructions: INSTRUCTIONS };
        drop(end.send(sandbox::run(script, needs, stop, memory)))
    });
    started.map_err(|error| ToolError::unstarted("cannot start the script's thread", &error))?;
    let mut readings = 0;
    while let Some(need) = needed.recv().await {
        match need {
            ScriptRequest::Calls(calls, reply) => drop(reply.send(call.call_all(calls).await)),
            ScriptRequest::Time(reply) => {
                readings += 1;
                drop(reply.send(recorded_time(&call, readings).await));
            }
            ScriptRequest::Printed(text) => call.checkpoint(Output::text(text)),
        }
    }
    let Ended { printed, returned } =
        ended.await.map_err(|_| ToolError::lost_connection("the interpreter failed"))?;
    match returned {
        Ok(Value::Null) => Ok(Output::text(printed)),
        Ok(Value::String(text)) => Ok(Output::text(printed + &text)),
        Ok(value) => Ok(Output::text(format!("{printed}{value}")).with_details(value)),
        Err(error) if error.cut_short.is_some() => Err(error),
        Err(error) => Ok(Output::error(printed + &error.message)),
    }
}

async fn recorded_time(call: &Invocation, reading: u32) -> Result<Timestamp, ToolError> {
    let name = format!("time {reading}");
    let time = call.memo(&name).await?.unwrap_or_else(Timestamp::now);
    call.set_memo(&name, time).await?;
    Ok(time)
}
