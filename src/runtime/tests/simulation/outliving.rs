//! Attempts that outlive a life: under supervisors, behind a tool's own handle, and deferred.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::sleep;

use super::life::Life;
use crate::tool::{Attached, Launch, Stderr, Supervisors};
use crate::*;

pub(super) const KINDS: [&str; 4] = ["supervised", "task", "deferred", "deferred_supervised"];
const TIMEOUT: Duration = Duration::from_millis(50);

/// An attempt's file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum File {
    Unclaimed,
    Withdrawn,
    Claimed,
    /// Its supervisor died in a power cut.
    Orphaned,
}

pub(super) fn register(relane: Builder, life: &Life) -> Builder {
    let supervised = || {
        let start = async |_: Value, call: Invocation| {
            let (supervisors, name) = call.supervisor().unwrap();
            let launch = Launch {
                sandbox: None,
                command: call.command("none"),
                input: None,
                stderr: Stderr::Merged,
                overflow: None,
                lost_on_exit: Vec::new(),
            };
            supervisors.start(name, &call, launch).await
        };
        move |args, call| start(args, call)
    };
    let handing_over = {
        let life = life.clone();
        move |_: Value, call: Invocation| {
            let life = life.clone();
            async move {
                take_effect(&life, &call).await;
                follow(&call).await
            }
        }
    };
    let detached = |tool: FnTool| tool.with_timeout(TIMEOUT).with_spec(|spec| spec.detach = true);
    relane
        .supervisors(Arc::new(life.clone()))
        .tool(detached(tool("supervised", "", supervised())))
        .tool(detached(tool("deferred_supervised", "", supervised())).deferred())
        .tool(tool("deferred", "", handing_over).with_timeout(TIMEOUT).deferred())
        .tool(Tasks(life.clone()))
}

async fn take_effect(life: &Life, call: &Invocation) {
    life.starting(call).await;
    let mut ledger = life.ledger();
    ledger.effects.push(call.id());
    ledger
        .callbacks
        .extend(call.callback_token().map(|token| (call.id(), token, call.args()["ending"] == "hang")));
}

/// What becomes of work that has begun, for whichever process follows it.
async fn follow(call: &Invocation) -> Result<Output, ToolError> {
    let ending = call.args()["ending"].as_str().unwrap();
    let hangs = ending == "hang" && call.callback_token().is_none();
    let time = if hangs { 2 * TIMEOUT } else { Duration::from_millis(call.args()["ms"].as_u64().unwrap()) };
    tokio::select! {
        biased;
        () = sleep(time) => {}
        () = call.cancelled() => return Err(ToolError::new("stopped")),
    }
    match ending {
        "fail" => Ok(Output::error("failed")),
        "lose" => Err(ToolError::lost_connection("gone")),
        _ if hangs => Err(ToolError::cut_short(Reason::Timeout, "by its supervisor")),
        _ => Ok(Output::text(format!("done {}", call.callback_token().unwrap_or_default()))),
    }
}

#[async_trait]
impl Supervisors for Life {
    fn reserve(&self, call: CallId) -> io::Result<Box<str>> {
        let mut ledger = self.ledger();
        ledger.reserved += 1;
        let name = format!("{call}.{}", ledger.reserved);
        ledger.files.insert(name.clone(), File::Unclaimed);
        Ok(name.into())
    }

    async fn start(&self, name: &str, call: &Invocation, _: Launch) -> Result<Output, ToolError> {
        let before = self.ledger().files.insert(name.into(), File::Claimed);
        if before != Some(File::Unclaimed) {
            self.ledger().violations.push(format!("2: a program was started on a file that is {before:?}"));
        }
        take_effect(self, call).await;
        follow(call).await
    }

    async fn attach(&self, name: &str, call: &Invocation, may_start: bool) -> Attached {
        let file = self.ledger().files.get(name).copied();
        match file {
            Some(File::Unclaimed) if may_start => Attached::Unstarted,
            Some(File::Unclaimed | File::Withdrawn) => {
                self.ledger().files.insert(name.into(), File::Withdrawn);
                Attached::Withdrawn
            }
            Some(File::Claimed) => Attached::Ended(follow(call).await),
            Some(File::Orphaned) => Attached::Ended(Err(ToolError::lost_connection("orphaned"))),
            None => {
                self.ledger().violations.push("the file of a running attempt was removed".into());
                Attached::NotFound
            }
        }
    }

    fn discard(&self, name: &str) {
        self.ledger().files.remove(name);
    }

    fn keep_background_job(&self, _: &str, _: Vec<OwnedSemaphorePermit>) {}
}

struct Tasks(Life);

#[async_trait]
impl Tool for Tasks {
    fn spec(&self) -> ToolSpec {
        ToolSpec { timeout: Some(TIMEOUT), ..ToolSpec::new("task", "") }
    }

    async fn call(&self, call: Invocation) -> Result<Output, ToolError> {
        take_effect(&self.0, &call).await;
        call.detach(call.idempotency_key())
            .await
            .map_err(|error| ToolError::lost_connection(error.to_string()))?;
        follow(&call).await
    }

    async fn attach(&self, call: Invocation, handle: &str) -> Result<Output, ToolError> {
        assert_eq!(handle, call.idempotency_key());
        follow(&call).await
    }
}

/// Delivers each deferred result, and then a different one. Gives whether one was new, or a call still waits.
pub(super) async fn call_back(life: &Life, relane: &Relane) -> Result<bool> {
    let callbacks = life.ledger().callbacks.clone();
    let delivered_before = life.ledger().acknowledged_results.len();
    let unknown = Vec::from_iter(relane.unresolved().await?.into_iter().map(|unknown| unknown.call));
    for (call, token, _) in
        callbacks.into_iter().filter(|(call, _, is_late)| !is_late || unknown.contains(call))
    {
        // Once sent, it is sent again in every life, since its answer may have been lost.
        life.ledger().callbacks.iter_mut().filter(|sent| sent.1 == token).for_each(|sent| sent.2 = false);
        let was_acknowledged = life.ledger().acknowledged_results.contains(&call);
        match relane.call_back(&token, Output::text("rendered")).await {
            Ok(_) => _ = life.ledger().acknowledged_results.insert(call),
            Err(Error::Rejected(_)) if !was_acknowledged => continue,
            Err(error) => return Err(error),
        }
        match relane.call_back(&token, Output::text("another")).await {
            Ok(_) => life.ledger().violations.push("12: an attempt took a second result".into()),
            Err(Error::Rejected(_)) => {}
            Err(error) => return Err(error),
        }
    }
    let is_waiting = relane.lanes(None, usize::MAX).await?.iter().any(|lane| lane.deferred > 0);
    if is_waiting {
        sleep(TIMEOUT / 2).await;
    }
    Ok(is_waiting || life.ledger().acknowledged_results.len() > delivered_before)
}
