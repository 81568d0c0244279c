//! Calls with their nested calls, folded from events.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::call_fold::CallFold;
use super::{CallReport, CallState};
use crate::error::Result;
use crate::journal::Journal;
use crate::record::{CallId, Event, EventKind, LaneName, Outcome, PlannedCall};

#[derive(Debug, Default)]
pub(crate) struct CallTree {
    /// Each nested one comes after its parent.
    calls: IndexMap<CallId, CallFold>,
    parents: BTreeMap<CallId, CallId>,
}

impl CallTree {
    pub(super) fn plan(&mut self, calls: &[PlannedCall]) {
        self.calls.extend(calls.iter().map(|planned| (planned.call, CallFold::new(planned))));
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = CallId> {
        self.calls.keys().copied()
    }

    pub(crate) fn get(&self, call: CallId) -> Option<&CallReport> {
        self.calls.get(&call).map(|fold| &fold.report)
    }

    /// Takes an event about one of its calls, or about their run.
    pub(crate) fn apply(&mut self, event: Event) {
        match &event.kind {
            EventKind::BatchPlanned { calls, .. } => self.plan(calls),
            EventKind::NestedPlanned { call, calls, .. } => {
                self.parents.extend(calls.iter().map(|planned| (planned.call, *call)));
                self.plan(calls);
            }
            EventKind::RunApproved { .. }
            | EventKind::CancelRequested { .. }
            | EventKind::RunCutShort { .. } => {
                self.calls.values_mut().for_each(|fold| fold.apply(event.clone()));
            }
            kind => {
                if let Some(call) = kind.call().and_then(|call| self.calls.get_mut(&call)) {
                    call.apply(event);
                }
            }
        }
    }

    /// Adds what is true now but not in these events: memos and checkpoints, later decisions, and the ends of jobs.
    pub(super) async fn bring_up_to_date(&mut self, journal: &Journal, lane: &LaneName) -> Result<()> {
        let is_open = |call: &CallReport| call.state == CallState::EffectPending;
        let has_open = self.calls.values().any(|fold| is_open(&fold.report));
        let scratch = if has_open { journal.scratch(lane).await? } else { BTreeMap::new() };
        for CallFold { report: call, .. } in self.calls.values_mut() {
            if let Some(scratch) = scratch.get(&call.call).filter(|_| is_open(call)) {
                call.memos = scratch.readable_memos();
                call.set_output(scratch.checkpoint().cloned().unwrap_or_default());
            } else if call.outcome == Some(Outcome::Unknown) {
                call.decisions = journal.decisions(lane, call.call).await?;
            } else if call.background {
                call.job_ending = journal.job_ending(lane, call.call).await?;
            }
            if call.claimed_key && matches!(call.outcome, Some(Outcome::Ok | Outcome::Unknown)) {
                call.key_freed = journal.key_freed(lane, call.call).await?;
            }
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Vec<CallReport> {
        let mut results = Vec::new();
        while let Some((id, CallFold { report: mut call, .. })) = self.calls.pop() {
            call.nested.reverse();
            match self
                .parents
                .get(&id)
                .and_then(|parent| self.calls.get_mut(parent))
                .map(|fold| &mut fold.report)
            {
                // A nested result is never placed, so the call is complete once it has an outcome.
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
