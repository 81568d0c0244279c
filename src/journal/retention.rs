//! Removing the oldest part of a lane's journal. What is left has no gap, and starts from a stored state.

use std::time::Duration;

use relane_storage::{Scan, Store, StoreError};
use serde::{Deserialize, Serialize};

use super::{Journal, UsageRow, keys, reader};
use crate::error::Result;
use crate::machine::KeyUse;
use crate::machine::state::LaneState;
use crate::record::{Event, EventKind, LaneName, Timestamp, codec};

/// How many commits or idempotency keys one step of pruning removes at most.
const STEP: usize = 512;

/// How long finished work is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Retention {
    /// For events.
    pub events: Duration,
    /// For idempotency keys, which are also kept for as long as their events.
    pub keys: Duration,
    /// For whole lanes, from their last event on. They are then [forgotten](crate::Lane::forget).
    #[serde(default)]
    pub lanes: Option<Duration>,
}

impl Retention {
    /// Keeps events for this long, and idempotency keys for at least 30 days.
    pub fn new(events: Duration) -> Self {
        Self { events, keys: Duration::from_secs(30 * 24 * 3600), lanes: None }
    }
}

/// What pruning removed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pruned {
    /// Events.
    pub events: u64,
    /// Idempotency keys, and effect keys that have expired.
    pub keys: u64,
    /// Lanes that keep older events, for unfinished work, an unresolved unknown or the model's context.
    pub lanes_held_back: u64,
    /// Idle lanes that were forgotten.
    #[serde(default, skip_serializing_if = "crate::record::is_default")]
    pub lanes: u64,
}

/// Where a lane's kept events start from.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Base {
    pub(crate) state: LaneState,
    /// The last `context_set` that was pruned.
    pub(crate) context: Option<Event>,
}

/// One atomic step of pruning, for the lane's writer to commit.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Pruning {
    /// The last event of the base that this step was computed from.
    from: u64,
    pub(super) writes: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub(super) base: Option<LaneState>,
}

impl Pruning {
    /// Whether this step still starts at `base`. Another node may have pruned the lane while this one was frozen.
    pub(crate) fn follows(&self, base: &Base) -> bool {
        self.from == base.state.seq
    }
}

pub(super) async fn base(store: &dyn Store, lane: &LaneName) -> Result<Base> {
    let stored = store.get(&keys::base(lane)).await?;
    Ok(stored
        .map(|bytes| codec::decode(&bytes, format_args!("the base of lane {lane}")))
        .transpose()?
        .unwrap_or_default())
}

impl Journal {
    pub(crate) async fn base(&self, lane: &LaneName) -> Result<Base> {
        base(&*self.store, lane).await
    }

