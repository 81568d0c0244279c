//! The results of runs.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Items, Operation, PAGE_BYTES, Reader, Result};
use crate::model::{ToolResult, http};
use crate::{CallReport, Outcome, Output, Rejection, RunId, RunReport};

/// Reports a run once it has ended or waits for a person, or else after `wait`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GetRun {
    pub(crate) lane: String,
    pub(crate) run: RunId,
    pub(crate) wait: Duration,
}

impl Operation for GetRun {
    type Access = Reader;
    type Item = ();
    type Output = RunReport;

    fn is_repeatable(&self) -> bool {
        true
    }

    fn waits(&self) -> bool {
        !self.wait.is_zero()
    }

    async fn run(self, reader: Reader, _: Items<'_, Self>) -> Result<RunReport> {
        let lane = reader.lane(&self.lane)?;
        if self.waits()
            && let Ok(settled) = tokio::time::timeout(self.wait, lane.wait(self.run)).await
        {
            return Ok(settled?);
        }
        Ok(lane.report(self.run).await?)
    }
}

/// Lists the runs that were submitted after event `after`. The output is the next page's `after`, if there is one.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListRuns {
    pub(crate) lane: String,
    pub(crate) after: u64,
    /// With a limit, the list also ends once it weighs as much as a page may.
    pub(crate) limit: Option<usize>,
}

impl Operation for ListRuns {
    type Access = Reader;
    type Item = RunReport;
    type Output = Option<u64>;

    fn is_repeatable(&self) -> bool {
        true
    }

    fn advance(&mut self, run: &RunReport) {
        self.after = run.first_seq;
    }

    async fn run(self, reader: Reader, items: Items<'_, Self>) -> Result<Option<u64>> {
        let lane = reader.existing_lane(&self.lane).await?;
        let mut runs = lane.runs(self.after, self.limit.unwrap_or(usize::MAX)).await?;
        let mut bytes = 0;
        while (self.limit.is_none() || bytes <= PAGE_BYTES)
            && let Some(report) = runs.next().await?
        {
            bytes += weight(&report);
            items.send(lane.strip_account_prefix(report)).await?;
        }
        Ok(runs.rest().await?.map(|first_seq| first_seq - 1))
    }
}

fn weight(run: &RunReport) -> usize {
    let calls: usize = run.results.iter().flat_map(CallReport::with_nested).map(CallReport::weight).sum();
    calls + run.prompt.as_ref().map_or(0, |text| text.len()) + run.answer.as_ref().map_or(0, String::len)
}

/// Gives an ended batch's results in a provider's format.
pub(crate) struct GetResultMessages {
    pub(crate) run: GetRun,
    pub(crate) format: Format,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    OpenAi,
    Anthropic,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Messages {
    /// To append to the conversation as they are.
    messages: Vec<Value>,
}

impl Operation for GetResultMessages {
    type Access = Reader;
    type Item = ();
    type Output = Messages;

    fn is_repeatable(&self) -> bool {
        true
    }

    fn waits(&self) -> bool {
        self.run.waits()
    }

    async fn run(self, reader: Reader, items: Items<'_, Self>) -> Result<Messages> {
        let report = self.run.run(reader, items).await?;
        if report.agent.is_some() {
            let why = "this is an agent's run, whose results went to its own model";
            return Err(Rejection::Conflict(why.into()).into());
        }
        if !report.status.has_ended() {
            let why = format!("the run is {}, so some calls have no result yet", report.status);
            return Err(Rejection::Conflict(why).into());
        }
        let results: Vec<_> = report.results.into_iter().map(tool_result).collect();
        let messages = match self.format {
            Format::OpenAi => http::openai_results(&results),
            Format::Anthropic => http::anthropic_results(&results),
        };
        Ok(Messages { messages })
    }
}

fn tool_result(call: CallReport) -> ToolResult {
    let text = call.text_for_model.unwrap_or(call.text);
    let mut output = Output { is_error: call.outcome != Some(Outcome::Ok), ..Output::text(text) };
    output.content.extend(call.attachments);
    ToolResult {
        id: call.id.unwrap_or_else(|| call.call.on_the_wire()),
        call: call.call,
        output: output.into(),
    }
}
