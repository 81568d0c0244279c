//! What a command tool asks while it runs: its memos and steps.

use serde::{Deserialize, Serialize};

use super::{Items, Operation, Result, ToolProcess};
use crate::machine::MemoRequest;
use crate::record::Kept;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct UseMemo {
    pub(crate) credential: String,
    pub(crate) request: MemoRequest,
}

impl Operation for UseMemo {
    type Access = ToolProcess;
    type Item = ();
    type Output = Option<Kept>;

    /// A step that was begun twice would count as interrupted.
    fn is_repeatable(&self) -> bool {
        false
    }

    async fn run(self, process: ToolProcess, _: Items<'_, Self>) -> Result<Option<Kept>> {
        Ok(process.attempt(&self.credential)?.request(self.request).await?)
    }
}
