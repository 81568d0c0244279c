//! One unfinished run, and its open batch.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Call, InvalidTransition, Phase, Stage, Turns};
use crate::policy::{BASH, JOB, LUA, READ_RESULT, is_among};
use crate::record::{
    CallId, Capability, Ending, Event, EventKind, FailureCause, Mode, Optional, Outcome, Reason, Replay,
    RunId, TraceParent, Usage, json,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) id: RunId,
    pub(crate) first_seq: u64,
    pub(crate) prepaid: bool,
    pub(crate) subagents: u32,
    pub(crate) usage: Usage,
    pub(crate) usage_when_copied: Usage,
    pub(crate) capability: Capability,
    pub(crate) origin: Option<String>,
    pub(crate) preapproved: bool,
    pub(crate) started: bool,
    pub(crate) stopping: bool,
    /// The ending that a cancel, bound or guard has imposed. Once set, the run starts nothing more.
    pub(crate) cut_short: Option<Ending>,
    pub(crate) batch: Option<Batch>,
    /// `None` unless this is an agent's run.
    pub(crate) turns: Option<Box<Turns>>,
    /// The declaration of the client's function that it calls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) function: Option<std::sync::Arc<serde_json::Value>>,
    #[serde(default, skip_serializing_if = "Optional::is_missing")]
    pub(crate) traceparent: Optional<TraceParent>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub(crate) mode: Mode,
    pub(crate) truncated: bool,
    pub(crate) resumed: bool,
    /// The top-level calls in source order, then the nested calls.
    pub(crate) calls: IndexMap<CallId, Call>,
    /// The number of top-level calls.
    pub(crate) width: usize,
    pub(crate) nested_argument_bytes: usize,
    /// How many of the calls have their result in the transcript.
    pub(crate) placed: usize,
    pub(crate) result_bytes: usize,
    /// The estimated memory of the calls' arguments and details. The formula may change, so this is not stored.
    #[serde(skip)]
    weight: Optional<usize>,
}

impl Batch {
    pub(crate) fn weight(&self) -> usize {
        self.weight.0.unwrap_or(0)
    }

    pub(super) fn add_weight(&mut self, weight: usize) {
        self.weight.0 = Some(self.weight() + weight);
    }

    /// What an event about the call at `index` means for its parent and its nested calls.
    pub(super) fn follow_nesting(&mut self, index: usize, kind: &EventKind) {
        if let &EventKind::NestedPlanned { call, position, ref calls } = kind {
            self.nested_argument_bytes +=
                calls.iter().filter_map(|planned| json::size(&planned.args)).sum::<usize>();
            self.calls.extend(
                calls.iter().map(|planned| (planned.call, Call::new(planned, Some((call, position))))),
            );
        }
        if matches!(kind, EventKind::CallFinished { .. }) {
            for nested in Vec::from_iter(self.calls[index].nested.calls()) {
                self.calls.entry(nested).and_modify(|nested| nested.kept_result = None);
            }
        }
        let (had_effects, parent) = (self.calls[index].nested.had_effects, self.calls[index].parent);
        let Some(parent) = parent.and_then(|(parent, _)| self.calls.get_mut(&parent)) else { return };
        match *kind {
            EventKind::CallStarted { replay, .. } => parent.nested.had_effects |= replay != Replay::Safe,
            EventKind::CallFinished { outcome, .. } => {
                parent.nested.unfinished = parent.nested.unfinished.saturating_sub(1);
                parent.nested.had_effects |= had_effects;
                parent.nested.has_unknown |= outcome == Outcome::Unknown;
                parent.nested.advanced_in = parent.attempts;
            }
            _ => {}
        }
    }
}

impl Run {
    /// The run that this event submits, if it does.
    pub(super) fn submitted_by(event: &Event) -> Option<Self> {
        let &EventKind::RunSubmitted {
            run,
            capability,
            ref origin,
            ref task,
            prepaid,
            ref function,
            ref traceparent,
            ..
        } = &event.kind
        else {
            return None;
        };
        Some(Self {
            id: run,
            first_seq: event.seq,
            prepaid,
            subagents: 0,
            usage: Usage::default(),
            usage_when_copied: Usage::default(),
            capability,
            origin: origin.clone(),
            preapproved: false,
            started: false,
            stopping: false,
            cut_short: None,
            batch: None,
            function: function.clone(),
            traceparent: Optional(traceparent.as_ref().and_then(|text| text.parse().ok())),
            turns: task.clone().map(|task| Box::new(Turns::new(task))),
        })
    }

