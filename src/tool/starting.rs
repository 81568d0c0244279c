//! Starting one of our own tools while relane is short of descriptors, processes or memory.
//!
//! The retry is in the tool, not in the runtime, because an embedder's tool may have had an effect before it called
//! ours.

use tokio::time::Instant;

use super::{Invocation, ToolError};
use crate::record::Output;
use crate::shortage::{Backoff, LONGEST_PAUSE};

impl Invocation {
    /// Tries `run` until it meets no shortage. The waiting is bounded, and is no part of the call's timeout.
    pub(crate) async fn wait_out_shortage<F: Future<Output = Result<Output, ToolError>>>(
        &self,
        mut run: impl FnMut() -> F,
    ) -> Result<Output, ToolError> {
        let mut backoff = Backoff::new();
        loop {
            let shortage = match run().await {
                Err(error) if error.is_shortage => error,
                ran => return ran,
            };
            *self.0.timed_from.lock() = Instant::now() + 2 * LONGEST_PAUSE;
            let may_try_again = tokio::select! {
                biased;
                () = self.cancelled() => false,
                in_time = backoff.pause() => in_time,
            };
            if !may_try_again {
                let why = format!("since relane is short of resources: {shortage}");
                return match self.attempt() {
                    // An `Ok`, because an `Err` is not taken as the call's result after a cancel.
                    1 => Ok(Output::error(format!("It was not started, {why}"))),
                    // An earlier attempt may have had effects.
                    _ => Err(ToolError::lost_connection(format!("it could not be started again, {why}"))),
                };
            }
            *self.0.timed_from.lock() = Instant::now();
        }
    }

    /// Completes once the attempt has run for `limit`.
    pub(crate) async fn timed_out(&self, limit: std::time::Duration) {
        loop {
            let left = limit.saturating_sub(self.0.timed_from.lock().elapsed());
            if left.is_zero() {
                return;
            }
            tokio::time::sleep(left).await;
        }
    }
}
