//! Finding calls by their tool, outcome, time and text.

use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Items, LANES_PER_READ, LaneView, Operation, Reader, Result};
use crate::inspect::{Entry, EntryKind, Place};
use crate::journal::Lanes;
use crate::{CallReport, Error, Outcome, Rejection, RunId, Timestamp};

const QUERY_BYTES: usize = 1000;
/// A request ends once it has read about this many events.
const EVENTS_PER_REQUEST: usize = 100_000;
/// What opening a lane costs, in events.
const EVENTS_PER_LANE: usize = 100;

/// A call must meet every condition that is given.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct CallFilter {
    pub(crate) tool: Option<String>,
    pub(crate) outcome: Option<Outcome>,
    /// Bounds on when it was planned.
    pub(crate) since: Option<Timestamp>,
    pub(crate) until: Option<Timestamp>,
    /// Words that are all in its tool's name, its arguments or its result, in any case and order.
    pub(crate) words: String,
}

impl CallFilter {
    /// It sees a call only as it may be shown, so it cannot find a redacted value.
    pub(super) fn matcher(&self) -> Result<impl Fn(&CallReport) -> bool + Sync, Rejection> {
        if self.words.len() > QUERY_BYTES {
            return Err(Rejection::TooLarge(format!("the text to find is longer than {QUERY_BYTES} bytes")));
        }
        let words: Vec<Regex> = self.words.split_whitespace().map(pattern_of).collect::<Result<_, _>>()?;
        Ok(move |call: &CallReport| {
            let planned_at = call.call.minted_at();
            self.tool.as_ref().is_none_or(|tool| *tool == call.tool)
                && self.outcome.is_none_or(|outcome| call.outcome == Some(outcome))
                && self.since.is_none_or(|since| planned_at >= since)
                && self.until.is_none_or(|until| planned_at <= until)
                && (words.is_empty() || has_all(call, &words))
        })
    }
}

/// Matches the word as it is, and as JSON spells it.
fn pattern_of(word: &str) -> Result<Regex, Rejection> {
    let quoted = Value::from(word).to_string();
    let pattern = [word, &quoted[1..quoted.len() - 1]].map(regex::escape).join("|");
    RegexBuilder::new(&pattern).case_insensitive(true).build().map_err(|error| Rejection::at(word, error))
}

fn has_all(call: &CallReport, words: &[Regex]) -> bool {
    let values = [Some(&*call.args), call.issued_args.as_deref(), call.details.as_ref()];
    let values = Vec::from_iter(values.into_iter().flatten().map(Value::to_string));
    let notes = call.decisions.iter().filter_map(|record| record.decision.note.as_ref());
    let texts = [&call.tool, &call.text].into_iter().chain(&values).chain(notes);
    words.iter().all(|word| texts.clone().any(|text| word.is_match(text)))
}

/// Gives one page of matching calls: lane by lane, and in each the newest first.
pub(crate) struct SearchCalls {
    /// Only this lane and its subagents.
    pub(crate) lane: Option<String>,
    pub(crate) filter: CallFilter,
    pub(crate) after: Option<SearchCursor>,
    pub(crate) limit: usize,
}

/// How far back a search has come, and in which lane.
pub(crate) struct SearchCursor {
    place: Place,
    lane: String,
}

#[derive(Default, Serialize, JsonSchema)]
pub(crate) struct CallPage {
    calls: Vec<FoundCall>,
    /// Pass this as `after` to search on. Null once all is searched. Until then a page may be short, or empty.
    next: Option<String>,
    /// The lanes that could not be searched whole, since they are damaged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    damaged: Vec<String>,
}

/// Its nested calls are found by themselves.
#[derive(Serialize, JsonSchema)]
struct FoundCall {
    lane: String,
    run: RunId,
    planned_at: Timestamp,
    /// Whether long values are shortened, or left out. `/v1/calls/{call}` has them whole.
    abridged: bool,
    #[serde(flatten)]
    call: CallReport,
}

impl Operation for SearchCalls {
    type Access = Reader;
    type Item = ();
    type Output = CallPage;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, _: Items<'_, Self>) -> Result<CallPage> {
        let matches = self.filter.matcher()?;
        let mut search = Search { page: CallPage::default(), limit: self.limit, work: 0 };
        let (mut lanes, mut last_lane, mut place) = (VecDeque::new(), String::new(), Place::END);
        if let Some(cursor) = &self.after {
            lanes.push_back(reader.lane(&cursor.lane)?);
            place = cursor.place;
        }
        loop {
            if lanes.is_empty() {
                lanes = self.lanes_after(&reader, &last_lane).await?.into();
            }
            let Some(lane) = lanes.pop_front() else { return Ok(search.page) };
            last_lane = lane.name().into();
            match search.in_lane(&lane, std::mem::replace(&mut place, Place::END), &matches).await {
                Ok(Some(place)) => {
                    let next = Some(SearchCursor { place, lane: last_lane }.to_string());
                    return Ok(CallPage { next, ..search.page });
                }
                Ok(None) | Err(Error::Rejected(Rejection::Pruned { .. })) => {}
                Err(error) if error.is_damage() => search.page.damaged.push(last_lane.clone()),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl SearchCalls {
    async fn lanes_after(&self, reader: &Reader, after: &str) -> Result<Vec<LaneView>> {
        let Some(name) = &self.lane else {
            return Ok(reader.lanes(Lanes::All, after, LANES_PER_READ).await?);
        };
        let lane = reader.existing_lane(name).await?;
        let subagents = lane.descendants().await?;
        Ok([lane].into_iter().chain(subagents).filter(|lane| lane.name() > after).collect())
    }
}

struct Search {
    page: CallPage,
    limit: usize,
    work: usize,
}

impl Search {
    /// Adds the matches before `place`. Gives where to go on, if the page ends before the lane does.
    async fn in_lane(
        &mut self,
        lane: &LaneView,
        mut place: Place,
        matches: &(impl Fn(&CallReport) -> bool + Sync),
    ) -> Result<Option<Place>, Error> {
        if self.work >= EVENTS_PER_REQUEST {
            return Ok(Some(place));
        }
        self.work += EVENTS_PER_LANE;
        let mut journal = lane.entries(lane.state().await?.seq).await?;
        loop {
            let (entries, next) = journal.step_back(place, |entry| entry.call().is_some_and(matches)).await?;
            for entry in entries {
                if self.page.calls.len() == self.limit {
                    return Ok(Some(place));
                }
                place = entry.place();
                self.page.calls.extend(FoundCall::of(lane, entry));
            }
            match next {
                Some(next) if self.work + journal.work() < EVENTS_PER_REQUEST => place = next,
                next => {
                    self.work += journal.work();
                    return Ok(next);
                }
            }
        }
    }
}

impl FoundCall {
    fn of(lane: &LaneView, entry: Entry) -> Option<Self> {
        let EntryKind::Call(found) = entry.kind else { return None };
        Some(Self {
            lane: lane.name().into(),
            run: found.batch.run,
            planned_at: found.call.call.minted_at(),
            abridged: found.is_abridged,
            call: found.call,
        })
    }
}

impl fmt::Display for SearchCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.place, self.lane)
    }
}

impl FromStr for SearchCursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (place, lane) = text.split_once(':').ok_or(())?;
        Ok(Self { place: place.parse()?, lane: lane.into() })
    }
}
