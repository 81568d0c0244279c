//! A run's result, folded from its events. So it never says more than is on stable storage.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Need;
use crate::error::{Rejection, Result};
use crate::journal::{DecisionRecord, Journal};
use crate::record::{
    CallId, Content, Ending, Event, EventKind, LaneName, Outcome, Output, PlannedCall, Reason, RunId,
    SettledBy, Subject, Timestamp, Usage, Verdict, display_as_json_name, is_default,
};

/// Where a run stands, and its results so far.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunReport {
    /// Its lane.
    pub lane: String,
    /// Its id.
    pub run: RunId,
    /// Where it stands.
    pub status: RunStatus,
    /// The model's final text. A submitted batch has none.
    pub answer: Option<String>,
    /// Its calls, in source order.
    pub results: Vec<CallReport>,
    /// The number of its first event.
    pub first_seq: u64,
    /// When it was stored.
    pub submitted_at: Timestamp,
    /// When it ended.
    pub ended_at: Option<Timestamp>,
    /// Tokens spent in it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Usage,
    /// Whether every result asked the agent to end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub terminate: bool,
}

/// Where a run stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunStatus {
    /// An earlier run of its lane has not ended.
    Queued,
    /// It has started and not ended. It may be interrupted, and need resuming.
    Running,
    /// Nothing is under way, and a call waits for a person.
    Waiting,
    /// It did all of its work. Its calls may still have failed.
    Completed,
    /// It was cancelled.
    Cancelled,
}

impl RunStatus {
    /// Whether the run is over.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running | Self::Waiting)
    }
}

/// Where a call stands, and its result if it has one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallReport {
    /// Our id for it.
    pub call: CallId,
    /// The caller's own id for it.
    pub id: Option<String>,
    /// Its tool.
    pub tool: String,
    /// Its arguments, after any hook.
    pub args: Arc<Value>,
    /// Where it stands.
    pub state: CallState,
    /// How it ended, once it has.
    pub outcome: Option<Outcome>,
    /// Why it did not run, or did not reach its own end.
    pub reason: Option<Reason>,
    /// What the model is told. Before there is an outcome, the last checkpoint.
    pub text: String,
    /// How often it was started.
    pub attempts: u32,
    /// When it was first started.
    pub started_at: Option<Timestamp>,
    /// When its outcome was stored.
    pub finished_at: Option<Timestamp>,
    /// The result's structured data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Value>,
    /// The result's parts that are not text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Content>,
    /// Who supplied the outcome, if the tool did not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settled_by: Option<SettledBy>,
    /// What kind of decision it waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs: Option<Need>,
    /// The call with an unknown outcome that it repeats.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<CallId>,
    /// The decisions on it, oldest first. Resolving an unknown outcome adds one, and changes nothing else.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub decisions: Vec<DecisionRecord>,
    /// The memos of an unfinished or unknown call, and its steps as `step:NAME`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub memos: BTreeMap<String, Value>,
}

/// Where a call stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallState {
    /// It is stored, and has not started.
    Planned,
    /// It waits for approval.
    AwaitingApproval,
    /// Its intent is stored, so its effect may have happened.
    EffectPending,
    /// Its outcome is stored, and waits for those of earlier calls.
    OutcomeReady,
    /// Its result is in the transcript.
    Completed,
}

display_as_json_name!(RunStatus, CallState);

impl CallReport {
    /// Whether its outcome is unknown, and nobody has resolved that.
    pub fn is_unresolved(&self) -> bool {
        let resolves =
            |record: &DecisionRecord| matches!(record.decision.verdict, Verdict::Succeeded | Verdict::Failed);
        self.outcome == Some(Outcome::Unknown) && !self.decisions.iter().any(resolves)
    }

    pub(crate) fn planned(planned: PlannedCall) -> Self {
        let PlannedCall { call, id, tool, args } = planned;
        Self {
            call,
            id,
            tool,
            args,
            state: CallState::Planned,
            outcome: None,
            reason: None,
            text: String::new(),
            attempts: 0,
            started_at: None,
            finished_at: None,
            details: None,
            attachments: Vec::new(),
            settled_by: None,
            needs: None,
            repeats: None,
            decisions: Vec::new(),
            memos: BTreeMap::new(),
        }
    }

    pub(crate) fn apply(&mut self, event: Event) {
        match event.kind {
            EventKind::CallPrepared { args: Some(args), .. } => self.args = args,
            EventKind::ApprovalRequested { repeats, .. } => {
                (self.state, self.needs, self.repeats) =
                    (CallState::AwaitingApproval, Some(Need::Approval), repeats);
            }
            EventKind::CallDecided { decision, .. } => {
                self.stop_waiting();
                self.decisions.push(DecisionRecord { decision, at: event.at });
            }
            EventKind::CallStarted { attempt, .. } => {
                (self.state, self.attempts, self.reason) = (CallState::EffectPending, attempt, None);
                self.started_at.get_or_insert(event.at);
            }
            EventKind::CallInterrupted { reason, .. } => self.reason = Some(reason),
            EventKind::CallHeld { .. } => self.needs = Some(Need::Resolution),
            EventKind::CallFinished { outcome, reason, settled_by, output, memos, .. } => {
                (self.state, self.outcome, self.finished_at) =
                    (CallState::OutcomeReady, Some(outcome), Some(event.at));
                (self.reason, self.settled_by, self.memos, self.needs) = (reason, settled_by, memos, None);
                self.show(Arc::unwrap_or_clone(output));
            }
            EventKind::CallPlaced { .. } => self.state = CallState::Completed,
            _ => {}
        }
    }

