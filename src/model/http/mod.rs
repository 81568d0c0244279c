//! Models behind HTTP. Only `transport` does I/O; the rest turns values into values.

mod anthropic;
mod assembly;
mod client;
mod content;
mod endpoint;
mod failure;
#[cfg(test)]
mod fixtures;
mod names;
mod openai;
mod schema;
mod target;
mod transport;

pub use self::anthropic::Anthropic;
pub use self::endpoint::Endpoint;
pub use self::openai::OpenAi;
