//! Makes the entries that begin in a range of events. It reads on past the range until they are whole.

use std::collections::{HashMap, VecDeque};
use std::ops::RangeInclusive;

use indexmap::IndexMap;

use super::entry::{BatchSummary, CallEntry, Entry, EntryKind, outline};
use super::report::only_waits;
use super::transcript::aside_of;
use super::tree::CallTree;
use super::{CallReport, CallState, EntryReader, RunStatus};
use crate::error::Result;
use crate::record::{CallId, Event, EventKind, Outcome, RunId, Timestamp, Usage};

const EVENTS_PER_CALL: usize = 100;
/// Reading this many bytes counts as much work as reading an event.
const BYTES_PER_EVENT: usize = 512;

struct OpenBatch {
    seq: u64,
    at: Timestamp,
    calls: CallTree,
    events: HashMap<CallId, VecDeque<Event>>,
    cut_short: Option<RunStatus>,
    was_resumed: bool,
}

#[derive(Default)]
struct Fold {
    batches: IndexMap<RunId, OpenBatch>,
    /// Where the open request to a model began, and its text so far.
    response: Option<(u64, Timestamp, String)>,
}

impl EntryReader {
    /// `select` gets a batch's calls in order. Only what it gives is kept, so that memory does not grow with results.
    pub(super) async fn fold(
        &mut self,
        range: RangeInclusive<u64>,
        select: &mut (dyn FnMut(Entry) -> Option<Entry> + Send),
    ) -> Result<Vec<Entry>> {
        let (mut fold, mut entries) = (Fold::default(), Vec::new());
        let mut events = self.journal.events(&self.lane, range.start() - 1);
        let mut last = range.start() - 1;
        while last < self.last && (last < *range.end() || !fold.batches.is_empty() || fold.response.is_some())
        {
            if fold.batches.is_empty() {
                events.begin_view();
            }
            let Some(event) = events.next().await? else { break };
            (last, self.work) = (event.seq, self.work + 1);
            if let EventKind::BatchEnded { run, .. } = event.kind
                && let Some(batch) = fold.batches.shift_remove(&run)
            {
                entries.extend(self.calls_of(run, batch, false).await?.filter_map(&mut *select));
            } else {
                entries.extend(fold.take_response(&event).and_then(&mut *select));
                let may_begin = range.contains(&last);
                entries.extend(entry_of(&event).filter(|_| may_begin).and_then(&mut *select));
                fold.apply(event, may_begin, self.with_events);
            }
        }
        for (run, batch) in std::mem::take(&mut fold.batches) {
            entries.extend(self.calls_of(run, batch, true).await?.filter_map(&mut *select));
        }
        entries.extend(fold.response.and_then(|(seq, at, text)| {
            select(Entry {
                seq,
                at,
                kind: EntryKind::Response { text, usage: Usage::default(), is_partial: true },
            })
        }));
        self.work += events.bytes_read() / BYTES_PER_EVENT;
        entries.sort_by_key(|entry| entry.seq);
        Ok(entries)
    }

    async fn calls_of(
        &self,
        run: RunId,
        batch: OpenBatch,
        is_open: bool,
    ) -> Result<impl Iterator<Item = Entry> + use<>> {
        let OpenBatch { seq, at, mut calls, mut events, cut_short, was_resumed } = batch;
        if self.is_present {
            calls.bring_up_to_date(&self.journal, &self.lane).await?;
        }
        let calls = calls.finish();
        let has_moved = |call: &CallReport| call.state != CallState::Planned || call.waits_for.is_some();
        let status = match cut_short {
            _ if is_open && only_waits(&calls) => RunStatus::Waiting,
            _ if is_open && calls.iter().any(has_moved) => RunStatus::Running,
            _ if is_open => RunStatus::Queued,
            status => status.unwrap_or(RunStatus::Completed),
        };
        let mut flat = Vec::new();
        flatten(calls, 0, &mut flat);
        let count = |counts: fn(&CallReport) -> bool| flat.iter().filter(|(_, call)| counts(call)).count();
        let batch = BatchSummary {
            run,
            status,
            was_resumed,
            calls: flat.len(),
            failed: count(CallReport::has_failed),
            not_run: count(|call| call.outcome == Some(Outcome::NotRun)),
            unknown: count(CallReport::is_unresolved),
        };
        Ok(flat.into_iter().map(move |(depth, call)| {
            let events = events.remove(&call.call).unwrap_or_default().into();
            let entry = CallEntry { batch, depth, call, events, is_abridged: false };
            Entry { seq, at, kind: EntryKind::Call(Box::new(entry)) }
        }))
    }
}

