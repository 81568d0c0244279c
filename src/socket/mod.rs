//! The door for commands in other processes: the store's Unix socket, or the same bytes through `relane --url`.
//!
//! A connection carries one operation. The host greets, the client sends a [`Header`] and then the operation, and the
//! host sends [`Reply`]s until one ends the answer. All but the greeting and `UseMemo` is private to a version.

mod connection;
pub(crate) mod functions;
mod listener;
mod serve;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::connection::{Connection, GREETING, OtherVersion};
pub(crate) use self::listener::{FUNCTIONS_SOCKET, Listener, SOCKET, socket_in};
pub(crate) use self::serve::serve;
use crate::service::operations::{
    complete, copy, decide, end_run, events, forget, gateway, history, jobs, lanes, memo, pending, reload,
    resume, runs, schedules, submit, tools, upkeep, usage,
};
use crate::service::{ExpectedSettings, Operation, Part, ServiceError, Session};

/// An operation that can be sent to another process. Those that `remote_operations!` lists are.
pub(crate) trait Remote:
    Operation<Item: Serialize + DeserializeOwned, Output: Serialize + DeserializeOwned>
    + Serialize
    + DeserializeOwned
    + Clone
    + Sync
{
    const NAME: &str;
}

macro_rules! remote_operations {
    ($($family:ident::{$($operation:ident),*},)*) => {
        $($(impl Remote for $family::$operation {
            const NAME: &str = stringify!($operation);
        })*)*

        async fn dispatch(name: &str, session: Session, connection: Connection) -> std::io::Result<()> {
            match name {
                $($(stringify!($operation) => {
                    Box::pin(serve::answer::<$family::$operation>(session, connection)).await
                })*)*
                _ => Err(std::io::ErrorKind::InvalidData.into()),
            }
        }
    };
}

remote_operations! {
    complete::{Complete},
    copy::{Export, Fork, Import},
    decide::{Decide, FreeKey, Probe, Release},
    end_run::{Cancel, CancelAndWait, Stop},
    events::{ListCommits, ListEvents},
    forget::{Forget},
    gateway::{AwaitCall, BeginCall, DescribeServer, Relay, SetDelivered},
    history::{CompleteId, FindCall, GetLaneAt, GetModelRequest, ListCalls, ReadTranscript},
    jobs::{KillJob},
    lanes::{GetLane, ListLanes},
    memo::{UseMemo},
    pending::{ListPending, ListUnresolved},
    reload::{Reload},
    resume::{FinishRun, ForecastResume, Resume},
    runs::{GetRun, ListRuns},
    schedules::{ListSchedules},
    submit::{Submit},
    tools::{ListTools},
    upkeep::{BackUp, Compact, HandOver, Prune, Verify},
    usage::{AddCredits, GetLaneUsage, GetUsage},
}

/// The frame before an operation.
#[derive(Serialize, Deserialize)]
struct Header {
    operation: String,
    expected: Option<ExpectedSettings>,
}

/// One frame of an answer. `Done` and `Failed` end it.
#[derive(Serialize, Deserialize)]
pub(crate) enum Reply<Item, Output> {
    Part(Part<Item>),
    Done(Output),
    Failed(ServiceError),
}

pub(crate) type ReplyTo<O> = Reply<<O as Operation>::Item, <O as Operation>::Output>;

impl<Item, Output> From<Result<Output, ServiceError>> for Reply<Item, Output> {
    fn from(ended: Result<Output, ServiceError>) -> Self {
        ended.map_or_else(Self::Failed, Self::Done)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Rejection;
    use crate::machine::MemoRequest;
    use crate::record::{Kept, StepResult};

    /// A detached program keeps the `relane` that it began with, and must be understood by the next.
    #[test]
    fn the_frames_of_a_memo_request_never_change() {
        let header = Header { operation: memo::UseMemo::NAME.into(), expected: None };
        assert_eq!(json!(header), json!({"operation": "UseMemo", "expected": null}));
        for (request, spelt) in [
            (MemoRequest::Get("a".into()), json!({"Get": "a"})),
            (MemoRequest::Set("a".into(), "b".into()), json!({"Set": ["a", "b"]})),
            (
                MemoRequest::BeginStep { name: "a".into(), idempotent: false, request: Some("r".into()) },
                json!({"BeginStep": {"name": "a", "idempotent": false, "request": "r"}}),
            ),
            (
                MemoRequest::EndStep("a".into(), StepResult::Value(1.into())),
                json!({"EndStep": ["a", {"value": 1}]}),
            ),
        ] {
            let operation = memo::UseMemo { credential: "c".into(), request };
            assert_eq!(json!(operation), json!({"credential": "c", "request": spelt}));
        }
        let reply = |reply: ReplyTo<memo::UseMemo>| json!(reply);
        assert_eq!(reply(Reply::Done(Some(Kept::Memo("b".into())))), json!({"Done": {"memo": "b"}}));
        assert_eq!(
            reply(Reply::Failed(Rejection::AttemptEnded.into())),
            json!({"Failed": {"Executor": {"Rejected": "AttemptEnded"}}})
        );
    }
}
