//! A tool that is one POST, and what its answer proves about the effect.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use reqwest::{Client, Response, StatusCode, Url};
use tokio::time::sleep;

use super::credentials::{CALLBACKS, PublicUrl};
use super::mcp::check_address;
use super::with_probe::finding_in;
use super::{Invocation, Tool, ToolError};
use crate::machine::Finding;
use crate::model::http::{Secrets, connector, is_secret_name, root_cause};
use crate::policy::{Retry, ToolSpec};
use crate::record::Output;
use crate::shortage::Shortage;

const BODY_BYTES: usize = 1 << 20;
const USUAL_TIMEOUT: Duration = Duration::from_secs(60);
const DEFERRED_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// For requests that were not delivered, unless the settings have `retry`. A probe has the same pauses.
const USUAL_RETRY: Retry = Retry::new(3, Duration::from_millis(500));
/// A shorter header value is no secret, and would be found in ordinary words.
const SHORTEST_SECRET: usize = 6;

pub(crate) struct HttpTool {
    spec: ToolSpec,
    /// The error says why no request can be made, such as a token that is not set.
    target: Result<Target, String>,
    public_url: PublicUrl,
}

struct Target {
    client: Client,
    url: Url,
    headers: HeaderMap,
    secrets: Secrets,
}

/// An answer's head, and as much of its body as was read.
struct Answer {
    status: StatusCode,
    retry_after: Option<Duration>,
    body: String,
    /// Why the body is not whole.
    flaw: Option<String>,
}

impl HttpTool {
    /// `address` is the URL and the headers.
    pub(crate) fn new(
        mut spec: ToolSpec,
        address: Result<(String, BTreeMap<String, String>), String>,
        public_url: PublicUrl,
    ) -> Self {
        spec.timeout = Some(if spec.deferred { DEFERRED_TIMEOUT } else { USUAL_TIMEOUT });
        (spec.retry, spec.needs_probe_delay) = (Some(USUAL_RETRY), true);
        Self { spec, target: address.and_then(|(url, headers)| Target::new(&url, &headers)), public_url }
    }

    /// Sends the call's arguments once.
    async fn post(&self, call: &Invocation, with_callback: bool) -> Result<Answer, ToolError> {
        let target = self.target.as_ref().map_err(|why| {
            call.conclude();
            ToolError::new(format!("The call was not sent: {why}."))
        })?;
        let mut request = target.client.post(target.url.clone()).headers(target.headers.clone());
        request = request
            .header(CONTENT_TYPE, "application/json")
            .header("Idempotency-Key", call.idempotency_key());
        if let Some(parent) = call.traceparent() {
            request = request.header("traceparent", parent);
        }
        if let Some(token) = call.callback_token().filter(|_| with_callback) {
            request =
                request.header("Relane-Callback", format!("{}{CALLBACKS}{token}", self.public_url.lock()));
        }
        let response =
            request.body(call.args().to_string()).send().await.map_err(|error| target.failure(error))?;
        Ok(target.read(response).await)
    }
}

impl Target {
    fn new(url: &str, headers: &BTreeMap<String, String>) -> Result<Self, String> {
        let (url, checked) =
            check_address(url, headers, &["content-type", "idempotency-key", "relane-callback"])?;
        let mut secrets = Secrets::of_url(&url);
        let values = headers.iter().filter(|(name, _)| is_secret_name(name));
        let values = values.filter_map(|(_, value)| value.split_whitespace().next_back());
        values
            .filter(|secret| secret.len() >= SHORTEST_SECRET)
            .flat_map(spellings)
            .for_each(|secret| secrets.add(&secret));
        // Each request has a new connection. On a pooled one, the client would send it again if that had gone stale.
        let client =
            connector(&url, |client| client.pool_max_idle_per_host(0).retry(reqwest::retry::never()))?;
        Ok(Self { client, url, headers: HeaderMap::from_iter(checked), secrets })
    }

    fn failure(&self, error: reqwest::Error) -> ToolError {
        let error = error.without_url();
        let cause = root_cause(&error);
        let why = self.secrets.redact(&cause.to_string());
        match cause.downcast_ref::<std::io::Error>() {
            _ if !error.is_connect() && !error.is_builder() => ToolError::lost_connection(why),
            Some(cause) if cause.is_shortage() => ToolError::shortage(why),
            _ => ToolError::undelivered(format!("No connection could be made: {why}"), None),
        }
    }

