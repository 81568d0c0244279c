//! What a failed request says about its effect.

use std::error::Error;
use std::ops::RangeInclusive;
use std::{fmt, io};

use reqwest::StatusCode;
use rmcp::model::ErrorData;
use rmcp::service::{ClientInitializeError, ServiceError};
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;

use crate::model::http::root_cause;
use crate::shortage::Shortage;

pub(super) type HttpError = StreamableHttpError<reqwest::Error>;

/// `rmcp` makes this error up, when it cannot resume the answer to a request that the server has taken.
const LOST_WITH_SESSION: &str = "Session expired (HTTP 404)";

/// Proxies and the official SDKs send these for a request whose fate they do not know: a closed connection, a
/// timeout, a cancel, and HTTP's statuses for the same.
const DROPPED: [i32; 7] = [-32000, -32001, -32800, 408, 502, 503, 504];
/// Codes that prove the tool never ran: a request that cannot be parsed, or names no method, tool or resource; bad
/// arguments, headers, capabilities or revision; and a sign-in that must come first.
const NEVER_RAN: [i32; 9] = [-32700, -32600, -32601, -32002, -32602, -32020, -32021, -32022, -32042];
/// The codes that JSON-RPC reserves. Any other code is taken to come from the tool itself.
const RESERVED: RangeInclusive<i32> = -32768..=-32000;
/// HTTP statuses that reject a request before it is served. Other 4xx, such as 408 and 499, can come afterwards.
const REFUSED_UNSERVED: [u16; 20] =
    [301, 302, 307, 308, 400, 401, 402, 403, 404, 405, 406, 407, 410, 411, 413, 414, 415, 422, 429, 431];

#[derive(Debug)]
pub(super) enum RequestFailure {
    /// The request did not reach the server, or was rejected before it was served.
    Undelivered(String),
    /// The request was not sent, because relane is short of resources such as descriptors.
    Shortage(String),
    /// The server's answer proves that the tool did not run, or has run to its end.
    Refused(String),
    /// No answer came. Another attempt may get one.
    Lost(String),
    /// Like `Lost`, but reported by a server or proxy that is itself still reachable.
    Dropped(String),
    /// An answer came that does not say how the call ended. Another attempt would get the same.
    Unclear(String),
}

impl RequestFailure {
    pub(super) fn of(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(error) if error.message == LOST_WITH_SESSION => Self::expired(),
            ServiceError::McpError(error) => Self::of_error(&error),
            ServiceError::TransportSend(error) => Self::of_transport(error),
            ServiceError::ResponseTooLarge { max_line_length } => Self::too_large(max_line_length),
            ServiceError::TransportClosed => Self::closed(),
            other => Self::Lost(other.to_string()),
        }
    }

    pub(super) fn of_error(error: &ErrorData) -> Self {
        match error.code.0 {
            code if DROPPED.contains(&code) => Self::Dropped(quote(error)),
            code if NEVER_RAN.contains(&code) || !RESERVED.contains(&code) => Self::Refused(quote(error)),
            // An internal error can come from any layer, at any point.
            _ => Self::Unclear(quote(error)),
        }
    }

    /// Classifies an HTTP error status. The status takes precedence over the code of the `error` in the body.
    pub(super) fn of_status(status: StatusCode, error: Option<&ErrorData>) -> Self {
        let why = error.map_or(format!("HTTP {status}"), |error| format!("HTTP {status}: {}", quote(error)));
        match error {
            _ if !REFUSED_UNSERVED.contains(&status.as_u16()) => Self::Dropped(why),
            Some(_) if matches!(status.as_u16(), 400 | 404) => Self::Refused(why),
            _ => Self::Undelivered(why),
        }
    }

    pub(super) fn of_handshake(error: ClientInitializeError) -> Self {
        match error {
            ClientInitializeError::LegacyFallbackFailed { fallback, .. } => Self::of_handshake(*fallback),
            ClientInitializeError::TransportError { error, .. } => Self::of_transport(error),
            ClientInitializeError::ConnectionClosed(_) => Self::closed(),
            other => Self::Refused(other.to_string()),
        }
    }

    fn of_transport(error: DynamicTransportError) -> Self {
        match error.error.downcast::<HttpError>().map_err(|error| error.downcast::<io::Error>()) {
            Ok(error) => Self::of_http(*error),
            // The line's end was not written, so the server cannot have read it.
            Err(Ok(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
                Self::Undelivered("it has closed its input".into())
            }
            Err(Ok(error)) => Self::Lost(error.to_string()),
            Err(Err(error)) => Self::Lost(error.to_string()),
        }
    }

    fn of_http(error: HttpError) -> Self {
        match error {
            HttpError::Io(error) => error.downcast().unwrap_or_else(|error| Self::Lost(error.to_string())),
            HttpError::Client(error) if error.is_connect() => {
                let error = error.without_url();
                let cause = root_cause(&error);
                let is_shortage = cause.downcast_ref::<io::Error>().is_some_and(Shortage::is_shortage);
                (if is_shortage { Self::Shortage } else { Self::Undelivered })(format!(
                    "cannot connect: {cause}"
                ))
            }
            HttpError::Client(error) => Self::Lost(root_cause(&error.without_url()).to_string()),
            HttpError::AuthRequired(_) => Self::Undelivered("HTTP 401: it wants a valid token".into()),
            HttpError::InsufficientScope(_) => Self::Undelivered("HTTP 403: the token lacks a scope".into()),
            HttpError::ResponseBodyTooLarge { max_size } => Self::too_large(max_size),
            HttpError::SessionExpired => Self::expired(),
            other => Self::Lost(other.to_string()),
        }
    }

    pub(super) fn closed() -> Self {
        Self::Lost("the connection closed".into())
    }

    /// `Lost`, not `Undelivered`, because a session can also expire while its request is being served.
    fn expired() -> Self {
        Self::Lost("its session expired".into())
    }

    fn too_large(limit: usize) -> Self {
        Self::Unclear(format!("its answer is over {} MiB", limit >> 20))
    }
}

impl fmt::Display for RequestFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Undelivered(why)
        | Self::Shortage(why)
        | Self::Refused(why)
        | Self::Lost(why)
        | Self::Dropped(why)
        | Self::Unclear(why)) = self;
        f.write_str(why)
    }
}

impl Error for RequestFailure {}

fn quote(error: &ErrorData) -> String {
    format!("{} (error {})", error.message, error.code.0)
}
