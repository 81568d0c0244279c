//! A lane's runs, read in one pass over its journal. Reading each alone would reread the runs queued ahead of it.

use std::collections::{HashMap, VecDeque};

use super::RunReport;
use super::report::Fold;
use crate::error::Result;
use crate::journal::{EventReader, Journal};
use crate::record::{CallId, Event, EventKind, LaneName, RunId, Subject};

pub(crate) struct RunReader {
    journal: Journal,
    lane: LaneName,
    events: EventReader,
    /// The runs that were not given yet, in the order of their submission.
    order: VecDeque<RunId>,
    folds: HashMap<RunId, Fold>,
    run_of: HashMap<CallId, RunId>,
    /// How many more runs the limit allows.
    room: usize,
    /// The first event of the first run for which there was no room.
    left_out: Option<u64>,
}

impl RunReader {
    /// Reads up to `limit` of the runs that were submitted after event `after`.
    pub(crate) async fn new(journal: &Journal, lane: &LaneName, after: u64, limit: usize) -> Result<Self> {
        Ok(Self {
            events: journal.events(lane, after.max(journal.base(lane).await?.state.seq)),
            journal: journal.clone(),
            lane: lane.clone(),
            order: VecDeque::new(),
            folds: HashMap::new(),
            run_of: HashMap::new(),
            room: limit,
            left_out: None,
        })
    }

    pub(crate) async fn next(&mut self) -> Result<Option<RunReport>> {
        while !self.is_ready() {
            if self.order.is_empty() {
                self.events.begin_view();
            }
            let Some(event) = self.events.next().await? else { break };
            self.apply(event);
        }
        let Some(fold) = self.order.pop_front().and_then(|run| self.folds.remove(&run)) else {
            return Ok(None);
        };
        // The finished report leaves this reader, so the memory budget starts again.
        self.events.begin_view();
        for call in fold.calls() {
            self.run_of.remove(&call);
        }
        fold.up_to_date(&self.journal, &self.lane).await.map(Some)
    }

    /// The first event of the next run that was not given, if there is one.
    pub(crate) async fn rest(mut self) -> Result<Option<u64>> {
        self.room = 0;
        while self.order.is_empty() && self.left_out.is_none() {
            let Some(event) = self.events.next().await? else { break };
            self.apply(event);
        }
        Ok(self.order.front().map(|run| self.folds[run].first_seq()).or(self.left_out))
    }

    fn is_ready(&self) -> bool {
        self.order.front().map_or(self.room == 0, |run| self.folds[run].has_ended())
    }

    fn apply(&mut self, event: Event) {
        match event.kind {
            EventKind::RunSubmitted { .. } if self.room == 0 => _ = self.left_out.get_or_insert(event.seq),
            EventKind::RunSubmitted { run, .. } => {
                self.room -= 1;
                self.order.push_back(run);
                self.folds.insert(run, Fold::new(&self.lane, run));
            }
            _ => {}
        }
        let run = match event.kind.subject() {
            Subject::Run(run) => Some(run),
            Subject::Call(call) => self.run_of.get(&call).copied(),
            Subject::Lane => {
                let open = self.folds.values_mut().filter(|fold| !fold.has_ended());
                return open.for_each(|fold| fold.apply(event.clone()));
            }
        };
        if let Some((run, fold)) = run.and_then(|run| Some((run, self.folds.get_mut(&run)?)))
            && !fold.has_ended()
        {
            self.run_of.extend(event.kind.planned().iter().map(|planned| (planned.call, run)));
            fold.apply(event);
        }
    }
}
