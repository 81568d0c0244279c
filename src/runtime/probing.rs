//! Asking a probe again, about a call that is held or has ended as unknown.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::command::Command;
use super::job_context::JobContext;
use super::shared::Shared;
use super::{Lane, attempt};
use crate::error::{Rejection, Result};
use crate::inspect::{self, Need, Pending};
use crate::machine::{MemoRequest, ProbedAgain, Target};
use crate::policy::KnownTool;
use crate::record::{CallId, Kept, LaneName, Timestamp};
use crate::tool::{CallInfo, Message};

impl Lane {
    /// Asks the probe of a held or unknown call again, and resolves the call if the probe can now tell. Otherwise it
    /// gives the reason why not.
    pub(crate) async fn probe(&self, call: CallId) -> Result<Option<String>> {
        let unsettled = probe_again(self.shared(), self.lane_name(), call, None).await?;
        self.wake_parents().await.map(|()| unsettled)
    }
}

/// `attended` is for a client's own function: that function, and a lane in which its program waits.
pub(super) async fn probe_again(
    shared: &Arc<Shared>,
    lane: &LaneName,
    call: CallId,
    attended: Option<(&Arc<KnownTool>, &LaneName)>,
) -> Result<Option<String>> {
    let refusal = |why: &str| Rejection::Conflict(format!("call {call} cannot be probed: {why}"));
    let Pending { run, id, tool, args, unredacted, attempt, memos, reason, .. } =
        in_doubt(shared, lane, call)
            .await?
            .ok_or_else(|| refusal("it is neither held nor an unresolved unknown"))?;
    let (registry, attempt) = (shared.registry(), attempt.unwrap_or_default());
    let is_function = shared.journal.load(lane).await?.state.has_functions;
    let attended = attended.filter(|_| is_function);
    let listed = registry.rules.tools.get(&tool).filter(|tool| tool.spec.is_function || !is_function);
    let spec = match attended.map(|(function, _)| &**function).or(listed) {
        Some(tool) if tool.spec.has_probe => &tool.spec,
        Some(_) => return Err(refusal("its tool has no probe").into()),
        None if is_function => {
            return Err(refusal("only its program can, by calling the function again").into());
        }
        None => return Err(refusal("its tool is not available").into()),
    };
    let (asked_at, delay) = (Timestamp::now(), (!spec.lacks_probe_delay(reason)).then_some(spec.probe_delay));
    let function = attended.map(|(function, _)| Box::new((function.clone(), id)));
    let (args, redact) = unredacted.map_or((args, Vec::new()), |unredacted| *unredacted);
    let target = Target {
        redact,
        function,
        is_deferred: spec.deferred,
        ..Target::without_job(call, run, tool, args, attempt)
    };
    let (requests, mut asked) = mpsc::channel(1);
    let job = JobContext::outside_of_a_lane(
        shared.clone(),
        registry,
        CallInfo { lane: lane.clone(), attended_in: attended.map(|(_, lane)| lane.clone()), target },
        requests,
    );
    let answer_from_memos = async {
        while let Some(message) = asked.recv().await {
            if let Message::Memo { request, reply, .. } = message {
                let _ = reply.send(match *request {
                    MemoRequest::Get(name) => Ok(memos.get(&name).cloned().map(Kept::Memo)),
                    _ => Err(Rejection::ProbeCannotWrite.into()),
                });
            }
        }
        std::future::pending().await
    };
    let finding = tokio::select! {
        finding = attempt::probe(&job) => finding,
        never = answer_from_memos => never,
    };
    let answer = ProbedAgain { call, attempt, asked_at, delay, finding };
    Ok(shared.ask(lane, Command::Probed(Box::new(answer))).await?.unsettled)
}

/// The call, if it is held or an unresolved unknown.
pub(super) async fn in_doubt(shared: &Shared, lane: &LaneName, call: CallId) -> Result<Option<Pending>> {
    let journal = &shared.journal;
    let state = journal.load(lane).await?.state;
    let calls = match state.doubts.is_unknown(call) {
        true => inspect::unresolved_among(journal, lane, |unknown| unknown == call).await?,
        false => inspect::pending_in(lane, &state, &journal.scratch(lane).await?),
    };
    Ok(calls.into_iter().find(|pending| pending.call == call && pending.needs == Need::Resolution))
}
