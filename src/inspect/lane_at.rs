//! A lane as it was after one of its events.

use relane_storage::StoreError;
use serde::{Deserialize, Serialize};

use super::report::fold_run;
use super::{LaneSummary, RunReport, summarize};
use crate::error::{Rejection, Result};
use crate::journal::Journal;
use crate::machine::Transcript;
use crate::machine::state::LaneState;
use crate::model::Request;
use crate::record::{Event, EventKind, LaneName};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LaneAt {
    #[serde(flatten)]
    pub(crate) summary: LaneSummary,
    /// The runs that had not ended.
    pub(crate) unfinished: Vec<RunReport>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ModelRequest {
    /// Its `sample_started` event.
    pub(crate) seq: u64,
    pub(crate) model: String,
    pub(crate) request: Request,
}

/// Shows `visit` each kept event up to `at`, with the state after it.
async fn fold_to(
    journal: &Journal,
    lane: &LaneName,
    at: u64,
    mut visit: impl FnMut(Event, &LaneState),
) -> Result<LaneState> {
    let base = journal.base(lane).await?;
    let (mut events, mut state) = (journal.events(lane, base.state.seq), base.state);
    if at <= state.seq {
        return Err(Rejection::Pruned { first: state.seq + 1 }.into());
    }
    base.context.into_iter().for_each(|context| visit(context, &state));
    while state.seq < at {
        let event = events
            .next()
            .await?
            .ok_or_else(|| Rejection::Invalid(format!("the lane ends at event {}", state.seq)))?;
        state.apply(&event).map_err(|invalid| {
            StoreError::Damaged(format!("event {} of lane {lane}: {invalid}", event.seq))
        })?;
        crate::journal::check_weight(lane, &state)?;
        visit(event, &state);
    }
    Ok(state)
}

pub(crate) async fn lane_at(journal: &Journal, lane: &LaneName, at: u64) -> Result<LaneAt> {
    let (state, mut unfinished) = (fold_to(journal, lane, at, |_, _| {}).await?, Vec::new());
    for run in &state.runs {
        unfinished.push(fold_run(journal, lane, run.id, run.first_seq..=at, false).await?);
    }
    Ok(LaneAt { summary: summarize(lane, &state, true), unfinished })
}

/// Rebuilds the last model request at or before event `at`, in the way that the machine built it.
pub(crate) async fn request_at(journal: &Journal, lane: &LaneName, at: u64) -> Result<ModelRequest> {
    let (mut preamble, mut last) = (Request::default(), None);
    fold_to(journal, lane, at, |event, state| {
        match (event.kind, state.current().and_then(|run| run.turns.as_ref())) {
            (EventKind::ContextSet { system, tools, .. }, _) => {
                (preamble.system, preamble.tools) = (system, tools)
            }
            (EventKind::SampleStarted { model, .. }, Some(turns)) => {
                let request =
                    Request { prompt: turns.task.prompt.clone(), step: turns.steps, ..preamble.clone() };
                last =
                    Some((ModelRequest { seq: event.seq, model, request }, state.context_from.unwrap_or(1)));
            }
            _ => {}
        }
    })
    .await?;
    let (mut sampled, from) =
        last.ok_or_else(|| Rejection::Invalid(format!("no model was asked by event {at}")))?;
    let (mut transcript, mut events) = (Transcript::default(), journal.events(lane, from.saturating_sub(1)));
    while let Some(event) = events.next().await?.filter(|event| event.seq < sampled.seq) {
        transcript.apply(&event.redacted());
    }
    sampled.request.messages = transcript.messages().clone();
    Ok(sampled)
}
