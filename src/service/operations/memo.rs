//! What a command tool asks while it runs: its memos and steps.

use serde::{Deserialize, Serialize};

use super::{Items, Operation, Result, ToolProcess};
use crate::machine::MemoRequest;
use crate::record::Kept;

/// A detached program may send this from another version of relane, so its fields may be added to but not changed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct UseMemo {
    pub(crate) credential: String,
    pub(crate) request: MemoRequest,
}

impl Operation for UseMemo {
    type Access = ToolProcess;
    type Item = ();
    type Output = Option<Kept>;

    /// A step that was begun twice would count as interrupted, unless the request is named.
    fn is_repeatable(&self) -> bool {
        !matches!(self.request, MemoRequest::BeginStep { request: None, .. })
    }

    async fn run(self, process: ToolProcess, _: Items<'_, Self>) -> Result<Option<Kept>> {
        Ok(process.attempt(&self.credential)?.request(self.request).await?)
    }
}
