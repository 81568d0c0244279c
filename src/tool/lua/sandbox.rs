//! An interpreter with limits, and the few functions that `prelude.lua` builds a script's world from.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use mlua::{Function, HookTriggers, IntoLua, Lua, LuaOptions, MultiValue, StdLib, Table, VmState};
use rustix::time::{ClockId, clock_gettime};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::convert::Json;
use super::pattern::{self, Capture};
use super::{Ended, STACK_BYTES, ScriptRequest};
use crate::batch::Call;
use crate::memory::{self, Share};
use crate::record::Output;
use crate::tool::ToolError;
use crate::{limits, shortage};

const MEMORY_BYTES: usize = 32 << 20;
const MEMORY_PAUSE: Duration = Duration::from_millis(10);
const COMPUTING: Duration = Duration::from_secs(30);
const PRINTED_BYTES: usize = 64 << 10;
/// One instruction can copy all of the memory, so the limits are looked at often.
const INSTRUCTIONS_PER_LOOK: u32 = 200;

#[derive(Clone, Copy)]
pub(super) struct Script<'a> {
    pub(super) source: &'a str,
    /// Unless it is null, the script gets it as `...`.
    pub(super) input: &'a Value,
    pub(super) seed: i64,
    /// The most that it may execute.
    pub(super) instructions: u64,
}

struct Host {
    most_instructions: u64,
    needs: mpsc::Sender<ScriptRequest>,
    stop: Arc<AtomicBool>,
    memory: RefCell<Share>,
    instructions: Cell<u64>,
    printed: RefCell<String>,
    shown_bytes: Cell<usize>,
    /// What has ended the script. Once this is set, no `pcall` can keep it going.
    fatal: RefCell<Option<ToolError>>,
}

impl Host {
    fn fail(&self, error: ToolError) -> mlua::Error {
        mlua::Error::runtime(self.fatal.borrow_mut().get_or_insert(error).message.clone())
    }

    fn check_alive(&self) -> mlua::Result<()> {
        self.fatal.borrow().as_ref().map_or(Ok(()), |error| Err(mlua::Error::runtime(&error.message)))
    }

    fn spend(&self, instructions: u64) -> mlua::Result<()> {
        self.instructions.set(self.instructions.get().saturating_add(instructions));
        // The thread's own clock, so that waiting for calls or for a busy machine costs nothing.
        let computed = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let why = if self.instructions.get() > self.most_instructions {
            format!("the script is over its limit of {} instructions", self.most_instructions)
        } else if computed > COMPUTING {
            format!("the script is over its limit of {} s of computing", COMPUTING.as_secs())
        } else if self.stop.load(Ordering::Relaxed) {
            "the script was stopped".into()
        } else {
            return self.check_alive();
        };
        Err(self.fail(ToolError::new(why)))
    }

    fn ask<T>(
        &self,
        need: impl FnOnce(oneshot::Sender<Result<T, ToolError>>) -> ScriptRequest,
    ) -> mlua::Result<T> {
        self.check_alive()?;
        let printed = self.printed.borrow();
        if self.shown_bytes.replace(printed.len()) < printed.len() {
            let _ = self.needs.blocking_send(ScriptRequest::Printed(printed.clone()));
        }
        let (reply, answer) = oneshot::channel();
        let _ = self.needs.blocking_send(need(reply));
        answer
            .blocking_recv()
            .unwrap_or_else(|_| Err(ToolError::new("the script was stopped")))
            .map_err(|error| self.fail(error))
    }

    /// Like `ask`, but releases the script's unused memory reservation while it waits, since calls may take days.
    fn ask_with_less_memory<T>(
        &self,
        lua: &Lua,
        need: impl FnOnce(oneshot::Sender<Result<T, ToolError>>) -> ScriptRequest,
    ) -> mlua::Result<T> {
        self.memory.borrow_mut().resize(lua.used_memory() + stack_share());
        let (answer, started) = (self.ask(need)?, Instant::now());
        while !self.memory.borrow_mut().try_resize(share_to_compute()) {
            if started.elapsed() > shortage::LONGEST_WAIT {
                // The script has already made calls, so an ordinary error would wrongly invite a second run.
                return Err(self.fail(ToolError::lost_connection(format!("the script {}", memory::lack()))));
            }
            self.spend(0)?;
            std::thread::sleep(MEMORY_PAUSE);
        }
        Ok(answer)
    }

