//! Who is asking, and the handles that they may have.
//!
//! An operation reaches the store only through its handle, whose fields are private to this module. So what a handle
//! has no method for, its holder cannot do.

mod lane_view;
mod reader;
mod served;
mod writer;

use std::ops::Deref;
use std::sync::Arc;

pub(crate) use self::lane_view::LaneView;
pub(crate) use self::reader::Reader;
pub(crate) use self::served::ServedTools;
pub(crate) use self::writer::Writer;
use super::{Service, Session};
use crate::config::Role;
use crate::record::DEFAULT_ACCOUNT;
use crate::runtime::Backlog;
use crate::tool::credentials::Credentials;
use crate::{CallId, Invocation, Output, Rejection, Relane, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Caller {
    /// The token's name. None for whoever uses the store's socket.
    pub(crate) token: Option<String>,
    /// None for the operator, who sees every account.
    pub(crate) account: Option<String>,
    pub(crate) role: Role,
}

impl Caller {
    /// The store's own user, on its machine.
    pub(crate) const LOCAL: Self = Self { token: None, account: None, role: Role::Owner };

    /// Someone without a token. No lane belongs to its account.
    pub(crate) const ANONYMOUS: Self = Self { token: None, account: Some(String::new()), role: Role::Viewer };

    /// Whoever has the operator's token.
    pub(crate) fn operator() -> Self {
        Self { token: Some("operator".into()), ..Self::LOCAL }
    }

    /// Who is recorded as deciding. A token's name goes before the one that the request claims.
    fn signature(&self, claimed: &str) -> String {
        self.token.as_deref().unwrap_or(claimed).into()
    }
}

/// A handle that an operation may ask for.
pub(crate) trait Access: Sized + Send {
    fn grant(session: &Session) -> Result<Self, Rejection>;
}

/// The whole store, with every account's lanes.
pub(crate) struct Operator {
    service: Arc<Service>,
    caller: Caller,
}

impl Access for Operator {
    fn grant(session: &Session) -> Result<Self, Rejection> {
        if !session.is_operator() {
            return Err(Rejection::Forbidden("only the operator's token may do that".into()));
        }
        Ok(Self { service: session.service.clone(), caller: session.caller.clone() })
    }
}

impl Operator {
    pub(crate) fn signature(&self, claimed: &str) -> String {
        self.caller.signature(claimed)
    }
}

impl Deref for Operator {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.service
    }
}

/// Counts that cover all accounts, and name nothing in them.
pub(crate) struct Monitor(Relane);

impl Access for Monitor {
    fn grant(session: &Session) -> Result<Self, Rejection> {
        if session.caller.account.as_ref().is_some_and(|account| account != DEFAULT_ACCOUNT) {
            let why = "the metrics cover all accounts, so they need a token of the default one";
            return Err(Rejection::Forbidden(why.into()));
        }
        Ok(Self(session.service.relane.clone()))
    }
}

impl Monitor {
    pub(crate) async fn backlog(&self) -> Result<Backlog> {
        self.0.backlog().await
    }
}

/// The one running attempt whose credential the caller has.
pub(crate) struct ToolProcess(Credentials);

impl Access for ToolProcess {
    fn grant(session: &Session) -> Result<Self, Rejection> {
        Ok(Self(
            session.service.context.as_ref().map(|context| context.credentials.clone()).unwrap_or_default(),
        ))
    }
}

impl ToolProcess {
    pub(crate) fn attempt(&self, credential: &str) -> Result<Invocation, Rejection> {
        self.0.attempt(credential).ok_or(Rejection::AttemptEnded)
    }
}

/// The one deferred attempt whose callback token the caller has.
pub(crate) struct Callback(Relane);

impl Access for Callback {
    fn grant(session: &Session) -> Result<Self, Rejection> {
        Ok(Self(session.service.relane.clone()))
    }
}

impl Callback {
    /// Gives the call, or None if the token is not genuine.
    pub(crate) async fn deliver(&self, token: &str, result: Output) -> Result<Option<CallId>> {
        let Some((lane, token)) = self.0.lane_of_token(token).await? else { return Ok(None) };
        lane.call_back(&token, result).await.map(|()| Some(token.call))
    }
}