    /// The next step towards removing the events before `cutoff`, if there is one.
    pub(crate) async fn prune_events(
        &self,
        lane: &LaneName,
        cutoff: Timestamp,
        pruned: &mut Pruned,
    ) -> Result<Option<Pruning>> {
        let is_old = |events: &[Event]| events.iter().all(|event| event.at < cutoff);
        let scan = Scan::prefix(keys::commits_of(lane));
        // Most lanes have nothing to remove, and this tells without loading them.
        match &self.scan_all(scan.clone().limit(2)).await?[..] {
            [(_, first), _] if is_old(&reader::decode_lightly(lane, first)?) => {}
            _ => return Ok(None),
        }
        let now = self.load(lane).await?.state;
        let (mut base, mut pruning) = (self.base(lane).await?, Pruning::default());
        let (from, mut earlier_runs) = (base.state.seq, None::<UsageRow>);
        for (key, record) in self.store.scan(scan.limit(STEP)).await?.entries {
            super::check_weight(lane, &base.state)?;
            let events = reader::decode_commit(lane, &record)?;
            let last = events.last().map_or(0, |event| event.seq);
            if !is_old(&events) || last >= now.seq {
                break;
            } else if now.needed_from(Timestamp::now()).is_some_and(|needed| last >= needed) {
                pruned.lanes_held_back += u64::from(base.state.seq == from);
                break;
            }
            pruning.writes.push((key, None));
            for event in events {
                base.state.apply(&event).map_err(|invalid| {
                    StoreError::Damaged(format!("event {} of lane {lane}: {invalid}", event.seq))
                })?;
                pruning.writes.extend(index_of(lane, &event, last).map(|key| (key, None)));
                match event.kind {
                    // A copied run has no row, as it was charged where it ran.
                    EventKind::RunEnded { run, charge: Some(charge), .. }
                        if self.store.get(&keys::usage(lane, Some(run))).await?.is_some() =>
                    {
                        earlier_runs.get_or_insert_default().add(&UsageRow::of_run(run, event.at, charge));
                    }
                    EventKind::ContextSet { .. } => base.context = Some(event),
                    _ => {}
                }
            }
        }
        if let Some(mut sum) = earlier_runs {
            sum.add(
                &self.get(&keys::usage(lane, None), "a row of the usage ledger").await?.unwrap_or_default(),
            );
            pruning.writes.push((keys::usage(lane, None), Some(codec::encode(&sum))));
        }
        pruned.events += base.state.seq - from;
        pruning.writes.push((keys::base(lane), Some(codec::encode_as(base.state.format, &base))));
        Ok((base.state.seq > from).then_some(Pruning { from, base: Some(base.state), ..pruning }))
    }

    /// A step that removes idempotency keys from before `cutoff` whose events are gone. It looks at those that
    /// follow `after`, and moves that on, or sets it to `None` at the end.
    pub(crate) async fn prune_keys(
        &self,
        lane: &LaneName,
        cutoff: Timestamp,
        after: &mut Option<Vec<u8>>,
        pruned: &mut Pruned,
    ) -> Result<Option<Pruning>> {
        let scan = Scan::prefix(keys::idempotency(lane, "")).after(&after.take().unwrap_or_default());
        let (page, mut pruning, mut gone_up_to) =
            (self.store.scan(scan.limit(STEP)).await?, Pruning::default(), None);
        *after = page.entries.last().filter(|_| page.more).map(|(key, _)| key.clone());
        for (key, value) in page.entries {
            let used: KeyUse = codec::decode(&value, format_args!("an idempotency key of lane {lane}"))?;
            if used.at < cutoff {
                if gone_up_to.is_none() {
                    gone_up_to = Some(self.base(lane).await?.state.seq);
                }
                pruning.writes.extend((Some(used.seq) <= gone_up_to).then_some((key, None)));
            }
        }
        pruned.keys += pruning.writes.len() as u64;
        Ok(Some(Pruning { from: gone_up_to.unwrap_or_default(), ..pruning })
            .filter(|pruning| !pruning.writes.is_empty()))
    }
}

/// The index key that was written for an event, and is pruned with it. `last_seq` names the event's commit.
pub(super) fn index_of(lane: &LaneName, event: &Event, last_seq: u64) -> Option<Vec<u8>> {
    match &event.kind {
        EventKind::RunSubmitted { run, .. } => Some(keys::origin(run.minted_at(), lane, last_seq)),
        EventKind::BatchPlanned { calls, .. } | EventKind::NestedPlanned { calls, .. } => {
            Some(keys::origin(calls.first()?.call.minted_at(), lane, last_seq))
        }
        EventKind::CallDecided { call, .. } => Some(keys::decision(lane, *call, event.seq)),
        EventKind::ResultReceived { call, .. } => Some(keys::received(lane, *call)),
        EventKind::KeyFreed { call, .. } => Some(keys::key_freed(lane, *call)),
        EventKind::JobEnded { call, .. } => Some(keys::job_ending(lane, *call)),
        EventKind::RunEnded { run, charge: Some(_), .. } => Some(keys::usage(lane, Some(*run))),
        _ => None,
    }
}