    fn print(&self, line: &[u8]) {
        let mut printed = self.printed.borrow_mut();
        if let Some(room) = PRINTED_BYTES.checked_sub(printed.len()) {
            *printed += &String::from_utf8_lossy(&line[..line.len().min(room)]);
            printed.push('\n');
            if printed.len() > PRINTED_BYTES {
                *printed += &format!("[Only the first {PRINTED_BYTES} bytes are printed.]\n");
            }
        }
    }
}

/// The most that a running script can take: Lua's own memory, and a value on its way in or out.
pub(super) fn share_to_compute() -> usize {
    (MEMORY_BYTES + limits::MESSAGE_WEIGHT + stack_share()).min(memory::for_one())
}

fn stack_share() -> usize {
    if memory::address_space_limit().is_some() { STACK_BYTES } else { 0 }
}

pub(super) fn run(
    script: Script,
    needs: mpsc::Sender<ScriptRequest>,
    stop: Arc<AtomicBool>,
    memory: Share,
) -> Ended {
    let (instructions, printed, shown_bytes, fatal) = Default::default();
    let host = Rc::new(Host {
        most_instructions: script.instructions,
        needs,
        stop,
        memory: memory.into(),
        instructions,
        printed,
        shown_bytes,
        fatal,
    });
    let returned = interpret(script, &host).map_err(|error| ToolError::new(plain(&error)));
    Ended { printed: host.printed.take(), returned: host.fatal.take().map_or(returned, Err) }
}

fn interpret(script: Script, host: &Rc<Host>) -> mlua::Result<Value> {
    let libraries = StdLib::STRING | StdLib::TABLE | StdLib::MATH | StdLib::UTF8 | StdLib::OS;
    let lua = Lua::new_with(libraries, LuaOptions::default())?;
    lua.set_memory_limit(MEMORY_BYTES)?;
    let json = Json::new(&lua)?;
    let run: Function = lua
        .load(include_str!("prelude.lua"))
        .set_name("=relane")
        .call((functions(&lua, host, &json)?, script.seed))?;
    let input = Some(script.input).filter(|input| !input.is_null()).map(|input| json.to_lua(&lua, input));
    let input = MultiValue::from_iter(input.transpose()?);
    let watched = host.clone();
    lua.set_hook(HookTriggers::new().every_nth_instruction(INSTRUCTIONS_PER_LOOK), move |_, _| {
        watched.spend(INSTRUCTIONS_PER_LOOK.into()).map(|()| VmState::Continue)
    })?;
    match run.call((script.source.trim_start_matches('\u{feff}'), input))? {
        (true, returned) => json.of_lua(&returned),
        (false, error) => Err(mlua::Error::runtime(error.to_string()?)),
    }
}

/// The error's message without the traceback, which says nothing to the script's author.
fn plain(error: &mlua::Error) -> String {
    match error {
        mlua::Error::CallbackError { cause, .. } => plain(cause),
        mlua::Error::MemoryError(_) => "not enough memory".into(),
        mlua::Error::RuntimeError(message) => {
            message.split("\nstack traceback:").next().unwrap_or_default().into()
        }
        other => other.to_string(),
    }
}

