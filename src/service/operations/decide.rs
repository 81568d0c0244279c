//! A person's decisions: on a call, and on a held lane.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Items, Operation, Result, ToolUse, Writer};
use crate::service::HostMode;
use crate::{CallId, Decision, Verdict};

/// Approves, denies or resolves a call.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Decide {
    pub(crate) call: CallId,
    /// Needed only if the call waits in a lane and in its copy.
    pub(crate) lane: Option<String>,
    pub(crate) decision: Decision,
}

/// The decision is on stable storage.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Decided {
    pub(crate) lane: String,
    call: CallId,
    verdict: Verdict,
}

impl Operation for Decide {
    type Access = Writer;
    type Item = ();
    type Output = Decided;

    fn is_repeatable(&self) -> bool {
        self.decision.is_repeatable()
    }

    async fn run(self, writer: Writer, _: Items<'_, Self>) -> Result<Decided> {
        let Self { call, lane, decision } = self;
        let lane = writer.lane_to_decide_in(call, lane.as_deref()).await?;
        let decided = Decided { lane: lane.name().into(), call, verdict: decision.verdict };
        writer
            .control(&lane)
            .decide(call, Decision { by: writer.signature(&decision.by), ..decision })
            .await?;
        Ok(decided)
    }
}

/// Asks the probe of a held or unknown call again.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Probe {
    pub(crate) call: CallId,
    /// Needed only if the call waits in a lane and in its copy.
    pub(crate) lane: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Probed {
    pub(crate) lane: String,
    call: CallId,
    /// How the call is now resolved. Null if the probe has settled nothing.
    pub(crate) verdict: Option<Verdict>,
    /// Why it has settled nothing.
    pub(crate) why_not: Option<String>,
}

impl Operation for Probe {
    type Access = Writer;
    type Item = ();
    type Output = Probed;

    const TOOL_USE: ToolUse = ToolUse::Starts;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, writer: Writer, _: Items<'_, Self>) -> Result<Probed> {
        let Self { call, lane } = self;
        let lane = writer.lane_to_decide_in(call, lane.as_deref()).await?;
        let why_not = writer.control(&lane).probe(call).await?;
        let decisions = lane.call(call).await?.map(|call| call.decisions).unwrap_or_default();
        let verdict = decisions.last().map(|record| record.decision.verdict).filter(|_| why_not.is_none());
        Ok(Probed { lane: lane.name().into(), call, verdict, why_not })
    }
}

/// Takes an effect key from the call that holds it, so that the next call with that key runs.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FreeKey {
    pub(crate) call: CallId,
    pub(crate) by: String,
    pub(crate) reason: String,
}

/// The key is free, and that is on stable storage.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Freed {
    call: CallId,
}

impl Operation for FreeKey {
    type Access = Writer;
    type Item = ();
    type Output = Freed;

    /// It names the holder, so it cannot free the key from the next one.
    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, writer: Writer, _: Items<'_, Self>) -> Result<Freed> {
        writer.free_key(self.call, &self.by, &self.reason).await?;
        Ok(Freed { call: self.call })
    }
}

/// Lets a held lane go on. A daemon also resumes it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Release {
    pub(crate) lane: String,
    pub(crate) by: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Released {
    pub(crate) lane: String,
    /// False if it was not held.
    pub(crate) released: bool,
}

impl Operation for Release {
    type Access = Writer;
    type Item = ();
    type Output = Released;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, writer: Writer, _: Items<'_, Self>) -> Result<Released> {
        let lane = writer.existing_lane(&self.lane).await?;
        let released = writer.control(&lane).release(&writer.signature(&self.by)).await?;
        if writer.host_mode() == HostMode::Daemon {
            writer.control(&lane).resume().await?;
        }
        Ok(Released { lane: self.lane, released })
    }
}
