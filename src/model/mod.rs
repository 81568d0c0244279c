//! Language models: what one is asked, what it answers, and the ones that come with relane.

mod arguments;
pub(crate) mod ends;
mod error;
#[cfg(feature = "providers")]
pub(crate) mod http;
mod message;
pub(crate) mod scripted;
pub(crate) mod tokens;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::arguments::Arguments;
pub(crate) use self::error::Fault;
pub use self::error::ModelError;
#[cfg(feature = "providers")]
pub use self::http::{Anthropic, Endpoint, OpenAi};
pub use self::message::{Message, Opaque, Part, ToolCall, ToolResult};
pub use self::scripted::Scripted;
use crate::record::Usage;
pub use crate::record::{Finish, OfferedTool};

/// A language model. It keeps no conversation and retries nothing: relane does both, durably.
///
/// ```
/// use relane::model::{Message, Model, ModelError, Part, Request, Response, TextStream};
/// use relane::{Prompt, Relane, storage::MemoryStore};
///
/// struct Shouter;
///
/// #[relane::async_trait]
/// impl Model for Shouter {
///     async fn sample(&self, request: Request, _: TextStream) -> Result<Response, ModelError> {
///         let Some(Message::User { text, .. }) = request.messages.last() else {
///             return Err(ModelError::terminal("there is nothing to shout"));
///         };
///         Ok(Response::new([Part::text(text.to_uppercase())]))
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> relane::Result<()> {
/// let relane = Relane::builder().model("default", Shouter).open_store(MemoryStore::new()).await?;
/// let report = relane.lane("main")?.ask(Prompt::new("hello")).await?;
/// assert_eq!(report.answer.as_deref(), Some("HELLO"));
/// # Ok(()) }
/// ```
#[async_trait::async_trait]
pub trait Model: Send + Sync + 'static {
    /// Makes one request. The future is dropped after a cancel.
    ///
    /// Text that is pushed to `stream` on the way must be the start of the response's text parts, joined.
    async fn sample(&self, request: Request, stream: TextStream) -> Result<Response, ModelError>;

    /// What it would send for `request`, without credentials, for `relane replay` to show.
    #[doc(hidden)]
    fn body(&self, _request: &Request) -> Option<serde_json::Value> {
        None
    }

    /// How many tokens a request may have, if that is known.
    fn context_window(&self) -> Option<u64> {
        None
    }

    /// Why no request can succeed, such as a missing key. Runs that need the model are then refused, or
    /// left as they are. This is read once, when the executor opens.
    fn unusable(&self) -> Option<String> {
        None
    }

    /// The environment variable that holds its key, which no tool's process then inherits.
    fn secret_variable(&self) -> Option<String> {
        None
    }
}

#[async_trait::async_trait]
impl<M: Model + ?Sized> Model for Arc<M> {
    async fn sample(&self, request: Request, stream: TextStream) -> Result<Response, ModelError> {
        M::sample(self, request, stream).await
    }

    fn body(&self, request: &Request) -> Option<serde_json::Value> {
        M::body(self, request)
    }

    fn context_window(&self) -> Option<u64> {
        M::context_window(self)
    }

    fn unusable(&self) -> Option<String> {
        M::unusable(self)
    }

    fn secret_variable(&self) -> Option<String> {
        M::secret_variable(self)
    }
}

/// What a model is asked. Each call in it is followed by its result, and no message is empty.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// The system prompt, which may be empty.
    pub system: Arc<str>,
    /// The tools that the model may call.
    pub tools: Arc<[OfferedTool]>,
    /// The conversation. The first and the last message are not the model's.
    pub messages: Arc<Vec<Message>>,
    /// The prompt that began the run, even if compaction has since dropped it from the messages.
    pub prompt: Arc<str>,
    /// How many responses the run has had.
    pub step: u32,
}

impl Request {
    /// A request of one message, without tools.
    pub fn of_text(text: impl Into<Arc<str>>) -> Self {
        let prompt = text.into();
        Self { messages: Arc::new(vec![Message::user(prompt.clone())]), prompt, ..Self::default() }
    }
}

/// A model's whole answer to one request.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Response {
    /// What it said, in order.
    pub parts: Vec<Part>,
    /// Why it stopped.
    pub finish: Finish,
    /// What it cost. Without this, relane estimates, and says so.
    pub usage: Option<Usage>,
}

impl Response {
    /// A complete response, of unknown cost.
    pub fn new(parts: impl IntoIterator<Item = Part>) -> Self {
        Self { parts: parts.into_iter().collect(), ..Self::default() }
    }

    /// Sets [`finish`](Self::finish).
    pub fn with_finish(mut self, finish: Finish) -> Self {
        self.finish = finish;
        self
    }

    /// Sets [`usage`](Self::usage).
    pub fn with_usage(mut self, usage: Usage) -> Self {
        self.usage = Some(usage);
        self
    }

    /// Its text parts, joined.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::as_text).collect()
    }
}

/// Where a model shows its text as it comes. relane gathers the pieces, and stores a few a second.
#[derive(Clone)]
pub struct TextStream(Arc<dyn Fn(&str) + Send + Sync>);

impl TextStream {
    /// A stream that passes each piece to `receive`.
    pub fn new(receive: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self(Arc::new(receive))
    }

    /// Adds the next piece.
    pub fn push(&self, text: &str) {
        (self.0)(text);
    }
}
