//! The tools that runs may use.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Items, Operation, Reader, Result};
use crate::{Access, Capability, Replay, ToolSpec};

/// Lists the tools that a run with this capability could call.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListTools {
    pub(crate) capability: Capability,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct ListedTool {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) parameters: Value,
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

/// Says why each tool that is away is so. A name that ends in `*` stands for the tools of a server that never listed them.
pub(crate) struct ListToolsAway;

impl Operation for ListToolsAway {
    type Access = Reader;
    type Item = ();
    type Output = BTreeMap<String, String>;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, _: Items<'_, Self>) -> Result<Self::Output> {
        Ok(reader.tools_away())
    }
}
