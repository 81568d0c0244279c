//! What has happened. None of these starts a tool, a probe or a request to a model.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::search::CallFilter;
use super::{Items, LaneView, Operation, Reader, Result};
use crate::inspect::{LaneAt, ModelRequest, TranscriptItem};
use crate::journal::Lanes;
use crate::policy::AGENT;
use crate::service::Sink;
use crate::{CallId, CallReport, Event, EventKind, Rejection};

/// Reads a lane's transcript, with each subagent's after the batch that started it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadTranscript {
    pub(crate) lane: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct NestedItem {
    /// How many subagents deep it is.
    pub(crate) depth: usize,
    pub(crate) item: TranscriptItem,
}

impl Operation for ReadTranscript {
    type Access = Reader;
    type Item = NestedItem;
    type Output = ();

    const REPEATS_ITEMS: bool = true;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, items: Items<'_, Self>) -> Result<()> {
        send_transcript(reader.existing_lane(&self.lane).await?, 0, items).await
    }
}

async fn send_transcript(lane: LaneView, depth: usize, items: &mut dyn Sink<NestedItem>) -> Result<()> {
    let mut transcript = lane.transcript().await?;
    while let Some(item) = transcript.next().await? {
        let calls = if let TranscriptItem::Batch { calls, .. } = &item { &calls[..] } else { &[] };
        let delegating = calls
            .iter()
            .flat_map(CallReport::with_nested)
            .filter(|call| call.tool == AGENT && call.attempts > 0);
        let subagents = Vec::from_iter(delegating.map(|call| lane.child(call.call)));
        items.send(NestedItem { depth, item }).await?;
        for subagent in subagents {
            let heading = TranscriptItem::Aside(format!("The subagent in lane {}:", subagent.name()));
            items.send(NestedItem { depth: depth + 1, item: heading }).await?;
            Box::pin(send_transcript(subagent, depth + 1, items)).await?;
        }
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
pub(crate) struct LaneCall {
    pub(crate) lane: String,
    pub(crate) call: CallReport,
}

/// Reports a call, once for each lane that has it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FindCall {
    pub(crate) call: CallId,
}

impl Operation for FindCall {
    type Access = Reader;
    type Item = LaneCall;
    type Output = ();

    const REPEATS_ITEMS: bool = true;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, items: Items<'_, Self>) -> Result<()> {
        let lanes = reader.lanes_with(self.call).await?;
        if lanes.is_empty() {
            return Err(Rejection::NoSuchCall(self.call).into());
        }
        for lane in lanes {
            if let Some(call) = lane.call(self.call).await? {
                items.send(LaneCall { lane: lane.name().into(), call }).await?;
            }
        }
        Ok(())
    }
}

/// Lists all matching calls: lane by lane, and in each the oldest first.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListCalls {
    /// Only this lane and its subagents.
    pub(crate) lane: Option<String>,
    pub(crate) filter: CallFilter,
}

impl Operation for ListCalls {
    type Access = Reader;
    type Item = LaneCall;
    type Output = ();

    const REPEATS_ITEMS: bool = true;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, items: Items<'_, Self>) -> Result<()> {
        let (matches, since) = (self.filter.matcher()?, self.filter.since);
        if let Some(name) = &self.lane {
            let lane = reader.existing_lane(name).await?;
            send_calls(&lane, &matches, items).await?;
            for subagent in lane.descendants().await? {
                send_calls(&subagent, &matches, items).await?;
            }
            return Ok(());
        }
        for lane in reader.lanes(Lanes::All, "", usize::MAX).await? {
            if since.is_none() || Some(lane.summary_or_damage().await?.updated_at) >= since {
                send_calls(&lane, &matches, items).await?;
            }
        }
        Ok(())
    }
}

async fn send_calls(
    lane: &LaneView,
    matches: &(impl Fn(&CallReport) -> bool + Sync),
    items: &mut dyn Sink<LaneCall>,
) -> Result<()> {
    let mut transcript = lane.transcript().await?;
    while let Some(item) = transcript.next().await? {
        let TranscriptItem::Batch { calls, .. } = item else { continue };
        let matching = calls.iter().flat_map(CallReport::with_nested).filter(|call| matches(call));
        let matching =
            matching.map(|call| LaneCall { lane: lane.name().into(), call: call.clone() }).collect();
        items.send_all(matching).await?;
    }
    Ok(())
}

/// Gives a lane as it was after event `at`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GetLaneAt {
    pub(crate) lane: String,
    pub(crate) at: u64,
}

impl Operation for GetLaneAt {
    type Access = Reader;
    type Item = ();
    type Output = LaneAt;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, _: Items<'_, Self>) -> Result<LaneAt> {
        Ok(reader.existing_lane(&self.lane).await?.at(self.at).await?)
    }
}

/// Gives a lane's last request to its model, as of event `at` or else of now.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GetModelRequest {
    pub(crate) lane: String,
    pub(crate) at: Option<u64>,
}

impl Operation for GetModelRequest {
    type Access = Reader;
    type Item = ();
    type Output = ModelRequest;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, _: Items<'_, Self>) -> Result<ModelRequest> {
        let lane = reader.existing_lane(&self.lane).await?;
        let at = self.at.unwrap_or(lane.summary().await?.seq);
        Ok(lane.request_at(at).await?)
    }
}

/// Gives the one id that begins with `start`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CompleteId {
    pub(crate) start: String,
    pub(crate) kind: IdKind,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum IdKind {
    Call,
    Run,
}

impl Operation for CompleteId {
    type Access = Reader;
    type Item = ();
    type Output = String;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, _: Items<'_, Self>) -> Result<String> {
        let start = self.start.to_ascii_uppercase();
        let what = match self.kind {
            IdKind::Call => "call",
            IdKind::Run => "run",
        };
        let missing = || Rejection::Invalid(format!("there is no {what} whose id starts with {start:?}"));
        // An id has 26 characters, and begins with the time at which it was made.
        let (false, Ok(lowest), Ok(highest)) = (
            start.is_empty(),
            format!("{start:0<26}").parse::<CallId>(),
            format!("{start:Z<26}").parse::<CallId>(),
        ) else {
            return Err(missing().into());
        };
        let mut found = BTreeSet::new();
        let visit = |event| {
            found.extend(self.kind.ids_in(event).into_iter().filter(|id| id.starts_with(&start)));
            found.len() < 2
        };
        reader.visit_origins(lowest.minted_at(), highest.minted_at(), visit).await?;
        match (found.pop_first(), found.pop_first()) {
            (Some(one), Some(other)) => {
                let why = format!("{start} starts more than one {what}'s id, such as {one} and {other}");
                Err(Rejection::Invalid(why).into())
            }
            (only, _) => Ok(only.ok_or_else(missing)?),
        }
    }
}

impl IdKind {
    fn ids_in(self, event: Event) -> Vec<String> {
        match (self, event.kind) {
            (Self::Run, EventKind::RunSubmitted { run, .. }) => vec![run.to_string()],
            (Self::Run, _) => Vec::new(),
            (Self::Call, kind) => kind.planned().iter().map(|planned| planned.call.to_string()).collect(),
        }
    }
}
