//! Where lanes stand.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::pending::lanes_to_ask;
use super::{Items, LANES_PER_READ, LaneView, Operation, Reader, Result};
use crate::inspect::Urgency;
use crate::journal::Lanes;
use crate::{Error, LaneSummary, Rejection, Timestamp};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GetLane {
    pub(crate) lane: String,
}

impl Operation for GetLane {
    type Access = Reader;
    type Item = ();
    type Output = LaneSummary;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, _: Items<'_, Self>) -> Result<LaneSummary> {
        Ok(reader.existing_lane(&self.lane).await?.summary().await?)
    }
}

/// Lists the lanes whose names follow `after`. The output is the next page's `after`, if there are more than `limit`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ListLanes {
    pub(crate) after: String,
    /// Only those with this in their names.
    pub(crate) containing: String,
    pub(crate) limit: Option<usize>,
}

impl Operation for ListLanes {
    type Access = Reader;
    type Item = LaneSummary;
    type Output = Option<String>;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, items: Items<'_, Self>) -> Result<Option<String>> {
        let (mut after, matches) = (self.after, name_filter(&self.containing));
        let mut room = self.limit.unwrap_or(usize::MAX);
        loop {
            let wanted = if self.containing.is_empty() { room.saturating_add(1) } else { usize::MAX };
            let lanes = reader.lanes(Lanes::All, &after, wanted.min(LANES_PER_READ)).await?;
            if lanes.is_empty() {
                return Ok(None);
            }
            for lane in lanes {
                if matches(&lane) {
                    let Some(left) = room.checked_sub(1) else { return Ok(Some(after)) };
                    items.send(lane.summary_or_damage().await?).await?;
                    room = left;
                }
                after = lane.name().into();
            }
        }
    }
}

/// Lists lanes with the most urgent first, and the troubled ones by their newest trouble. The output says whether there
/// are more.
pub(crate) struct RankLanes {
    pub(crate) containing: String,
    pub(crate) skip: usize,
    pub(crate) limit: usize,
}

impl Operation for RankLanes {
    type Access = Reader;
    type Item = LaneSummary;
    type Output = bool;

    fn is_repeatable(&self) -> bool {
        true
    }

    /// Only the lanes that an index names are ranked. The rest are calm, and are read only to fill the page.
    async fn run(self, reader: Reader, items: Items<'_, Self>) -> Result<bool> {
        let matches = name_filter(&self.containing);
        let mut ranks = BTreeMap::new();
        for (lane, trouble) in reader.troubled_lanes().await?.into_iter().filter(|(lane, _)| matches(lane)) {
            let urgency = if trouble.is_held { Urgency::NeedsPerson } else { Urgency::Troubled };
            ranks.insert(lane.name().to_owned(), (urgency, Reverse(trouble.at), lane));
        }
        for lane in lanes_to_ask(&reader, true).await?.into_iter().filter(&matches) {
            let urgency = lane.summary_or_damage().await?.urgency();
            ranks.entry(lane.name().into()).or_insert((urgency, Reverse(Timestamp::default()), lane)).0 =
                urgency;
        }
        let mut ranked = Vec::from_iter(ranks.values());
        ranked.sort_by_key(|(urgency, at, _)| (*urgency, *at));
        let mut lanes = Vec::from_iter(ranked.into_iter().map(|(.., lane)| lane.clone()));
        let (end, mut after) = (self.skip.saturating_add(self.limit), String::new());
        while lanes.len() <= end {
            let calm = reader.lanes(Lanes::All, &after, LANES_PER_READ).await?;
            let Some(last) = calm.last() else { break };
            after = last.name().into();
            lanes.extend(calm.into_iter().filter(|lane| matches(lane) && !ranks.contains_key(lane.name())));
        }
        for lane in lanes.iter().take(end).skip(self.skip) {
            match lane.summary_or_damage().await {
                // It has just been forgotten.
                Err(Error::Rejected(Rejection::NoSuchLane(_))) => {}
                summary => items.send(summary?).await?,
            }
        }
        Ok(lanes.len() > end)
    }
}

/// Ignores case, and spaces at the ends of `part`.
fn name_filter(part: &str) -> impl Fn(&LaneView) -> bool + Sync + use<> {
    let part = part.trim().to_lowercase();
    move |lane| part.is_empty() || lane.name().to_lowercase().contains(&part)
}
