//! The tool with which a model reads what was cut from a result, or pruned.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::journal::Journal;
use crate::policy::READ_RESULT;
use crate::record::{CallId, EventKind, Output};
use crate::tool::{FnTool, Invocation, ToolError, tool};

/// Small enough that a page is not cut again, except in the smallest context windows.
const PAGE_BYTES: usize = 16 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    /// The id in the notice.
    call: String,
    /// The first byte to read.
    offset: Option<usize>,
}

pub(super) fn read_result(journal: Journal) -> FnTool {
    let read = move |args, call| read(journal.clone(), args, call);
    tool(READ_RESULT, "Read part of an earlier result that was left out.", read)
        .read_only()
        .with_spec(|spec| spec.on_demand = true)
}

async fn read(journal: Journal, args: Args, asking: Invocation) -> Result<Output, ToolError> {
    let wanted: CallId = args.call.parse()?;
    let missing = || ToolError::new(format!("this lane has no result of a call {wanted}"));
    let (lane, planned) = journal.find_call(wanted, Some(&asking.lane)).await?.ok_or_else(missing)?;
    let mut events = journal.events(&lane, planned.seq);
    while let Some(event) = events.next().await? {
        if let EventKind::CallFinished { call, output, .. } = event.kind
            && call == wanted
        {
            let text = output.shown_otherwise().as_ref().unwrap_or(&output).to_text();
            let start = text.floor_char_boundary(args.offset.unwrap_or(0));
            let end = text.floor_char_boundary(start + PAGE_BYTES);
            let mut page = Output::text(&text[start..end]);
            if end < text.len() {
                page.push_text(format!("[It has {} bytes. Go on with offset {end}.]", text.len()));
            }
            return Ok(page);
        }
    }
    Err(missing())
}
