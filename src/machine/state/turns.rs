//! Where an agent's run stands between its batches, and what it has spent.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::InvalidTransition;
use crate::record::json::Fingerprint;
use crate::record::{
    Discard, Event, EventKind, Finish, Optional, Outcome, PlannedCall, Reason, Source, Task, Timestamp,
};

/// The longest cycle of batches that loop detection notices.
const LONGEST_ROUND: usize = 4;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Turns {
    pub(crate) task: Task,
    pub(crate) phase: Phase,
    pub(crate) started_at: Timestamp,
    pub(crate) steps: u32,
    pub(crate) tool_calls: u64,

    /// Which of the agent's models is asked.
    pub(crate) model: usize,
    /// The failures and retries since the last response.
    pub(crate) setbacks: RetryState,
    pub(crate) withheld: BTreeSet<String>,
    pub(crate) succeeded_tools: BTreeSet<String>,
    pub(crate) output_reminders: u32,
    pub(crate) gate_reminders: u32,
    /// How many batches had a call left unknown by a crash, and the step of the last such batch.
    pub(crate) crashed_batches: (u32, u32),
    pub(crate) repetition: Repetition,
    /// What the run adds to the system prompt.
    #[serde(default)]
    pub(crate) instructions: Optional<Arc<str>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    /// The prompt is not in the transcript yet.
    Opening,
    /// The model is next, once any open batch has ended.
    Ready,
    Sampling,
    /// The last response had no calls.
    Answered(Finish),
    /// Every result of the last batch asked to end the run.
    Terminated,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RetryState {
    pub(crate) errors: u32,
    pub(crate) crashes: u32,
    pub(crate) retry_at: Option<Timestamp>,
    pub(crate) overflowed: bool,
    /// A forced compaction has followed the last overflow, or come before any.
    pub(crate) compacted: bool,
}

/// Detects a model that keeps repeating the same batches.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Repetition {
    /// The hashes of the last batches, newest first.
    recent: VecDeque<String>,
    /// For each length of a round, how many batches in a row were the same as the one a round earlier.
    matches: [u32; LONGEST_ROUND],
    pub(crate) reminded: bool,
}

impl Repetition {
    /// How many batches the current loop has had. 0 until its cycle has occurred twice.
    pub(crate) fn batches(&self) -> u32 {
        let loops = self.matches.iter().zip(1..).filter(|&(&matches, round)| matches >= round);
        loops.map(|(matches, round)| matches + round).max().unwrap_or(0)
    }

    fn observe(&mut self, calls: &[PlannedCall]) {
        let (hash, before) = (Fingerprint::of_batch(calls), self.batches());
        for (earlier, matches) in self.recent.iter().zip(&mut self.matches) {
            *matches = if *earlier == hash { *matches + 1 } else { 0 };
        }
        self.reminded &= self.batches() > before;
        self.recent.push_front(hash);
        self.recent.truncate(LONGEST_ROUND);
    }
}

impl Turns {
    pub(super) fn new(task: Task) -> Self {
        Self {
            task,
            phase: Phase::Opening,
            started_at: Timestamp::default(),
            steps: 0,
            tool_calls: 0,

            model: 0,
            setbacks: RetryState::default(),
            withheld: BTreeSet::new(),
            succeeded_tools: BTreeSet::new(),
            output_reminders: 0,
            gate_reminders: 0,
            crashed_batches: (0, 0),
            repetition: Repetition::default(),
            instructions: Optional(None),
        }
    }

    /// For the events that come only between batches.
    pub(super) fn apply(&mut self, event: &Event) -> Result<(), InvalidTransition> {
        match (self.phase, &event.kind) {
            (Phase::Opening, EventKind::MessageAdded { source: Source::Prompt, instructions, .. }) => {
                (self.phase, self.instructions) = (Phase::Ready, Optional(instructions.clone()))
            }
            (Phase::Opening, EventKind::MessageAdded { .. }) => {}
            (
                Phase::Ready | Phase::Answered(_) | Phase::Terminated,
                &EventKind::MessageAdded { source, .. },
            ) => {
                self.phase = Phase::Ready;
                match source {
                    Source::Steer => self.repetition = Repetition::default(),
                    Source::LoopReminder => self.repetition.reminded = true,
                    Source::OutputReminder => self.output_reminders += 1,
                    Source::GateReminder => self.gate_reminders += 1,
                    Source::Prompt | Source::Note | Source::Cancellation => {}
                }
            }
            (Phase::Ready, EventKind::ContextSet { .. } | EventKind::ImagesWithheld { .. })
            | (Phase::Sampling, EventKind::TextDelta { .. }) => {}
            (Phase::Ready, &EventKind::Compacted { forced, .. }) => {
                self.setbacks.compacted |= forced;
            }
            (Phase::Ready, EventKind::ToolWithheld { tool, .. }) => {
                self.withheld.insert(tool.clone());
                self.setbacks.errors = 0;
            }
            (Phase::Ready, EventKind::SampleStarted { .. }) => {
                (self.phase, self.setbacks.retry_at) = (Phase::Sampling, None);
            }
            (Phase::Sampling, &EventKind::SampleDiscarded { why, retry_at, fallback, .. }) => {
                (self.phase, self.setbacks.retry_at) = (Phase::Ready, retry_at);
                match why {
                    _ if fallback => (self.model, self.setbacks) = (self.model + 1, RetryState::default()),
                    Discard::Error => self.setbacks.errors += 1,
                    Discard::Overflow => (self.setbacks.overflowed, self.setbacks.compacted) = (true, false),
                    Discard::Crash => self.setbacks.crashes += 1,
                    Discard::Shutdown | Discard::Cancel => {}
                }
            }
            (Phase::Sampling, &EventKind::ResponseStored { finish, .. }) => {
                (self.phase, self.setbacks) = (Phase::Answered(finish), RetryState::default());
                self.steps += 1;
            }
            (Phase::Answered(_), EventKind::BatchPlanned { calls, .. }) => {
                self.phase = Phase::Ready;
                self.tool_calls += calls.len() as u64;
                self.repetition.observe(calls);
            }
            _ => return Err(InvalidTransition("its run is not at a point where that can happen")),
        }
        Ok(())
    }

    pub(super) fn follow_call(&mut self, tool: &str, kind: &EventKind) {
        match *kind {
            EventKind::NestedPlanned { ref calls, .. } => self.tool_calls += calls.len() as u64,
            EventKind::CallFinished { outcome: Outcome::Ok, .. } if !self.succeeded_tools.contains(tool) => {
                self.succeeded_tools.insert(tool.into());
            }
            EventKind::CallFinished { outcome: Outcome::Unknown, reason: Some(Reason::Crash), .. } => {
                let (count, step) = self.crashed_batches;
                self.crashed_batches = (count + u32::from(step != self.steps), self.steps);
            }
            _ => {}
        }
    }

    pub(crate) fn deadline(&self) -> Option<(Timestamp, u64)> {
        let after = self.task.bounds.deadline_ms?;
        Some((self.started_at.plus(std::time::Duration::from_millis(after)), after))
    }
}
