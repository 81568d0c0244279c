//! The settings of a model behind HTTP, and their validation.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde_json::{Map, Value};

use super::target;
use crate::error::{Rejection, check_name};

/// Fields of a request that must agree with what relane stores and expects back.
const OUR_FIELDS: [&str; 5] = ["model", "messages", "system", "tools", "stream"];

/// Headers that say how a request is framed, and where it goes.
const OUR_HEADERS: [&str; 3] = ["host", "content-length", "transfer-encoding"];

/// Where a model is served, and how to ask it.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Endpoint {
    /// The root of the API, with its version: `https://api.openai.com/v1`.
    pub base_url: String,
    /// The server's name for the model.
    pub name: String,
    /// The environment variable that holds the key. Without one, no key is sent.
    pub api_key_env: Option<String>,
    /// Further headers for every request. They replace relane's own of the same name.
    pub headers: BTreeMap<String, String>,
    /// The secret parts of `headers`, which no error message may contain.
    pub(crate) secrets: Vec<String>,
    /// Why a header could not be built, which makes the model unusable.
    pub(crate) unusable: Option<String>,
    /// Left to the server, if not set.
    pub temperature: Option<f64>,
    /// The most tokens in one response. Anthropic requires a limit, so there the default is 8192.
    pub max_tokens: Option<u64>,
    /// The field that carries that limit, if it is not the protocol's usual one.
    pub max_tokens_field: Option<String>,
    /// Further fields for every request.
    pub extra_body: Map<String, Value>,
    /// Whether to ask for the response in pieces. It is on by default.
    pub stream: bool,
    /// How many tokens a request may have.
    pub context_window: Option<u64>,
    /// Whether to mark requests for Anthropic's prompt cache. It is on by default.
    pub prompt_caching: bool,
    /// The longest that a streamed request may go without a byte. The default is 2 minutes.
    pub idle_timeout: Duration,
    /// The longest that a response may go without growing, pings or not. The default is 10 minutes.
    pub progress_timeout: Duration,
}

impl Endpoint {
    /// The model `name` at `base_url`, without a key.
    pub fn new(base_url: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            base_url: base_url.into(),
            name: name.into(),
            api_key_env: None,
            headers: BTreeMap::new(),
            secrets: Vec::new(),
            unusable: None,
            temperature: None,
            max_tokens: None,
            max_tokens_field: None,
            extra_body: Map::new(),
            stream: true,
            context_window: None,
            prompt_caching: true,
            idle_timeout: Duration::from_secs(120),
            progress_timeout: Duration::from_secs(600),
        }
    }

    pub(super) fn check(&self, protocols_fields: &[&str]) -> Result<(), Rejection> {
        check_name("the model's name", &self.name)?;
        let invalid = |message: &str| Err(Rejection::Invalid(message.into()));
        if self.api_key_env.as_deref().is_some_and(|name| !is_variable(name)) {
            // The value is not quoted, because the likely mistake is to have pasted the key.
            return invalid("api_key_env must be the name of an environment variable, not the key itself");
        }
        if ["/chat/completions", "/messages", "/responses"]
            .iter()
            .any(|path| self.base_url.trim_end_matches('/').ends_with(path))
        {
            return invalid("base_url is the root of the API, which usually ends in /v1");
        }
        if self.temperature.is_some_and(|temperature| !temperature.is_finite() || temperature < 0.0) {
            return invalid("temperature must be a number, and at least 0");
        }
        if self.max_tokens == Some(0) || self.context_window == Some(0) {
            return invalid("max_tokens and context_window must be at least 1");
        }
        if self.idle_timeout.is_zero() || self.progress_timeout.is_zero() {
            return invalid("idle_timeout and progress_timeout must be longer than 0");
        }
        if let Some(name) = self.headers.keys().find(|name| OUR_HEADERS.contains(&&*name.to_lowercase())) {
            return invalid(&format!("headers may not name {name:?}, which relane sets itself"));
        }
        let mut fields = self.extra_body.keys().chain(&self.max_tokens_field);
        match fields.find(|field| OUR_FIELDS.iter().chain(protocols_fields).any(|ours| ours == field)) {
            Some(field) => invalid(&format!(
                "extra_body and max_tokens_field may not name {field:?}, which relane sets itself"
            )),
            None => Ok(()),
        }
    }

    /// Adds the settings that all protocols have.
    pub(super) fn apply(&self, body: &mut Value, max_tokens_field: &str, default_max_tokens: Option<u64>) {
        body["model"] = self.name.as_str().into();
        body["stream"] = self.stream.into();
        if let Some(temperature) = self.temperature {
            body["temperature"] = temperature.into();
        }
        if let Some(limit) = self.max_tokens.or(default_max_tokens) {
            body[self.max_tokens_field.as_deref().unwrap_or(max_tokens_field)] = limit.into();
        }
        for (field, value) in &self.extra_body {
            body[field] = value.clone();
        }
    }
}

fn is_variable(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("base_url", &target::parse(&self.base_url).map(|url| target::shown(&url)).ok())
            .field("name", &self.name)
            .field("stream", &self.stream)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_that_cannot_work_are_refused_by_name() {
        let refusal = |change: fn(&mut Endpoint)| {
            let mut endpoint = Endpoint::new("http://localhost/v1", "m");
            change(&mut endpoint);
            endpoint.check(&[]).unwrap_err().to_string()
        };
        assert!(refusal(|it| it.name.clear()).contains("name"));
        assert!(refusal(|it| it.temperature = Some(f64::NAN)).contains("temperature"));
        assert!(refusal(|it| it.max_tokens = Some(0)).contains("max_tokens"));
        assert!(refusal(|it| it.idle_timeout = Duration::ZERO).contains("idle_timeout"));
        assert!(refusal(|it| _ = it.extra_body.insert("tools".into(), Value::Null)).contains("\"tools\""));
        let pasted = refusal(|it| it.api_key_env = Some("sk-hunter2".into()));
        assert!(pasted.contains("api_key_env") && !pasted.contains("hunter2"));
    }
}
