//! Reading the parts of a request that several routes share.

use std::str::FromStr;

use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Deserializer};

use super::Problem;
use super::openapi::{Describe, Route};
use crate::{Rejection, limits};

/// A JSON object, whatever the content type says, since `curl -d` says it is a form. No body is an empty object.
pub(super) struct Body<T, const BYTES: usize = { limits::REQUEST_BYTES }>(pub(super) T);

impl<S: Send + Sync, T: DeserializeOwned, const BYTES: usize> FromRequest<S> for Body<T, BYTES> {
    type Rejection = Response;

    async fn from_request(mut request: Request, state: &S) -> Result<Self, Response> {
        DefaultBodyLimit::max(BYTES).apply(&mut request);
        let text = String::from_request(request, state).await.map_err(|refusal| match refusal.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                Problem::new(status, format_args!("the body may have {BYTES} bytes")).into_response()
            }
            _ => refusal.into_response(),
        })?;
        parse(&text).map(Self).map_err(|rejection| Problem::from(rejection).into_response())
    }
}

impl<T: DeserializeOwned + JsonSchema, const BYTES: usize> Describe for Body<T, BYTES> {
    fn describe(route: &mut Route<'_>) {
        route.body::<T>(parse::<T>("").is_err());
    }
}

/// A field here may change what its sender expects to happen, so it is refused and not ignored.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NoFields {}

/// For a route that takes no body. An empty object will do too.
pub(super) struct NoBody;

impl<S: Send + Sync> FromRequest<S> for NoBody {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        Body::<NoFields>::from_request(request, state).await.map(|_| Self)
    }
}

impl Describe for NoBody {}

fn parse<T: DeserializeOwned>(body: &str) -> Result<T, Rejection> {
    let body = body.trim_start_matches('\u{feff}');
    // serde would read a list as the fields in their order.
    if body.trim_start().starts_with('[') {
        return Err(Rejection::Invalid("the body must be a JSON object".into()));
    }
    serde_json::from_str(if matches!(body.trim(), "" | "null") { "{}" } else { body })
        .map_err(|error| Rejection::Invalid(format!("the body: {error}")))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Paging {
    /// The `next` of the page before.
    #[serde(default)]
    pub(super) after: String,
    /// How many at most: 100 by default, and never over 1,000.
    pub(super) limit: Option<usize>,
}

impl Paging {
    pub(super) fn limit(&self) -> usize {
        self.limit.unwrap_or(100).clamp(1, 1000)
    }

    /// None for the first page.
    pub(super) fn cursor<T: FromStr>(&self) -> Result<Option<T>, Rejection> {
        cursor(&self.after)
    }
}

/// None if `text` is empty.
pub(super) fn cursor<T: FromStr>(text: &str) -> Result<Option<T>, Rejection> {
    let cursor = (!text.is_empty()).then(|| text.parse()).transpose();
    cursor.map_err(|_| Rejection::Invalid(format!("{text:?} is not the `next` of a page")))
}

/// For a field of a query, which a form sends even when it is empty.
pub(super) fn blank_as_none<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    field: D,
) -> Result<Option<T>, D::Error> {
    let text = Some(String::deserialize(field)?).filter(|text| !text.is_empty());
    text.map(|text| T::deserialize(text.into_deserializer())).transpose()
}
