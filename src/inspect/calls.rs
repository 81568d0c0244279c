//! Single calls, found by their ids.

use std::collections::{BTreeMap, BTreeSet};

use super::CallReport;
use super::call_fold::CallFold;
use super::tree::CallTree;
use crate::error::Result;
use crate::journal::Journal;
use crate::record::{CallId, Event, EventKind, LaneName};

/// The run of an ended nested call is not known here, so any run's approval is applied to it. That is harmless: only
/// the call's last stage is shown, and approval is an earlier one.
fn is_approval_of_a_run(event: &Event) -> bool {
    matches!(event.kind, EventKind::RunApproved { .. })
}

/// These calls as of their outcomes, without their nested calls, in source order. Those that were under
/// way together are read in one pass, and the events between the others are skipped.
pub(crate) async fn read_ended_calls(
    journal: &Journal,
    lane: &LaneName,
    mut wanted: BTreeSet<CallId>,
) -> Result<Vec<CallReport>> {
    let (mut order, mut open, mut ended) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    while let Some(&first) = wanted.first() {
        if let Some((_, planned)) = journal.find_call(first, Some(lane)).await? {
            let mut events = journal.events(lane, planned.seq - 1);
            events.begin_view();
            while let Some(event) = events.next().await? {
                for planned in event.kind.planned().iter().filter(|planned| wanted.remove(&planned.call)) {
                    order.push(planned.call);
                    open.insert(planned.call, CallFold::new(planned));
                }
                if let Some(call) = event.kind.call()
                    && let Some(mut fold) = open.remove(&call)
                {
                    fold.apply(event);
                    if fold.report.outcome.is_some() {
                        ended.insert(call, fold.report);
                    } else {
                        open.insert(call, fold);
                    }
                } else if is_approval_of_a_run(&event) {
                    open.values_mut().for_each(|fold| fold.apply(event.clone()));
                }
                if open.is_empty() {
                    break;
                }
            }
        }
        wanted.remove(&first);
    }
    Ok(order.iter().filter_map(|call| ended.remove(call)).collect())
}

/// One call with its nested calls, as it stands now.
pub(crate) async fn read_call(
    journal: &Journal,
    lane: &LaneName,
    call: CallId,
) -> Result<Option<CallReport>> {
    let Some((_, planned)) = journal.find_call(call, Some(lane)).await? else { return Ok(None) };
    let (mut tree, mut events) = (CallTree::default(), journal.events(lane, planned.seq));
    events.begin_view();
    // A nested call's event names no run. The run matters only while the call is open, and the state has it then.
    let run = planned.kind.run().or(journal.load(lane).await?.state.call(call).map(|(run, _)| run.id));
    tree.plan(&Vec::from_iter(planned.kind.planned().iter().filter(|planned| planned.call == call).cloned()));
    while let Some(event) = events.next().await? {
        let is_ours = if run.is_some() { event.kind.run() == run } else { is_approval_of_a_run(&event) };
        match event.kind {
            EventKind::BatchEnded { .. } if tree.get(call).is_some_and(|call| call.outcome.is_some()) => {
                break;
            }
            EventKind::BatchPlanned { .. } => {}
            _ if is_ours || event.kind.call().is_some_and(|call| tree.get(call).is_some()) => {
                tree.apply(event)
            }
            _ => {}
        }
    }
    tree.bring_up_to_date(journal, lane).await?;
    Ok(tree.finish().pop())
}
