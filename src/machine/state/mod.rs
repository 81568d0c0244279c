//! A lane's state, which changes only by applying events. It is stored, so the names here are format.

mod call;
mod doubts;

use std::collections::{BTreeSet, VecDeque};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub(crate) use self::call::{Call, Interruption, Stage};
pub(crate) use self::doubts::{Doubts, Twin};
use crate::record::{
    CallId, Capability, Ending, Event, EventKind, Mode, RunId, Subject, Timestamp, Usage, Verdict,
};

/// An event that cannot follow the ones before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Misfit(&'static str);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LaneState {
    /// The last event applied.
    pub(crate) seq: u64,
    pub(crate) updated_at: Timestamp,
    /// The unfinished runs. Only the first can have started.
    pub(crate) runs: VecDeque<Run>,
    pub(crate) ended_runs: u64,
    pub(crate) last_ending: Option<Ending>,
    pub(crate) doubts: Doubts,
    pub(crate) added_tools: BTreeSet<String>,
    pub(crate) usage: Usage,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) id: RunId,
    pub(crate) capability: Capability,
    pub(crate) origin: Option<String>,
    pub(crate) preapproved: bool,
    pub(crate) started: bool,
    pub(crate) cancelled: bool,
    pub(crate) batch: Option<Batch>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub(crate) mode: Mode,
    pub(crate) truncated: bool,
    pub(crate) resumed: bool,
    /// In source order.
    pub(crate) calls: IndexMap<CallId, Call>,
    /// How many of the calls have their result in the transcript.
    pub(crate) placed: usize,
    pub(crate) result_bytes: usize,
}

impl LaneState {
    pub(crate) fn run(&self, id: RunId) -> Option<&Run> {
        self.runs.iter().find(|run| run.id == id)
    }

    /// The run that has started and not ended.
    pub(crate) fn current(&self) -> Option<&Run> {
        self.runs.front().filter(|run| run.started)
    }

    /// A call of an open batch, with its run.
    pub(crate) fn call(&self, id: CallId) -> Option<(&Run, &Call)> {
        self.runs.iter().find_map(|run| Some((run, run.batch.as_ref()?.calls.get(&id)?)))
    }

    /// The calls of the current run's open batch.
    pub(crate) fn open_calls(&self) -> impl Iterator<Item = (CallId, &Call)> {
        let batch = self.current().and_then(|run| run.batch.as_ref());
        batch.into_iter().flat_map(|batch| &batch.calls).map(|(&id, call)| (id, call))
    }

    pub(crate) fn apply(&mut self, event: &Event) -> Result<(), Misfit> {
        if event.seq != self.seq + 1 {
            return Err(Misfit("it does not follow the event before it"));
        }
        match event.kind.subject() {
            Subject::Run(run) => self.apply_to_run(run, &event.kind)?,
            Subject::Call(call) => self.apply_to_call(call, event)?,
        }
        self.seq = event.seq;
        self.updated_at = event.at;
        Ok(())
    }

    fn apply_to_run(&mut self, id: RunId, kind: &EventKind) -> Result<(), Misfit> {
        if let &EventKind::RunSubmitted { capability, ref origin, .. } = kind {
            let run = Run {
                id,
                capability,
                origin: origin.clone(),
                preapproved: false,
                started: false,
                cancelled: false,
                batch: None,
            };
            self.runs.push_back(run);
            return Ok(());
        }
        let position = self.runs.iter().position(|run| run.id == id).ok_or(Misfit("its run is not open"))?;
        let run = &mut self.runs[position];
        match (kind, &mut run.batch) {
            (EventKind::RunStarted { .. }, _) if position == 0 && !run.started => run.started = true,
            (EventKind::CancelRequested { .. }, _) => run.cancelled = true,
            (EventKind::RunApproved { .. }, batch) => {
                run.preapproved = true;
                batch.iter_mut().flat_map(|batch| batch.calls.values_mut()).for_each(Call::waive_approval);
            }
            (&EventKind::BatchPlanned { mode, truncated, ref calls, .. }, None) => {
                let calls = calls.iter().map(|planned| (planned.call, Call::new(planned))).collect();
                run.batch =
                    Some(Batch { mode, truncated, resumed: false, calls, placed: 0, result_bytes: 0 });
            }
            (EventKind::BatchResumed { .. }, Some(batch)) => {
                batch.resumed = true;
                batch.calls.values_mut().skip(batch.placed).for_each(Call::mark_recovered);
            }
            (EventKind::BatchEnded { .. }, Some(batch)) if batch.placed == batch.calls.len() => {
                run.batch = None
            }
            (EventKind::RunEnded { ending, .. }, None) => {
                self.runs.remove(position);
                self.ended_runs += 1;
                self.last_ending = Some(ending.clone());
            }
            _ => return Err(Misfit("its run is not in a state where that can happen")),
        }
        Ok(())
    }

    fn apply_to_call(&mut self, id: CallId, event: &Event) -> Result<(), Misfit> {
        // These may come long after the call's batch has ended.
        match &event.kind {
            EventKind::NoteAdded { .. } => return Ok(()),
            EventKind::CallDecided { decision, .. } if self.doubts.is_unknown(id) => {
                if !matches!(decision.verdict, Verdict::Succeeded | Verdict::Failed) {
                    return Err(Misfit("an unknown outcome can only be resolved as succeeded or failed"));
                }
                self.doubts.lift(id);
                return Ok(());
            }
            _ => {}
        }
        let (cancelled, batch, index) = (self.runs.iter_mut())
            .find_map(|run| {
                let batch = run.batch.as_mut()?;
                batch.calls.get_index_of(&id).map(|index| (run.cancelled, batch, index))
            })
            .ok_or(Misfit("its call is not in an open batch"))?;
        let call = &mut batch.calls[index];
        match (&event.kind, &call.stage) {
            (EventKind::CallStarted { .. }, _) if cancelled => return Err(Misfit("its run was cancelled")),
            (&EventKind::UsageRecorded { usage, .. }, Stage::Finished { .. }) => self.usage += usage,
            (EventKind::CallPlaced { .. }, Stage::Finished { added_tools, .. }) if index == batch.placed => {
                batch.placed += 1;
                self.added_tools.extend(added_tools.iter().cloned());
            }
            _ => {
                call.apply(event)?;
                if let EventKind::CallFinished { output, .. } = &event.kind {
                    batch.result_bytes += output.bytes();
                }
                self.doubts.follow(id, call, event);
            }
        }
        Ok(())
    }
}
