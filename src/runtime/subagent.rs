//! The `agent` tool. Its subagent's lane and idempotency key follow from the call's id, so a replay attaches to
//! the same run. Only that call ever sets the lane going, so a subagent cannot outrun its parent's cancel.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::Subscription;
use super::command::Command;
use super::feed::Update;
use super::routing::through_outages;
use super::shared::Shared;
use crate::agent::{self, Agent, Prompt};
use crate::error::{Error, Result};
use crate::inspect::{self, RunReport, RunStatus};
use crate::machine::{Grant, SubmissionKind};
use crate::policy::{AGENT, ToolSpec};
use crate::record::{CallId, LaneName, Output, Reason, Replay, RunId, Timestamp, Usage};
use crate::tool::{CallInfo, Invocation, Tool, ToolError};

const KEY: &str = "subagent";

pub(super) struct Subagents {
    spec: ToolSpec,
    pub(super) shared: OnceLock<Weak<Shared>>,
}

#[derive(Deserialize)]
struct Args {
    prompt: String,
    agent: Option<String>,
}

impl Subagents {
    pub(super) fn new(agents: &BTreeMap<String, Agent>) -> Self {
        let described = agents.values().filter(|agent| !agent.description.is_empty());
        let described: String =
            described.map(|agent| format!("\n- {}: {}", agent.name, agent.description)).collect();
        let description = format!(
            "Give a task to a subagent, which sees nothing of this conversation, and get its answer.{described}"
        );
        let required =
            if agents.contains_key(agent::DEFAULT) { json!(["prompt"]) } else { json!(["agent", "prompt"]) };
        let parameters = json!({
            "type": "object",
            "properties": {
                "agent": {"type": "string", "enum": Vec::from_iter(agents.keys())},
                "prompt": {"type": "string", "description": "The whole task."},
            },
            "required": required,
            "additionalProperties": false,
        });
        // Replay-safe and not destructive, since each of the subagent's calls is approved and recovered separately.
        let spec = ToolSpec {
            parameters,
            replay: Replay::Safe,
            destructive: false,
            only_waits: true,
            ..ToolSpec::new(AGENT, description)
        };
        Self { spec, shared: OnceLock::new() }
    }
}

#[async_trait::async_trait]
impl Tool for Subagents {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, call: Invocation) -> Result<Output, ToolError> {
        let cut_short = |reason, error: Error| ToolError::cut_short(reason, error.to_string());
        let shared = self.shared.get().and_then(Weak::upgrade).zip(call.target.grant.clone());
        let (shared, grant) = shared.ok_or_else(|| cut_short(Reason::Shutdown, Error::ShuttingDown))?;
        let Args { prompt, agent } = call.parse_args()?;
        let lane = call.lane.child(call.id());
        let prompt = agent.into_iter().fold(Prompt::new(prompt), Prompt::with_agent);
        let ended = match through_outages(|| start(&shared, &lane, prompt.clone(), &grant)).await {
            // Refused before it ever started, so nothing has happened.
            Err(Error::Rejected(refusal)) if call.attempt() == 1 => return Err(refusal.into()),
            Err(error) => Err(error),
            Ok(run) => through_outages(|| wait_for_subagent(&shared, &call, &lane, run)).await,
        };
        match ended {
            Ok((report, false)) => Ok(result(&lane, report)),
            Ok((report, true)) => {
                call.progress(result(&lane, report));
                Err(ToolError::cut_short(Reason::NestedUnknown, format!("in lane {lane}")))
            }
            Err(error @ Error::ShuttingDown) => Err(cut_short(Reason::Shutdown, error)),

            Err(error) => Err(cut_short(Reason::LostConnection, error)),
        }
    }
}

