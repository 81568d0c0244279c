//! Erasing a lane.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Items, Operation, Result, Writer};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Forget {
    pub(crate) lane: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Forgotten {
    pub(crate) lane: String,
    /// How many subagents' lanes went with it.
    pub(crate) subagents: usize,
}

impl Operation for Forget {
    type Access = Writer;
    type Item = ();
    type Output = Forgotten;

    fn is_repeatable(&self) -> bool {
        false
    }

    async fn run(self, writer: Writer, _: Items<'_, Self>) -> Result<Forgotten> {
        let lane = writer.existing_lane(&self.lane).await?;
        let subagents = lane.descendants().await?.len();
        writer.forget(&lane).await?;
        Ok(Forgotten { lane: self.lane, subagents })
    }
}
