//! A rule's `when`: an expression on a call's arguments. It runs as a script does, with no tools and far less time.

use mlua::{Lua, LuaOptions, StdLib};
use serde_json::Value;
use tokio::sync::mpsc;

use super::STACK_BYTES;
use super::sandbox::{self, Script};
use crate::memory::Share;

const INSTRUCTIONS: u64 = 100_000;

#[derive(Debug)]
pub(crate) struct Condition(String);

impl Condition {
    pub(crate) fn new(expression: &str) -> Result<Self, String> {
        let source = format!("local args = ... return not not ({expression}\n)");
        let compiled = Lua::new_with(StdLib::NONE, LuaOptions::default())
            .and_then(|lua| lua.load(&source).set_name("=when").into_function().map(drop));
        compiled.map(|()| Self(source)).map_err(|error| error.to_string())
    }

    /// It blocks.
    pub(crate) fn holds_for(&self, args: &Value) -> Result<bool, String> {
        let script =
            Script { source: &self.0, input: &without_nulls(args), seed: 0, instructions: INSTRUCTIONS };
        // Nobody receives its requests, so each fails at once.
        let (requests, _) = mpsc::channel(1);
        let run = || sandbox::run(script, requests, Default::default(), Share::default()).returned;
        let returned = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, run);
            thread.map_err(|error| error.to_string())?.join().map_err(|_| "the interpreter failed".to_owned())
        });
        let returned = returned?.map_err(|error| error.message.replace("script:1: ", ""))?;
        Ok(returned == true)
    }
}

/// Lua would take `json.null` for true, and a rule would allow a call for an argument that it lacks.
fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let given = fields.iter().filter(|(_, field)| !field.is_null());
            given.map(|(name, field)| (name.clone(), without_nulls(field))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        plain => plain.clone(),
    }
}
