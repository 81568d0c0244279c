//! What an operator's tools are told: metrics, logs, and the embedder's lifecycle hooks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use metrics::{Counter, counter, histogram};

use super::RunInfo;
use crate::inspect::RunStatus;
use crate::record::{Ending, Event, EventKind, LaneName, Outcome, RunFailure, Usage};

/// Is told when runs start and end, once that is stored. A crash in between loses the call: for every event
/// exactly once, [subscribe](crate::Lane::subscribe). The lane waits for these, so they must be quick.
///
/// ```
/// use relane::{Lifecycle, Relane, RunFailure, RunInfo};
///
/// struct Pager;
///
/// impl Lifecycle for Pager {
///     fn on_error(&self, run: &RunInfo, failure: &RunFailure) {
///         eprintln!("run {} in lane {} failed: {failure:?}", run.id(), run.lane());
///     }
/// }
///
/// let builder = Relane::builder().lifecycle(Pager);
/// ```
#[allow(unused_variables)]
pub trait Lifecycle: Send + Sync + 'static {
    /// The run has reached the head of its lane's queue. Resuming it is no new start.
    fn on_start(&self, run: &RunInfo) {}
    /// It has completed, or stopped as it was asked to.
    fn on_done(&self, run: &RunInfo, ending: &Ending) {}
    /// It was cancelled, or reached a bound.
    fn on_abort(&self, run: &RunInfo, ending: &Ending) {}
    /// It has failed.
    fn on_error(&self, run: &RunInfo, failure: &RunFailure) {}
}

/// Takes spans once their ends are stored. It must not block.
pub(crate) trait SpanSink: Send + Sync {
    fn tracing(&self) -> crate::policy::Tracing;

    fn export(&self, lane: &LaneName, spans: Vec<crate::machine::Span>);
}

pub(super) fn stored(lifecycles: &[Box<dyn Lifecycle>], lane: &LaneName, events: &[Event]) {
    for event in events {
        count(event);
        log(lane, event);
        for hooks in lifecycles {
            // The run is stored whatever a hook does.
            let _ = catch_unwind(AssertUnwindSafe(|| call(&**hooks, lane, &event.kind)));
        }
    }
}

fn call(hooks: &dyn Lifecycle, lane: &LaneName, kind: &EventKind) {
    let info = |id| RunInfo { lane: lane.clone(), id };
    match *kind {
        EventKind::RunStarted { run } => hooks.on_start(&info(run)),
        EventKind::RunEnded { run, ref ending, .. } => match ending {
            Ending::Completed | Ending::Stopped => hooks.on_done(&info(run), ending),
            Ending::Cancelled | Ending::Bounded(_) => hooks.on_abort(&info(run), ending),
            Ending::Failed(failure) => hooks.on_error(&info(run), failure),
        },
        _ => {}
    }
}

fn count(event: &Event) {
    match &event.kind {
        EventKind::CallFinished { outcome, .. } => calls_with(*outcome).increment(1),
        EventKind::RunEnded { ending, .. } => {
            counter!("relane_runs_total", "status" => RunStatus::from(ending).to_string()).increment(1);
        }
        EventKind::SampleDiscarded { why, .. } => {
            counter!("relane_samples_discarded_total", "why" => why.to_string()).increment(1)
        }
        EventKind::ResponseStored { usage, .. } | EventKind::UsageRecorded { usage, .. } => spent(*usage),
        EventKind::Compacted { usage, .. } => {
            counter!("relane_compactions_total").increment(1);
            spent(*usage);
        }
        _ => {}
    }
}

/// With a literal for its label, a counter is found without allocating.
fn calls_with(outcome: Outcome) -> Counter {
    match outcome {
        Outcome::Ok => counter!("relane_calls_total", "outcome" => "ok"),
        _ => counter!("relane_calls_total", "outcome" => outcome.name()),
    }
}

fn spent(usage: Usage) {
    counter!("relane_tokens_total", "direction" => "input").increment(usage.input_tokens);
    counter!("relane_tokens_total", "direction" => "output").increment(usage.output_tokens);
}

fn log(lane: &LaneName, event: &Event) {
    if let Some(recovery) = recovery(event) {
        counter!("relane_recoveries_total", "action" => recovery).increment(1);
        let call = event.kind.call().map(tracing::field::display);
        tracing::info!(%lane, call, action = recovery, "recovered a call");
    }
    if let Some(warning) = event.kind.warning() {
        tracing::warn!(%lane, "{warning}");
    }
    if let EventKind::SampleDiscarded { error: Some(error), retry_at, .. } = &event.kind {
        tracing::info!(%lane, error, retry_at = retry_at.map(tracing::field::display), "a request failed");
    }
}

/// What was done about a call that a restart found under way.
fn recovery(event: &Event) -> Option<&'static str> {
    match event.kind {
        _ if !event.recovery => None,
        EventKind::CallStarted { .. } => Some("replayed"),
        EventKind::AttachStarted { .. } => Some("attached"),
        EventKind::ProbeAnswered { .. } => Some("probed"),
        EventKind::CallHeld { .. } => Some("held"),
        EventKind::CallFinished { outcome: Outcome::Unknown, .. } => Some("unknown"),
        _ => None,
    }
}

/// Starts the counters at zero, since an alert on an increase misses a series' first appearance.
pub(crate) fn announce_metrics() {
    for outcome in [Outcome::Ok, Outcome::Error, Outcome::NotRun, Outcome::Unknown] {
        calls_with(outcome).increment(0);
    }
    for action in ["attached", "replayed", "probed", "held", "unknown"] {
        counter!("relane_recoveries_total", "action" => action).increment(0);
    }
}

pub(super) fn committed(took: Duration) {
    histogram!("relane_commit_seconds").record(took);
}

pub(super) fn sampled(model: &str, took: Duration) {
    histogram!("relane_sample_seconds", "model" => model.to_owned()).record(took);
}
