//! Calls with their nested calls, folded from events.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::{CallReport, CallState, Need};
use crate::error::Result;
use crate::journal::Journal;
use crate::record::{CallId, Event, EventKind, LaneName, Outcome, PlannedCall};

#[derive(Debug, Default)]
pub(super) struct CallTree {
    /// Each nested one comes after its parent.
    calls: IndexMap<CallId, CallReport>,
    parents: BTreeMap<CallId, CallId>,
}

impl CallTree {
    pub(super) fn plan(&mut self, calls: &[PlannedCall]) {
        self.calls.extend(calls.iter().map(|planned| (planned.call, CallReport::planned(planned.clone()))));
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = CallId> {
        self.calls.keys().copied()
    }

    pub(super) fn get(&self, call: CallId) -> Option<&CallReport> {
        self.calls.get(&call)
    }

    /// Takes an event about one of its calls, or about their run.
    pub(super) fn apply(&mut self, event: Event) {
        match &event.kind {
            EventKind::BatchPlanned { calls, .. } => self.plan(calls),
            EventKind::NestedPlanned { call, calls, .. } => {
                self.parents.extend(calls.iter().map(|planned| (planned.call, *call)));
                self.plan(calls);
            }
            EventKind::RunApproved { .. } => {
                let waived =
                    |call: &&mut CallReport| call.needs == Some(Need::Approval) && call.repeats.is_none();
                self.calls.values_mut().filter(waived).for_each(CallReport::stop_waiting);
            }
            EventKind::CancelRequested { .. } | EventKind::RunCutShort { .. } => {
                self.calls.values_mut().for_each(CallReport::stop_waiting)
            }
            kind => {
                if let Some(call) = kind.call().and_then(|call| self.calls.get_mut(&call)) {
                    call.apply(event);
                }
            }
        }
    }

    /// Adds what is true now but not in these events: memos and checkpoints, and later resolutions.
    pub(super) async fn bring_up_to_date(&mut self, journal: &Journal, lane: &LaneName) -> Result<()> {
        let is_open = |call: &CallReport| call.state == CallState::EffectPending;
        let scratch =
            if self.calls.values().any(is_open) { journal.scratch(lane).await? } else { BTreeMap::new() };
        for call in self.calls.values_mut() {
            if let Some(scratch) = scratch.get(&call.call).filter(|_| is_open(call)) {
                call.memos = scratch.readable_memos();
                call.show(scratch.checkpoint().cloned().unwrap_or_default());
            } else if call.outcome == Some(Outcome::Unknown) {
                call.decisions = journal.decisions(lane, call.call).await?;
            }
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Vec<CallReport> {
        let mut results = Vec::new();
        while let Some((id, mut call)) = self.calls.pop() {
            call.nested.reverse();
            match self.parents.get(&id).and_then(|parent| self.calls.get_mut(parent)) {
                // A nested result has no place in the transcript to wait for.
                Some(parent) if call.outcome.is_some() => {
                    parent.nested.push(CallReport { state: CallState::Completed, ..call })
                }
                Some(parent) => parent.nested.push(call),
                None => results.push(call),
            }
        }
        results.reverse();
        results
    }
}
