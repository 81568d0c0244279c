//! A tool's way to call other tools.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::oneshot;

use super::{Invocation, Message, ToolError};
use crate::batch::Call;
use crate::error::Rejection;
use crate::record::{Output, Reason, Timestamp};

impl Invocation {
    /// Makes a call of its own, as durable as any other, with its own validation, hooks and approval. A call
    /// that fails or does not run gives an output that [is an error](Output::is_error).
    ///
    /// A replay that makes the same requests in the same order gets the stored results. So a tool that does
    /// nothing else is replay-safe, whatever it calls.
    ///
    /// # Errors
    ///
    /// The outcome is unknown, the run is ending, a limit is reached, or this replay has diverged. The attempt
    /// can then make no further call, and should return the error.
    pub fn call(&self, call: Call) -> impl Future<Output = Result<Output, ToolError>> + use<> {
        let results = self.call_all(vec![call]);
        async { Ok(results.await?.pop().unwrap_or_default()) }
    }

    /// Like [`call`](Self::call), for calls that run in parallel. Returns their outputs in order, once all have ended.
    pub fn call_all(&self, calls: Vec<Call>) -> impl Future<Output = Result<Vec<Output>, ToolError>> + use<> {
        // The position is taken now, not at the first poll: a replay may poll the futures in another order.
        let position = self.0.requests.fetch_add(1, Ordering::Relaxed);
        let (attempt, now) = (self.clone(), Timestamp::now());
        async move {
            if calls.is_empty() {
                return Ok(Vec::new());
            }
            let ((reply, answer), calls) =
                (oneshot::channel(), calls.into_iter().map(|call| call.plan(now)).collect());
            let message = Message::Nest { ticket: attempt.target.ticket, position, calls, reply };
            attempt.0.link.memos.send(message).await.map_err(|_| Rejection::AttemptEnded)?;
            match answer.await.map_err(|_| Rejection::AttemptEnded)? {
                Ok(outputs) => Ok(outputs.into_iter().map(Arc::unwrap_or_clone).collect()),
                Err(refusal) if refusal.is_unknown => {
                    Err(ToolError::cut_short(Reason::NestedUnknown, refusal.message))
                }
                Err(refusal) => Err(ToolError::new(refusal.message)),
            }
        }
    }
}
