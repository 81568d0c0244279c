//! Bringing a result from outside to its call.

use super::command::Command;
use super::hooks::{self, catch_panic};
use super::probing::in_doubt;
use super::routing::through_outages;
use super::shared::Shared;
use super::{Lane, Relane};
use crate::error::{Error, Rejection, Result};
use crate::journal::ReceivedRecord;
use crate::limits;
use crate::machine::{Delivery, Sender, Target};
use crate::record::json::{self, Fingerprint};
use crate::record::{CallId, LaneName, Output};
use crate::tool::{CallInfo, CallbackToken};

impl Shared {
    pub(super) async fn callback_token(
        &self,
        lane: &LaneName,
        call: CallId,
        attempt: u32,
    ) -> Result<CallbackToken> {
        Ok(CallbackToken::new(self.secret().await?, lane, call, attempt))
    }

    pub(super) async fn secret(&self) -> Result<&String> {
        let fetch = || through_outages(|| self.journal.ensure_callback_secret());
        self.callback_secret.get_or_try_init(fetch).await
    }
}

impl Relane {
    /// Gives a [deferred](crate::ToolSpec::deferred) call its result, if `token` is that attempt's
    /// [callback token](crate::Invocation::callback_token). Returns the call's lane once the result is stored.
    ///
    /// The first result counts. The same one again changes nothing, and another is refused. A result that comes after
    /// the call has become unknown resolves it.
    pub async fn call_back(&self, token: &str, result: Output) -> Result<Lane> {
        let wrong = || Rejection::Forbidden("that is no callback token of this store".into());
        let (lane, token) = self.lane_of_token(token).await?.ok_or_else(wrong)?;
        lane.call_back(&token, result).await.map(|()| lane)
    }

    /// None if the token is not genuine, or its call was pruned.
    pub(crate) async fn lane_of_token(&self, token: &str) -> Result<Option<(Lane, CallbackToken)>> {
        let (Ok(token), Some(secret)) =
            (token.parse::<CallbackToken>(), self.journal().callback_secret().await?)
        else {
            return Ok(None);
        };
        let is_genuine =
            |lane: &LaneName| CallbackToken::new(&secret, lane, token.call, token.attempt) == token;
        let lane = self.journal().lanes_with(token.call).await?.into_iter().find(is_genuine);
        Ok(lane.map(|lane| (self.lane_named(lane), token)))
    }
}

impl Lane {
    /// Like [`Relane::call_back`], for the latest attempt of a call, by someone who needs no token. `by` is recorded.
    pub async fn complete(&self, call: CallId, result: Output, by: &str) -> Result<()> {
        let journal = &self.shared().journal;
        let attempt = match self.state().await?.latest_attempt(call) {
            Some(attempt) => attempt,
            None => journal.received(self.lane_name(), call).await?.map_or(0, |received| received.attempt),
        };
        self.deliver(call, attempt, Sender::Person(by.into()), result).await
    }

    pub(crate) async fn call_back(&self, token: &CallbackToken, result: Output) -> Result<()> {
        self.deliver(token.call, token.attempt, Sender::Callback, token.hide_in(result)).await
    }

    pub(crate) async fn deliver(
        &self,
        call: CallId,
        attempt: u32,
        sender: Sender,
        output: Output,
    ) -> Result<()> {
        if output.details.as_ref().is_some_and(|details| json::size(details).is_none()) {
            return Err(Rejection::Invalid(format!("the result has {}", json::flaw())).into());
        }
        if output.bytes() > limits::RESULT_BYTES {
            return Err(
                Rejection::TooLarge(format!("a result may have {} bytes", limits::RESULT_BYTES)).into()
            );
        }
        let (shared, lane) = (self.shared(), self.lane_name());
        let digest = Fingerprint::default().value(&serde_json::json!(output)).finish();
        let output = self.reviewed(call, attempt, output).await?;
        let delivery = Delivery { call, attempt, sender, digest: digest.clone(), output };
        match shared.ask(lane, Command::Deliver(Box::new(delivery))).await {
            Err(Error::Rejected(refusal)) => {
                return match shared.journal.received(lane, call).await? {
                    Some(first) if first == (ReceivedRecord { attempt, digest }) => Ok(()),
                    Some(_) => {
                        Err(Rejection::Conflict(format!("call {call} already has another result")).into())
                    }
                    None => Err(refusal.into()),
                };
            }
            delivered => drop(delivered?),
        }
        self.wake_parents().await
    }

    /// Runs the `after_tool` hooks, which must see a result before it is stored.
    async fn reviewed(&self, call: CallId, attempt: u32, output: Output) -> Result<Output> {
        let (shared, lane) = (self.shared(), self.lane_name());
        if !shared.hooks.reviews_results() {
            return Ok(output);
        }
        let known = match self.state().await?.call(call) {
            Some((run, open)) => Some((run.id, open.tool.clone(), open.args().clone())),
            None => {
                in_doubt(shared, lane, call).await?.map(|unknown| (unknown.run, unknown.tool, unknown.args))
            }
        };
        let withheld = hooks::withheld(&output);
        // The call has ended, so the lane will refuse the result.
        let Some((run, tool, args)) = known else { return Ok(withheld) };
        let info = CallInfo {
            lane: lane.clone(),
            attended_in: None,
            target: Target::without_job(call, run, tool, args, attempt),
        };
        Ok(catch_panic(shared.hooks.review(&info, output)).await.unwrap_or(withheld))
    }
}
