//! One endpoint's connection and key. Every error leaves through here, and loses its secrets.

use std::collections::HashSet;
use std::fmt;
use std::sync::Mutex;

use reqwest::Url;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use serde_json::Value;

use super::assembly::{Assembly, Context};
use super::failure::Failure;
use super::names::Names;
use super::target::{self, Secrets};
use super::{Endpoint, schema, transport};
use crate::error::Rejection;
use crate::limits;
use crate::model::{ModelError, Request, Response, TextStream};

/// How the protocols differ, short of their responses.
pub(super) struct Protocol {
    pub(super) name: &'static str,
    pub(super) path: &'static str,
    pub(super) key_header: &'static str,
    pub(super) key_prefix: &'static str,
    pub(super) headers: &'static [(&'static str, &'static str)],
    pub(super) encode: fn(&Request, &Endpoint, &Context) -> Value,
}

pub(super) struct Client {
    pub(super) endpoint: Endpoint,
    protocol: &'static Protocol,
    url: Url,
    provider: String,
    secrets: Secrets,
    /// Or why no request can be made.
    connection: Result<(reqwest::Client, HeaderMap), String>,
    warned_of: Mutex<HashSet<String>>,
}

impl Client {
    pub(super) fn new(endpoint: Endpoint, protocol: &'static Protocol) -> Result<Self, Rejection> {
        endpoint.check()?;
        let url = target::join(&target::parse(&endpoint.base_url)?, protocol.path);
        let has_user = !url.username().is_empty() || url.password().is_some();
        if has_user && endpoint.api_key_env.is_some() && protocol.key_header == AUTHORIZATION {
            let why = "a password in base_url and api_key_env both need the Authorization header; keep one";
            return Err(Rejection::Invalid(why.into()));
        }
        let mut secrets = Secrets::of_url(&url);
        let connection = headers(&endpoint, protocol, &mut secrets).and_then(|headers| {
            let connector = transport::connector(&url)?;
            if let Some(credentials) = basic_credentials(&connector, &url) {
                secrets.add(&credentials);
            }
            Ok((connector, headers))
        });
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let provider =
            format!("{}:{}{port}/{}", protocol.name, url.host_str().unwrap_or_default(), endpoint.name);
        Ok(Self { endpoint, protocol, url, provider, secrets, connection, warned_of: Mutex::default() })
    }

    pub(super) fn body(&self, request: &Request) -> Value {
        let context =
            Context { provider: &self.provider, names: Names::of(request), text: TextStream::new(|_| {}) };
        (self.protocol.encode)(request, &self.endpoint, &context)
    }

    pub(super) fn unusable(&self) -> Option<String> {
        self.connection.as_ref().err().cloned()
    }

    pub(super) async fn sample<A: Assembly>(
        &self,
        request: Request,
        text: TextStream,
    ) -> Result<Response, ModelError> {
        let (connector, headers) = self.connection.as_ref().map_err(ModelError::terminal)?;
        self.warn_of_loosened_schemas(&request);
        let context = Context { provider: &self.provider, names: Names::of(&request), text };
        let body = (self.protocol.encode)(&request, &self.endpoint, &context).to_string();
        let post = connector.post(self.url.clone()).headers(headers.clone()).body(body);
        transport::exchange::<A>(post, &self.endpoint, &context)
            .await
            .map_err(|failure| self.publish(failure))
    }

    fn warn_of_loosened_schemas(&self, request: &Request) {
        for tool in request.tools.iter().filter(|tool| schema::is_loosened(tool)) {
            if self.warned_of.lock().is_ok_and(|mut warned| warned.insert(tool.name.clone())) {
                tracing::warn!("the schema of {:?} was loosened for {}", tool.name, self.endpoint.name);
            }
        }
    }

    fn publish(&self, Failure { message, fault }: Failure) -> ModelError {
        // Secrets go first: a cut could leave half of one.
        let message = self.secrets.redact(&message);
        let words =
            message.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let characters = words.flat_map(|word| " ".chars().chain(word.chars()));
        let line: String = characters.take(limits::MESSAGE_CHARS / 2).collect();
        ModelError { message: format!("{}:{line}", target::shown(&self.url)), fault }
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
    let Some(variable) = &endpoint.api_key_env else { return Ok(headers) };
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
    headers.insert(protocol.key_header, value);
    secrets.add(key);
    Ok(headers)
}

/// The URL's user and password as they go out, in Base64.
fn basic_credentials(connector: &reqwest::Client, url: &Url) -> Option<String> {
    let request = connector.post(url.clone()).build().ok()?;
    Some(request.headers().get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Basic ")?.into())
}
