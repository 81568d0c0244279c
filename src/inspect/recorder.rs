//! Turning recorded runs into a script, with which they can be run again without their model.

use std::cmp::Reverse;

use indexmap::IndexMap;

use crate::model::Scripted;
use crate::model::scripted::{Line, Scenario, Turn};
use crate::record::{Event, EventKind, RunId};

#[derive(Default)]
pub(crate) struct Recorder {
    scenarios: IndexMap<RunId, Scenario>,
    text: String,
}

impl Recorder {
    pub(crate) fn apply(&mut self, event: Event) {
        let turns =
            event.kind.run().and_then(|run| self.scenarios.get_mut(&run)).map(|scenario| &mut scenario.turns);
        match (event.kind, turns) {
            (EventKind::RunSubmitted { run, task: Some(task), .. }, _) => {
                self.scenarios.insert(run, Scenario { marker: task.prompt.to_string(), turns: Vec::new() });
            }
            (EventKind::SampleStarted { .. }, _) => self.text.clear(),
            (EventKind::TextDelta { text, .. }, _) => self.text += &text,
            (EventKind::ResponseStored { finish, .. }, Some(turns)) => {
                let said =
                    (!self.text.is_empty()).then(|| Line::Text { text: std::mem::take(&mut self.text) });
                turns.push(Turn { events: said.into_iter().collect(), finish });
            }
            (EventKind::BatchPlanned { calls, .. }, Some(turns)) => {
                let uses = calls.into_iter().map(|call| Line::ToolUse {
                    name: call.tool,
                    input: None,
                    input_json: Some(call.args.to_string()),
                });
                if let Some(turn) = turns.last_mut() {
                    turn.events.extend(uses);
                }
            }
            _ => {}
        }
    }

    /// The longest prompt comes first, since a shorter one may be part of it.
    pub(crate) fn finish(self) -> Scripted {
        let mut scenarios = Vec::from_iter(self.scenarios.into_values());
        scenarios.sort_by_key(|scenario| Reverse(scenario.marker.len()));
        Scripted { scenarios, window: None }
    }
}
