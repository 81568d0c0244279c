//! One endpoint's connection and key. Every error passes through here, and has its secrets redacted.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex};

use reqwest::Url;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::assembly::{Assembly, Context};
use super::blame::{self, Acceptance};
use super::dialect::Dialect;
use super::failure::Failure;
use super::target::{self, Secrets};
use super::{Endpoint, schema, transport};
use crate::error::Rejection;
use crate::limits;
use crate::model::{Fault, Message, ModelError, Part, Request, Response, TextStream};
use crate::sync::Lock;

/// How often one response may be paused and go on.
const PAUSES: usize = 16;
/// How many times a refused request may be sent again in another dialect.
const DIALECT_RETRIES: usize = 3;

/// How the protocols' requests differ.
pub(super) struct Protocol {
    pub(super) name: &'static str,
    pub(super) path: &'static str,
    pub(super) key_header: &'static str,
    pub(super) key_prefix: &'static str,
    pub(super) headers: &'static [(&'static str, &'static str)],
    /// What `extra_body` may not set, besides the fields that all protocols have.
    pub(super) our_fields: &'static [&'static str],
    pub(super) encode: fn(&Request, &Endpoint, &Context) -> Value,
}

pub(super) struct Client {
    pub(super) endpoint: Endpoint,
    protocol: &'static Protocol,
    url: Url,
    provider: String,
    secrets: Secrets,
    /// The HTTP client and headers, or the reason why no request can be made.
    connection: Result<(reqwest::Client, HeaderMap), String>,
    warned_of: Mutex<HashSet<String>>,
    dialect: Lock<Dialect>,
}

impl Client {
    pub(super) fn new(endpoint: Endpoint, protocol: &'static Protocol) -> Result<Self, Rejection> {
        endpoint.check(protocol.our_fields)?;
        let url = target::join(&target::parse(&endpoint.base_url)?, protocol.path);
        let has_user = !url.username().is_empty() || url.password().is_some();
        if has_user && endpoint.api_key_env.is_some() && protocol.key_header == AUTHORIZATION {
            let why = "a password in base_url and api_key_env both need the Authorization header; keep one";
            return Err(Rejection::Invalid(why.into()));
        }
        let mut secrets = Secrets::of_url(&url);
        let connection = headers(&endpoint, protocol, &mut secrets).and_then(|headers| {
            let connector = transport::connector(&url, |client| client)?;
            if let Some(credentials) = basic_credentials(&connector, &url) {
                secrets.add(&credentials);
            }
            Ok((connector, headers))
        });
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let provider =
            format!("{}:{}{port}/{}", protocol.name, url.host_str().unwrap_or_default(), endpoint.name);
        let (warned_of, dialect) = Default::default();
        Ok(Self { endpoint, protocol, url, provider, secrets, connection, warned_of, dialect })
    }

    pub(super) fn body(&self, request: &Request) -> Value {
        (self.protocol.encode)(request, &self.endpoint, &Context::new(&self.provider, request))
    }

    pub(super) fn unusable(&self) -> Option<String> {
        self.connection.as_ref().err().cloned()
    }

    pub(super) async fn sample<A: Assembly>(
        &self,
        mut request: Request,
        text: TextStream,
    ) -> Result<Response, ModelError> {
        self.connection.as_ref().map_err(ModelError::terminal)?;
        self.warn_of_loosened_schemas(&request);
        let (mut whole, said_before) = (Response::default(), request.messages.len());
        for _ in 0..PAUSES {
            let (response, is_paused) = match self.exchange_in_dialect::<A>(&request, &text).await {
                Ok(answered) => answered,
                Err(failure) => return Err(self.publish(self.blame_a_tool(failure, &request).await)),
            };
            whole.parts.extend(response.parts);
            whole.finish = response.finish;
            response.usage.into_iter().for_each(|usage| *whole.usage.get_or_insert_default() += usage);
            // A paused response with a call cannot be continued, since the call needs its result first.
            if !is_paused || whole.parts.iter().any(|part| matches!(part, Part::Call(_))) {
                break;
            }
            let messages = Arc::make_mut(&mut request.messages);
            messages.splice(said_before.., [Message::Assistant { parts: whole.parts.clone() }]);
        }
        Ok(whole)
    }

    /// Sends the request, and retries a refusal in another dialect. That dialect is kept only if the server accepts.
    async fn exchange_in_dialect<A: Assembly>(
        &self,
        request: &Request,
        text: &TextStream,
    ) -> Result<(Response, bool), Failure> {
        let (dialect, max_tokens) = (self.dialect.lock().clone(), self.endpoint.max_tokens);
        let mut context =
            Context { text: text.clone(), dialect, max_tokens, ..Context::new(&self.provider, request) };
        let mut answered = self.exchange::<A>(request, &context).await;
        for _ in 0..DIALECT_RETRIES {
            let refusal = answered.as_ref().err().and_then(|failure| failure.refusal.as_deref());
            let Some(next) = refusal.and_then(|words| context.dialect.after(words, request, &self.provider))
            else {
                break;
            };
            context.dialect = next;
            answered = self.exchange::<A>(request, &context).await;
            if answered.is_ok() {
                tracing::info!(model = self.endpoint.name, "a refused request was accepted in another form");
                *self.dialect.lock() = context.dialect.clone();
            }
        }
        answered
    }

