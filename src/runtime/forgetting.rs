//! Erasing lanes: one that is named, or those that have been idle for long.

use std::collections::BTreeMap;
use std::time::Duration;

use relane_storage::StoreError;

use super::command::Command;
use super::{Lane, Relane};
use crate::error::{Error, Rejection, Result};
use crate::journal::{Claim, Lanes};
use crate::record::{LaneName, Timestamp};

/// Another node lets go of an idle subagent's lane within a second.
const TRIES: u32 = 30;
const PAUSE: Duration = Duration::from_millis(100);
const LANES_PER_PAGE: usize = 500;

impl Lane {
    /// Erases the lane and its subagents, atomically. It is refused unless they are idle, and have no unresolved
    /// unknown. Their effect keys and idempotency keys go on counting, without their results.
    pub async fn forget(&self) -> Result<()> {
        let (relane, lane) = (self.executor(), self.lane_name());
        if lane.parent().is_some() || *lane == lane.forgotten() {
            return Err(Rejection::Invalid(format!("lane {lane} cannot be forgotten by itself")).into());
        }
        let turn = relane.journal().lock_pruning().await?;
        let forgotten = async {
            let state = self.state().await?;
            state.check_may_forget(lane, Timestamp::now())?;
            let claims = relane.claims_by_lane(|root| root == lane).await?.remove(lane);
            relane.erase(lane, state.seq, claims.unwrap_or_default()).await
        };
        forgotten.await.and(turn.end().await)
    }
}

impl Relane {
    /// Gives how many there were. The caller has locked pruning.
    pub(super) async fn forget_lanes_idle_since(&self, cutoff: Timestamp) -> Result<u64> {
        let (mut claims, mut after, mut forgotten) = (None, String::new(), 0);
        loop {
            let lanes = self.journal().lanes(Lanes::All, "", &after, LANES_PER_PAGE).await?;
            let Some(last) = lanes.last() else { return Ok(forgotten) };
            after = last.to_string();
            for lane in lanes.iter().filter(|lane| lane.parent().is_none() && **lane != lane.forgotten()) {
                let erased = async {
                    let state = self.journal().load(lane).await?.state;
                    if state.updated_at >= cutoff {
                        return Ok(0);
                    }
                    state.check_may_forget(lane, Timestamp::now())?;
                    // A lane that has claimed a key since this was read is no longer idle.
                    let claims = match &mut claims {
                        Some(claims) => claims,
                        None => claims.insert(self.claims_by_lane(|_| true).await?),
                    };
                    self.erase(lane, state.seq, claims.remove(lane).unwrap_or_default()).await.map(|()| 1)
                };
                match erased.await {
                    Err(Error::Rejected(_)) => {}
                    Err(error) if error.is_damage() => {
                        tracing::warn!(%lane, %error, "a lane was not forgotten")
                    }
                    erased => forgotten += erased?,
                }
            }
        }
    }

    /// The claims on effect keys that each wanted lane holds, with its subagents.
    async fn claims_by_lane(
        &self,
        is_wanted: impl Fn(&LaneName) -> bool,
    ) -> Result<BTreeMap<LaneName, Vec<Claim>>> {
        let (mut found, mut page) = (BTreeMap::<_, Vec<_>>::new(), self.journal().claims(None).await?);
        while !page.is_empty() {
            for claim in &page {
                let root = LaneName::new(&claim.lane)?.root();
                if is_wanted(&root) {
                    found.entry(root).or_default().push(claim.clone());
                }
            }
            page = self.journal().claims(page.last()).await?;
        }
        Ok(found)
    }

    async fn erase(&self, lane: &LaneName, seq: u64, held: Vec<Claim>) -> Result<()> {
        let mut claims = Vec::new();
        for claim in held {
            // Once its holder is erased, nothing would show that such a key is free.
            if !self.release_if_never_used(&claim).await? {
                claims.push(claim.digest);
            }
        }
        // An unsettled debt has its lane's name.
        if self.journal().balance(lane.account()).await?.is_some() {
            self.journal().settle(lane.account()).await?;
        }
        let mut tries = 1..TRIES;
        loop {
            match self.shared().ask(lane, Command::Forget { seq, claims: claims.clone() }).await {
                Err(Error::Store(StoreError::Owned(_))) if tries.next().is_some() => {
                    tokio::time::sleep(PAUSE).await
                }
                // Its answer was lost, and it was sent again.
                Err(Error::Rejected(Rejection::Busy(_))) if !self.journal().has_lane(lane).await? => {
                    return Ok(());
                }
                answer => return answer.map(drop),
            }
        }
    }
}
