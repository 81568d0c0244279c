//! Sending a command tool's memo request to the process that follows its attempt.

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::time::sleep;

use super::files;
use crate::machine::MemoRequest;
use crate::record::Kept;
use crate::service::operations::memo::UseMemo;
use crate::socket::{Connection, GREETING, OtherVersion};
use crate::tool::credentials::CREDENTIAL_VARIABLE;
use crate::tool::supervisor::store_of_our_supervisor;
use crate::{Error, Rejection};

const PAUSE: Duration = Duration::from_millis(100);

/// An attached attempt ends with its host. A detached one waits until some host has attached to it.
pub(crate) async fn use_memo(socket_folder: &Path, request: MemoRequest) -> Result<Option<Kept>, Error> {
    let credential = std::env::var(CREDENTIAL_VARIABLE).map_err(|_| {
        Rejection::Invalid("`step` and `memo` work only inside a command tool that relane runs".into())
    })?;
    let operation = UseMemo { credential, request };
    let mut is_detached = false;
    while let Some(store) = store_of_our_supervisor() {
        is_detached = true;
        for folder in files::socket_folders_in(&store) {
            match ask(&folder, &operation, true).await {
                Err(Error::Rejected(Rejection::AttemptEnded)) => {}
                answer => return answer,
            }
        }
        sleep(PAUSE).await;
    }
    if is_detached {
        Err(Rejection::AttemptEnded.into())
    } else {
        ask(socket_folder, &operation, false).await
    }
}

/// Every version that has supervisors reads this one request alike, so a detached program can talk to any of them.
async fn ask(folder: &Path, operation: &UseMemo, is_detached: bool) -> Result<Option<Kept>, Error> {
    let ended = |_: io::Error| Rejection::AttemptEnded;
    let mut connection = Connection::to_host_of(folder).await.map_err(ended)?;
    if let Err(OtherVersion(other)) = connection.receive_introduction().await.map_err(ended)?
        && !is_detached
    {
        let why = format!("this is {GREETING}, and the tool is run by {other}; call \"$RELANE_BIN\"");
        return Err(Rejection::Invalid(why).into());
    }
    let answer = connection.call(operation).await.map_err(ended)?;
    answer.map_err(|error| error.as_final().cloned().unwrap_or(Rejection::AttemptEnded.into()))
}
