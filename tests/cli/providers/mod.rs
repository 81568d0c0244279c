//! The HTTP providers, against the mock and against a real server.

mod conversations;
mod dialects;
mod real_server;
mod sdk_types;
mod secrets;
mod trouble;

use std::sync::{Arc, Mutex};

use relane::Output;
use relane::model::{Anthropic, Endpoint, Model, ModelError, OpenAi, Part, Request, Response, TextStream};
use serde_json::{Value, json};

use crate::mock_model::Protocol;

/// Each protocol, streamed and not.
fn ways() -> impl Iterator<Item = (Protocol, bool)> {
    Protocol::ALL.into_iter().flat_map(|protocol| [(protocol, true), (protocol, false)])
}

fn model(protocol: Protocol, url: &str, change: impl FnOnce(&mut Endpoint)) -> Box<dyn Model> {
    let mut endpoint = Endpoint::new(url, "m");
    change(&mut endpoint);
    match protocol {
        Protocol::OpenAi => Box::new(OpenAi::new(endpoint).unwrap()),
        Protocol::Responses => Box::new(OpenAi::responses(endpoint).unwrap()),
        Protocol::Anthropic => Box::new(Anthropic::new(endpoint).unwrap()),
    }
}

/// Also checks that the text shown on the way is the response's.
async fn ask(model: &dyn Model, request: &Request) -> Result<Response, ModelError> {
    let shown = Arc::new(Mutex::new(String::new()));
    let sink = shown.clone();
    let stream = TextStream::new(move |piece| sink.lock().unwrap().push_str(piece));
    let response = model.sample(request.clone(), stream).await?;
    assert_eq!(response.text(), *shown.lock().unwrap());
    Ok(response)
}

async fn failure(model: &dyn Model) -> ModelError {
    ask(model, &Request::of_text("Hi")).await.unwrap_err()
}

fn offering(prompt: &str, name: &str, parameters: Value) -> Request {
    let mut request = Request::of_text(prompt);
    let tools = json!([{"name": name, "description": "Read a file", "parameters": parameters}]);
    request.tools = serde_json::from_value(tools).unwrap();
    request
}

/// Adds a response to the history, with `output` as the result of each of its calls.
fn extend(request: &mut Request, response: &Response, output: &Output) {
    let result = |part: &Part| match part {
        Part::Call(call) => Some(json!({"id": call.id, "call": "0".repeat(26), "output": output})),
        _ => None,
    };
    let results = Vec::from_iter(response.parts.iter().filter_map(result));
    let added =
        [json!({"role": "assistant", "parts": response.parts}), json!({"role": "tool", "results": results})];
    Arc::make_mut(&mut request.messages)
        .extend(added.map(|message| serde_json::from_value(message).unwrap()));
}

fn calls(response: &Response) -> Value {
    let call =
        |part: &Part| if let Part::Call(call) = part { Some(json!([call.tool, call.args])) } else { None };
    response.parts.iter().filter_map(call).collect()
}
