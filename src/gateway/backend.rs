//! The gateway's way to the service, which may be in another process.

use rmcp::ErrorData;

use crate::service::{Part, ServiceError, Session, Sink};
use crate::socket::Remote;
use crate::{Error, Rejection};

pub(crate) trait Backend: Clone + Send + Sync + 'static {
    fn run<O: Remote>(
        &self,
        operation: O,
        on_item: impl FnMut(O::Item) + Send,
    ) -> impl Future<Output = Result<O::Output, ErrorData>> + Send;

    fn call<O: Remote>(&self, operation: O) -> impl Future<Output = Result<O::Output, ErrorData>> + Send {
        self.run(operation, drop)
    }
}

impl Backend for Session {
    async fn run<O: Remote>(
        &self,
        operation: O,
        on_item: impl FnMut(O::Item) + Send,
    ) -> Result<O::Output, ErrorData> {
        Session::run(self, operation, &mut Each(on_item)).await.map_err(|error| refusal(&error.into_error()))
    }
}

/// Only a rejection proves that nothing was stored, and only its code tells a client so.
pub(crate) fn refusal(error: &Error) -> ErrorData {
    match error {
        Error::Rejected(rejection) if !matches!(rejection, Rejection::Busy(_)) => {
            ErrorData::invalid_params(error.to_string(), None)
        }
        _ => ErrorData::internal_error(error.to_string(), None),
    }
}

struct Each<F>(F);

#[async_trait::async_trait]
impl<T: Send + 'static, F: FnMut(T) + Send> Sink<T> for Each<F> {
    async fn put(&mut self, part: Part<T>) -> Result<(), ServiceError> {
        if let Part::Item(item) = part {
            self.0(item);
        }
        Ok(())
    }

    async fn closed(&mut self) {
        std::future::pending().await
    }
}
