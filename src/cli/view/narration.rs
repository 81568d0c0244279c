//! An agent's run as it happens: the model's text on standard output, and the rest on standard error.

use super::{Out, note, runs, text};
use crate::StoredPart;
use crate::cli::exit::Failure;
use crate::inspect::CallTree;
use crate::{Discard, Event, EventKind, RunId, Source};

pub(in crate::cli) struct Narrator<'a> {
    out: &'a Out,
    run: RunId,
    last_seq: u64,
    /// The calls of the current batch.
    calls: CallTree,
    /// `Some` once the current response has printed text: `true` if that text ends in mid-line.
    printed: Option<bool>,
}

impl<'a> Narrator<'a> {
    pub(in crate::cli) fn new(out: &'a Out, run: RunId) -> Self {
        Self { out, run, last_seq: 0, calls: CallTree::default(), printed: None }
    }

    pub(in crate::cli) fn tell(&mut self, event: &Event) -> Result<(), Failure> {
        // Skip events already seen, which a new host sends again, and those of other runs.
        if event.seq <= self.last_seq || event.kind.run().is_some_and(|run| run != self.run) {
            return Ok(());
        }
        self.last_seq = event.seq;
        match &event.kind {
            EventKind::TextDelta { text, .. } => {
                self.printed = Some(!text.ends_with('\n'));
                self.out.write(text::harmless(text).as_bytes())?;
            }
            EventKind::ResponseStored { parts, .. } => {
                if !self.end_text()? && !parts.iter().any(|part| matches!(part, StoredPart::Call(_))) {
                    note("[The model's answer is empty.]");
                }
                event.kind.warning().into_iter().for_each(|warning| note(format_args!("[{warning}]")));
            }
            kind @ (EventKind::ToolWithheld { .. } | EventKind::ImagesWithheld { .. }) => {
                kind.warning().into_iter().for_each(|warning| note(format_args!("[{warning}]")));
            }
            EventKind::SampleDiscarded { why, error, retry_at, fallback, .. } => {
                let dropped = if self.end_text()? { " Disregard the text above." } else { "" };
                let next = match retry_at {
                    Some(at) => format!(" Trying again in {}.", text::duration(at.since(event.at))),
                    None if *fallback => " Trying the next model.".into(),
                    None => String::new(),
                };
                if !(dropped.is_empty() && next.is_empty()) {
                    note(format_args!(
                        "[No response: {}.{dropped}{next}]",
                        error.clone().unwrap_or(if *why == Discard::Cancel {
                            "the run is ending".into()
                        } else {
                            why.to_string()
                        })
                    ));
                }
            }
            EventKind::MessageAdded { source: Source::Prompt | Source::Cancellation, .. } => {}
            EventKind::MessageAdded { source, text, .. } => {
                note(format_args!("[{source}] {}", text::one_line(text, 200)))
            }
            EventKind::Compacted { .. } => note("[The context was compacted.]"),
            kind if kind.call().is_some_and(|call| self.calls.get(call).is_none()) => {}
            kind => {
                if matches!(kind, EventKind::BatchPlanned { .. }) {
                    self.calls = CallTree::default();
                }
                self.calls.apply(event.clone());
                if let EventKind::CallFinished { call, .. } = kind
                    && let Some(call) = self.calls.get(*call)
                {
                    note(format_args!("· {} → {}", runs::use_of_tool(call), runs::status_text(call)));
                }
            }
        }
        Ok(())
    }

    /// Ends the model's text with a line break if needed. Returns whether any text was printed.
    fn end_text(&mut self) -> Result<bool, Failure> {
        if self.printed == Some(true) {
            self.out.write(b"\n")?;
        }
        Ok(self.printed.take().is_some())
    }
}
