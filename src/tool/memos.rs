//! An attempt's memos, and the steps that are built on them.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::{Invocation, ToolError};
use crate::error::{Rejection, Result};
use crate::machine::{MemoRequest, NestedResults, Ticket};
use crate::record::{Kept, PlannedCall, StepResult};

/// What an attempt asks of its lane.
pub(crate) enum Message {
    // Boxed, since each lane's channel has room for 32 messages from the start.
    Memo { ticket: Ticket, request: Box<MemoRequest>, reply: oneshot::Sender<Result<Option<Kept>>> },
    Nest { ticket: Ticket, position: u32, calls: Vec<PlannedCall>, reply: oneshot::Sender<NestedResults> },
}

impl Invocation {
    /// Reads a memo that this or an earlier attempt of the call stored.
    pub async fn memo<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(Kept::Memo(value)) = self.request(MemoRequest::Get(name.into())).await? else {
            return Ok(None);
        };
        Ok(Some(serde_json::from_value(value).map_err(|error| unusable(name, &error))?))
    }

    /// Stores a small value for the call's later attempts and its probe. It is on stable storage when this
    /// returns, and is deleted with the call's outcome. An unknown outcome keeps a copy.
    pub async fn set_memo(&self, name: &str, value: impl Serialize) -> Result<()> {
        let value = serde_json::to_value(value).map_err(|error| unusable(name, &error))?;
        self.request(MemoRequest::Set(name.into(), value)).await.map(drop)
    }

    /// Runs `effect` at most once for this call, so that a replay-safe tool can have unsafe parts.
    ///
    /// A replay gets the stored result, or error, of the step with this name. If the attempt is interrupted
    /// inside `effect`, the call is not replayed: it is probed, held or `unknown`.
    ///
    /// ```
    /// # use relane::{Invocation, Output, ToolError};
    /// # async fn pay(_: String) -> Result<String, ToolError> { Ok(String::new()) }
    /// async fn order(call: Invocation) -> Result<Output, ToolError> {
    ///     let receipt: String = call.step("pay", pay(call.idempotency_key())).await?;
    ///     Ok(Output::text(receipt))
    /// }
    /// ```
    pub async fn step<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        effect: impl Future<Output = Result<T, ToolError>>,
    ) -> Result<T, ToolError> {
        self.run_step(name, false, effect).await
    }

    /// Like [`step`](Self::step), but an interrupted `effect` may run again.
    pub async fn idempotent_step<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        effect: impl Future<Output = Result<T, ToolError>>,
    ) -> Result<T, ToolError> {
        self.run_step(name, true, effect).await
    }

    async fn run_step<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        idempotent: bool,
        effect: impl Future<Output = Result<T, ToolError>>,
    ) -> Result<T, ToolError> {
        let mut kept =
            self.request(MemoRequest::BeginStep { name: name.into(), idempotent, request: None }).await?;
        if kept.is_none() {
            let outcome = effect.await.and_then(|value| Ok(serde_json::to_value(value)?));
            let result = match outcome {
                Ok(value) => StepResult::Value(value),
                // An effect that lost its connection or was told to stop has no result, so the step stays "started".
                Err(error) if error.cut_short.is_some() || self.is_told_to_stop() => {
                    return Err(error);
                }
                Err(error) => StepResult::Error(error.message),
            };
            kept = self.request(MemoRequest::EndStep(name.into(), result)).await?;
        }
        // The first attempt reads the stored form too, so a replay cannot differ from it.
        match kept {
            Some(Kept::StepEnded(StepResult::Value(value))) => Ok(serde_json::from_value(value)?),
            Some(Kept::StepEnded(StepResult::Error(message))) => Err(ToolError::new(message)),
            _ => Err(Rejection::StepInDoubt(name.into()).into()),
        }
    }

    pub(crate) async fn request(&self, request: MemoRequest) -> Result<Option<Kept>> {
        if self.has_ended() {
            return Err(Rejection::AttemptEnded.into());
        }
        let (token, redacted) = (self.0.link.callback.as_deref(), self.0.redacted.as_deref());
        let mut request = self.without_token(request);
        redacted.inspect(|secrets| request.hide(secrets));
        let mut kept = self.send(request).await?;
        if let (Some(secrets), Some(Kept::Memo(value) | Kept::StepEnded(StepResult::Value(value)))) =
            (redacted, &mut kept)
        {
            secrets.reveal_in_memo(value);
        }
        Ok(match token {
            Some(token) => token.reveal_in(kept),
            None => kept,
        })
    }

    pub(super) async fn send(&self, request: MemoRequest) -> Result<Option<Kept>> {
        let (reply, answer) = oneshot::channel();
        let message = Message::Memo { ticket: self.target.ticket, request: Box::new(request), reply };
        self.0.link.memos.send(message).await.map_err(|_| Rejection::AttemptEnded)?;
        answer.await.map_err(|_| Rejection::AttemptEnded)?
    }
}

fn unusable(name: &str, error: &serde_json::Error) -> Rejection {
    Rejection::Invalid(format!("memo {name:?}: {error}"))
}
