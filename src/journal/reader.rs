//! Reading and decoding a lane's events from the store.

use std::collections::VecDeque;
use std::sync::Arc;

use relane_storage::{Scan, Store, StoreError};

use super::lighten::{self, lighten};
use super::{CommitRecord, keys, retention};
use crate::error::{Rejection, Result};
use crate::memory;
use crate::record::{Event, EventKind, LaneName, codec, weight};

/// Reads a lane's events in order. It fetches a page at a time, and decodes a commit at a time.
///
/// A commit that is too heavy for this process is refused, unless the reader was told to leave values out.
pub(crate) struct EventReader {
    store: Arc<dyn Store>,
    lane: LaneName,
    /// The last event that was decoded.
    decoded: u64,
    page: VecDeque<Vec<u8>>,
    /// What is left of one commit.
    ready: VecDeque<Event>,
    /// Doubles with each page: most readers want a few commits, and some want all.
    commits_per_page: usize,
    more: bool,
    bytes_read: usize,
    /// The fields that may be left out, and how much more weight may be read before they are.
    lightening: Option<(&'static [&'static str], usize)>,
    has_lightened: bool,
}

impl EventReader {
    pub(super) fn new(store: Arc<dyn Store>, lane: LaneName, after: u64) -> Self {
        Self {
            store,
            lane,
            decoded: after,
            page: VecDeque::new(),
            ready: VecDeque::new(),
            commits_per_page: 4,
            more: true,
            bytes_read: 0,
            lightening: None,
            has_lightened: false,
        }
    }

    /// Starts a fresh memory budget, for a caller that keeps what it reads. Past the budget, events come without their
    /// large arguments and results.
    pub(crate) fn begin_view(&mut self) {
        self.lightening = Some((lighten::IN_VIEW, memory::for_one()));
    }

    /// Leaves large arguments and details out of the next commit, once they weigh more than `room`.
    pub(super) fn lighten_beyond(&mut self, room: usize) {
        self.lightening = Some((lighten::IN_STATE, room));
    }

    pub(super) fn has_lightened(&self) -> bool {
        self.has_lightened
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Event>> {
        self.fill().await?;
        Ok(self.ready.pop_front())
    }

    /// The events that were stored together with the next one, from that one on.
    pub(crate) async fn next_commit(&mut self) -> Result<Option<Vec<Event>>> {
        self.fill().await?;
        Ok(Some(Vec::from(std::mem::take(&mut self.ready))).filter(|events| !events.is_empty()))
    }

    pub(crate) fn bytes_read(&self) -> usize {
        self.bytes_read
    }

    async fn fill(&mut self) -> Result<()> {
        if self.ready.is_empty() && self.has_more().await? { self.decode().await } else { Ok(()) }
    }

    /// Whether there is a commit that is not decoded yet.
    pub(super) async fn has_more(&mut self) -> Result<bool> {
        while self.page.is_empty() && self.more {
            self.fetch().await?;
        }
        Ok(!self.page.is_empty())
    }

    pub(super) fn most_weight_of_next(&self) -> usize {
        self.page.front().map_or(0, |record| record.len().saturating_mul(weight::MOST_PER_BYTE))
    }

    async fn fetch(&mut self) -> Result<()> {
        let scan = Scan::prefix(keys::commits_of(&self.lane)).after(&keys::commit(&self.lane, self.decoded));
        match self.store.scan(scan.limit(self.commits_per_page)).await.map_err(crate::Error::from) {
            Ok(page) => {
                self.commits_per_page = self.commits_per_page.saturating_mul(2);
                self.more = page.more && !page.entries.is_empty();
                self.page = page.entries.into_iter().map(|(_, record)| record).collect();
            }
            // With smaller pages, all that comes before the damage is still read.
            Err(error) if error.is_damage() && self.commits_per_page > 1 => self.commits_per_page = 1,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Decodes the next commit. After an error, the same commit is still next.
    async fn decode(&mut self) -> Result<()> {
        let Some(record) = self.page.front() else { return Ok(()) };
        let light = self.lightening.and_then(|(fields, room)| lighten(record, fields, room));
        let mut events = match self.lightening {
            Some(_) => decode(&self.lane, light.as_deref().unwrap_or(record))?,
            None => decode_commit(&self.lane, record)?,
        };
        events.retain(|event| event.seq > self.decoded);
        // A record stored under the wrong key has no new events, and would be fetched for ever.
        if events.first().is_none_or(|first| first.seq != self.decoded + 1) {
            return Err(self.explain_gap().await?);
        }
        if let Some((_, room)) = &mut self.lightening {
            *room = room.saturating_sub(events.iter().map(|event| event.kind.weight()).sum());
        }
        self.decoded += events.len() as u64;
        self.bytes_read += record.len();
        self.has_lightened |= light.is_some();
        self.ready = events.into();
        self.page.pop_front();
        Ok(())
    }

    /// Tells pruned events from damage. Pruning keeps a lane's last commit, so a late reader always meets a gap.
    async fn explain_gap(&self) -> Result<crate::Error> {
        let first = retention::base(&*self.store, &self.lane).await?.state.seq + 1;
        let next = self.decoded + 1;
        let missing = || StoreError::Damaged(format!("event {next} of lane {} is missing", self.lane));
        Ok(if next < first { Rejection::Pruned { first }.into() } else { missing().into() })
    }
}

pub(super) fn decode_commit(lane: &LaneName, record: &[u8]) -> Result<Vec<Event>> {
    match lighten(record, lighten::IN_STATE, memory::for_all()) {
        Some(_) => Err(super::restore::too_heavy(lane)),
        None => decode(lane, record),
    }
}

/// Decodes a commit to find ids in it. Large values may be left out.
pub(super) fn decode_lightly(lane: &LaneName, record: &[u8]) -> Result<Vec<Event>> {
    decode(lane, lighten(record, lighten::IN_STATE, memory::for_one()).as_deref().unwrap_or(record))
}

fn decode(lane: &LaneName, record: &[u8]) -> Result<Vec<Event>> {
    let record: CommitRecord<EventKind> = codec::decode(record, format_args!("the journal of lane {lane}"))?;
    let numbered = record.events.into_iter().zip(record.first_seq..=u64::MAX);
    Ok(numbered.map(|((at, recovery, kind), seq)| Event { seq, at, kind, recovery }).collect())
}