    async fn exchange<A: Assembly>(
        &self,
        request: &Request,
        context: &Context<'_>,
    ) -> Result<(Response, bool), Failure> {
        let (connector, headers) = self.connection.as_ref().map_err(Failure::terminal)?;
        let body = (self.protocol.encode)(request, &self.endpoint, context).to_string();
        let post = connector.post(self.url.clone()).headers(headers.clone()).body(body);
        let assembly = transport::exchange::<A>(post, &self.endpoint, context).await?;
        let is_paused = assembly.is_paused();
        Ok((assembly.finish(context)?, is_paused))
    }

    async fn blame_a_tool(&self, failure: Failure, request: &Request) -> Failure {
        if !failure.refusal.as_deref().is_some_and(blame::is_about_tools) {
            return failure;
        }
        let is_refused = |trial: Request| async move {
            match self.exchange::<Acceptance>(&trial, &Context::new(&self.provider, &trial)).await {
                Err(other) if !other.may_be_overflow => Err(other),
                answered => Ok(answered.is_err()),
            }
        };
        match blame::refused_tool_of(&request.tools, is_refused).await {
            Ok(Some(tool)) => Failure { fault: Fault::ToolRefused(tool), ..failure },
            Err(passing @ Failure { fault: Fault::Retryable { .. }, .. }) => passing,
            _ => failure,
        }
    }

    fn warn_of_loosened_schemas(&self, request: &Request) {
        for tool in request.tools.iter().filter(|tool| schema::is_loosened(tool)) {
            if self.warned_of.lock().is_ok_and(|mut warned| warned.insert(tool.name.clone())) {
                tracing::warn!(
                    "the tool {:?} has rules that providers refuse in a schema, so {} is told them in words",
                    tool.name,
                    self.endpoint.name
                );
            }
        }
    }

    fn publish(&self, Failure { message, fault, may_be_overflow, .. }: Failure) -> ModelError {
        // Redact before truncating, since a cut could leave half of a secret.
        let message = self.secrets.redact(&message);
        let words =
            message.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let characters = words.flat_map(|word| " ".chars().chain(word.chars()));
        let line: String = characters.take(limits::MESSAGE_CHARS / 2).collect();
        ModelError { message: format!("{}:{line}", target::shown(&self.url)), fault, may_be_overflow }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.fmt(f)
    }
}

fn headers(endpoint: &Endpoint, protocol: &Protocol, secrets: &mut Secrets) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    for &(name, value) in protocol.headers {
        headers.insert(name, HeaderValue::from_static(value));
    }
    if let Some(variable) = &endpoint.api_key_env {
        headers.insert(protocol.key_header, key_header(variable, protocol, secrets)?);
    }
    endpoint.unusable.clone().map_or(Ok(()), Err)?;
    endpoint.secrets.iter().for_each(|secret| secrets.add(secret));
    for (name, text) in &endpoint.headers {
        let illegal = || format!("the header {name:?} has a character that no header may have");
        let mut value = HeaderValue::from_str(text.trim()).map_err(|_| illegal())?;
        value.set_sensitive(true);
        headers.insert(HeaderName::try_from(name).map_err(|_| illegal())?, value);
        if target::is_secret_name(name) {
            // The last word, since a server may quote a token without its scheme.
            secrets.add(text.split_whitespace().last().unwrap_or_default());
        }
    }
    Ok(headers)
}

fn key_header(variable: &str, protocol: &Protocol, secrets: &mut Secrets) -> Result<HeaderValue, String> {
    let key = std::env::var_os(variable).unwrap_or_default();
    let key = key.to_string_lossy();
    // A key that was read from a file often ends in a newline.
    let key = key.trim();
    if key.is_empty() {
        return Err(format!("there is no API key; set the environment variable {variable}"));
    }
    let value =
        HeaderValue::from_str(&format!("{}{key}", protocol.key_prefix)).ok().filter(|_| key.is_ascii());
    let mut value = value.ok_or_else(|| format!("{variable} holds a character that no API key has"))?;
    value.set_sensitive(true);
    secrets.add(key);
    Ok(value)
}

/// The URL's user and password as they go out, in Base64.
fn basic_credentials(connector: &reqwest::Client, url: &Url) -> Option<String> {
    let request = connector.post(url.clone()).build().ok()?;
    Some(request.headers().get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Basic ")?.into())
}