    fn stop_waiting(&mut self) {
        self.needs = None;
        if self.state == CallState::AwaitingApproval {
            self.state = CallState::Planned;
        }
    }

    fn show(&mut self, mut output: Output) {
        self.text = output.to_text();
        output.content.retain(|part| !matches!(part, Content::Text { .. }));
        (self.attachments, self.details) = (output.content, output.details);
    }
}

/// The number of the run's first event.
pub(crate) async fn find_run(journal: &Journal, lane: &LaneName, wanted: RunId) -> Result<u64> {
    let introduces = |kind: &EventKind| matches!(kind, EventKind::RunSubmitted { run, .. } if *run == wanted);
    let origin = journal.find_origin(wanted.minted_at(), Some(lane), introduces).await?;
    Ok(origin.ok_or(Rejection::NoSuchRun(wanted))?.1.seq)
}

/// The run as of the last event in `seqs`, which must start at or before its first.
pub(crate) async fn read_run(
    journal: &Journal,
    lane: &LaneName,
    run: RunId,
    seqs: RangeInclusive<u64>,
) -> Result<RunReport> {
    let mut fold = Fold::new(lane, run);
    let mut events = journal.events(lane, seqs.start().saturating_sub(1));
    while !fold.report.status.has_ended() {
        let Some(event) = events.next().await?.filter(|event| event.seq <= *seqs.end()) else { break };
        fold.apply(event);
    }
    let mut report = fold.finish();

    let is_open = |call: &CallReport| call.state == CallState::EffectPending;
    let scratch =
        if report.results.iter().any(is_open) { journal.scratch(lane).await? } else { BTreeMap::new() };
    for call in &mut report.results {
        if let Some(scratch) = scratch.get(&call.call).filter(|_| is_open(call)) {
            call.memos = scratch.readable_memos();
            call.show(scratch.checkpoint().cloned().unwrap_or_default());
        } else if call.outcome == Some(Outcome::Unknown) {
            // It may have been resolved long after the run ended.
            call.decisions = journal.decisions(call.call).await?;
        }
    }
    Ok(report)
}

struct Fold {
    report: RunReport,
    calls: IndexMap<CallId, CallReport>,
}

impl Fold {
    fn new(lane: &LaneName, run: RunId) -> Self {
        let report = RunReport {
            lane: lane.to_string(),
            run,
            status: RunStatus::Queued,
            answer: None,
            results: Vec::new(),
            first_seq: 0,
            submitted_at: Timestamp::default(),
            ended_at: None,
            usage: Usage::default(),
            terminate: false,
        };
        Self { report, calls: IndexMap::new() }
    }

    fn apply(&mut self, event: Event) {
        match event.kind.subject() {
            Subject::Run(run) if run == self.report.run => self.apply_to_run(event),
            Subject::Call(call) => match (self.calls.get_mut(&call), &event.kind) {
                (Some(_), &EventKind::UsageRecorded { usage, .. }) => self.report.usage += usage,
                (Some(call), _) => call.apply(event),
                (None, _) => {}
            },
            Subject::Run(_) => {}
        }
    }

    fn apply_to_run(&mut self, event: Event) {
        let report = &mut self.report;
        match event.kind {
            EventKind::RunSubmitted { .. } => (report.first_seq, report.submitted_at) = (event.seq, event.at),
            EventKind::RunStarted { .. } => report.status = RunStatus::Running,
            EventKind::RunApproved { .. } => {
                let waived =
                    |call: &&mut CallReport| call.needs == Some(Need::Approval) && call.repeats.is_none();
                self.calls.values_mut().filter(waived).for_each(CallReport::stop_waiting);
            }
            EventKind::CancelRequested { .. } => self.calls.values_mut().for_each(CallReport::stop_waiting),
            EventKind::BatchPlanned { calls, .. } => {
                self.calls
                    .extend(calls.into_iter().map(|planned| (planned.call, CallReport::planned(planned))));
            }
            EventKind::BatchEnded { terminate, .. } => report.terminate = terminate,
            EventKind::RunEnded { ending, .. } => {
                report.ended_at = Some(event.at);
                report.status = match ending {
                    Ending::Completed => RunStatus::Completed,
                    Ending::Cancelled => RunStatus::Cancelled,
                };
            }
            _ => {}
        }
    }

    fn finish(self) -> RunReport {
        let mut report = RunReport { results: self.calls.into_values().collect(), ..self.report };
        let under_way = |call: &CallReport| call.state == CallState::EffectPending && call.needs.is_none();
        if report.results.iter().any(|call| call.needs.is_some()) && !report.results.iter().any(under_way) {
            report.status = RunStatus::Waiting;
        }
        report
    }
}