async fn start(shared: &Arc<Shared>, lane: &LaneName, prompt: Prompt, grant: &Grant) -> Result<RunId> {
    let mut submission = prompt.within(grant.traceparent).into_submission(Timestamp::now())?;
    // The digest is empty, so that a replay matches the key even though the grant shrinks between attempts.
    submission.key = Some((KEY.into(), String::new()));
    (submission.capability, submission.preapproved) = (grant.capability, grant.preapproved);
    if let SubmissionKind::Prompt { task, .. } = &mut submission.work {
        (task.depth, task.within, task.bounds) = (grant.depth, grant.within.clone(), grant.bounds);
    }
    Ok(shared.submit(lane, submission).await?.0)
}

/// Gives the subagent's ended run, and whether it has left an unknown.
async fn wait_for_subagent(
    shared: &Arc<Shared>,
    call: &Invocation,
    lane: &LaneName,
    run: RunId,
) -> Result<(RunReport, bool)> {
    let tell_parent = |waiting| shared.ask(&call.lane, Command::SubagentWaits(call.id(), waiting));
    loop {
        let report = settled(shared, lane, run).await?;
        if report.status.has_ended() {
            return Ok((report, shared.journal.load(lane).await?.state.doubts.len() > 0));
        }
        if shared.is_closing() {
            return Err(Error::ShuttingDown);
        }
        let mut updates = Subscription::open(shared.clone(), lane.clone(), report.last_seq).await?;
        let next_event = async {
            while !matches!(updates.next().await?, Update::Event(_)) {}
            tell_parent(false).await
        };
        // Whoever decides on a call of the subagent's also tells the parent, perhaps after it has begun to wait again.
        tokio::select! {
            biased;
            told_otherwise = tell_parent(true) => told_otherwise?,
            gone_on = next_event => gone_on?,
        };
    }
}

async fn settled(shared: &Arc<Shared>, lane: &LaneName, run: RunId) -> Result<RunReport> {
    // `Follow` also resumes the lane, which may have been released or dropped from memory.
    let last_seq = shared.ask(lane, Command::Follow(run)).await?.last_seq;
    let report = inspect::read_run(&shared.journal, lane, run, 1..=last_seq).await?;
    Ok(RunReport { last_seq, ..report })
}

fn result(lane: &LaneName, report: RunReport) -> Output {
    let answer = report.answer.unwrap_or_default();
    let why = report
        .failure
        .map(|failure| failure.message)
        .or(report.bound.map(|bound| format!("it reached its {bound}")));
    let output = match (report.status, report.output) {
        (RunStatus::Completed, Some(structured)) => Output::text(answer).with_details(structured),
        (RunStatus::Completed, None) => Output::text(answer),
        (status, _) => {
            let (calls, why) = (report.results.len(), why.map(|why| format!(": {why}")).unwrap_or_default());
            Output::error(
                format!(
                    "{answer}\n[The subagent in lane {lane} made {calls} calls, and ended as {status}{why}.]"
                )
                .trim_start(),
            )
        }
    };
    output.with_usage(report.usage)
}

/// Cancels the call's subagent, if it has one, and gives what that has spent.
pub(super) async fn cancel_subagent(shared: &Arc<Shared>, call: &CallInfo) -> Usage {
    let lane = call.lane.child(call.id());
    // The subagent's lane has only one run, so repeating the cancel is safe.
    let cancel_subagent = || async {
        if let Some(run) = shared.ask(&lane, Command::Cancel(None)).await?.run() {
            shared.ask(&lane, Command::Wait(run)).await?;
        }
        Ok(shared.journal.load(&lane).await?.state.usage)
    };
    through_outages(cancel_subagent)
        .await
        .inspect_err(|error| tracing::warn!(%lane, %error, "a subagent could not be cancelled"))
        .unwrap_or_default()
}

/// Looks for a duplicate in the other lanes of the family. Retries for ever: the call cannot start without this.
pub(super) async fn check_family_for_repeat(shared: &Shared, call: &CallInfo) -> Option<CallId> {
    loop {
        match shared.journal.duplicate_in_family(&call.lane, &call.target.fingerprints).await {
            Ok(duplicate) => return duplicate,
            Err(error) => {
                tracing::warn!(lane = %call.lane, %error, "cannot tell whether a call repeats an unknown one")
            }
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}
