use std::collections::VecDeque;
use std::sync::Arc;

use relane_storage::{Scan, Store, StoreError};

use super::{CommitRecord, keys, retention};
use crate::error::{Rejection, Result};
use crate::record::{Event, EventKind, LaneName, codec};

/// Reads a lane's events in order, a page at a time.
pub(crate) struct EventReader {
    store: Arc<dyn Store>,
    lane: LaneName,
    /// The last event that was fetched.
    fetched: u64,
    /// Each with whether it is the last of its commit.
    ready: VecDeque<(Event, bool)>,
    /// Doubles with each page: most readers want a few commits, and some want all.
    commits_per_page: usize,
    more: bool,
    bytes_read: usize,
}

impl EventReader {
    pub(super) fn new(store: Arc<dyn Store>, lane: LaneName, after: u64) -> Self {
        Self {
            store,
            lane,
            fetched: after,
            ready: VecDeque::new(),
            commits_per_page: 4,
            more: true,
            bytes_read: 0,
        }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Event>> {
        self.fill().await?;
        Ok(self.ready.pop_front().map(|(event, _)| event))
    }

    /// The events that were stored together with the next one, from that one on.
    pub(crate) async fn next_commit(&mut self) -> Result<Option<Vec<Event>>> {
        self.fill().await?;
        let last = self.ready.iter().position(|&(_, is_last)| is_last);
        Ok(last.map(|last| self.ready.drain(..=last).map(|(event, _)| event).collect()))
    }

    async fn fill(&mut self) -> Result<()> {
        while self.ready.is_empty() && self.more {
            let (fetched, commits) = (self.fetched, self.commits_per_page);
            if let Err(error) = self.fetch().await {
                // With smaller pages, all that comes before the damage is still read.
                (self.fetched, self.more, self.ready, self.commits_per_page) =
                    (fetched, true, VecDeque::new(), 1);
                if commits == 1 || !error.is_damage() {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    pub(super) fn bytes_read(&self) -> usize {
        self.bytes_read
    }

    async fn fetch(&mut self) -> Result<()> {
        let scan = Scan::prefix(keys::commits_of(&self.lane)).after(&keys::commit(&self.lane, self.fetched));
        let page = self.store.scan(scan.limit(self.commits_per_page)).await?;
        self.commits_per_page = self.commits_per_page.saturating_mul(2);
        self.more = page.more && !page.entries.is_empty();
        let skip_through = self.fetched;
        for (_, record) in page.entries {
            self.bytes_read += record.len();
            for event in decode_commit(&self.lane, &record)?.filter(|event| event.seq > skip_through) {
                self.fetched += 1;
                if event.seq != self.fetched {
                    return Err(self.explain_gap().await?);
                }
                self.ready.push_back((event, false));
            }
            self.ready.back_mut().into_iter().for_each(|(_, is_last)| *is_last = true);
        }
        // A record that lies under another's key would be fetched for ever.
        if self.more && self.fetched == skip_through { Err(self.explain_gap().await?) } else { Ok(()) }
    }

    /// Pruning always leaves a lane's last commit, so a reader that is too late does meet a gap.
    async fn explain_gap(&self) -> Result<crate::Error> {
        let first = retention::base(&*self.store, &self.lane).await?.state.seq + 1;
        let missing =
            || StoreError::Damaged(format!("event {} of lane {} is missing", self.fetched, self.lane));
        Ok(if self.fetched < first { Rejection::Pruned { first }.into() } else { missing().into() })
    }
}

pub(super) fn decode_commit(lane: &LaneName, record: &[u8]) -> Result<impl Iterator<Item = Event> + use<>> {
    let record: CommitRecord<EventKind> = codec::decode(record, format_args!("the journal of lane {lane}"))?;
    let numbered = record.events.into_iter().zip(record.first_seq..=u64::MAX);
    Ok(numbered.map(|((at, recovery, kind), seq)| Event { seq, at, kind, recovery }))
}
