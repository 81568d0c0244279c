//! Resuming every unfinished lane when the daemon starts. Each recovery decision is logged as it is stored.

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::config::Config;
use crate::{Lane, Relane, Result};

const LANES_AT_ONCE: usize = 128;

pub(crate) async fn restore(relane: &Relane, config: &Config) -> Result<()> {
    let mut lanes = relane.unfinished_lanes().await?;
    // A subagent's lane is resumed by its parent.
    lanes.retain(|lane| !lane.is_subagents());
    let restored = stream::iter(&lanes).map(|lane| async move {
        match restore_lane(lane, config).await {
            Err(error) if error.concerns_one_lane() => {
                tracing::error!(lane = lane.name(), %error, "a lane cannot go on");
                Ok(false)
            }
            restored => restored,
        }
    });
    let restored: Vec<bool> = restored.buffer_unordered(LANES_AT_ONCE).try_collect().await?;
    let resumed = restored.iter().filter(|&&resumed| resumed).count();
    tracing::info!(resumed, not_resumed = lanes.len() - resumed, "restored the unfinished lanes");
    Ok(())
}

async fn restore_lane(lane: &Lane, config: &Config) -> Result<bool> {
    // The state is dropped at once, since it may be heavy and many lanes are restored together.
    let (is_held, foreign) = lane.state().await.map(|state| {
        let mut runs = state.runs.iter();
        (state.held, runs.find_map(|run| config.check_may_continue(run.id, run.origin.as_deref()).err()))
    })?;
    if foreign.is_some() {
        // Hold the lane, or the next request to it would start it with the wrong tools.
        lane.hold("its run was started with the settings of another folder").await?;
    }
    if is_held || foreign.is_some() {
        tracing::warn!(lane = lane.name(), "a lane is held until someone releases it");
        return Ok(false);
    }
    lane.resume().await.map(|_| true)
}
