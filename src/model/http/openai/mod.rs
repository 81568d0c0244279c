//! OpenAI's chat completions, as its many imitators speak it too.

mod calls;
pub(super) mod request;
mod response;
#[cfg(test)]
mod tests;

pub(super) use self::response::Completion;
use super::client::{Client, Protocol};
use super::{Endpoint, responses};
use crate::error::Rejection;
use crate::model::{Model, ModelError, Request, Response, TextStream};

const PROTOCOL: Protocol = Protocol {
    name: "openai",
    path: "chat/completions",
    key_header: "authorization",
    key_prefix: "Bearer ",
    headers: &[],
    our_fields: &[],
    encode: request::encode,
};

/// A model behind one of OpenAI's two APIs, or one like them, such as Ollama's or llama.cpp's.
///
/// ```
/// use relane::model::{Endpoint, OpenAi};
///
/// # let name = "a-model";
/// let mut endpoint = Endpoint::new("https://api.openai.com/v1", name);
/// endpoint.api_key_env = Some("OPENAI_API_KEY".into());
/// let builder = relane::Relane::builder().model("default", OpenAi::responses(endpoint)?);
/// # Ok::<(), relane::Rejection>(())
/// ```
#[derive(Debug)]
pub struct OpenAi(Client, Api);

#[derive(Debug)]
enum Api {
    Chat,
    Responses,
}

impl OpenAi {
    /// A model that uses chat completions, as most compatible servers do.
    ///
    /// Reads the key from the environment. A missing key is no error here: see [`Model::unusable`].
    ///
    /// Unless the program has already installed a default provider for `rustls`, this installs `ring`.
    pub fn new(endpoint: Endpoint) -> Result<Self, Rejection> {
        Ok(Self(Client::new(endpoint, &PROTOCOL)?, Api::Chat))
    }

    /// Like [`new`](Self::new), but uses the Responses API. Nothing is stored at the provider.
    pub fn responses(endpoint: Endpoint) -> Result<Self, Rejection> {
        Ok(Self(Client::new(endpoint, &responses::PROTOCOL)?, Api::Responses))
    }
}

#[async_trait::async_trait]
impl Model for OpenAi {
    async fn sample(&self, request: Request, stream: TextStream) -> Result<Response, ModelError> {
        match self.1 {
            Api::Chat => self.0.sample::<Completion>(request, stream).await,
            Api::Responses => self.0.sample::<responses::Items>(request, stream).await,
        }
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
