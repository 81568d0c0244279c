//! How many calls of a lane's newest run have not succeeded.

use serde::{Deserialize, Serialize};

use crate::record::Outcome;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Failures {
    /// The first event of the run.
    pub(crate) run_seq: u64,
    /// Ended as `error`, or resolved as failed.
    pub(crate) failed: usize,
    pub(crate) not_run: usize,
}

impl Failures {
    pub(super) fn count(&mut self, run_seq: u64, outcome: Outcome) {
        if run_seq == self.run_seq {
            self.failed += usize::from(outcome == Outcome::Error);
            self.not_run += usize::from(outcome == Outcome::NotRun);
        }
    }

    /// None if there are none.
    pub(crate) fn in_words(self) -> Option<String> {
        let counts = [(self.failed, "failed"), (self.not_run, "did not run")].into_iter();
        let said = |(count, what)| format!("{count} {} {what}", if count == 1 { "call" } else { "calls" });
        let parts = Vec::from_iter(counts.filter(|&(count, _)| count > 0).map(said));
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}
