//! One caller's use of the service.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::access::Access;
use super::error::Result;
use super::operation::Items;
use super::{Caller, ExpectedSettings, Introduction, Operation, Service, ServiceError, Token, ToolUse};
use crate::Rejection;
use crate::slots::Slot;

#[derive(Clone)]
pub(crate) struct Session {
    pub(super) service: Arc<Service>,
    pub(super) caller: Caller,
    /// None for a command in this process, which has no connection.
    slot: Option<Arc<Slot>>,
    /// None if the caller leaves the settings to the host.
    expected: Option<ExpectedSettings>,
    /// Set when the caller's token is revoked.
    revoked: CancellationToken,
}

impl Session {
    pub(crate) fn new(service: Arc<Service>, caller: Caller, slot: Option<Arc<Slot>>) -> Self {
        Self { service, caller, slot, expected: None, revoked: CancellationToken::new() }
    }

    pub(crate) fn of_token(service: Arc<Service>, token: Token, slot: Option<Arc<Slot>>) -> Self {
        Self { revoked: token.revoked, ..Self::new(service, token.caller, slot) }
    }

    /// Completes once the caller's token is revoked.
    pub(crate) fn revoked(&self) -> impl Future<Output = ()> + use<> {
        self.revoked.clone().cancelled_owned()
    }

    pub(crate) fn expecting(self, expected: Option<ExpectedSettings>) -> Self {
        Self { expected, ..self }
    }

    pub(crate) fn introduction(&self) -> Introduction {
        self.service.introduction()
    }

    pub(crate) fn slot(&self) -> Option<&Slot> {
        self.slot.as_deref()
    }

    /// Empty for a caller without a token.
    pub(crate) fn token_name(&self) -> &str {
        self.caller.token.as_deref().unwrap_or_default()
    }

    pub(crate) fn is_operator(&self) -> bool {
        self.caller.account.is_none()
    }

    /// For a door that refuses a caller before it reads the request.
    pub(crate) fn require<A: Access>(&self) -> Result<()> {
        Ok(A::grant(self).map(drop)?)
    }

    /// To be held while the caller waits for a run or for events. None if the caller has no connection.
    pub(crate) fn wait_permit(&self) -> Result<Option<OwnedSemaphorePermit>> {
        self.slot().map(|slot| slot.wait_permit().ok_or(ServiceError::TooManyWaiting)).transpose()
    }

    /// Every door runs every operation through here.
    pub(crate) async fn run<O: Operation>(&self, operation: O, items: Items<'_, O>) -> Result<O::Output> {
        let revoked = || Rejection::Forbidden("this token was revoked".into());
        if self.revoked.is_cancelled() {
            return Err(revoked().into());
        }
        let (access, waits) = (O::Access::grant(self)?, operation.waits());
        let _permit = if waits { self.wait_permit()? } else { None };
        if O::TOOL_USE != ToolUse::None
            && let Some(warning) = self.service.check_settings(self.expected.as_ref()).await?
        {
            items.warn(warning).await?;
        }
        tokio::select! {
            biased;
            output = operation.run(access, items) => output,
            () = self.revoked.cancelled(), if waits => Err(revoked().into()),
        }
    }

    pub(crate) async fn call<O: Operation<Item = ()>>(&self, operation: O) -> Result<O::Output> {
        self.run(operation, &mut Vec::new()).await
    }

    pub(crate) async fn collect<O: Operation>(&self, operation: O) -> Result<(Vec<O::Item>, O::Output)> {
        let mut items = Vec::new();
        let output = self.run(operation, &mut items).await?;
        Ok((items, output))
    }
}
