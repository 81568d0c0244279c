//! `step` and `memo`, which a command tool runs. Their output is data for that tool, so it is not escaped.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::Ended;
use crate::cli::args::{Global, Memo};
use crate::cli::exit::{Exit, Failure};
use crate::cli::view::{self, Out};
use crate::host::use_memo;
use crate::machine::MemoRequest;
use crate::record::{Kept, StepResult};
use crate::text_file;
use crate::tool::program::DRAIN;
use crate::{limits, process, shortage};

/// The most output that a step stores. This much fits in a memo even in Base64.
const STEP_OUTPUT_BYTES: usize = limits::MEMO_BYTES / 2;
/// What a shell exits with when it cannot run a command.
const CANNOT_RUN: i32 = 127;

/// A finished step. If both output fields are `None`, the output was too long to keep.
#[derive(Serialize, Deserialize)]
struct StepRecord {
    status: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_base64: Option<String>,
}

pub(super) async fn memo(global: &Global, out: &Out, memo: Memo) -> Ended {
    match memo {
        Memo::Set { name, value } => {
            let value =
                value.map_or_else(|| text_file::read_text(Path::new("-"), limits::MEMO_BYTES >> 20), Ok)?;
            use_memo(&global.store, MemoRequest::Set(name, value.into())).await?;
        }
        Memo::Get { name } => match use_memo(&global.store, MemoRequest::Get(name.clone())).await? {
            Some(Kept::Memo(value)) if out.json => {
                out.print(&json!({"name": name, "value": value}), String::new)?
            }
            Some(Kept::Memo(Value::String(text))) => out.write(text.as_bytes())?,
            // A probe takes status 1 as proof that there is no memo, so no failure may exit with it: see `cli::main`.
            _ => return Ok(Exit::Failed),
        },
    }
    Ok(Exit::Ok)
}

/// Ends the process with the command's own status.
pub(super) async fn step(
    global: &Global,
    out: &Out,
    name: String,
    idempotent: bool,
    command: &[OsString],
) -> Ended {
    let failed = |why: &str| Failure::new(Exit::Failed, format_args!("step {name:?}: {why}"));
    let request = Some(ulid::Ulid::generate().to_string());
    let status =
        match use_memo(&global.store, MemoRequest::BeginStep { name: name.clone(), idempotent, request })
            .await?
        {
            None => {
                let record = run_and_copy(out, command).await.map_err(|error| failed(&error.to_string()))?;
                use_memo(&global.store, MemoRequest::EndStep(name, StepResult::Value(json!(record)))).await?;
                record.status
            }
            Some(Kept::StepEnded(StepResult::Value(record))) => {
                let record = StepRecord::deserialize(record).map_err(|error| failed(&error.to_string()))?;
                let stdout = record
                    .stdout
                    .map(String::into_bytes)
                    .or_else(|| BASE64_STANDARD.decode(record.stdout_base64?).ok());
                out.write(&stdout.ok_or_else(|| failed("it has run, but its output was too long to keep"))?)?;
                record.status
            }
            Some(_) => return Err(failed("it has run, but its result was not kept")),
        };
    std::process::exit(status)
}

/// Runs the command, passes its output on, and keeps a copy. After an `Err` the command may or may not have had its
/// effect, so the step must stay without a result.
async fn run_and_copy(out: &Out, command: &[OsString]) -> io::Result<StepRecord> {
    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let spawn = || async { Command::new(program).args(arguments).stdout(Stdio::piped()).spawn() };
    let mut child = match shortage::wait_out(spawn).await {
        Ok(child) => child,
        Err(error) => {
            view::note(format_args!("relane: cannot start {program:?}: {error}"));
            return Ok(StepRecord { status: CANNOT_RUN, stdout: Some(String::new()), stdout_base64: None });
        }
    };
    let (mut pipe, mut kept) = (child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?, Vec::new());
    let copying = async {
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = pipe.read(&mut buffer).await? {
            out.write(&buffer[..count]).map_err(|failure| io::Error::other(failure.message))?;
            if kept.len() <= STEP_OUTPUT_BYTES {
                kept.extend(&buffer[..count]);
            }
        }
        io::Result::Ok(())
    };
    // A background child may hold the pipe long after the command has ended.
    let is_still_open = tokio::select! {
        biased;
        copied = copying => copied.map(|()| false)?,
        () = async { drop(child.wait().await); tokio::time::sleep(DRAIN).await } => true,
    };
    pipe.into_owned_fd().into_iter().filter(|_| is_still_open).for_each(process::discard_rest);
    let ended = child.wait().await?;
    let status =
        ended.code().ok_or_else(|| io::Error::other(format!("it did not reach its end ({ended})")))?;
    let (stdout, stdout_base64) = match (kept.len() <= STEP_OUTPUT_BYTES).then(|| String::from_utf8(kept)) {
        Some(Ok(text)) => (Some(text), None),
        Some(Err(binary)) => (None, Some(BASE64_STANDARD.encode(binary.as_bytes()))),
        None => (None, None),
    };
    Ok(StepRecord { status, stdout, stdout_base64 })
}
