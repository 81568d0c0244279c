//! A live line on the terminal for each call that is under way.

use std::collections::HashMap;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::{runs, text};
use crate::{CallId, CallReport, CallState, EventKind, RunId, Update};

const TITLE_WIDTH: usize = 40;
const OUTPUT_WIDTH: usize = 200;
/// More would push the count of finished calls off the screen.
const MOST_LINES: usize = 16;
const TICK: Duration = Duration::from_millis(120);

pub(in crate::cli) struct Progress<'a> {
    screen: &'a MultiProgress,
    run: RunId,
    last_seq: u64,
    lines: usize,
    calls: HashMap<CallId, (CallReport, Option<ProgressBar>)>,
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
            lines: 0,
            calls: HashMap::new(),
            total: ProgressBar::hidden(),
            lane: text::one_line(lane, TITLE_WIDTH),
        }
    }

    pub(in crate::cli) fn show(&mut self, update: Update) {
        let event = match update {
            // A new owner sends the run's events again.
            Update::Event(event) if event.seq <= self.last_seq => return,
            Update::Event(event) => event,
            Update::Progress { call, output } => {
                let bar = self.calls.get(&call).and_then(|(_, bar)| bar.as_ref());
                let last_line = text::one_line(
                    output.to_text().trim_end().rsplit(['\n', '\r']).next().unwrap_or_default(),
                    OUTPUT_WIDTH,
                );
                return bar.into_iter().for_each(|bar| bar.set_message(last_line.clone()));
            }
        };
        self.last_seq = event.seq;
        match &event.kind {
            EventKind::BatchPlanned { run, calls, .. } if *run == self.run => {
                self.calls = calls
                    .iter()
                    .map(|planned| (planned.call, (CallReport::planned(planned.clone()), None)))
                    .collect();
                let total = ProgressBar::new(calls.len() as u64)
                    .with_style(style("{prefix}: {pos} of {len} calls done  {wide_msg}"));
                self.total = self.screen.add(total.with_prefix(self.lane.clone()));
                self.total.tick();
            }
            EventKind::NestedPlanned { call, calls, .. } if self.calls.contains_key(call) => {
                self.calls.extend(
                    calls.iter().map(|planned| (planned.call, (CallReport::planned(planned.clone()), None))),
                );
                self.total.inc_length(calls.len() as u64);
            }
            // Between batches the screen is the model's.
            EventKind::BatchEnded { run, .. } if *run == self.run => {
                self.total.finish_and_clear();
                self.screen.remove(&self.total);
            }
            _ => {}
        }
        let Some((call, bar)) = event.kind.call().and_then(|call| self.calls.get_mut(&call)) else { return };
        let finished = matches!(event.kind, EventKind::CallFinished { .. });
        call.apply(event);
        if finished {
            self.total.inc(1);
            self.total.set_message(text::one_line(
                &format!("{}: {}", call.tool, runs::standing(call)),
                OUTPUT_WIDTH,
            ));
        }
        if call.state == CallState::EffectPending
            && call.needs.is_none()
            && (bar.is_some() || self.lines < MOST_LINES)
        {
            self.lines += usize::from(bar.is_none());
            let bar = bar.get_or_insert_with(|| {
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
        } else if let Some(bar) = bar.take() {
            self.lines -= 1;
            bar.finish_and_clear();
            self.screen.remove(&bar);
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}
