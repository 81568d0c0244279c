//! What the page asks a person to decide: the oldest waiting calls, and the held lanes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::pending::{lanes_to_ask, waiting_in};
use super::{Items, LaneView, Operation, Reader, Result};
use crate::inspect::Listing;
use crate::machine::state::{LaneState, Stage};
use crate::record::abridge;
use crate::{CallId, Error, Pending};

const CALLS_PER_HELD_LANE: usize = 50;
const ARGUMENT_BYTES: usize = 400;

pub(crate) struct GetQueue {
    pub(crate) limit: usize,
    /// Calls to give even if they are not among the oldest.
    pub(crate) also: Vec<CallId>,
}

#[derive(Serialize)]
pub(crate) struct Queue {
    /// Unresolved unknowns too. A lane's are together, in source order.
    calls: Vec<Pending>,
    held: Vec<HeldLane>,
    /// How many calls and held lanes there are in all.
    total: usize,
    may_decide: bool,
}

#[derive(Serialize)]
struct HeldLane {
    lane: String,
    seq: u64,
    why: Option<String>,
    runs: usize,
    /// How many of those are an agent's, and so would ask a model.
    agent_runs: usize,
    /// The first unfinished calls, its subagents' included.
    calls: Vec<HeldCall>,
    more_calls: usize,
}

#[derive(Serialize)]
struct HeldCall {
    call: CallId,
    tool: String,
    args: Arc<Value>,
    /// What a release does with it: an action of `resume --dry-run`, `start`, `ask` or `wait`.
    then: String,
}

impl Operation for GetQueue {
    type Access = Reader;
    type Item = ();
    type Output = Queue;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, _: Items<'_, Self>) -> Result<Queue> {
        let (mut lanes, mut total) = (Vec::new(), 0);
        let active = lanes_to_ask(&reader, true).await?;
        for lane in &active {
            let calls = waiting_in(lane, true).await?;
            total += calls.len();
            let since = calls.iter().map(|call| call.since).min();
            let is_wanted =
                |(index, call): &(usize, Pending)| *index < self.limit || self.also.contains(&call.call);
            lanes.push((since, Vec::from_iter(calls.into_iter().enumerate().filter(is_wanted))));
            // Only the oldest lanes are kept, so that memory does not grow with the queue.
            lanes.sort_by_key(|(since, _)| *since);
            let mut place = 0..;
            lanes.retain_mut(|(_, calls)| {
                calls.retain(|(_, call)| place.next() < Some(self.limit) || self.also.contains(&call.call));
                !calls.is_empty()
            });
        }
        let mut calls = Listing::default();
        calls.extend(lanes.into_iter().flat_map(|(_, calls)| calls).map(|(_, call)| call));

        // A salvaged lane is held even if it is idle, and then only its mark finds it.
        let marked = reader.troubled_lanes().await?.into_iter().filter(|(_, trouble)| trouble.is_held);
        let mut candidates = BTreeMap::new();
        for lane in marked.map(|(lane, _)| lane).chain(active).filter(|lane| !lane.is_subagents()) {
            candidates.insert(lane.name().to_owned(), lane);
        }
        let mut held = Vec::new();
        for lane in candidates.values() {
            match lane.state().await {
                Ok(state) if state.held && held.len() < self.limit => {
                    held.push(HeldLane::of(lane, &state).await?)
                }
                Err(error) if error.is_damage() => {}
                state => total += usize::from(state?.held),
            }
        }
        Ok(Queue { calls: calls.calls, total: total + held.len(), held, may_decide: reader.is_owner() })
    }
}

impl HeldLane {
    async fn of(lane: &LaneView, state: &LaneState) -> Result<Self, Error> {
        let mut held = Self {
            lane: lane.name().into(),
            seq: state.seq,
            why: state.held_because.0.clone(),
            runs: state.runs.len(),
            agent_runs: state.runs.iter().filter(|run| run.turns.is_some()).count(),
            calls: Vec::new(),
            more_calls: 0,
        };
        held.add_calls_of(lane).await?;
        for subagent in lane.unfinished_descendants().await? {
            held.add_calls_of(&subagent).await?;
        }
        Ok(held)
    }

    async fn add_calls_of(&mut self, lane: &LaneView) -> Result<(), Error> {
        let state = lane.state().await?;
        let actions: HashMap<_, _> =
            lane.forecast().await?.into_iter().map(|it| (it.call, it.action)).collect();
        let calls = state.runs.iter().filter_map(|run| run.batch.as_ref()).flat_map(|batch| &batch.calls);
        for (&id, call) in calls {
            let then = match (actions.get(&id), &call.stage) {
                (_, Stage::Finished { .. } | Stage::Denied(_)) => continue,
                (Some(action), _) => action.to_string(),
                (None, Stage::Planned) => "start".into(),
                (None, Stage::AwaitingApproval { .. }) => "ask".into(),
                (None, Stage::Running { .. } | Stage::Interrupted(_)) => "wait".into(),
            };
            if self.calls.len() == CALLS_PER_HELD_LANE {
                self.more_calls += 1;
                continue;
            }
            let args = call.shown_args();
            let args = abridge::value(&args, ARGUMENT_BYTES).map_or(args, Arc::new);
            self.calls.push(HeldCall { call: id, tool: call.tool.clone(), args, then });
        }
        Ok(())
    }
}
