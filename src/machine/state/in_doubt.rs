//! The calls that may or may not have taken effect, indexed for the repeat guard.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Call, Stage};
use crate::record::{CallId, EffectKey, Event, EventKind, Optional, Outcome, Timestamp, is_default};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<CallId, InDoubtCall>", into = "BTreeMap<CallId, InDoubtCall>")]
pub(crate) struct InDoubtCalls {
    by_call: BTreeMap<CallId, InDoubtCall>,
    by_fingerprint: BTreeMap<String, BTreeSet<DuplicateOf>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct InDoubtCall {
    tool: String,
    fingerprints: Vec<String>,
    /// The first event of its run.
    run_seq: u64,
    /// The event that made its outcome `unknown`. Until then it is only interrupted.
    unknown_since: Option<u64>,
    #[serde(default)]
    attempt: Optional<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    late_results: LateResults,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    key: Option<Box<EffectKey>>,
    /// When it was interrupted, if nothing is left of its attempt that relane could not end.
    #[serde(default)]
    stopped_at: Optional<Timestamp>,
}

/// Where the result of an interrupted attempt may still come from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LateResults {
    #[default]
    Nowhere,
    /// A supervisor, or a client's function, that was out of reach.
    Supervisor,
    /// Whoever was handed the work of a deferred call.
    Callback,
}

/// A call in doubt that has the same tool and arguments as another call. Ordered by priority: an unsettled call is
/// greatest, then the newest unknown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DuplicateOf {
    Unknown { since: u64, call: CallId },
    Unsettled(CallId),
}

impl InDoubtCall {
    fn as_duplicate(&self, call: CallId) -> DuplicateOf {
        self.unknown_since.map_or(DuplicateOf::Unsettled(call), |since| DuplicateOf::Unknown { since, call })
    }
}

impl InDoubtCalls {
    pub(crate) fn len(&self) -> usize {
        self.by_call.len()
    }

    /// Whether the call's outcome is `unknown`, and nobody has resolved it.
    pub(crate) fn is_unknown(&self, call: CallId) -> bool {
        self.unknown_tool(call).is_some()
    }

    pub(crate) fn unknown_tool(&self, call: CallId) -> Option<&str> {
        self.by_call.get(&call).filter(|doubt| doubt.unknown_since.is_some()).map(|doubt| doubt.tool.as_str())
    }

    /// The attempt that is in doubt.
    pub(crate) fn attempt_of(&self, call: CallId) -> Option<u32> {
        self.by_call.get(&call)?.attempt.0
    }

    pub(super) fn run_seq_of(&self, call: CallId) -> Option<u64> {
        self.by_call.get(&call).map(|doubt| doubt.run_seq)
    }

    pub(crate) fn late_results_of(&self, call: CallId) -> LateResults {
        self.by_call.get(&call).map(|doubt| doubt.late_results).unwrap_or_default()
    }

    pub(crate) fn key_of(&self, call: CallId) -> Option<&EffectKey> {
        self.by_call.get(&call)?.key.as_deref()
    }

    pub(crate) fn stopped_at(&self, call: CallId) -> Option<Timestamp> {
        self.by_call.get(&call)?.stopped_at.0
    }

    /// Takes the event that ends an interruption with a hold or an unknown outcome, before the call does.
    pub(super) fn note_stop(&mut self, id: CallId, call: &Call, event: &EventKind) {
        if let EventKind::CallHeld { stopped, .. } | EventKind::CallFinished { stopped, .. } = *event
            && let (Some(in_doubt), Stage::Interrupted(interruption)) =
                (self.by_call.get_mut(&id), &call.stage)
        {
            in_doubt.stopped_at = Optional(stopped.then_some(interruption.at));
        }
    }

    pub(crate) fn unknown_count(&self) -> usize {
        self.by_call.values().filter(|doubt| doubt.unknown_since.is_some()).count()
    }

