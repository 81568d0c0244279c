//! The door for commands in other processes: the store's Unix socket, or the same bytes through `relane --url`.
//!
//! A connection carries one operation. The host greets, the client sends a [`Header`] and then the operation, and the
//! host sends [`Reply`]s until one ends the answer. All but the greeting is private to a version.

mod connection;
mod listener;
mod serve;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::connection::{Connection, GREETING, OtherVersion};
pub(crate) use self::listener::{Listener, SOCKET, socket_in};
pub(crate) use self::serve::serve;
use crate::service::operations::{
    copy, decide, end_run, events, history, lanes, memo, pending, resume, runs, submit, upkeep, usage,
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
    copy::{Export, Fork, Import},
    decide::{Decide, Release},
    end_run::{Cancel, CancelAndWait, Stop},
    events::{ListCommits, ListEvents},
    history::{CompleteId, FindCall, GetLaneAt, GetModelRequest, ListCalls, ReadTranscript},
    lanes::{GetLane, ListLanes, ListTools},
    memo::{UseMemo},
    pending::{ListPending, ListUnresolved},
    resume::{FinishRun, ForecastResume, Resume},
    runs::{GetRun, ListRuns},
    submit::{Submit},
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
