//! Whether and when to send an operation again.

use std::io::{self, ErrorKind};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Client, LONG_PAUSE, SHORT_PAUSE};
use crate::Error;
use crate::host::Result;
use crate::service::ServiceError;

/// How long the database, or a lane's node, may be out of reach.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(60);

/// Why an answer ended without its output.
pub(super) enum RequestFailure {
    Service(ServiceError),
    Connection(io::Error),
}

#[derive(Default)]
pub(super) struct RetryState {
    has_told_of_other_settings: bool,
    outage: Option<Outage>,
}

#[derive(Clone, Copy)]
struct Outage {
    first_seen: Instant,
    last_seen: Instant,
}

impl RetryState {
    /// Waits until it is time for the next try, or fails if there must be none.
    pub(super) async fn pause(
        &mut self,
        client: &Client,
        failure: RequestFailure,
        is_repeatable: bool,
    ) -> Result<()> {
        let may_be_stored = || {
            client.unreachable(
                "did not answer, so this may have been stored. Look with `show` before you repeat it",
            )
        };
        match failure {
            RequestFailure::Connection(_) if !is_repeatable => return Err(may_be_stored()),
            RequestFailure::Connection(error) if error.kind() == ErrorKind::InvalidData => {
                return Err(
                    client.unreachable(format_args!("has a host whose answer makes no sense: {error}"))
                );
            }
            RequestFailure::Connection(_) => {}
            RequestFailure::Service(error) => match error {
                ServiceError::Executor(error) if error.is_outage() && !is_repeatable => {
                    return Err(may_be_stored());
                }
                ServiceError::Executor(error) if error.is_outage() => self.wait_out(client, error).await?,
                ServiceError::Executor(Error::ShuttingDown) | ServiceError::CallerGone => {}
                ServiceError::Executor(error) => return Err(error.into()),
                ServiceError::TooManyWaiting => sleep(LONG_PAUSE).await,
                ServiceError::OtherSettings(pid) => {
                    if !std::mem::replace(&mut self.has_told_of_other_settings, true) {
                        (client.warn)(&format!(
                            "Waiting for process {pid} to end: it has the store open with other settings."
                        ));
                    }
                }
            },
        }
        sleep(SHORT_PAUSE).await;
        Ok(())
    }

    async fn wait_out(&mut self, client: &Client, error: Error) -> Result<(), Error> {
        let now = Instant::now();
        // This is the same outage only if the last failure was recent.
        let earlier = self.outage.filter(|outage| now - outage.last_seen < OUTAGE_TIMEOUT);
        if earlier.is_none() {
            (client.warn)(&format!("Waiting, since {error}."));
        }
        let first_seen = earlier.map_or(now, |outage| outage.first_seen);
        self.outage = Some(Outage { first_seen, last_seen: now });
        sleep(LONG_PAUSE).await;
        if now - first_seen < OUTAGE_TIMEOUT { Ok(()) } else { Err(error) }
    }
}
