//! The HTTP requests whose answers decide a call's outcome. `rmcp` would hide their status behind the error in the
//! body, and parse an answer however much memory that takes. The handshake and notifications are left to `rmcp`.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Response, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ErrorData, JsonRpcMessage};
use rmcp::transport::streamable_http_client::{StreamableHttpClient, StreamableHttpPostResponse};
use rmcp_sse::{Sse, SseStream};
use serde::Deserialize;

use super::failure::{HttpError, RequestFailure};
use super::repair::stand_in_if_heavy;
use crate::limits;

const SESSION: &str = "mcp-session-id";
const ERROR_BYTES: usize = 64 << 10;

type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, rmcp_sse::Error>>;

#[derive(Clone)]
pub(super) struct Client(pub(super) reqwest::Client);

impl StreamableHttpClient for Client {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        url: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        if !is_ours(&message) {
            return self.0.post_message(url, message, session, token, headers).await;
        }
        let mut request = self.0.post(&*url).headers(HeaderMap::from_iter(headers));
        request = request.header(ACCEPT, "application/json, text/event-stream").json(&message);
        if let Some(session) = &session {
            request = request.header(SESSION, &**session);
        }
        let response = request.send().await?;
        let media_type =
            response.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
        match response.status() {
            StatusCode::NOT_FOUND if session.is_some() => Err(HttpError::SessionExpired),
            status if !status.is_success() => {
                Err(io::Error::other(RequestFailure::of_status(status, error_in(response).await.as_ref()))
                    .into())
            }
            // The answer is to come on another stream.
            StatusCode::ACCEPTED | StatusCode::NO_CONTENT => Ok(StreamableHttpPostResponse::Accepted),
            _ if media_type.is_some_and(|kind| kind.starts_with(b"text/event-stream")) => {
                Ok(StreamableHttpPostResponse::Sse(lightened(events(response)), None))
            }
            _ => {
                let body = body_of(response, limits::RESULT_BYTES).await?;
                let body = stand_in_if_heavy(&body).map_or(body, String::into_bytes);
                Ok(StreamableHttpPostResponse::Json(serde_json::from_slice(&body)?, None))
            }
        }
    }

    async fn delete_session(
        &self,
        url: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.0.delete_session(url, session, token, headers).await
    }

    async fn get_stream(
        &self,
        url: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Events, HttpError> {
        let limit = limits::RESULT_BYTES;
        self.0
            .get_stream_with_max_sse_event_size(url, session, last_event, token, headers, limit)
            .await
            .map(lightened)
    }
}

fn is_ours(message: &ClientJsonRpcMessage) -> bool {
    use ClientRequest::{CallToolRequest, GetTaskRequest, ListToolsRequest};
    matches!(message, JsonRpcMessage::Request(sent)
        if matches!(sent.request, CallToolRequest(_) | GetTaskRequest(_) | ListToolsRequest(_)))
}

async fn body_of(mut response: Response, limit: usize) -> Result<Vec<u8>, HttpError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Err(HttpError::ResponseBodyTooLarge { max_size: limit });
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// The JSON-RPC error in the body, if it can be read. The status alone is enough to classify the failure.
async fn error_in(response: Response) -> Option<ErrorData> {
    #[derive(Deserialize)]
    struct Body {
        error: ErrorData,
    }
    Some(serde_json::from_slice::<Body>(&body_of(response, ERROR_BYTES).await.ok()?).ok()?.error)
}

/// The response's events. The size limit applies before the parser, which would buffer an endless event.
fn events(response: Response) -> Events {
    let since_last_event = Arc::new(AtomicUsize::new(0));
    let chunks =
        stream::try_unfold((response, since_last_event.clone()), |(mut response, read)| async move {
            let Some(chunk) = response.chunk().await? else { return Ok(None) };
            if read.fetch_add(chunk.len(), Ordering::Relaxed) > limits::RESULT_BYTES {
                return Err(HttpError::ResponseBodyTooLarge { max_size: limits::RESULT_BYTES });
            }
            Ok(Some((chunk, (response, read))))
        });
    SseStream::from_bytes_stream(chunks)
        .inspect(move |_| since_last_event.store(0, Ordering::Relaxed))
        .boxed()
}

fn lightened(events: Events) -> Events {
    let lighten = |mut event: Sse| {
        event.data = event.data.map(|data| stand_in_if_heavy(data.as_bytes()).unwrap_or(data));
        event
    };
    events.map_ok(lighten).boxed()
}
