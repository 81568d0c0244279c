//! Clients of a daemon's `/mcp`. Nothing is kept between requests, so any node can answer any of them.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use rmcp::model::RequestId;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;
use serde_json::Value;

use super::delivery::{Deliveries, Exchange, RequestName};
use super::{Gateway, server_info};
use crate::limits;
use crate::service::Session;

const SESSION: &str = "mcp-session-id";
/// The pages that may send requests from a browser.
const ORIGINS: [&str; 3] = ["http://localhost:*", "http://127.0.0.1:*", "http://[::1]:*"];

#[derive(Clone, Default)]
pub(crate) struct Endpoint(Arc<Deliveries>);

/// As much of a message as is needed to follow its exchange.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Head {
    id: Option<RequestId>,
    method: Option<String>,
    params: Cancelled,
}

#[derive(Default, Deserialize)]
struct Cancelled {
    #[serde(rename = "requestId")]
    request: Option<RequestId>,
}

/// Abandons the exchange if the response is dropped before its result has gone out.
struct Answering(Arc<Exchange>);

impl Drop for Answering {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

impl Answering {
    /// Each chunk of the response is one event.
    fn sending(&self, chunk: &[u8]) {
        let is_answer = |json| serde_json::from_slice::<Head>(json).is_ok_and(|head| head.id.is_some());
        if self.0.has_result() && chunk.strip_prefix(b"data:").is_some_and(is_answer) {
            self.0.begin_writing().finish();
        }
    }
}

impl Endpoint {
    pub(crate) async fn answer(self, session: Session, mut parts: Parts, body: Bytes) -> Response {
        let Ok(info) = server_info(&Value::Null) else {
            return StatusCode::INTERNAL_SERVER_ERROR.into_response();
        };
        let head: Head = serde_json::from_slice(&body).unwrap_or_default();
        let said = parts.headers.get(SESSION).and_then(|id| id.to_str().ok()).unwrap_or_default();
        let client = format!("{} {said:.64}", session.token_name());
        if let (Some("notifications/cancelled"), Some(id)) = (head.method.as_deref(), head.params.request) {
            self.0.cancelled(&RequestName::new(&client, &id));
        }
        let answering = head.id.map(|id| Answering(self.0.begin(RequestName::new(&client, &id))));
        answering.iter().for_each(|answering| _ = parts.extensions.insert(answering.0.clone()));

        let gateway = Gateway {
            backend: session,
            wrapped: None,
            info: info.into(),
            deliveries: self.0.clone(),
            has_session: false,
            input_closed: Default::default(),
        };
        // Every request needs a token, so a page on another host name gains nothing by reaching this one.
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_max_request_body_bytes(limits::REQUEST_BYTES)
            .disable_allowed_hosts()
            .with_allowed_origins(ORIGINS);
        let service = StreamableHttpService::new(
            move || Ok(gateway.clone()),
            Arc::new(NeverSessionManager::default()),
            config,
        );
        let mut response = service.handle(Request::from_parts(parts, Body::from(body))).await;
        // Older clients send this back. It only tells their requests' ids from those of other clients.
        if head.method.as_deref() == Some("initialize")
            && let Ok(id) = HeaderValue::try_from(ulid::Ulid::generate().to_string())
        {
            response.headers_mut().insert(SESSION, id);
        }
        response.map(|body| {
            let chunks = Body::new(body).into_data_stream();
            Body::from_stream(
                chunks.inspect_ok(move |chunk| answering.iter().for_each(|it| it.sending(chunk))),
            )
        })
    }
}
