//! What the page shows of one lane: a stretch of its entries, its unfinished runs, and one call in full.

use serde::Serialize;

use super::{Items, Operation, Reader, Result};
use crate::inspect::{Entry, Place, outline};
use crate::record::abridge;
use crate::{CallId, Event, LaneSummary, RunId, Timestamp};

const PROMPT_BYTES: usize = 160;

pub(crate) struct GetTimeline {
    pub(crate) lane: String,
    /// Show the lane as it was after this event.
    pub(crate) at: Option<u64>,
    /// Where to read. By default at the `chosen` call, or else at the end.
    pub(crate) place: Option<Place>,
    /// How many entries to give before the place, and from it on.
    pub(crate) before: usize,
    pub(crate) from: usize,
    pub(crate) chosen: Option<CallId>,
}

#[derive(Serialize)]
pub(crate) struct Timeline {
    /// This and the next three are of the present.
    summary: LaneSummary,
    unfinished: Vec<UnfinishedRun>,
    /// The model sees nothing from before this event.
    context_from: Option<u64>,
    pruned: Option<PrunedPart>,
    /// The newest event that was read.
    event: Option<Event>,
    entries: Vec<Entry>,
    /// The place of the first entry.
    start: Option<String>,
    has_earlier: bool,
    /// The place of the entry after the last.
    later: Option<String>,
    chosen: Option<Entry>,
}

#[derive(Serialize)]
struct UnfinishedRun {
    run: RunId,
    first_seq: u64,
    agent: Option<String>,
    /// Abridged.
    prompt: Option<String>,
    has_started: bool,
    is_stopping: bool,
    is_cut_short: bool,
}

#[derive(Serialize)]
struct PrunedPart {
    events: u64,
    runs: u64,
    until: Timestamp,
}

impl Operation for GetTimeline {
    type Access = Reader;
    type Item = ();
    type Output = Timeline;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, _: Items<'_, Self>) -> Result<Timeline> {
        let lane = reader.existing_lane(&self.lane).await?;
        let (state, base) = (lane.state().await?, lane.base().await?);
        let mut journal = lane.entries(state.seq).await?.with_events(self.at);
        let chosen = match self.chosen {
            Some(call) => journal.place_of(call).await?,
            None => None,
        };
        let place = self.place.or(chosen).unwrap_or(Place::END);
        let before = if place == Place::END { self.before + self.from } else { self.before };
        let (mut entries, earlier) = journal.page(place, before, false).await?;
        let (rest, later) = journal.page(place, self.from, true).await?;
        entries.reverse();
        entries.extend(rest);
        let unfinished = state.runs.iter().map(|run| UnfinishedRun {
            run: run.id,
            first_seq: run.first_seq,
            agent: run.agent().map(String::from),
            prompt: (run.turns.as_ref().map(|turns| &*turns.task.prompt))
                .map(|prompt| abridge::text(prompt, PROMPT_BYTES).unwrap_or_else(|| prompt.into())),
            has_started: run.started,
            is_stopping: run.stopping,
            is_cut_short: run.is_cut_short(),
        });
        let mut newest = lane.events(journal.last().max(journal.first()) - 1);
        newest.begin_view();
        Ok(Timeline {
            summary: lane.summary_of(&state).await?,
            unfinished: unfinished.collect(),
            context_from: state.context_from,
            pruned: (base.seq > 0).then_some(PrunedPart {
                events: base.seq,
                runs: base.ended_runs,
                until: base.updated_at,
            }),
            event: newest.next().await?.as_ref().map(outline),
            start: entries.first().map(|entry| entry.place().to_string()),
            entries,
            has_earlier: earlier.is_some(),
            later: later.map(|place| place.to_string()),
            chosen: match chosen {
                Some(place) => journal.at(place).await?,
                None => None,
            },
        })
    }
}
