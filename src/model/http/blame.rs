//! Finding the tool that a server refuses without naming it, by bisecting the tools in one-word requests.

use serde_json::json;

use super::assembly::{self, Assembly, Context, EventProgress};
use super::failure::Failure;
use crate::model::{OfferedTool, Request, Response};

/// Whether a refusal's words suggest that a tool's definition is the cause.
pub(super) fn is_about_tools(refusal: &str) -> bool {
    ["grammar", "schema", "regex", "pattern", "tools", "function"].iter().any(|word| refusal.contains(word))
}

/// The first tool that is refused by itself. `is_refused` makes one request.
pub(super) async fn refused_tool_of<F: Future<Output = Result<bool, Failure>>>(
    mut suspects: &[OfferedTool],
    is_refused: impl Fn(Request) -> F,
) -> Result<Option<String>, Failure> {
    let refuses =
        |tools: &[OfferedTool]| is_refused(Request { tools: tools.into(), ..Request::of_text("Hi") });
    let parameters = json!({"type": "object", "properties": {"text": {"type": "string"}}});
    let plain = OfferedTool { name: "note".into(), description: "Take a note.".into(), parameters };
    // A tool is to blame only if the tools are refused without the conversation, and a plain tool is accepted.
    if suspects.is_empty() || !refuses(suspects).await? || refuses(&[plain]).await? {
        return Ok(None);
    }
    let mut is_proven = true;
    while suspects.len() > 1 {
        let (first, second) = suspects.split_at(suspects.len() / 2);
        is_proven = refuses(first).await?;
        suspects = if is_proven { first } else { second };
    }
    Ok((is_proven || refuses(suspects).await?).then(|| suspects[0].name.clone()))
}

/// Reads a response only until it is clear that the request was taken.
#[derive(Default)]
pub(super) struct Acceptance;

impl Assembly for Acceptance {
    fn event(&mut self, data: &str, context: &Context) -> Result<EventProgress, Failure> {
        self.whole(data, context).map(|()| EventProgress::Ended)
    }

    fn whole(&mut self, body: &str, context: &Context) -> Result<(), Failure> {
        assembly::payload_without_arguments(body, context).map(drop)
    }

    fn has_stopped(&self) -> bool {
        false
    }

    fn finish(self, _: &Context) -> Result<Response, Failure> {
        Ok(Response::default())
    }
}
