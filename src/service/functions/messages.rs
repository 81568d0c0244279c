//! The messages of `docs/function-protocol.md`. They are public: a field may be added, and none changed.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::record::weight;
use crate::tool::functions::{Answer, AttemptName, Identity, Order};
use crate::{CallId, Outcome, Reason, Rejection, limits};

pub(super) const PROTOCOL: u32 = 1;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum FromProgram {
    Hello {
        protocol: u32,
        identity: Identity,
        #[serde(default)]
        holding: HashSet<AttemptName>,
    },
    Begin(Begin),
    /// The program no longer waits for this request. Its call is not cancelled.
    Leave {
        request: u64,
    },
    /// With `request`, it is answered once it is stored.
    End {
        of: AttemptName,
        answer: Answer,
        request: Option<u64>,
    },
    /// With `value`, it sets the memo.
    Memo {
        request: u64,
        of: AttemptName,
        name: String,
        value: Option<Value>,
    },
    Progress {
        of: AttemptName,
        text: String,
    },
    Serve {
        request: u64,
        functions: Vec<Value>,
    },
    Ping,
}

impl FromProgram {
    pub(crate) fn parse(line: &str) -> Result<Self, Rejection> {
        if weight::text_is_over(line.as_bytes(), limits::MESSAGE_WEIGHT) {
            return Err(Rejection::TooLarge("a message would take too much memory".into()));
        }
        serde_json::from_str(line)
            .map_err(|error| Rejection::Invalid(format!("a message is malformed: {error}")))
    }
}

#[derive(Deserialize)]
pub(crate) struct Begin {
    pub(super) request: u64,
    pub(super) function: Arc<Value>,
    pub(super) args: Value,
    pub(super) label: String,
    pub(super) traceparent: Option<String>,
    /// The label is random, so the request may take over an equal call that another program has left.
    #[serde(default)]
    pub(super) adopts: bool,
    /// The program has sent this request before.
    #[serde(default)]
    pub(super) again: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum ToProgram {
    Welcome {
        protocol: u32,
        version: &'static str,
        daemon: bool,
        grace_s: u64,
    },
    /// The request goes on, but only once a person has run this `command`, or another to the same end.
    Waiting {
        request: u64,
        label: Option<String>,
        call: CallId,
        why: String,
        command: String,
    },
    Done {
        request: u64,
        call: CallId,
        attempt: u32,
        outcome: Outcome,
        reason: Option<Reason>,
        text: String,
        details: Option<Value>,
        holder: Option<CallId>,
    },
    Stored {
        request: u64,
        value: Option<Value>,
    },
    /// Without `request`, it is about the connection, which then closes.
    Refused {
        request: Option<u64>,
        why: String,
    },
    Pong,
    #[serde(untagged)]
    Order(Order),
}
