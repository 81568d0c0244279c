//! A lane's commits, with restarts marked and each recovery decision explained.

use std::collections::HashMap;
use std::fmt;

use serde::Serialize;

use super::{events, runs, text};
use crate::inspect::LaneAt;
use crate::{CallId, Discard, Event, EventKind, Ground, Timestamp};

#[derive(Default)]
pub(in crate::cli) struct Timeline {
    /// The tool's name for each call that has not finished.
    tools: HashMap<CallId, String>,
}

#[derive(Serialize)]
pub(in crate::cli) struct Commit {
    /// The number of the commit's last event.
    seq: u64,
    at: Timestamp,
    /// A new process took over work that was under way.
    restart: bool,
    events: Vec<Event>,
    decisions: Vec<Explained>,
}

#[derive(Serialize)]
struct Explained {
    seq: u64,
    call: CallId,
    tool: String,
    action: String,
    why: String,
}

impl Timeline {
    pub(in crate::cli) fn explain(&mut self, events: Vec<Event>) -> Commit {
        let restarts = |event: &Event| {
            matches!(
                event.kind,
                EventKind::BatchResumed { .. } | EventKind::SampleDiscarded { why: Discard::Crash, .. }
            )
        };
        let (seq, at) = events.last().map(|event| (event.seq, event.at)).unwrap_or_default();
        let decisions = events.iter().filter_map(|event| self.decision_in(event)).collect();
        Commit { seq, at, restart: events.iter().any(restarts), decisions, events }
    }

    fn decision_in(&mut self, event: &Event) -> Option<Explained> {
        self.tools.extend(event.kind.planned().iter().map(|planned| (planned.call, planned.tool.clone())));
        let call = event.kind.call()?;
        let is_last = matches!(event.kind, EventKind::CallFinished { .. });
        let tool = if is_last { self.tools.remove(&call) } else { self.tools.get(&call).cloned() };
        let (action, why) = match event.kind {
            EventKind::CallStarted { ground, .. } => ("replayed".into(), ground?.to_string()),
            EventKind::AttachStarted { .. } => {
                ("attached".into(), "it is detached, and may have gone on".into())
            }
            EventKind::CallDeferred { unconfirmed: true, .. } => {
                ("awaited".into(), "it is deferred, and may have handed its work over".into())
            }
            EventKind::RetryScheduled { ref why, .. } => {
                ("tried again later".into(), format!("it failed: {}", text::one_line(why, 200)))
            }
            EventKind::ProbeStarted { .. } => ("probed".into(), Ground::HasProbe.to_string()),
            EventKind::CallHeld { ground, .. } => ("held".into(), ground?.to_string()),
            EventKind::CallFinished { outcome, ground, .. } => {
                (format!("marked {outcome}"), ground?.to_string())
            }
            _ => return None,
        };
        Some(Explained { seq: event.seq, call, tool: tool.unwrap_or_default(), action, why })
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.restart {
            writeln!(f, "━━━━━ restart ━━━━━")?;
        }
        write!(f, "commit at {}", self.at)?;
        let mut decisions = self.decisions.iter().peekable();
        for event in &self.events {
            write!(f, "\n{:>5}  {}", event.seq, events::without_time(event))?;
            if let Some(Explained { tool, action, why, .. }) =
                decisions.next_if(|decision| decision.seq == event.seq)
            {
                write!(f, "\n       → {} is {action}, because {why}", text::one_line(tool, 80))?;
            }
        }
        Ok(())
    }
}

pub(in crate::cli) fn lane_at(LaneAt { summary, unfinished }: &LaneAt) -> String {
    let runs: String = unfinished.iter().map(|run| format!("\n\n{}", runs::run(run))).collect();
    format!(
        "After event {}, at {}, lane {} was {}, with {} waiting for a person and {} unknown.{runs}",
        summary.seq,
        summary.updated_at,
        summary.lane,
        summary.status,
        super::count(summary.waiting, "call"),
        summary.unknown
    )
}
