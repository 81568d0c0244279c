//! The outbox of notices about calls that need a person.

use relane_storage::Scan;

use super::{Journal, keys};
use crate::error::Result;
use crate::machine::Notice;
use crate::record::{LaneName, codec};

impl Journal {
    /// Up to `limit` undelivered notices that follow the given one.
    pub(crate) async fn notices(
        &self,
        after: Option<&(LaneName, Notice)>,
        limit: usize,
    ) -> Result<Vec<(LaneName, Notice)>> {
        let after = after.map(|(lane, notice)| keys::notice(lane, notice.seq)).unwrap_or_default();
        let stored = self.scan_all(Scan::prefix(keys::NOTICES).after(&after).limit(limit)).await?;
        stored
            .iter()
            .map(|(key, value)| Ok((keys::lane_in(key)?, codec::decode(value, "a notice")?)))
            .collect()
    }

    pub(crate) async fn forget_notice(&self, lane: &LaneName, seq: u64) -> Result<()> {
        self.commit_in_scope("notices", async |commit| {
            commit.delete(keys::notice(lane, seq));
            Ok(())
        })
        .await
    }
}
