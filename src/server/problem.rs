//! Error responses, in the format of RFC 9457.

use axum::body::to_bytes;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;

use crate::service::ServiceError;
use crate::{Error, Rejection};

pub(super) const MEDIA_TYPE: &str = "application/problem+json";

/// Why a request failed.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Problem {
    /// The name of the status.
    title: &'static str,
    status: u16,
    /// For programs, such as `key_reused` or `pruned`.
    code: String,
    /// For people.
    detail: String,
    /// With `pruned`, the oldest event that is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    first: Option<u64>,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, detail: impl ToString) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        // Use the same code, `too_large`, whether axum or relane enforces a size limit.
        let code = if status == StatusCode::PAYLOAD_TOO_LARGE { "too large" } else { title };
        Self {
            title,
            status: status.as_u16(),
            code: code.to_lowercase().replace(' ', "_"),
            detail: detail.to_string(),
            first: None,
        }
    }
}

impl<E: Into<Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        let error = error.into();
        let (status, code) = match &error {
            Error::Rejected(rejection) => match rejection {
                Rejection::Invalid(_)
                | Rejection::AttemptEnded
                | Rejection::ProbeCannotWrite
                | Rejection::StepInDoubt(_) => (StatusCode::BAD_REQUEST, "invalid"),
                Rejection::NoModel => (StatusCode::BAD_REQUEST, "no_model"),
                Rejection::NoCredit(_) => (StatusCode::PAYMENT_REQUIRED, "no_credit"),
                Rejection::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
                Rejection::NoSuchLane(_) | Rejection::NoSuchRun(_) | Rejection::NoSuchCall(_) => {
                    (StatusCode::NOT_FOUND, "not_found")
                }
                Rejection::KeyReused(_) => (StatusCode::CONFLICT, "key_reused"),
                Rejection::NotWaiting { .. } => (StatusCode::CONFLICT, "not_waiting"),
                Rejection::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
                Rejection::Pruned { .. } => (StatusCode::GONE, "pruned"),
                Rejection::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
                Rejection::Busy(_) => (StatusCode::TOO_MANY_REQUESTS, "busy"),
            },
            Error::Store(_) if error.is_damage() => (StatusCode::INTERNAL_SERVER_ERROR, "damaged"),
            Error::Store(_) if error.is_outage() => (StatusCode::SERVICE_UNAVAILABLE, "store_unavailable"),
            Error::Store(_) => (StatusCode::SERVICE_UNAVAILABLE, "store_failed"),
            Error::ShuttingDown => (StatusCode::SERVICE_UNAVAILABLE, "shutting_down"),
        };
        let first = if let Error::Rejected(Rejection::Pruned { first }) = error { Some(first) } else { None };
        Self { code: code.into(), first, ..Self::new(status, error) }
    }
}

impl From<ServiceError> for Problem {
    fn from(error: ServiceError) -> Self {
        error.into_error().into()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, [(CONTENT_TYPE, MEDIA_TYPE)], axum::Json(self)).into_response();
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

/// Rewrites the errors that axum makes itself, which are plain text.
pub(super) async fn as_problem(response: Response) -> Response {
    let status = response.status();
    // An error of `/mcp` in plain JSON is that protocol's own.
    let is_json = |kind: &_| kind == MEDIA_TYPE || kind == "application/json";
    if status.as_u16() < 400 || response.headers().get(CONTENT_TYPE).is_some_and(is_json) {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let text = to_bytes(body, 4096).await.unwrap_or_default();
    let detail = if text.is_empty() {
        "/openapi.json lists the routes".into()
    } else {
        String::from_utf8_lossy(&text)
    };
    parts.headers.remove(CONTENT_LENGTH);
    parts.headers.remove(CONTENT_TYPE);
    (parts.headers, Problem::new(status, detail)).into_response()
}
