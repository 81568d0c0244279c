//! What the tests of all protocols are built from.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::Endpoint;
use super::assembly::{Assembly, Context};
use super::failure::Failure;
use crate::model::{Fault, Message, OfferedTool, Part, Request, Response, TextStream, ToolCall, ToolResult};
use crate::record::{CallId, Content, Output, Timestamp};

pub(super) const RETRY: Fault = Fault::Retryable { after: None };

pub(super) fn endpoint() -> Endpoint {
    Endpoint::new("http://localhost/v1", "m")
}

pub(super) fn request(tools: &[&str], messages: Vec<Message>) -> Request {
    let tool = |name: &&str| OfferedTool {
        name: (*name).into(),
        description: "Does.".into(),
        parameters: json!({}),
    };
    Request { tools: tools.iter().map(tool).collect(), messages: messages.into(), ..Request::default() }
}

pub(super) fn context(tools: &[&str]) -> Context<'static> {
    context_of(&request(tools, vec![]))
}

pub(super) fn context_of(request: &Request) -> Context<'static> {
    Context::new("us", request)
}

pub(super) fn call(id: &str, tool: &str, args: Value) -> Part {
    Part::Call(ToolCall::new(tool, args).with_id(id))
}

pub(super) fn results(outputs: Vec<(&str, Output)>) -> Message {
    let call = CallId::mint(Timestamp::from_millis(0));
    let result = |(id, output): (&str, Output)| ToolResult { id: id.into(), call, output: output.into() };
    Message::Tool { results: outputs.into_iter().map(result).collect() }
}

pub(super) fn image(media_type: &str) -> Output {
    Output {
        content: vec![Content::Image { media_type: media_type.into(), data: "AA==".into() }],
        ..Output::default()
    }
}

/// Assembles a stream, and checks that the text shown on the way is the response's.
pub(super) fn streamed<A: Assembly>(events: &[Value]) -> Result<Response, Failure> {
    let (mut assembly, mut context) = (A::default(), context(&["clock.now"]));
    let shown = Arc::new(Mutex::new(String::new()));
    let sink = shown.clone();
    context.text = TextStream::new(move |piece| sink.lock().unwrap().push_str(piece));
    for event in events {
        assembly.event(&event.as_str().map_or_else(|| event.to_string(), String::from), &context)?;
    }
    assembly.finish(&context).inspect(|response| assert_eq!(response.text(), *shown.lock().unwrap()))
}

pub(super) fn whole<A: Assembly>(body: impl ToString) -> Result<Response, Failure> {
    let (mut assembly, context) = (A::default(), context(&["clock.now"]));
    assembly.whole(&body.to_string(), &context)?;
    assembly.finish(&context)
}
