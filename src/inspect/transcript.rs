//! Reading a lane from its start, one transcript item at a time. Only open batches are kept in memory.

use std::collections::VecDeque;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::CallReport;
use super::tree::CallTree;
use crate::error::Result;
use crate::journal::{EventReader, Journal};
use crate::record::{Ending, Event, EventKind, LaneName, RunId, Source, Timestamp, Usage};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum TranscriptItem {
    Started {
        run: RunId,
        at: Timestamp,
    },
    Message {
        source: Source,
        text: Arc<str>,
    },
    Response {
        text: String,
        usage: Usage,
    },
    /// Something about the model's requests, or about the lane.
    Aside(String),
    Batch {
        run: RunId,
        calls: Vec<CallReport>,
        is_open: bool,
    },
    Ended {
        run: RunId,
        ending: Ending,
    },
}

pub(crate) struct TranscriptReader {
    journal: Journal,
    lane: LaneName,
    events: EventReader,
    open: IndexMap<RunId, CallTree>,
    text: String,
    ready: VecDeque<TranscriptItem>,
}

impl TranscriptReader {
    pub(crate) async fn of(journal: &Journal, lane: &LaneName) -> Result<Self> {
        let pruned = journal.base(lane).await?.state.seq;
        let ready = (pruned > 0)
            .then(|| TranscriptItem::Aside(format!("The first {pruned} events were pruned.")))
            .into_iter()
            .collect();
        Ok(Self {
            journal: journal.clone(),
            lane: lane.clone(),
            events: journal.events(lane, pruned),
            open: IndexMap::new(),
            text: String::new(),
            ready,
        })
    }

    pub(crate) async fn next(&mut self) -> Result<Option<TranscriptItem>> {
        while self.ready.is_empty() {
            if self.open.is_empty() {
                self.events.begin_view();
            }
            let ended = match self.events.next().await? {
                Some(Event { kind: EventKind::BatchEnded { run, .. }, .. }) => {
                    self.open.shift_remove_entry(&run).map(|batch| (batch, false))
                }
                Some(event) => {
                    let item = self.read(event);
                    self.ready.extend(item);
                    None
                }
                None if self.open.is_empty() => return Ok(None),
                None => self.open.shift_remove_index(0).map(|batch| (batch, true)),
            };
            if let Some(((run, mut calls), is_open)) = ended {
                // The batch leaves this reader, so the memory budget starts again.
                self.events.begin_view();
                calls.bring_up_to_date(&self.journal, &self.lane).await?;
                self.ready.push_back(TranscriptItem::Batch { run, calls: calls.finish(), is_open });
            }
        }
        Ok(self.ready.pop_front())
    }

    fn read(&mut self, event: Event) -> Option<TranscriptItem> {
        self.ready.extend(aside_of(&event.kind).map(TranscriptItem::Aside));
        match event.kind {
            EventKind::RunStarted { run } => return Some(TranscriptItem::Started { run, at: event.at }),
            EventKind::RunEnded { run, ending, .. } => return Some(TranscriptItem::Ended { run, ending }),
            EventKind::MessageAdded { source, text, .. } => {
                return Some(TranscriptItem::Message { source, text });
            }
            EventKind::ResponseStored { usage, .. } => {
                return Some(TranscriptItem::Response { text: std::mem::take(&mut self.text), usage });
            }
            EventKind::SampleDiscarded { .. } => self.text.clear(),
            EventKind::TextDelta { text, .. } => self.text += &text,
            EventKind::BatchPlanned { run, .. } => self.open.entry(run).or_default().apply(event),
            ref kind => {
                let is_about = |(run, calls): &(&RunId, &mut CallTree)| {
                    kind.run() == Some(**run) || kind.call().is_some_and(|call| calls.get(call).is_some())
                };
                self.open.iter_mut().find(is_about)?.1.apply(event);
            }
        }
        None
    }
}

/// What a person is told of an event that is neither a message nor a step of a call.
pub(super) fn aside_of(event: &EventKind) -> Option<String> {
    Some(match event {
        EventKind::SampleDiscarded { why, error, .. } => {
            format!("A request had no response: {}.", error.clone().unwrap_or(why.to_string()))
        }
        EventKind::Compacted { keep_from, .. } => {
            format!("The context was compacted, and starts at event {keep_from}.")
        }
        EventKind::LaneHeld { why, .. } => format!("The lane is held: {why}."),
        EventKind::LaneReleased { by } => format!("The lane was released by {by}."),
        EventKind::KeyFreed { call, by, reason } => {
            format!("The key of call {call} was freed by {by}: {reason}")
        }
        EventKind::JobEnded { call, ending } => format!("The background job {call} {ending}."),
        other => other.warning()?,
    })
}
