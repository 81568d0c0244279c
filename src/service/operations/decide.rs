//! A person's decisions: on a call, and on a held lane.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Items, Operation, Result, Writer};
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

    /// A second `retry` could give a call that is held again one more attempt.
    fn is_repeatable(&self) -> bool {
        self.decision.verdict != Verdict::Retry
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
