//! The executor on a store in memory, with a paused clock. A trace shows the order of commits and effects.

mod approvals;
mod batches;
mod cancelling;
mod clocks;
mod context;
mod copies;
mod endings;
mod forgetting;
mod guards;
mod hooks;
mod keys;
mod memos;
mod nesting;
#[cfg(feature = "postgres")]
mod other_nodes;
mod ownership;
mod parking;
mod puppet;
mod reading;
mod recovery;
mod repeats;
mod retries;
mod rig;
mod scheduling;
#[cfg(feature = "lua")]
mod scripts;
mod settling;
mod simulation;
mod subagents;
mod turns;
mod upkeep;

use crate::journal::Journal;

use crate::machine::{Changes, Machine};
use crate::record::LaneName;

/// Runs after every commit of every test here. A restored lane must equal the one in memory and the fold of
/// its whole journal, and only calls without an outcome may have memos.
pub(super) async fn audit(journal: &Journal, lane: &LaneName, machine: &mut Machine, changes: &Changes) {
    assert!(machine.state().runs.iter().all(|run| run.is_at_rest()), "an import would refuse this state");
    // A test that waits for a run would wake the lane, and hide this.
    assert!(!machine.has_steps_left(), "{:#?}", machine.state());
    if changes.events.is_empty() && changes.scratch.is_empty() {
        return;
    }
    assert_eq!(&journal.load(lane).await.unwrap().state, machine.state());
    let mut folded = journal.base(lane).await.unwrap().state;
    let mut events = journal.events(lane, folded.seq);
    while let Some(event) = events.next().await.unwrap() {
        folded.apply(&event).unwrap();
    }
    assert_eq!(&folded, machine.state());

    if let Some(transcript) = machine.transcript() {
        assert_eq!(&journal.transcript(lane, folded.context_from).await.unwrap(), transcript);
    }
    let scratch = journal.scratch(lane).await.unwrap();
    assert_eq!(&scratch, machine.scratch());
    assert!(scratch.keys().all(|&call| folded.call(call).is_some_and(|(_, call)| !call.is_finished())));
}
