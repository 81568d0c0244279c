//! What a lane's state says: where it stands, and what in it waits for a person.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::call_fold::need_in;
use super::{CallReport, RunStatus};
use crate::error::Result;
use crate::journal::Journal;
use crate::machine::state::{LaneState, Phase, Stage};
use crate::record::{
    CallId, LaneName, Outcome, Output, Reason, Ruling, RunId, Scratch, Timestamp, Usage,
    display_as_json_name, is_default,
};

/// Where a lane stands.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LaneSummary {
    /// Its name.
    pub lane: String,
    /// What it is doing.
    pub status: LaneStatus,
    /// Its oldest unfinished run.
    pub run: Option<RunId>,
    /// How many runs were ever submitted to it.
    pub runs: u64,
    /// How many calls wait for a person.
    pub waiting: usize,
    /// How many outcomes are unknown and not yet resolved.
    pub unknown: usize,
    /// The number of its last event.
    pub seq: u64,
    /// The time of its last event.
    pub updated_at: Timestamp,
    /// Tokens spent in it.
    pub usage: Usage,
    /// How many deferred calls wait for their results.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deferred: usize,
    /// Its background jobs that are not known to have ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<RunningJob>,
    /// How its last run ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_status: Option<RunStatus>,
    /// How many calls of its newest run have ended as `error`, or were resolved as failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub calls_failed: usize,
    /// How many have ended as `not_run`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub calls_not_run: usize,
}

/// A background job that is not known to have ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunningJob {
    /// The id of the call that started it.
    pub id: CallId,
    /// The start of its command.
    pub command: String,
    /// When it started.
    pub since: Timestamp,
}

/// What a lane is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LaneStatus {
    /// All of its runs have ended.
    Idle,
    /// The executor is working on it.
    Running,
    /// It needs a person, or the result of a deferred call.
    Waiting,
    /// It has calls or a request that were cut short, and needs resuming.
    Interrupted,
    /// It has work that has not started, such as a call that was approved, and needs resuming.
    Paused,
    /// It is a copy with unfinished work, and starts nothing until a person releases it.
    Held,
    /// Its records cannot be read.
    Damaged,
}

/// A call that waits for a person.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Pending {
    /// Its lane.
    pub lane: String,
    /// Its run.
    pub run: RunId,
    /// The id to decide it by.
    pub call: CallId,
    /// The caller's own id for it.
    pub id: Option<String>,
    /// Its tool.
    pub tool: String,
    /// The arguments that it will run with, or ran with.
    pub args: Arc<Value>,
    /// As in [`CallReport`].
    #[serde(skip)]
    pub(crate) unredacted: Option<Box<(Arc<Value>, Vec<String>)>>,
    /// The operator's rule that decides about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<Arc<Ruling>>,
    /// When it is denied, unless someone has approved it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    /// What kind of decision it waits for.
    pub needs: Need,
    /// Since when.
    pub since: Timestamp,
    /// The attempt that was interrupted, to name in its [resolution](crate::Decision::attempt).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    /// The event that asked for approval, to name in its [answer](crate::Decision::asked).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<u64>,
    /// Set for a call that is not held, but has ended as unknown. It cannot be retried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// The call with an unknown outcome that it would repeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<CallId>,
    /// Why a held call was interrupted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// A held call's last stored output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// A held call's memos, and its steps as `step:NAME`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub memos: BTreeMap<String, Value>,
}

/// What kind of decision a call waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Need {
    /// It has not started: approve or deny.
    Approval,
    /// It was interrupted: succeeded, failed or retry.
    Resolution,
}

display_as_json_name!(LaneStatus, Need);