    /// The unresolved unknowns, each with the first event of its run.
    pub(crate) fn unknowns(&self) -> impl Iterator<Item = (CallId, u64)> {
        self.by_call
            .iter()
            .filter(|(_, doubt)| doubt.unknown_since.is_some())
            .map(|(&call, doubt)| (call, doubt.run_seq))
    }

    pub(crate) fn calls(&self) -> impl Iterator<Item = CallId> {
        self.by_call.keys().copied()
    }

    pub(crate) fn fingerprints_of(&self, call: CallId) -> Option<&[String]> {
        self.by_call.get(&call).map(|doubt| doubt.fingerprints.as_slice())
    }

    pub(super) fn oldest_run(&self) -> Option<u64> {
        self.by_call.values().map(|doubt| doubt.run_seq).min()
    }

    pub(crate) fn duplicate_of(&self, call: &Call, incidental: &[String]) -> Option<DuplicateOf> {
        // The usual case, in which nothing needs hashing.
        if self.by_call.is_empty() {
            return None;
        }
        // A call that was salvaged without its intent may have no incidental arguments stored, so all are tried too.
        call.fingerprints(incidental)
            .chain(call.fingerprints(&[]))
            .filter_map(|fingerprint| self.by_fingerprint.get(&fingerprint)?.last().copied())
            .max()
    }

    pub(super) fn follow(&mut self, id: CallId, call: &Call, run_seq: u64, event: &Event) {
        match &event.kind {
            &EventKind::CallInterrupted { elsewhere, .. } => {
                let fingerprints = call.fingerprints_in_doubt();
                self.insert(
                    id,
                    InDoubtCall {
                        tool: call.tool.clone(),
                        fingerprints,
                        run_seq,
                        unknown_since: None,
                        attempt: Optional(Some(call.attempts)),
                        key: call.key.clone(),
                        stopped_at: Optional(None),
                        late_results: match call.deferral {
                            Some(_) => LateResults::Callback,
                            None if elsewhere => LateResults::Supervisor,
                            None => LateResults::Nowhere,
                        },
                    },
                );
            }
            EventKind::CallFinished { outcome: Outcome::Unknown, .. } => {
                if let Some(doubt) = self.take(id) {
                    self.insert(id, InDoubtCall { unknown_since: Some(event.seq), ..doubt });
                }
            }
            EventKind::CallFinished { .. }
            | EventKind::CallStarted { .. }
            | EventKind::CallDeferred { .. }
            | EventKind::RetryScheduled { .. } => self.remove(id),
            _ => {}
        }
    }

    pub(super) fn remove(&mut self, id: CallId) {
        self.take(id);
    }

    fn insert(&mut self, id: CallId, doubt: InDoubtCall) {
        for fingerprint in &doubt.fingerprints {
            self.by_fingerprint.entry(fingerprint.clone()).or_default().insert(doubt.as_duplicate(id));
        }
        self.by_call.insert(id, doubt);
    }

    fn take(&mut self, id: CallId) -> Option<InDoubtCall> {
        let doubt = self.by_call.remove(&id)?;
        for fingerprint in &doubt.fingerprints {
            if let Some(duplicates) = self.by_fingerprint.get_mut(fingerprint) {
                duplicates.remove(&doubt.as_duplicate(id));
                if duplicates.is_empty() {
                    self.by_fingerprint.remove(fingerprint);
                }
            }
        }
        Some(doubt)
    }
}

impl From<BTreeMap<CallId, InDoubtCall>> for InDoubtCalls {
    fn from(stored: BTreeMap<CallId, InDoubtCall>) -> Self {
        let mut doubts = Self::default();
        stored.into_iter().for_each(|(id, doubt)| doubts.insert(id, doubt));
        doubts
    }
}

impl From<InDoubtCalls> for BTreeMap<CallId, InDoubtCall> {
    fn from(doubts: InDoubtCalls) -> Self {
        doubts.by_call
    }
}