    /// Whether the run is in a state that the machine can leave at the end of a commit.
    pub(crate) fn is_at_rest(&self) -> bool {
        let Some(batch) = &self.batch else { return self.turns.is_some() };
        let next_is_placeable =
            batch.calls.values().take(batch.width).nth(batch.placed).is_none_or(Call::is_finished);
        if self.started {
            !next_is_placeable
        } else {
            batch.calls.values().all(|call| call.stage == Stage::Planned)
        }
    }

    pub(crate) fn is_cut_short(&self) -> bool {
        self.cut_short.is_some()
    }

    /// The reason given to the run's calls, if the run is cut short.
    pub(crate) fn cut_reason(&self) -> Option<Reason> {
        self.cut_short.as_ref().map(|ending| match ending {
            Ending::Bounded(_) => Reason::Bound,
            Ending::Failed(failure) if failure.cause == FailureCause::Loop => Reason::Loop,
            _ => Reason::Cancel,
        })
    }

    /// Whether every agent above this run has the tool. Those that add no powers to an agent's own pass too.
    pub(crate) fn inherits(&self, tool: &str) -> bool {
        let mut above = self.turns.iter().flat_map(|turns| &turns.task.within);
        [LUA, READ_RESULT].contains(&tool)
            || above.all(|tools| is_among(tools, tool) || (tool == JOB && is_among(tools, BASH)))
    }

    pub(crate) fn depth(&self) -> usize {
        self.turns.as_ref().map_or(0, |turns| turns.task.depth)
    }

    pub(crate) fn agent(&self) -> Option<&str> {
        self.turns.as_ref().map(|turns| turns.task.agent.as_str())
    }

    pub(super) fn apply(&mut self, event: &Event, is_first: bool) -> Result<(), InvalidTransition> {
        let invalid = InvalidTransition("its run is not in a state where that can happen");
        match (&event.kind, &mut self.batch, &mut self.turns) {
            (EventKind::RunStarted { .. }, _, turns) if is_first && !self.started => {
                self.started = true;
                turns.iter_mut().for_each(|turns| turns.started_at = event.at);
            }
            (EventKind::CancelRequested { .. }, ..) => _ = self.cut_short.get_or_insert(Ending::Cancelled),
            (EventKind::RunCutShort { ending, .. }, ..) => _ = self.cut_short.get_or_insert(ending.clone()),
            (EventKind::StopRequested { .. }, ..) => self.stopping = true,
            (&EventKind::RunCopied { prepaid, .. }, ..) => {
                (self.prepaid, self.usage_when_copied) = (prepaid, self.usage)
            }
            (EventKind::SteerReceived { .. }, _, Some(_)) | (EventKind::RunEnded { .. }, None, _) => {}
            (EventKind::RunApproved { .. }, batch, _) => {
                self.preapproved = true;
                batch.iter_mut().flat_map(|batch| batch.calls.values_mut()).for_each(Call::waive_approval);
            }
            (&EventKind::BatchPlanned { mode, truncated, ref calls, .. }, None, turns) => {
                turns.iter_mut().try_for_each(|turns| turns.apply(event))?;
                let (width, calls) = (
                    calls.len(),
                    calls.iter().map(|planned| (planned.call, Call::new(planned, None))).collect(),
                );
                self.batch = Some(Batch {
                    mode,
                    truncated,
                    resumed: false,
                    calls,
                    width,
                    nested_argument_bytes: 0,
                    placed: 0,
                    result_bytes: 0,
                    weight: Optional(Some(event.kind.json_weight())),
                });
            }
            (EventKind::BatchResumed { .. }, Some(batch), _) => {
                batch.resumed = true;
                batch.calls.values_mut().skip(batch.placed).for_each(Call::mark_recovered);
            }
            (&EventKind::BatchEnded { terminate, .. }, Some(batch), turns) if batch.placed == batch.width => {
                self.batch = None;
                turns.iter_mut().filter(|_| terminate).for_each(|turns| turns.phase = Phase::Terminated);
            }
            (EventKind::SampleStarted { .. }, ..) if self.cut_short.is_some() => return Err(invalid),
            (_, None, Some(turns)) if self.started => turns.apply(event)?,
            _ => return Err(invalid),
        }
        Ok(())
    }
}