fn flatten(calls: Vec<CallReport>, depth: usize, flat: &mut Vec<(usize, CallReport)>) {
    for mut call in calls {
        let nested = std::mem::take(&mut call.nested);
        flat.push((depth, call));
        flatten(nested, depth + 1, flat);
    }
}

/// The entry that this one event makes.
fn entry_of(event: &Event) -> Option<Entry> {
    let kind = match &event.kind {
        EventKind::MessageAdded { source, text, .. } => {
            EntryKind::Message { source: *source, text: text.clone() }
        }
        &EventKind::Compacted { keep_from, pruned_before, ref lead, .. } => {
            EntryKind::Compacted { keep_from, pruned_before, lead: lead.clone() }
        }
        EventKind::RunEnded { ending, charge, .. } => {
            EntryKind::Ended { ending: ending.clone(), usage: charge.map(|charge| charge.usage) }
        }
        EventKind::SteerReceived { .. } => {
            EntryKind::Aside { text: "A message has come, for the model's next request.".into() }
        }
        other => EntryKind::Aside { text: aside_of(other)? },
    };
    Some(Entry { seq: event.seq, at: event.at, kind })
}

impl Fold {
    /// The response that this event completes, if it has text.
    fn take_response(&mut self, event: &Event) -> Option<Entry> {
        let EventKind::ResponseStored { usage, .. } = event.kind else { return None };
        let (seq, at, text) = self.response.take().filter(|(.., text)| !text.trim().is_empty())?;
        Some(Entry { seq, at, kind: EntryKind::Response { text, usage, is_partial: false } })
    }

    fn apply(&mut self, event: Event, may_begin: bool, with_events: bool) {
        let Event { seq, at, .. } = event;
        match &event.kind {
            EventKind::SampleStarted { .. } => self.response = may_begin.then(|| (seq, at, String::new())),
            EventKind::SampleDiscarded { .. } => self.response = None,
            EventKind::TextDelta { text, .. } => self.response.iter_mut().for_each(|open| open.2 += text),
            &EventKind::BatchPlanned { run, .. } if may_begin => {
                let (calls, events, cut_short, was_resumed) = Default::default();
                self.batches.insert(run, OpenBatch { seq, at, calls, events, cut_short, was_resumed });
            }
            _ => {}
        }
        let (run, call) = (event.kind.run(), event.kind.call());
        let is_about = |(its_run, batch): &(&RunId, &mut OpenBatch)| {
            run == Some(**its_run) || call.is_some_and(|call| batch.calls.get(call).is_some())
        };
        let Some((_, batch)) = self.batches.iter_mut().find(is_about) else { return };
        match &event.kind {
            EventKind::CancelRequested { .. } => _ = batch.cut_short.get_or_insert(RunStatus::Cancelled),
            EventKind::RunCutShort { ending, .. } => _ = batch.cut_short.get_or_insert(ending.into()),
            EventKind::BatchResumed { .. } => batch.was_resumed = true,
            _ => {}
        }
        if let Some(call) = call.filter(|_| with_events) {
            let events = batch.events.entry(call).or_default();
            events.drain(..events.len().saturating_sub(EVENTS_PER_CALL - 1));
            events.push_back(outline(&event));
        }
        batch.calls.apply(event);
    }
}
