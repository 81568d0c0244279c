//! Where lanes stand, and what they may use.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Items, LANES_PER_READ, Operation, Reader, Result};
use crate::journal::Lanes;
use crate::{Access, Capability, LaneSummary, Replay, ToolSpec};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GetLane {
    pub(crate) lane: String,
}

impl Operation for GetLane {
    type Access = Reader;
    type Item = ();
    type Output = LaneSummary;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, _: Items<'_, Self>) -> Result<LaneSummary> {
        Ok(reader.existing_lane(&self.lane).await?.summary().await?)
    }
}

/// Lists the lanes whose names follow `after`. The output is the next page's `after`, if there are more than `limit`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ListLanes {
    pub(crate) after: String,
    pub(crate) limit: Option<usize>,
}

impl Operation for ListLanes {
    type Access = Reader;
    type Item = LaneSummary;
    type Output = Option<String>;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, items: Items<'_, Self>) -> Result<Option<String>> {
        let mut after = self.after;
        let mut room = self.limit.unwrap_or(usize::MAX);
        loop {
            let lanes = reader.lanes(Lanes::All, &after, room.saturating_add(1).min(LANES_PER_READ)).await?;
            if lanes.is_empty() {
                return Ok(None);
            }
            for lane in lanes {
                if room == 0 {
                    return Ok(Some(after));
                }
                items.send(lane.summary_or_damage().await?).await?;
                after = lane.name().into();
                room -= 1;
            }
        }
    }
}

/// Lists the tools that a run with this capability could call.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListTools {
    pub(crate) capability: Capability,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ListedTool {
    pub(crate) name: String,
    pub(crate) description: String,
    parameters: Value,
    pub(crate) replay: Replay,
    pub(crate) probe: bool,
    pub(crate) access: Access,
    pub(crate) destructive: bool,
    exclusive: bool,
    timeout_s: Option<f64>,
}

impl Operation for ListTools {
    type Access = Reader;
    type Item = ();
    type Output = Vec<ListedTool>;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, _: Items<'_, Self>) -> Result<Vec<ListedTool>> {
        let listed = |tool: ToolSpec| ListedTool {
            name: tool.name,
            description: tool.description,
            parameters: tool.parameters,
            replay: tool.replay,
            probe: tool.has_probe,
            access: tool.access,
            destructive: tool.destructive,
            exclusive: tool.exclusive,
            timeout_s: tool.timeout.map(|timeout| timeout.as_secs_f64()),
        };
        Ok(reader.lane("main")?.tools(self.capability).await?.into_iter().map(listed).collect())
    }
}
