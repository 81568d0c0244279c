//! The runs that a repeated request would join, for clients that send no idempotency key.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::record::{Event, EventKind, RunId, Timestamp};

/// How long after its run's end a result that was not delivered is given to a repeat of its request.
const UNDELIVERED_FOR: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a delivery can be taken back. Also how long an undelivered result of a replay-safe tool is given out,
/// since a fresh one does no harm.
const BRIEFLY: Duration = Duration::from_secs(60);

/// The newest run of each request, by the request's hash.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct JoinableRuns(BTreeMap<String, Joinable>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Joinable {
    run: RunId,
    first_seq: u64,
    ended_at: Option<Timestamp>,
    delivered: bool,
}

impl Joinable {
    fn is_over(&self, kept_for: Duration, now: Timestamp) -> bool {
        self.ended_at.is_some_and(|at| now.since(at) > kept_for)
    }
}

impl JoinableRuns {
    pub(crate) fn run_to_join(&self, request: &str, is_safe: bool, now: Timestamp) -> Option<RunId> {
        let kept_for = if is_safe { BRIEFLY } else { UNDELIVERED_FOR };
        self.0.get(request).filter(|it| !it.delivered && !it.is_over(kept_for, now)).map(|it| it.run)
    }

    pub(crate) fn has(&self, run: RunId) -> bool {
        self.0.values().any(|it| it.run == run)
    }

    /// None unless the run has ended, and is still the newest of its request.
    pub(crate) fn is_delivered(&self, run: RunId) -> Option<bool> {
        self.0.values().find(|it| it.run == run && it.ended_at.is_some()).map(|it| it.delivered)
    }

    pub(crate) fn oldest_undelivered(&self, now: Timestamp) -> Option<u64> {
        self.0
            .values()
            .filter(|it| !it.delivered && !it.is_over(UNDELIVERED_FOR, now))
            .map(|it| it.first_seq)
            .min()
    }

    pub(super) fn follow(&mut self, event: &Event) {
        if let &EventKind::RunSubmitted { run, joinable: Some(ref request), .. } = &event.kind {
            self.0
                .retain(|_, it| !it.is_over(if it.delivered { BRIEFLY } else { UNDELIVERED_FOR }, event.at));
            self.0.insert(
                request.clone(),
                Joinable { run, first_seq: event.seq, ended_at: None, delivered: false },
            );
        } else if let Some(it) = self.0.values_mut().find(|it| Some(it.run) == event.kind.run()) {
            match event.kind {
                EventKind::RunEnded { .. } => it.ended_at = Some(event.at),
                EventKind::RunDelivered { delivered, .. } => it.delivered = delivered,
                _ => {}
            }
        }
    }
}
