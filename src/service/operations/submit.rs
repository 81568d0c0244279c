//! Storing a batch or a prompt as a run, which also starts it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Items, LaneRun, Operation, Result, ToolUse, Writer};
use crate::agent::SentPrompt;
use crate::memory::Share;
use crate::record::TraceParent;
use crate::sync::Lock;
use crate::{Batch, Capability, Error, Prompt, Rejection, RunId};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Submit {
    pub(crate) lane: String,
    pub(crate) input: RunInput,
    /// The idempotency key.
    pub(crate) key: Option<String>,
    pub(crate) preapproved: bool,
    pub(crate) capability: Capability,
    pub(crate) traceparent: Option<TraceParent>,
    /// Whether to find the runs ahead of it, and to warn of a repeat. That costs two reads.
    pub(crate) is_watched: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum RunInput {
    Batch(BatchJson),
    Prompt(#[serde(with = "SentPrompt")] Prompt),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Submitted {
    pub(crate) run: RunId,
    /// If it is watched, the unfinished runs that go first.
    pub(crate) ahead: Vec<LaneRun>,
}

impl Operation for Submit {
    type Access = Writer;
    type Item = ();
    type Output = Submitted;

    const TOOL_USE: ToolUse = ToolUse::Starts;
    const CREATES_STORE: bool = true;

    fn is_repeatable(&self) -> bool {
        self.key.is_some()
    }

    async fn run(self, writer: Writer, items: Items<'_, Self>) -> Result<Submitted> {
        let lane = writer.lane(&self.lane)?;
        let unfinished = if self.is_watched { writer.runs_to_continue(&lane).await? } else { Vec::new() };
        let is_repeat = match &self.key {
            Some(key) if self.is_watched => lane.has_key(key).await?,
            _ => false,
        };
        let run = match self.input {
            RunInput::Batch(json) => {
                let (mut batch, _memory) = json.into_batch()?;
                if let Some(key) = self.key {
                    batch = batch.with_key(key);
                }
                if self.preapproved {
                    batch = batch.preapproved();
                }
                writer
                    .control(&lane)
                    .submit(batch.with_capability(self.capability).within(self.traceparent))
                    .await?
            }
            RunInput::Prompt(mut prompt) => {
                if let Some(key) = self.key {
                    prompt = prompt.with_key(key);
                }
                if self.preapproved {
                    prompt = prompt.preapproved();
                }
                writer
                    .control(&lane)
                    .send(prompt.with_capability(self.capability).within(self.traceparent))
                    .await?
            }
        };
        if is_repeat {
            let is_gone = matches!(lane.report(run).await, Err(Error::Rejected(Rejection::NoSuchRun(_))));
            let fate = if is_gone { ", which has since been erased" } else { "" };
            items
                .warn(format!("This was submitted before, as run {run}{fate}. No new run is started."))
                .await?;
        }
        let ahead = unfinished.into_iter().take_while(|&earlier| earlier != run);
        Ok(Submitted { run, ahead: ahead.map(|run| LaneRun::new(&lane, run)).collect() })
    }
}

/// A batch as it was written. It travels as text, so the process that stores it measures it before parsing it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BatchJson {
    text: Arc<String>,
    #[serde(skip)]
    parsed: Arc<Lock<Option<(Batch, Share)>>>,
}

impl BatchJson {
    pub(crate) fn new(text: String) -> Self {
        Self { text: text.into(), parsed: Arc::default() }
    }

    /// Parses it now, so that a mistake is found before any store is made. It is not parsed again in this process.
    pub(crate) fn checked(text: String) -> Result<Self, Rejection> {
        let parsed = Batch::parse(&text)?;
        Ok(Self { text: text.into(), parsed: Arc::new(Some(parsed).into()) })
    }

    fn into_batch(self) -> Result<(Batch, Share), Rejection> {
        let parsed = self.parsed.lock().take();
        parsed.map_or_else(|| Batch::parse(&self.text), Ok)
    }
}
