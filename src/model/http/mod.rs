//! Models behind HTTP. Only `transport` does I/O; the rest turns values into values.

mod anthropic;
mod assembly;
mod blame;
mod client;
mod content;
mod dialect;
mod endpoint;
mod failure;
#[cfg(test)]
mod fixtures;
mod fragments;
#[cfg(all(any(test, fuzzing), feature = "cli"))]
pub(crate) mod fuzzing;
mod names;
mod openai;
mod responses;
mod schema;
mod target;
mod transport;

pub use self::anthropic::Anthropic;
pub use self::endpoint::Endpoint;
pub use self::openai::OpenAi;
pub(crate) use self::target::{Secrets, is_secret_name};
pub(crate) use self::transport::{connector, install_crypto, root_cause};

/// A batch's results as the messages that an OpenAI client appends to its conversation.
pub(crate) fn openai_results(results: &[super::ToolResult]) -> Vec<serde_json::Value> {
    let (mut messages, images) = openai::request::results(results, str::to_owned);
    if !images.is_empty() {
        messages.push(serde_json::json!({"role": "user", "content": images}));
    }
    messages
}

/// A batch's results as the messages that an Anthropic client appends to its conversation.
pub(crate) fn anthropic_results(results: &[super::ToolResult]) -> Vec<serde_json::Value> {
    let blocks: Vec<_> = results.iter().map(anthropic::request::result).collect();
    vec![serde_json::json!({"role": "user", "content": blocks})]
}
