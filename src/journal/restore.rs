//! Restoring a lane from its snapshot and the events since, within the memory that this process has.

use relane_storage::StoreError;

use super::{Journal, LEFT_OUT, keys, lighten};
use crate::error::{Error, Rejection, Result};
use crate::machine::state::{Call, LaneState, Run};
use crate::memory;
use crate::record::{LaneName, RunId, codec, weight};

/// From this weight on, lanes are read one at a time.
const HEAVY: usize = 16 << 20;

/// A lane's stored state, with the sizes that decide when the next snapshot is due.
#[derive(Default)]
pub(crate) struct StoredLane {
    pub(crate) state: LaneState,
    pub(super) snapshot_seq: u64,
    pub(super) snapshot_bytes: usize,
    pub(super) tail_bytes: usize,
    /// Whether any value was left out, for want of memory.
    pub(super) was_lightened: bool,
}

impl StoredLane {
    /// The unfinished runs that lack a value. They can only be cancelled.
    pub(crate) fn partial_runs(&self) -> Vec<RunId> {
        if !self.was_lightened {
            return Vec::new();
        }
        let is_partial = |run: &&Run| {
            let calls = || run.batch.iter().flat_map(|batch| batch.calls.values());
            let kept = calls().filter_map(|call| Some(&call.kept_result.as_ref()?.1));
            let mut outputs = kept.chain(calls().filter_map(|call| call.received.as_ref()));
            calls().flat_map(Call::values).any(|value| value == LEFT_OUT)
                || outputs.any(|output| output.to_text().contains(LEFT_OUT))
                || self.state.messages().any(|(to, text)| to == Some(run.id) && text == LEFT_OUT)
        };
        self.state.runs.iter().filter(is_partial).map(|run| run.id).collect()
    }
}

/// Fails if `state` is too heavy for this process. For readers that cannot leave values out.
pub(crate) fn check_weight(lane: &LaneName, state: &LaneState) -> Result<()> {
    if state.weight() > memory::for_all() { Err(too_heavy(lane)) } else { Ok(()) }
}

pub(super) fn too_heavy(lane: &LaneName) -> Error {
    Rejection::TooLarge(format!("reading lane {lane} whole {}", memory::lack())).into()
}

impl Journal {
    pub(crate) async fn load(&self, lane: &LaneName) -> Result<StoredLane> {
        match self.load_once(lane).await {
            // Pruning has replaced the snapshot meanwhile.
            Err(Error::Rejected(Rejection::Pruned { .. })) => self.load_once(lane).await,
            loaded => loaded,
        }
    }

    async fn load_once(&self, lane: &LaneName) -> Result<StoredLane> {
        let Some(snapshot) = self.store.get(&keys::state(lane)).await? else {
            return Ok(StoredLane::default());
        };
        let mut turn = None;
        if snapshot.len().saturating_mul(weight::MOST_PER_BYTE) > HEAVY {
            turn = Some(self.loading_heavy.lock().await);
        }
        let light = lighten::lighten(&snapshot, lighten::IN_STATE, memory::for_all());
        let mut state: LaneState =
            codec::decode(light.as_ref().unwrap_or(&snapshot), format_args!("the state of lane {lane}"))?;
        state.weigh();
        let (mut tail, snapshot_seq) = (self.events(lane, state.seq), state.seq);
        while tail.has_more().await? {
            if turn.is_none() && state.weight() + tail.most_weight_of_next() > HEAVY {
                turn = Some(self.loading_heavy.lock().await);
            }
            tail.lighten_beyond(memory::for_all().saturating_sub(state.weight()));
            for event in tail.next_commit().await?.unwrap_or_default() {
                let damaged =
                    |invalid| StoreError::Damaged(format!("event {} of lane {lane}: {invalid}", event.seq));
                state.apply(&event).map_err(damaged)?;
            }
            // Leaving values out cannot help when the calls alone are too heavy.
            if state.weight_of_calls() > memory::for_all() {
                return Err(too_heavy(lane));
            }
        }
        if state.weight() > HEAVY {
            memory::let_others_leave().await;
        }
        let was_lightened = light.is_some() || tail.has_lightened();
        Ok(StoredLane {
            state,
            snapshot_seq,
            snapshot_bytes: snapshot.len(),
            tail_bytes: tail.bytes_read(),
            was_lightened,
        })
    }
}