    async fn read(&self, mut response: Response) -> Answer {
        let (status, retry_after) = (response.status(), retry_after(response.headers()));
        let mut body = Vec::new();
        let flaw = loop {
            match response.chunk().await {
                Ok(Some(_)) if body.len() >= BODY_BYTES => break Some(format!("is over {BODY_BYTES} bytes")),
                Ok(Some(chunk)) => body.extend_from_slice(&chunk),
                Ok(None) if body.len() > BODY_BYTES => break Some(format!("is over {BODY_BYTES} bytes")),
                Ok(None) => break None,
                Err(error) => break Some(format!("was cut off ({})", root_cause(&error.without_url()))),
            }
        };
        // Cut after the redaction, which would miss half a secret.
        let mut body = self.secrets.redact(&String::from_utf8_lossy(&body));
        body.truncate(body.floor_char_boundary(BODY_BYTES));
        Answer { status, retry_after, body, flaw }
    }
}

impl Answer {
    /// The status and the body, for a message.
    fn described(&self) -> String {
        format!("HTTP {}: {}", self.status, self.body.trim()).trim_end_matches([':', ' ']).into()
    }

    /// A 409 may say that a request with this idempotency key is being served, or refuse this request for good. It is
    /// taken for a refusal only on the first attempt, and if it explains itself without a word of the other meaning.
    fn may_mean_key_in_use(&self, attempt: u32) -> bool {
        const WORDS: &str = "idempot,key,in use,in_use,progress,process,outstanding,concurren,pending,duplicate,flight,\
            still,under way,running,lock,busy,retry,again,later";
        let body = self.body.to_lowercase();
        self.status == StatusCode::CONFLICT
            && (attempt > 1 || body.trim().is_empty() || WORDS.split(',').any(|word| body.contains(word)))
    }

    fn into_result(self, call: &Invocation) -> Result<Output, ToolError> {
        let status = self.status;
        let mut output = match status {
            _ if status.is_success() => Output::reported(self.body),
            StatusCode::TOO_MANY_REQUESTS => {
                return Err(ToolError::undelivered(self.described(), self.retry_after));
            }
            _ if status.is_client_error()
                && status != StatusCode::REQUEST_TIMEOUT
                && !self.may_mean_key_in_use(call.attempt()) =>
            {
                Output::error(self.described()).with_details(serde_json::json!({"status": status.as_u16()}))
            }
            _ => return Err(ToolError::lost_connection(self.described())),
        };
        self.flaw.iter().for_each(|flaw| output.push_text(format!("[The body of the answer {flaw}.]")));
        if status != StatusCode::ACCEPTED {
            call.conclude();
        }
        Ok(output)
    }
}

#[async_trait::async_trait]
impl Tool for HttpTool {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, call: Invocation) -> Result<Output, ToolError> {
        call.wait_out_shortage(|| async { self.post(&call, true).await?.into_result(&call) }).await
    }

    /// Posts to the tool's own URL, so this is for a tool that was made from `probe_url`.
    async fn probe(&self, call: Invocation) -> Finding {
        let mut retries = 0;
        loop {
            let failure = match self.post(&call, false).await {
                Ok(Answer { status, body, flaw: None, .. }) if status.is_success() => {
                    return finding_in(&Output::text(body));
                }
                Ok(answer)
                    if answer.status.is_server_error() || answer.status == StatusCode::TOO_MANY_REQUESTS =>
                {
                    answer.described()
                }
                Ok(answer) => return Finding::Failed(answer.described()),
                Err(error) => error.message,
            };
            if retries == USUAL_RETRY.max {
                return Finding::Failed(failure);
            }
            sleep(USUAL_RETRY.pause_after(retries)).await;
            retries += 1;
        }
    }
}

/// How a server may echo a secret: as it is, in JSON, or in a URL.
fn spellings(secret: &str) -> [String; 4] {
    const IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    let in_url = |escaped| utf8_percent_encode(secret, escaped).to_string();
    [secret.into(), secret.replace('/', "\\/"), in_url(IN_URLS), in_url(IN_URLS).replace("%2F", "/")]
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    value.parse().ok().map(Duration::from_secs).or_else(until)
}
