//! A call that runs a subagent: the subagent's limits, and how it is cancelled.

use std::sync::Arc;

use super::moves::{CallContext, Move};
use super::state::Call;
use super::{Grant, Job, Machine};
use crate::limits;
use crate::policy::AGENT;
use crate::record::{Bounds, CallId, EventKind, Mode};

pub(super) fn past_a_limit(context: &CallContext) -> Option<String> {
    match context.run {
        _ if context.call.tool != AGENT => None,
        run if run.depth() >= limits::SUBAGENT_DEPTH => {
            Some(format!("subagents may nest {} deep", limits::SUBAGENT_DEPTH))
        }
        run if run.subagents >= limits::SUBAGENTS_IN_RUN => {
            Some(format!("a run may start {} subagents", limits::SUBAGENTS_IN_RUN))
        }
        _ => None,
    }
}

pub(super) fn grant(context: &CallContext) -> Option<Arc<Grant>> {
    let run = Some(context.run).filter(|_| context.call.tool == AGENT)?;
    let (mut within, mut bounds) = (Vec::new(), Bounds::default());
    if let Some(turns) = &run.turns {
        let own_tools = context.rules.agents.get(&turns.task.agent).and_then(|agent| agent.tools.clone());
        within.extend(turns.task.within.iter().cloned().chain(own_tools));
        bounds.tokens = turns.task.bounds.tokens.map(|bound| bound.saturating_sub(run.usage.total()));
        bounds.cost_nanos = turns
            .task
            .bounds
            .cost_nanos
            .map(|bound| bound.saturating_sub(run.usage.cost_nanos) / sharers(context));
        bounds.tool_calls = turns.task.bounds.tool_calls.map(|bound| bound.saturating_sub(turns.tool_calls));
    }
    Some(Arc::new(Grant {
        capability: run.capability,
        preapproved: run.preapproved,
        depth: run.depth() + 1,
        within,
        bounds,
        traceparent: super::spans::traceparent_of(context),
    }))
}

/// How many subagents may spend at once. They share what money is left, or together they could spend many times that.
fn sharers(context: &CallContext) -> u64 {
    let is_beside = |call: &&Call| context.batch.mode == Mode::Parallel || call.parent.is_some();
    let open = context.batch.calls.values().filter(|call| call.tool == AGENT && !call.is_finished());
    open.filter(is_beside).count().max(1) as u64
}

/// Cancels the subagent before its interrupted call is finished or held. This needs only the stored intent, so it works
/// after a crash too.
pub(super) fn after_subagent_cancel(context: &CallContext, next: Move) -> Move {
    match (next, context.progress.subagent_usage) {
        (next, _) if context.call.tool != AGENT => next,
        (Move::Finish(_) | Move::Hold, None) => Move::Run(Job::CancelSubagent),
        (Move::Finish(result), Some(usage)) => Move::Finish(result.with_usage(usage)),
        (next, _) => next,
    }
}

impl Machine {
    /// Records that the call's subagent has begun, or ceased, to wait for a person.
    pub(crate) fn subagent_waits(&mut self, call: CallId, waiting: bool) {
        if self
            .state
            .call(call)
            .is_some_and(|(_, call)| call.subagent_waits != waiting && !call.is_finished())
        {
            self.emit(EventKind::SubagentWaiting { call, waiting });
            if let Some(index) = self.position(call) {
                self.release_slot_and_permits(index, call);
                self.schedule().set_blocked(index, waiting);
            }
        }
    }
}
