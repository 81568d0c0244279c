//! How far each schedule has got.

use super::{Journal, keys};
use crate::error::Result;
use crate::machine::ticks::Progress;
use crate::record::codec;

impl Journal {
    pub(crate) async fn schedule(&self, name: &str) -> Result<Option<Progress>> {
        self.get(&keys::schedule(name), "a schedule").await
    }

    /// Does nothing if another node has moved the schedule on `from` there meanwhile.
    pub(crate) async fn move_schedule(
        &self,
        name: &str,
        from: Option<&Progress>,
        to: &Progress,
    ) -> Result<()> {
        self.commit_in_scope("schedules", async |commit| {
            if self.schedule(name).await?.as_ref() == from {
                commit.put(keys::schedule(name), codec::encode(to));
            }
            Ok(())
        })
        .await
    }
}
