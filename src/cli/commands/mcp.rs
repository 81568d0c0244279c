//! `mcp`.

use std::sync::Arc;
use std::time::Duration;

use rmcp::ErrorData;
use tokio_util::sync::CancellationToken;

use super::{Ended, new_client};
use crate::cli::args::Global;
use crate::cli::exit::{Exit, Failure};
use crate::cli::view;
use crate::config::{Config, WrappedServer};
use crate::gateway::{self, Backend};
use crate::host::{Client, HostError, Piece, Signals};
use crate::socket::Remote;

pub(super) async fn serve(global: &Global, command: Vec<String>) -> Ended {
    let config = Config::load_for(global.config.as_deref(), !command.is_empty())?;
    let wrapped = (!command.is_empty()).then(|| WrappedServer::new(command).map(Arc::new)).transpose();
    let wrapped = wrapped.map_err(|error| Failure::bad_input("the working directory", error))?;
    let (client, mut signals) = (Arc::new(new_client(global, Some(config))?), Signals::listen()?);
    // A client that is leaving sends signals too, and that must not end its calls.
    let input_closed = CancellationToken::new();
    tokio::spawn({
        let input_closed = input_closed.clone();
        async move {
            signals.next().await;
            input_closed.cancel();
        }
    });
    let served = gateway::stdio::serve(client.clone(), wrapped, input_closed).await;
    client.wait_for_idle().await;
    client.close(Duration::MAX).await;
    served.map(|()| Exit::Ok).map_err(|error| Failure::new(Exit::Failed, error.message))
}

impl Backend for Arc<Client> {
    async fn run<O: Remote>(
        &self,
        operation: O,
        mut on_item: impl FnMut(O::Item) + Send,
    ) -> Result<O::Output, ErrorData> {
        let mut replies = self.request(operation);
        loop {
            match replies.next().await {
                Ok(Piece::Item(item)) => on_item(item),
                Ok(Piece::Warning(warning)) => view::note(warning),
                Ok(Piece::Done(output)) => return Ok(output),
                Err(HostError::Executor(error)) => return Err(gateway::refusal(&error)),
                Err(HostError::Unreachable(why) | HostError::Os(why)) => {
                    return Err(ErrorData::internal_error(why, None));
                }
            }
        }
    }
}
