//! Anthropic's Messages protocol.

pub(super) mod request;
mod response;

#[cfg(test)]
mod tests;

pub(super) use self::response::Blocks;
use super::Endpoint;
use super::client::{Client, Protocol};
use crate::error::Rejection;
use crate::model::{Model, ModelError, Request, Response, TextStream};

const PROTOCOL: Protocol = Protocol {
    name: "anthropic",
    path: "messages",
    key_header: "x-api-key",
    key_prefix: "",
    headers: &[("anthropic-version", "2023-06-01")],
    our_fields: &[],
    encode: request::encode,
};

/// A model behind Anthropic's Messages API, or one like it. It is set up as [`OpenAi`](crate::model::OpenAi) is.
#[derive(Debug)]
pub struct Anthropic(Client);

impl Anthropic {
    /// Reads the key from the environment. A missing key is no error here: see [`Model::unusable`].
    ///
    /// Unless the program has already installed a default provider for `rustls`, this installs `ring`.
    pub fn new(endpoint: Endpoint) -> Result<Self, Rejection> {
        Client::new(endpoint, &PROTOCOL).map(Self)
    }
}

#[async_trait::async_trait]
impl Model for Anthropic {
    async fn sample(&self, request: Request, stream: TextStream) -> Result<Response, ModelError> {
        self.0.sample::<Blocks>(request, stream).await
    }

    fn body(&self, request: &Request) -> Option<serde_json::Value> {
        Some(self.0.body(request))
    }

    fn context_window(&self) -> Option<u64> {
        self.0.endpoint.context_window
    }

    fn unusable(&self) -> Option<String> {
        self.0.unusable()
    }

    fn secret_variable(&self) -> Option<String> {
        self.0.endpoint.api_key_env.clone()
    }
}
