//! Where a compaction may cut the transcript, and how its `Compacted` event (the boundary) changes the messages.

use std::sync::Arc;

use super::{Mark, Transcript, fitting, hash_of};
use crate::machine::results::brief;
use crate::model::{Message, Part};
use crate::policy::Cut;
use crate::record::{EventKind, RunId};

/// The event number given to the lead, the message that replaces what was cut. It sorts before all others.
const LEAD: u64 = 0;

impl Transcript {
    /// The event for a strategy's `cut`, or `None` if that would change nothing.
    pub(in crate::machine) fn boundary(
        &self,
        run: RunId,
        prompt: &str,
        cut: Cut,
        forced: bool,
    ) -> Option<EventKind> {
        let first = self.marks.iter().position(|mark| mark.seq != LEAD)?;
        let is_result = |index: usize| matches!(self.messages[index], Message::Tool { .. });
        let newest_turn = self.newest_turn().max(first);
        let mut keep = cut.drop.clamp(first, newest_turn);
        keep += usize::from(is_result(keep));
        let prune = cut.prune.clamp(keep, newest_turn);
        let prunes = self.messages[keep..prune].iter().any(|message| {
            matches!(message, Message::Tool { results } if results.iter().any(fitting::is_worth_pruning))
        });
        let lead = (keep > first).then(|| {
            let mut lead = match cut.summary.as_deref().map(str::trim).filter(|summary| !summary.is_empty()) {
                Some(summary) => {
                    format!("[Earlier messages are left out. This is a summary of them.]\n{summary}")
                }
                None => "[Earlier messages are left out.]".into(),
            };
            if !self.marks[keep..].iter().any(|mark| mark.is_prompt) {
                lead += &format!("\n[The task began:]\n{}", brief(prompt));
            }
            lead.into()
        });
        let (keep_from, pruned_before) =
            (self.marks[keep].seq, if prunes { self.marks[prune].seq } else { 0 });
        // A summary that was paid for is recorded even if it is of no use.
        (lead.is_some() || prunes || cut.usage.total() > 0).then_some(EventKind::Compacted {
            run,
            keep_from,
            lead,
            pruned_before,
            forced,
            usage: cut.usage,
            // Stored here, since a transcript rebuilt from the boundary does not see the earlier responses.
            accepted: self.accepted.clone(),
        })
    }

    /// Whether the transcript has any message between the lead and the newest turn.
    pub(in crate::machine) fn can_be_cut(&self) -> bool {
        self.marks.iter().position(|mark| mark.seq != LEAD).is_some_and(|first| self.newest_turn() > first)
    }

    pub(in crate::machine) fn has_images(&self) -> bool {
        self.messages.iter().any(
            |message| matches!(message, Message::Tool { results } if results.iter().any(fitting::has_image)),
        )
    }

    pub(super) fn drop_images(&mut self) {
        for message in Arc::make_mut(&mut self.messages) {
            if let Message::Tool { results } = message {
                results.iter_mut().filter(|result| fitting::has_image(result)).for_each(fitting::drop_images);
            }
        }
        self.prefix_changed();
    }

    /// The index at which the newest turn starts: the first message that the model has not answered or, if that holds
    /// results, the response that made the calls.
    fn newest_turn(&self) -> usize {
        match self.messages.iter().rposition(|message| matches!(message, Message::Assistant { .. })) {
            Some(calls) if matches!(self.messages.get(calls + 1), Some(Message::Tool { .. })) => {
                // A later run's prompt starts a turn of its own.
                let prompt = self.marks[calls..].iter().rposition(|mark| mark.is_prompt);
                calls + prompt.unwrap_or(0)
            }
            answer => {
                let unanswered = answer.map_or(0, |answer| answer + 1);
                let prompt = self.marks[unanswered..].iter().rposition(|mark| mark.is_prompt);
                (unanswered + prompt.unwrap_or(0)).min(self.marks.len() - 1)
            }
        }
    }

    pub(in crate::machine) fn compact(&mut self, boundary: &EventKind) {
        let &EventKind::Compacted { keep_from, ref lead, pruned_before, ref accepted, .. } = boundary else {
            return;
        };
        self.accepted.clone_from(accepted);
        let messages = Arc::make_mut(&mut self.messages);
        if let Some(lead) = lead {
            let dropped = ..self.marks.partition_point(|mark| mark.seq < keep_from);
            messages.splice(dropped, [Message::user(lead.clone())]);
            self.marks.splice(dropped, [Mark { seq: LEAD, is_prompt: false, is_cut: false }]);
        }
        for (message, mark) in
            messages.iter_mut().zip(&mut self.marks).filter(|(_, mark)| mark.seq < pruned_before)
        {
            if let Message::Tool { results } = message {
                results.iter_mut().for_each(|result| mark.is_cut |= fitting::prune(result));
            }
        }
        self.prefix_changed();
    }

    /// Drops the signed parts and the provider's token count, which were valid only for the old messages.
    pub(super) fn prefix_changed(&mut self) {
        self.wire_ids.clear();
        for message in Arc::make_mut(&mut self.messages) {
            if let Message::Assistant { parts } = message {
                parts.retain(|part| !matches!(part, Part::Opaque(opaque) if opaque.signed));
                self.wire_ids.extend(parts.iter().filter_map(|part| Some(hash_of(&part.as_call()?.id))));
            }
        }
        self.tokens = self.messages.iter().map(Message::estimated_tokens).sum();
        self.has_cut_results = self.marks.iter().any(|mark| mark.is_cut);
        self.measured = None;
    }
}
