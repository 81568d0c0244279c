//! A server behind streamable HTTP.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::{CONNECTION, HeaderName, HeaderValue};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::client_side_sse::FixedInterval;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;

use super::exchange::Client;
use crate::limits;
use crate::model::http::connector;

/// Headers that the protocol sets. Settings written for other clients often have one, which is ignored.
const RESERVED: [&str; 5] =
    ["accept", "content-type", "last-event-id", "mcp-protocol-version", "mcp-session-id"];

/// Validates a URL and headers, and leaves the `reserved` ones out.
///
/// Errors quote neither the URL nor a header's value, since either may hold a secret.
pub(crate) fn check(
    url: &str,
    headers: &BTreeMap<String, String>,
    reserved: &[&str],
) -> Result<(Url, HashMap<HeaderName, HeaderValue>), String> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("its url is not like http://localhost:3001/mcp")?;
    let mut checked = HashMap::new();
    for (name, value) in headers {
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value.trim()))
        else {
            return Err(format!("its header {name:?} has a character that HTTP does not allow"));
        };
        value.set_sensitive(true);
        if !reserved.contains(&name.as_str()) {
            checked.insert(name, value);
        }
    }
    Ok((url, checked))
}

pub(super) fn transport(
    url: &str,
    headers: &BTreeMap<String, String>,
) -> Result<StreamableHttpClientTransport<Client>, String> {
    let (url, mut headers) = check(url, headers, &RESERVED)?;
    // No keep-alive: a request on a connection that the server is just closing would be in doubt for no reason.
    headers.insert(CONNECTION, HeaderValue::from_static("close"));
    // A broken stream is resumed with a GET, which repeats nothing. By default that is tried for ever.
    let mut resuming = FixedInterval::default();
    (resuming.max_times, resuming.duration) = (Some(1), Duration::from_millis(100));

    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .custom_headers(headers)
        // rmcp would send the request again in the new session, and the call could run twice.
        .reinit_on_expired_session(false)
        // No queue in rmcp: a queued call already has its intent stored, so a crash would leave it in doubt.
        .max_concurrent_requests(usize::MAX)
        .max_sse_event_size(limits::RESULT_BYTES)
        .max_json_response_size(limits::RESULT_BYTES);
    config.retry_config = Arc::new(resuming);
    Ok(StreamableHttpClientTransport::with_client(Client(connector(&url, |client| client)?), config))
}
