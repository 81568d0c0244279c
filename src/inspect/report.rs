//! A run's result, folded from its events. So it never says more than is on stable storage.

use std::ops::RangeInclusive;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::tree::CallTree;
use super::{CallReport, CallState};
use crate::error::{Rejection, Result};
use crate::journal::Journal;
use crate::record::{
    Bound, CallId, Ending, Event, EventKind, LaneName, RunFailure, RunId, StoredPart, Subject, Timestamp,
    Usage, display_as_json_name, is_default,
};

/// Where a run stands, and its results so far.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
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
    /// The number of the last event about it, or about one of its calls.
    pub last_seq: u64,
    /// The agent that runs it. A submitted batch has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// What the agent was asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt: Option<Arc<str>>,
    /// What it was told on the way.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steering: Vec<Arc<str>>,
    /// How many responses the model has given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps: u32,
    /// How many requests had no response: they failed, or were interrupted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub discarded: u32,
    /// What a person should know, although the run went on: a tool that was left out, or a request that was cut.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Whether a provider reported no usage, so that some of `usage` is an estimate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage_estimated: bool,
    /// The answer as JSON, if the agent has an output schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
    /// The bound that ended it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bound: Option<Bound>,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<RunFailure>,
    /// When its failed request is made again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Timestamp>,
    /// Whether it waits for a person to release its lane, which is a copy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held: bool,
    /// What it cost, once it has ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub credits: u64,
}

/// Where a run stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunStatus {
    /// An earlier run of its lane has not ended.
    Queued,
    /// It has started and not ended. It may be interrupted, and need resuming.
    Running,
    /// Nothing is under way, and a call waits for a person or for a deferred result.
    Waiting,
    /// It did all of its work. Its calls may still have failed.
    Completed,
    /// It was asked to end at a turn's boundary, and did. That is no failure.
    Stopped,
    /// It was cancelled.
    Cancelled,
    /// It reached a [bound](RunReport::bound).
    Bounded,
    /// It could not go on, because of a [failure](RunReport::failure).
    Failed,
}

impl From<&Ending> for RunStatus {
    fn from(ending: &Ending) -> Self {
        match ending {
            Ending::Completed => Self::Completed,
            Ending::Stopped => Self::Stopped,
            Ending::Cancelled => Self::Cancelled,
            Ending::Bounded(_) => Self::Bounded,
            Ending::Failed(_) => Self::Failed,
        }
    }
}

impl RunStatus {
    /// Whether the run is over.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running | Self::Waiting)
    }
}

display_as_json_name!(RunStatus);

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
    fold_run(journal, lane, run, seqs, true).await
}

/// Folds the events in `seqs`. With `up_to_date`, adds the current memos, checkpoints and later resolutions.
pub(super) async fn fold_run(
    journal: &Journal,
    lane: &LaneName,
    run: RunId,
    seqs: RangeInclusive<u64>,
    up_to_date: bool,
) -> Result<RunReport> {
    let mut fold = Fold::new(lane, run);
    let mut events = journal.events(lane, seqs.start().saturating_sub(1));
    events.begin_view();
    while !fold.has_ended() {
        let Some(event) = events.next().await?.filter(|event| event.seq <= *seqs.end()) else { break };
        fold.apply(event);
    }
    if up_to_date { fold.up_to_date(journal, lane).await } else { Ok(fold.finish()) }
}

pub(super) struct Fold {
    report: RunReport,
    calls: CallTree,
    /// The text of the newest request, and whether its response had no calls.
    text: (String, bool),
}

