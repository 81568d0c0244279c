//! What a failed request says about its effect.

use std::error::Error;
use std::{fmt, io};

use rmcp::service::{ClientInitializeError, ServiceError};
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;

type HttpError = StreamableHttpError<reqwest::Error>;

/// `rmcp` makes this error up, when it cannot resume the answer to a request that the server has taken.
const LOST_WITH_SESSION: &str = "Session expired (HTTP 404)";

pub(super) enum Setback {
    /// The request did not reach the server, or was turned away at its door.
    Undelivered(String),
    /// The server answered with an error.
    Refused(String),
    /// No answer came. Another attempt may get one.
    Lost(String),
    /// An answer came that does not say how the call ended. Another attempt would get the same.
    Unclear(String),
}

impl Setback {
    pub(super) fn of(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(error) if error.message == LOST_WITH_SESSION => Self::expired(),
            ServiceError::McpError(error) => {
                Self::Refused(format!("{} (error {})", error.message, error.code.0))
            }
            ServiceError::TransportSend(error) => Self::of_transport(error),
            ServiceError::ResponseTooLarge { max_line_length } => Self::too_large(max_line_length),
            ServiceError::TransportClosed => Self::closed(),
            other => Self::Lost(other.to_string()),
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
            HttpError::Client(error) if error.is_connect() => {
                Self::Undelivered(format!("cannot connect: {}", root_cause(&error.without_url())))
            }
            HttpError::Client(error) => Self::Lost(root_cause(&error.without_url())),
            HttpError::AuthRequired(_) => Self::Undelivered("HTTP 401: it wants a valid token".into()),
            HttpError::InsufficientScope(_) => Self::Undelivered("HTTP 403: the token lacks a scope".into()),
            HttpError::HttpStatus(error) if error.status == 429 => Self::Undelivered(error.to_string()),
            // rmcp gives other statuses only as text.
            HttpError::UnexpectedServerResponse(text)
                if ["HTTP 307", "HTTP 308", "HTTP 4"].iter().any(|start| text.starts_with(start)) =>
            {
                Self::Undelivered(text.into())
            }
            HttpError::ResponseBodyTooLarge { max_size } => Self::too_large(max_size),
            HttpError::SessionExpired => Self::expired(),
            other => Self::Lost(other.to_string()),
        }
    }

    pub(super) fn closed() -> Self {
        Self::Lost("the connection closed".into())
    }

    /// A session can also end while its request is being served.
    fn expired() -> Self {
        Self::Lost("its session expired".into())
    }

    fn too_large(limit: usize) -> Self {
        Self::Unclear(format!("its answer is over {} MiB", limit >> 20))
    }
}

impl fmt::Display for Setback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Undelivered(why) | Self::Refused(why) | Self::Lost(why) | Self::Unclear(why)) = self;
        f.write_str(why)
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
