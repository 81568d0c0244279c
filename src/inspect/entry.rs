//! The *entries* of a lane: its calls, messages and endings, each at the event that began it.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::{CallReport, RunStatus};
use crate::record::{CallId, Ending, Event, EventKind, RunId, Source, Timestamp, Usage, abridge};

/// How much an abridged call keeps of its arguments, and of each text.
const ABRIDGED_BYTES: usize = 4000;

#[derive(Debug, Serialize)]
pub(crate) struct Entry {
    pub(crate) seq: u64,
    pub(crate) at: Timestamp,
    #[serde(flatten)]
    pub(crate) kind: EntryKind,
}

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum EntryKind {
    Call(Box<CallEntry>),
    Message { source: Source, text: Arc<str> },
    Response { text: String, usage: Usage, is_partial: bool },
    Compacted { keep_from: u64, pruned_before: u64, lead: Option<Arc<str>> },
    Aside { text: String },
    Ended { ending: Ending, usage: Option<Usage> },
}

/// A batch has one for each call, with nested calls after their parent.
#[derive(Debug, Serialize)]
pub(crate) struct CallEntry {
    pub(crate) batch: BatchSummary,
    pub(crate) depth: usize,
    /// Without its nested calls.
    pub(crate) call: CallReport,
    /// Its newest events, in [outline].
    pub(crate) events: Vec<Event>,
    pub(crate) is_abridged: bool,
}

/// Its counts include nested calls.
#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct BatchSummary {
    pub(crate) run: RunId,
    pub(crate) status: RunStatus,
    pub(crate) was_resumed: bool,
    pub(crate) calls: usize,
    pub(crate) failed: usize,
    pub(crate) not_run: usize,
    pub(crate) unknown: usize,
}

/// Where an entry is. Without a `call`, it is the first entry of its event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) seq: u64,
    pub(crate) call: Option<CallId>,
}

impl Place {
    pub(crate) const END: Self = Self::of_event(u64::MAX);

    pub(crate) const fn of_event(seq: u64) -> Self {
        Self { seq, call: None }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.seq)?;
        self.call.map_or(Ok(()), |call| write!(f, ".{call}"))
    }
}

impl FromStr for Place {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        if text == "end" {
            return Ok(Self::END);
        }
        let (seq, call) = text.split_once('.').map_or((text, None), |(seq, call)| (seq, Some(call)));
        Ok(Self { seq: seq.parse().map_err(drop)?, call: call.map(str::parse).transpose().map_err(drop)? })
    }
}

impl Entry {
    pub(crate) fn call(&self) -> Option<&CallReport> {
        if let EntryKind::Call(entry) = &self.kind { Some(&entry.call) } else { None }
    }

    pub(crate) fn place(&self) -> Place {
        Place { seq: self.seq, call: self.call().map(|call| call.call) }
    }

    /// The size of its text, which only a call's has a low limit on.
    pub(crate) fn text_bytes(&self) -> usize {
        match &self.kind {
            EntryKind::Message { text, .. } | EntryKind::Compacted { lead: Some(text), .. } => text.len(),
            EntryKind::Response { text, .. } => text.len(),
            _ => 0,
        }
    }

    /// Shortens a call's long values, and leaves out its pictures.
    pub(crate) fn abridged(mut self) -> Self {
        let EntryKind::Call(entry) = &mut self.kind else { return self };
        let call = &mut entry.call;
        let mut is_abridged = !std::mem::take(&mut call.attachments).is_empty();
        (call.unredacted, call.mcp_result) = (None, None);
        let (notes, edits): (Vec<_>, Vec<_>) = call
            .decisions
            .iter_mut()
            .map(|it| (it.decision.note.as_mut(), it.decision.args.as_mut()))
            .unzip();
        let texts = [Some(&mut call.text), call.text_for_model.as_mut()].into_iter().chain(notes);
        for text in texts.flatten() {
            is_abridged |= abridge::text(text, ABRIDGED_BYTES).map(|short| *text = short).is_some();
        }
        for args in [Some(&mut call.args), call.issued_args.as_mut()].into_iter().chain(edits).flatten() {
            is_abridged |= abridge::value(args, ABRIDGED_BYTES).map(|short| *args = short.into()).is_some();
        }
        let is_long = |value: &Value| abridge::value(value, ABRIDGED_BYTES).is_some();
        is_abridged |= call.details.take_if(|details| is_long(details)).is_some();
        is_abridged |= call.memos.extract_if(.., |_, memo| is_long(memo)).count() > 0;
        entry.is_abridged = is_abridged;
        self
    }
}

/// The event without the arguments and results that a report has.
pub(crate) fn outline(event: &Event) -> Event {
    let mut event = event.clone();
    event.kind.planned_mut().iter_mut().for_each(|planned| planned.args = Arc::default());
    match &mut event.kind {
        EventKind::CallFinished { output, memos, .. } => (*output, *memos) = Default::default(),
        EventKind::ResultReceived { output, .. } => *output = Arc::default(),
        EventKind::CallPrepared { args: Some(args), .. } | EventKind::CallEdited { args, .. } => {
            *args = Arc::default()
        }
        EventKind::CallDecided { decision, .. } => (decision.args, decision.note) = (None, None),
        _ => {}
    }
    event
}