fn functions(lua: &Lua, host: &Rc<Host>, json: &Json) -> mlua::Result<Table> {
    let table = lua.create_table()?;
    macro_rules! add {
        ($name:literal, |$lua:pat_param, $host:pat_param, $json:pat_param, $args:tt: $types:ty| $body:expr) => {
            let captured = (host.clone(), json.clone());
            table.set(
                $name,
                lua.create_function(move |$lua, $args: $types| {
                    let ($host, $json) = &captured;
                    $body
                })?,
            )?;
        };
    }
    table.set("array_mark", json.array_mark())?;
    table.set("null", mlua::Value::NULL)?;
    add!("print", |_, host, _, line: mlua::LuaString| {
        host.print(&line.as_bytes());
        Ok(())
    });
    add!("time", |_, host, _, (): ()| Ok(host.ask(ScriptRequest::Time)?.as_millis() / 1000));
    add!("metatable", |_, _, _, value: mlua::Value| Ok(value.as_table().and_then(Table::metatable)));
    add!("encode", |_, _, json, value: mlua::Value| Ok(json.of_lua(&value)?.to_string()));
    add!("decode", |lua, _, json, text: mlua::LuaString| json.parse(lua, &text.as_bytes()));
    add!("caught", |lua, host, _, error: mlua::Value| {
        let error = if let mlua::Value::Error(error) = &error { plain(error).into_lua(lua)? } else { error };
        // Out of memory is fatal: when it happens depends on the garbage collector, so a script that caught it and went
        // on could not be replayed.
        if error.as_string().is_some_and(|message| message == "not enough memory") {
            host.fail(ToolError::new(format!(
                "the script is over its limit of {} MiB of memory",
                MEMORY_BYTES >> 20
            )));
        }
        host.check_alive().map(|()| error)
    });
    add!(
        "scan",
        |lua, host, _, (subject, pattern, from, how): (mlua::LuaString, mlua::LuaString, usize, u8)| {
            let (subject, mut fuel) =
                (subject.as_bytes(), host.most_instructions.saturating_sub(host.instructions.get()) + 1);
            let before = fuel;
            let found = pattern::scan(&subject, &pattern.as_bytes(), from, how.into(), &mut fuel);
            host.spend(before - fuel)?;
            let Some((span, captures)) = found.map_err(mlua::Error::runtime)? else {
                return Ok(MultiValue::new());
            };
            let capture = |capture| match capture {
                Capture::Text(span) => lua.create_string(&subject[span]).map(mlua::Value::String),
                Capture::Position(at) => (at + 1).into_lua(lua),
            };
            [(span.start + 1).into_lua(lua), span.end.into_lua(lua)]
                .into_iter()
                .chain(captures.into_iter().map(capture))
                .collect()
        }
    );
    add!("call", |lua, host, json, requests: mlua::Value| {
        // The arguments are moved out of the JSON, since deserializing would build each value again.
        let malformed = || mlua::Error::runtime("a call needs a tool's name and its arguments");
        let Value::Array(requests) = json.of_lua(&requests)? else { return Err(malformed()) };
        let (mut tools, mut calls) = (Vec::new(), Vec::new());
        for mut request in requests {
            let tool = request[0].as_str().ok_or_else(malformed)?.to_owned();
            calls.push(Call::new(&tool, request.get_mut(1).ok_or_else(malformed)?.take()));
            tools.push(tool);
        }
        let outputs = host.ask_with_less_memory(lua, |reply| ScriptRequest::Calls(calls, reply))?;
        let result = |(tool, output): (&String, Output)| {
            let result = lua.create_table()?;
            result.set("failed", output.is_error)?;
            result.set("parts", output.content.len())?;
            result.set("value", json.to_lua(lua, &value_of(tool, output))?)?;
            Ok(result)
        };
        tools.iter().zip(outputs).map(result).collect::<mlua::Result<Vec<Table>>>()
    });
    Ok(table)
}

/// The structured result, or else the text. A program's details only say how it exited, and a command tool's
/// structured result is the JSON object or list that it printed.
fn value_of(tool: &str, output: Output) -> Value {
    let text = output.to_text();
    let is_programs = |details: &Value| {
        details.as_object().is_some_and(|fields| {
            fields.contains_key("exit_code") && fields.keys().all(|key| key == "exit_code" || key == "stderr")
        })
    };
    match output.details {
        Some(mut details) if tool == "bash" && details["job"].is_string() => details["job"].take(),
        _ if output.is_error || tool == "bash" => text.into(),
        Some(details) if !is_programs(&details) => details,
        Some(_) if text.trim_start().starts_with(['{', '[']) => {
            serde_json::from_str(&text).unwrap_or(text.into())
        }
        _ => text.into(),
    }
}
