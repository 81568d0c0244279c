//! One client, on this process's standard input and output.

use std::io;
use std::sync::Arc;

use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, GetExtensions, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, serve_server};
use tokio::io::{Stdin, Stdout, stdin, stdout};
use tokio_util::sync::CancellationToken;

use super::delivery::{Deliveries, RequestName, Writing};
use super::{Backend, Gateway, server_info};
use crate::service::operations::gateway::{DescribeServer, Relay, Wrapped};

/// Serves until the input ends, or `input_closed` is set. By then every call that was read is stored.
pub(crate) async fn serve(
    backend: impl Backend,
    wrapped: Wrapped,
    input_closed: CancellationToken,
) -> Result<(), ErrorData> {
    let introduce = async {
        let description = backend.call(DescribeServer { wrapped: wrapped.clone(), known: None }).await?;
        if let Some(why) = description.away {
            return Err(ErrorData::internal_error(why, None));
        }
        let said = backend.call(Relay { wrapped: wrapped.clone(), request: None }).await?;
        server_info(&said.and_then(Result::ok).unwrap_or_default())
    };
    let Some(info) = input_closed.run_until_cancelled(introduce).await.transpose()? else { return Ok(()) };
    let deliveries = Arc::<Deliveries>::default();
    let transport = Watched {
        transport: AsyncRwTransport::new_server(stdin(), stdout())
            .with_max_line_length(crate::limits::REQUEST_BYTES),
        deliveries: deliveries.clone(),
        input_closed: input_closed.clone(),
    };
    let gateway = Gateway {
        backend,
        wrapped,
        info: info.into(),
        deliveries: deliveries.clone(),
        has_session: true,
        input_closed,
    };
    match serve_server(gateway, transport).await {
        Ok(service) => drop(service.waiting().await),
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        Err(error) => {
            return Err(ErrorData::invalid_request(format!("the client's handshake failed: {error}"), None));
        }
    }
    deliveries.abandon_all();
    deliveries.storing.close();
    deliveries.storing.wait().await;
    Ok(())
}

/// Tells `deliveries` what becomes of each request.
struct Watched {
    transport: AsyncRwTransport<RoleServer, Stdin, Stdout>,
    deliveries: Arc<Deliveries>,
    input_closed: CancellationToken,
}

fn name_of(id: &RequestId) -> RequestName {
    RequestName::new("", id)
}

impl Transport<RoleServer> for Watched {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let (id, is_result) = match &message {
            JsonRpcMessage::Response(response) => (Some(&response.id), true),
            JsonRpcMessage::Error(error) => (error.id.as_ref(), false),
            _ => (None, false),
        };
        let exchange = id.and_then(|id| self.deliveries.find(&name_of(id)));
        // Noted before the write, since the client may read the result and leave before that returns.
        let delivering = exchange.as_ref().filter(|_| is_result).map(|exchange| exchange.begin_writing());
        exchange.iter().for_each(|exchange| exchange.abandon());
        let sending = self.transport.send(message);
        async move { sending.await.map(|()| delivering.into_iter().for_each(Writing::finish)) }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let mut received = self.input_closed.run_until_cancelled(self.transport.receive()).await.flatten();
        match &mut received {
            Some(JsonRpcMessage::Request(request)) => {
                request.request.extensions_mut().insert(self.deliveries.begin(name_of(&request.id)));
            }
            Some(JsonRpcMessage::Notification(notice)) => {
                if let ClientNotification::CancelledNotification(cancel) = &notice.notification {
                    cancel.params.request_id.iter().for_each(|id| self.deliveries.cancelled(&name_of(id)));
                }
            }
            Some(_) => {}
            // A client that is leaving may no longer read, although writing to it still succeeds.
            None => {
                self.input_closed.cancel();
                self.deliveries.abandon_all();
            }
        }
        received
    }

    async fn close(&mut self) -> io::Result<()> {
        self.transport.close().await
    }
}
