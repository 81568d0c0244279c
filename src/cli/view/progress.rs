//! A live line on the terminal for each call that is under way.

use std::collections::HashMap;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::{runs, text};
use crate::inspect::CallTree;
use crate::{CallId, CallState, EventKind, RunId, Update};

const TITLE_WIDTH: usize = 40;
const OUTPUT_WIDTH: usize = 200;
/// The most calls to show at once. More would push the count of finished calls off the screen.
const MOST_LINES: usize = 16;
const TICK: Duration = Duration::from_millis(120);

pub(in crate::cli) struct Progress<'a> {
    screen: &'a MultiProgress,
    run: RunId,
    last_seq: u64,
    /// The calls of the current batch.
    calls: CallTree,
    bars: HashMap<CallId, ProgressBar>,
    /// Counts the calls that have an outcome.
    total: ProgressBar,
    lane: String,
}

impl<'a> Progress<'a> {
    pub(in crate::cli) fn new(screen: &'a MultiProgress, lane: &str, run: RunId) -> Self {
        Self {
            screen,
            run,
            last_seq: 0,
            calls: CallTree::default(),
            bars: HashMap::new(),
            total: ProgressBar::hidden(),
            lane: text::one_line(lane, TITLE_WIDTH),
        }
    }

    pub(in crate::cli) fn show(&mut self, update: Update) {
        let event = match update {
            // A new host sends the run's events again.
            Update::Event(event) if event.seq <= self.last_seq => return,
            Update::Event(event) => event,
            Update::Progress { call, output } => {
                if let Some(bar) = self.bars.get(&call) {
                    let text = output.to_text();
                    let last_line = text.trim_end().rsplit(['\n', '\r']).next().unwrap_or_default();
                    bar.set_message(text::one_line(last_line, OUTPUT_WIDTH));
                }
                return;
            }
        };
        self.last_seq = event.seq;
        let call = event.kind.call();
        if event.kind.run() != Some(self.run) && call.is_none_or(|call| self.calls.get(call).is_none()) {
            return;
        }
        match &event.kind {
            EventKind::BatchPlanned { calls, .. } => {
                self.calls = CallTree::default();
                let total = ProgressBar::new(calls.len() as u64)
                    .with_style(style("{prefix}: {pos} of {len} calls done  {wide_msg}"));
                self.total = self.screen.add(total.with_prefix(self.lane.clone()));
                self.total.tick();
            }
            EventKind::NestedPlanned { calls, .. } => self.total.inc_length(calls.len() as u64),
            // Clear the bar between batches, to leave the screen to the model's text.
            EventKind::BatchEnded { .. } => {
                self.total.finish_and_clear();
                self.screen.remove(&self.total);
            }
            _ => {}
        }
        let finished = matches!(event.kind, EventKind::CallFinished { .. });
        self.calls.apply(event);
        let Some(call) = call.and_then(|call| self.calls.get(call)) else { return };
        if finished {
            self.total.inc(1);
            self.total.set_message(text::one_line(
                &format!("{}: {}", call.tool, runs::status_text(call)),
                OUTPUT_WIDTH,
            ));
        }
        if call.state == CallState::EffectPending
            && call.needs.is_none()
            && (self.bars.contains_key(&call.call) || self.bars.len() < MOST_LINES)
        {
            let bar = self.bars.entry(call.call).or_insert_with(|| {
                let bar = ProgressBar::new_spinner()
                    .with_style(style("{spinner} {prefix} {elapsed:>3}  {wide_msg}"));
                let bar = self.screen.insert_before(
                    &self.total,
                    bar.with_prefix(text::one_line(&runs::title(call), TITLE_WIDTH)),
                );
                bar.enable_steady_tick(TICK);
                bar
            });
            bar.set_message(call.reason.map(|reason| format!("interrupted ({reason})")).unwrap_or_default());
        } else if let Some(bar) = self.bars.remove(&call.call) {
            bar.finish_and_clear();
            self.screen.remove(&bar);
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}
