//! What a call stores for itself while it runs. It is kept outside the journal, and deleted when the call ends.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Output;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Slot {
    Checkpoint,
    Memo(String),
    Step(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kept {
    Checkpoint(Output),
    Memo(Value),
    StepStarted {
        idempotent: bool,
        /// Names the request that began the step, which may be sent again if its answer was lost.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        request: Option<String>,
    },
    StepEnded(StepResult),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StepResult {
    Value(Value),
    Error(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ScratchEntry {
    pub(crate) kept: Kept,
    /// The attempt that last changed it.
    pub(crate) attempt: u32,
    /// What it counts against the call's limit.
    pub(crate) bytes: usize,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Scratch {
    entries: BTreeMap<Slot, ScratchEntry>,
    bytes: usize,
}

impl Scratch {
    pub(crate) fn get(&self, slot: &Slot) -> Option<&ScratchEntry> {
        self.entries.get(slot)
    }

    pub(crate) fn set(&mut self, slot: Slot, entry: Option<ScratchEntry>) {
        self.bytes += entry.as_ref().map_or(0, |entry| entry.bytes);
        let old = match entry {
            Some(entry) => self.entries.insert(slot, entry),
            None => self.entries.remove(&slot),
        };
        self.bytes -= old.map_or(0, |old| old.bytes);
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn into_slots(self) -> impl Iterator<Item = Slot> {
        self.entries.into_keys()
    }

    pub(crate) fn checkpoint(&self) -> Option<&Output> {
        match &self.get(&Slot::Checkpoint)?.kept {
            Kept::Checkpoint(output) => Some(output),
            _ => None,
        }
    }

    pub(crate) fn has_steps(&self) -> bool {
        self.entries.keys().any(|slot| matches!(slot, Slot::Step(_)))
    }

    /// The steps that were started, have no result, and may not simply run again.
    pub(crate) fn steps_in_doubt(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().filter_map(|(slot, entry)| match (slot, &entry.kept) {
            (Slot::Step(name), Kept::StepStarted { idempotent: false, .. }) => Some(name.as_str()),
            _ => None,
        })
    }

    /// Whether `attempt` stored a memo or ended a step. Checkpoints do not count: a tool can print before every crash.
    pub(crate) fn advanced_in(&self, attempt: u32) -> bool {
        let is_progress = |kept: &Kept| matches!(kept, Kept::Memo(_) | Kept::StepEnded(_));
        self.entries.values().any(|entry| entry.attempt == attempt && is_progress(&entry.kept))
    }

    /// The memos, and the steps as `step:NAME`, for a person to read.
    pub(crate) fn readable_memos(&self) -> BTreeMap<String, Value> {
        let readable = |(slot, entry): (&Slot, &ScratchEntry)| match (slot, &entry.kept) {
            (Slot::Memo(name), Kept::Memo(value)) => Some((name.clone(), value.clone())),
            (Slot::Step(name), Kept::StepStarted { .. }) => Some((format!("step:{name}"), "started".into())),
            (Slot::Step(name), Kept::StepEnded(result)) => {
                Some((format!("step:{name}"), serde_json::to_value(result).ok()?))
            }
            _ => None,
        };
        self.entries.iter().filter_map(readable).collect()
    }
}