/// `driven` says whether this process is carrying the lane's work on.
pub(crate) fn summarize(lane: &LaneName, state: &LaneState, driven: bool) -> LaneSummary {
    let cancelled = state.current().is_some_and(|run| run.is_cut_short());
    let waiting = state.open_calls().filter(|(_, call)| call.needs_a_person() && !cancelled).count();
    let under_way = state
        .open_calls()
        .any(|(_, call)| call.is_under_way() && !call.waits_for_others() && !call.is_stalled());
    let subagent_waits =
        state.open_calls().any(|(_, call)| (call.subagent_waits || call.is_stalled()) && !cancelled);
    let deferred = state.open_calls().filter(|(_, call)| call.awaits_result() && !cancelled).count();
    let sampling = state
        .current()
        .and_then(|run| run.turns.as_ref())
        .is_some_and(|turns| turns.phase == Phase::Sampling);
    let status = match state.runs.is_empty() {
        _ if state.held => LaneStatus::Held,
        true => LaneStatus::Idle,
        false if (waiting + deferred > 0 || subagent_waits) && !under_way => LaneStatus::Waiting,
        false if driven => LaneStatus::Running,
        false if under_way || sampling => LaneStatus::Interrupted,
        false => LaneStatus::Paused,
    };
    let failures = state.failures.0.unwrap_or_default();
    LaneSummary {
        last_status: state.last_ending.as_ref().map(RunStatus::from),
        calls_failed: failures.failed,
        calls_not_run: failures.not_run,
        lane: lane.to_string(),
        status,
        run: state.runs.front().map(|run| run.id),
        runs: state.ended_runs + state.runs.len() as u64,
        waiting,
        unknown: state.doubts.unknown_count(),
        seq: state.seq,
        updated_at: state.updated_at,
        usage: state.usage,
        deferred,
        jobs: (state.background_jobs.iter())
            .map(|(&id, job)| RunningJob { id, command: job.command.clone(), since: job.since })
            .collect(),
    }
}

/// The calls that have ended as unknown, and that nobody has resolved.
pub(crate) async fn unresolved_in(journal: &Journal, lane: &LaneName) -> Result<Vec<Pending>> {
    unresolved_among(journal, lane, |_| true).await
}

pub(crate) async fn unresolved_among(
    journal: &Journal,
    lane: &LaneName,
    is_wanted: impl Fn(CallId) -> bool,
) -> Result<Vec<Pending>> {
    let unknowns = BTreeMap::from_iter(
        journal.load(lane).await?.state.doubts.unknowns().filter(|(call, _)| is_wanted(*call)),
    );
    let (mut runs, mut unresolved) = (BTreeMap::new(), Vec::new());
    for report in super::read_ended_calls(journal, lane, unknowns.keys().copied().collect()).await? {
        let CallReport {
            call,
            id,
            tool,
            args,
            unredacted,
            rule,
            outcome,
            reason,
            text,
            memos,
            attempts,
            finished_at,
            ..
        } = report;
        let run_seq = unknowns[&call];
        // Runs that were submitted together share a commit, which is read once for all of them.
        if !runs.contains_key(&run_seq) {
            let commit = journal.events(lane, run_seq.saturating_sub(1)).next_commit().await?;
            runs.extend(
                commit.into_iter().flatten().filter_map(|event| Some((event.seq, event.kind.run()?))),
            );
        }
        let Some(&run) = runs.get(&run_seq) else { continue };
        let (needs, since) = (Need::Resolution, finished_at.unwrap_or_default());
        unresolved.push(Pending {
            lane: lane.to_string(),
            run,
            call,
            id,
            tool,
            args,
            unredacted,
            rule,
            deadline: None,
            needs,
            since,
            attempt: Some(attempts),
            asked: None,
            outcome,
            repeats: None,
            reason,
            text: Some(text),
            memos,
        });
    }
    Ok(unresolved)
}

pub(crate) fn pending_in(
    lane: &LaneName,
    state: &LaneState,
    scratch: &BTreeMap<CallId, Scratch>,
) -> Vec<Pending> {
    let Some(run) = state.current().filter(|run| !run.is_cut_short()) else { return Vec::new() };
    let pending = state.open_calls().filter_map(|(id, call)| {
        let needs = need_in(&call.stage)?;
        let (since, asked, repeats, reason) = match &call.stage {
            &Stage::AwaitingApproval { repeats, since, asked_seq, .. } => {
                (since, Some(asked_seq), repeats, None)
            }
            Stage::Interrupted(held) => (held.at, None, None, Some(held.reason)),
            _ => return None,
        };
        let scratch = scratch.get(&id);
        Some(Pending {
            lane: lane.to_string(),
            run: run.id,
            call: id,
            id: call.caller_id.clone(),
            tool: call.tool.clone(),
            args: call.shown_args(),
            unredacted: (!call.redact.is_empty())
                .then(|| Box::new((call.args().clone(), call.redact.clone()))),
            rule: call.ruling.clone(),
            deadline: call.approval_deadline(),
            needs,
            since,
            attempt: (needs == Need::Resolution).then_some(call.attempts),
            asked,
            outcome: None,
            repeats,
            reason,
            text: scratch.and_then(Scratch::checkpoint).map(Output::to_text),
            memos: scratch.map(Scratch::readable_memos).unwrap_or_default(),
        })
    });
    pending.collect()
}