impl Fold {
    pub(super) fn new(lane: &LaneName, run: RunId) -> Self {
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
            last_seq: 0,
            agent: None,
            prompt: None,
            steering: Vec::new(),
            steps: 0,
            discarded: 0,
            warnings: Vec::new(),
            usage_estimated: false,
            output: None,
            bound: None,
            failure: None,
            retry_at: None,
            held: false,
            credits: 0,
        };
        Self { report, calls: CallTree::default(), text: Default::default() }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.report.status.has_ended()
    }

    pub(super) fn first_seq(&self) -> u64 {
        self.report.first_seq
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = CallId> {
        self.calls.ids()
    }

    /// Finishes the report, adding the calls' current memos, checkpoints and later resolutions.
    pub(super) async fn up_to_date(mut self, journal: &Journal, lane: &LaneName) -> Result<RunReport> {
        self.calls.bring_up_to_date(journal, lane).await?;
        Ok(self.finish())
    }

    pub(super) fn apply(&mut self, event: Event) {
        let seq = event.seq;
        match event.kind.subject() {
            Subject::Run(run) if run == self.report.run => self.apply_to_run(event),
            Subject::Call(call) if self.calls.get(call).is_some() => {
                if let EventKind::UsageRecorded { usage, .. } = event.kind {
                    self.report.usage += usage;
                }
                self.calls.apply(event);
            }
            Subject::Call(_) | Subject::Run(_) => return,
            Subject::Lane => return self.report.held = matches!(event.kind, EventKind::LaneHeld { .. }),
        }
        self.report.last_seq = seq;
    }

    fn apply_to_run(&mut self, event: Event) {
        let report = &mut self.report;
        report.warnings.extend(event.kind.warning());
        match event.kind {
            EventKind::RunSubmitted { task, .. } => {
                (report.first_seq, report.submitted_at) = (event.seq, event.at);
                (report.agent, report.prompt) = task.map(|task| (task.agent, task.prompt)).unzip();
            }
            EventKind::SteerReceived { text, .. } => report.steering.push(text),
            EventKind::SampleStarted { .. } => (self.text, report.retry_at) = Default::default(),
            EventKind::TextDelta { text, .. } => self.text.0 += &text,
            EventKind::SampleDiscarded { retry_at, .. } => {
                (report.discarded, report.retry_at) = (report.discarded + 1, retry_at)
            }
            EventKind::ResponseStored { parts, usage, estimated, .. } => {
                self.text.1 = !parts.iter().any(|part| matches!(part, StoredPart::Call(_)));
                report.steps += 1;
                report.usage += usage;
                report.usage_estimated |= estimated;
            }
            EventKind::Compacted { usage, .. } => report.usage += usage,
            EventKind::RunStarted { .. } => report.status = RunStatus::Running,
            EventKind::BatchEnded { terminate, .. } => report.terminate = terminate,
            EventKind::RunEnded { ending, output, charge, .. } => {
                (report.credits, report.held) = (charge.map_or(0, |charge| charge.credits), false);
                (report.status, report.ended_at, report.retry_at) = ((&ending).into(), Some(event.at), None);
                (report.answer, report.output) =
                    (self.text.1.then(|| std::mem::take(&mut self.text.0)), output);
                match ending {
                    Ending::Bounded(bound) => report.bound = Some(bound),
                    Ending::Failed(failure) => report.failure = Some(failure),
                    _ => {}
                }
            }
            _ => self.calls.apply(event),
        }
    }

    fn finish(self) -> RunReport {
        let results = self.calls.finish();
        let is_waiting = self.report.held || only_waits(&results);
        RunReport {
            status: if is_waiting { RunStatus::Waiting } else { self.report.status },
            results,
            ..self.report
        }
    }
}

/// Whether one of these calls waits for something from outside, and none is at work.
pub(super) fn only_waits(calls: &[CallReport]) -> bool {
    let all = || calls.iter().flat_map(CallReport::with_nested);
    let waits =
        |call: &CallReport| call.needs.is_some() || call.subagent_waits || call.deferred || call.is_stalled();
    let at_work = |call: &CallReport| {
        call.state == CallState::EffectPending
            && !waits(call)
            && call.nested.iter().all(|nested| nested.outcome.is_some())
    };
    all().any(waits) && !all().any(at_work)
}
