//! Reading a lane's entries from any place, in either direction, a bounded range of events at a time.

use super::entry::{Entry, Place};
use crate::error::Result;
use crate::journal::Journal;
use crate::record::{CallId, EventKind, LaneName};

const EVENTS_PER_STEP: u64 = 1024;
/// This much text takes the room of one entry on a page.
const BYTES_PER_ENTRY: usize = 32 << 10;

pub(crate) struct EntryReader {
    pub(super) journal: Journal,
    pub(super) lane: LaneName,
    /// The oldest event that is kept.
    first: u64,
    /// The newest that is read.
    pub(super) last: u64,
    /// Whether to add what is in no event, such as checkpoints.
    pub(super) is_present: bool,
    pub(super) with_events: bool,
    /// About how many events it has read.
    pub(super) work: usize,
}

/// Some entries, nearest first, and the place from which to read on in the same direction.
type Step = (Vec<Entry>, Option<Place>);

impl EntryReader {
    /// Reads the lane as it is, up to event `last`.
    pub(crate) async fn new(journal: &Journal, lane: &LaneName, last: u64) -> Result<Self> {
        let first = journal.base(lane).await?.state.seq + 1;
        let (journal, lane) = (journal.clone(), lane.clone());
        Ok(Self { journal, lane, first, last, is_present: true, with_events: false, work: 0 })
    }

    /// Gives each call its events too. With `at`, it reads the lane as it was after that event.
    pub(crate) fn with_events(self, at: Option<u64>) -> Self {
        let last = at.unwrap_or(u64::MAX).min(self.last);
        Self { with_events: true, is_present: at.is_none(), last, ..self }
    }

    pub(crate) fn first(&self) -> u64 {
        self.first
    }

    pub(crate) fn last(&self) -> u64 {
        self.last
    }

    pub(crate) fn work(&self) -> usize {
        self.work
    }

    /// None if the lane has no such call, or had none by then.
    pub(crate) async fn place_of(&self, call: CallId) -> Result<Option<Place>> {
        let mut top = call;
        while let Some((_, planned)) = self.journal.find_call(top, Some(&self.lane)).await? {
            match planned.kind {
                _ if planned.seq > self.last => break,
                EventKind::NestedPlanned { call: parent, .. } => top = parent,
                _ => return Ok(Some(Place { seq: planned.seq, call: Some(call) })),
            }
        }
        Ok(None)
    }

    /// The entry at this very place, whole.
    pub(crate) async fn at(&mut self, place: Place) -> Result<Option<Entry>> {
        let mut select = |entry: Entry| (entry.place() == place).then_some(entry);
        Ok(self.fold(place.seq..=place.seq, &mut select).await?.pop())
    }

    /// The `wanted` entries of one step back from `place`, abridged.
    pub(crate) async fn step_back(
        &mut self,
        place: Place,
        wanted: impl Fn(&Entry) -> bool + Sync,
    ) -> Result<Step> {
        let end = place.seq.saturating_sub(u64::from(place.call.is_none())).min(self.last);
        let start = end.saturating_sub(EVENTS_PER_STEP).max(self.first);
        let mut is_past = has_reached(place);
        let mut select = |entry| (!is_past(&entry) && wanted(&entry)).then(|| entry.abridged());
        let mut entries = if start <= end { self.fold(start..=end, &mut select).await? } else { Vec::new() };
        entries.reverse();
        Ok((entries, (start > self.first).then_some(Place::of_event(start))))
    }

    async fn step_on(&mut self, place: Place) -> Result<Step> {
        let start = place.seq.max(self.first);
        let end = start.saturating_add(EVENTS_PER_STEP).min(self.last);
        let mut is_past = has_reached(place);
        let mut select = |entry| is_past(&entry).then(|| entry.abridged());
        let entries = if start <= end { self.fold(start..=end, &mut select).await? } else { Vec::new() };
        Ok((entries, (end < self.last).then(|| Place::of_event(end + 1))))
    }

    /// Up to `room` entries from `place` on, or else before it, nearest first. Also gives the place of the one after them.
    pub(crate) async fn page(&mut self, place: Place, mut room: usize, is_forward: bool) -> Result<Step> {
        let (mut page, mut next) = (Vec::new(), Some(place));
        while let Some(place) = next {
            let entries;
            (entries, next) =
                if is_forward { self.step_on(place).await? } else { self.step_back(place, |_| true).await? };
            for entry in entries {
                if room == 0 {
                    return Ok((page, Some(entry.place())));
                }
                room = room.saturating_sub(1 + entry.text_bytes() / BYTES_PER_ENTRY);
                page.push(entry);
            }
        }
        Ok((page, None))
    }
}

/// Tells whether an entry is at or after `place`. It must be shown a batch's calls in order.
fn has_reached(place: Place) -> impl FnMut(&Entry) -> bool {
    let mut has_met_call = place.call.is_none();
    move |entry| {
        has_met_call |= entry.place() == place;
        entry.seq > place.seq || (entry.seq == place.seq && has_met_call)
    }
}
