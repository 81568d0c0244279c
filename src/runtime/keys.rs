//! Finding out where an effect key stands, claiming it, and waiting for its holder.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use relane_storage::Fence;
use tokio::time::{Instant, timeout};

use super::Relane;
use super::command::Command;
use super::probing::probe_again;
use super::routing::through_outages;
use super::shared::Shared;
use crate::error::{Error, Rejection, Result};
use crate::inspect;
use crate::journal::{Claim, Lanes};
use crate::machine::state::{Call, LaneState};
use crate::machine::{Job, KeyEnd, KeyStanding, WantedKey};
use crate::record::{CallId, LaneName, Outcome, Output, Timestamp, Verdict, Wait};
use crate::tool::CallInfo;

/// How often a waiting call looks at the claim, since another node gives no signal.
const LOOK_AT_CLAIM_EVERY: Duration = Duration::from_millis(100);
/// How often it looks at the holder's lane, which costs more.
const LOOK_AT_HOLDER_EVERY: Duration = Duration::from_secs(1);

/// One call's interest in one key.
pub(super) struct KeyQuest<'a> {
    pub(super) shared: &'a Arc<Shared>,
    pub(super) call: &'a CallInfo,
    pub(super) key: &'a WantedKey,
    pub(super) fence: &'a Fence,
}

impl KeyQuest<'_> {
    pub(super) async fn run(&self, job: Job) -> KeyStanding {
        let found = through_outages(|| async {
            if job == Job::AwaitKey {
                self.await_change().await?;
            }
            self.look(job == Job::ClaimKey).await
        });
        found.await.unwrap_or_else(|error| KeyStanding::Unreadable(error.to_string()))
    }

    async fn look(&self, may_claim: bool) -> Result<KeyStanding> {
        let (journal, lane) = (&self.shared.journal, &self.call.lane);
        let mut probed = BTreeSet::from_iter(self.key.overrules);
        'again: loop {
            let mut unknowns = Vec::new();
            for claim in journal.claims_on(lane, &self.key.digest).await? {
                if claim.call == self.call.id() && claim.lane == lane.as_str() {
                    return Ok(KeyStanding::Ours(claim.digest));
                }
                match self.standing_of(&claim).await? {
                    KeyStanding::Free if may_claim => release(self.shared, &claim, None).await?,
                    KeyStanding::Free => {}
                    KeyStanding::Unknown { holder } if probed.insert(holder) => {
                        let attended =
                            self.call.target.function.as_deref().map(|(function, _)| (function, lane));
                        match Box::pin(probe_again(
                            self.shared,
                            &LaneName::new(&claim.lane)?,
                            holder,
                            attended,
                        ))
                        .await
                        {
                            Ok(None) => continue 'again,
                            Ok(Some(_)) | Err(Error::Rejected(_)) => unknowns.push(claim),
                            Err(error) => return Err(error),
                        }
                    }
                    KeyStanding::Unknown { .. } => unknowns.push(claim),
                    standing => return Ok(standing),
                }
            }
            let beside = |holder| format!("{}.{holder}", self.key.digest);
            // The last in the chain of repeats, beside which nothing is claimed yet.
            let is_last = |holder: &CallId| unknowns.iter().all(|claim| claim.digest != beside(*holder));
            let unknown = unknowns.iter().map(|claim| claim.call).find(is_last);
            let digest = match unknown {
                Some(holder) if may_claim && self.key.overrules == unknown => beside(holder),
                Some(holder) => return Ok(KeyStanding::Unknown { holder }),
                None if may_claim => self.key.digest.clone(),
                None => return Ok(KeyStanding::Free),
            };
            if journal.try_claim(self.fence, &self.our_claim(&digest)).await? {
                return Ok(KeyStanding::Ours(digest));
            }
        }
    }

    fn our_claim(&self, digest: &str) -> Claim {
        Claim {
            digest: digest.into(),
            lane: self.call.lane().into(),
            call: self.call.id(),
            args: self.call.target.args.clone(),
            fingerprint: self.key.fingerprint.clone(),
        }
    }

    async fn standing_of(&self, claim: &Claim) -> Result<KeyStanding> {
        let (journal, holder) = (&self.shared.journal, claim.call);
        let succeeded = |output| KeyStanding::Succeeded {
            holder,
            fingerprint: claim.fingerprint.clone(),
            args: claim.args.clone(),
            output,
        };
        match journal.end_of(claim).await? {
            Some(KeyEnd::Succeeded { expires, .. }) if expires <= Timestamp::now() => {
                return Ok(KeyStanding::Free);
            }
            Some(KeyEnd::Succeeded { output, .. }) => return Ok(succeeded(output)),
            Some(KeyEnd::Unknown) => return Ok(KeyStanding::Unknown { holder }),
            None => {}
        }
        let lane = LaneName::new(&claim.lane)?;
        let state = journal.load(&lane).await?.state;
        if let Some((_, call)) = state.call(holder).filter(|(_, call)| !call.is_finished()) {
            if self.is_awaited_by(&lane, holder).await? {
                return Ok(KeyStanding::Deadlocked { holder });
            }
            let stalled = is_stalled(&state, call) || !self.get_going(&lane, &state).await?;
            return Ok(KeyStanding::Unfinished { holder, stalled });
        }
        if journal.end_of(claim).await?.is_some() {
            return Box::pin(self.standing_of(claim)).await;
        }
        // The holder ended without knowing of its claim, after a crash or a salvage. Its own result decides.
        let Some(report) = inspect::read_call(journal, &lane, holder).await? else {
            return Ok(KeyStanding::Unknown { holder });
        };
        let vouched = report.decisions.iter().find(|record| record.decision.verdict == Verdict::Succeeded);
        let final_args = report.unredacted.as_ref().map_or(&report.args, |unredacted| &unredacted.0);
        Ok(match vouched {
            // A person changed its arguments after this claim, so it never ran with these.
            _ if report.issued_args.is_some() && *final_args != claim.args => KeyStanding::Free,
            _ if report.is_unresolved() => KeyStanding::Unknown { holder },
            Some(record) => {
                succeeded(Output::reported(record.decision.note.clone().unwrap_or_default()).into())
            }
            None if report.outcome == Some(Outcome::Ok) && report.holder.is_none() => {
                succeeded(Output::reported(report.text).into())
            }
            None => KeyStanding::Free,
        })
    }

    /// Resumes the holder's lane if a crash has left it, and it has our settings. Gives whether it is going.
    async fn get_going(&self, lane: &LaneName, state: &LaneState) -> Result<bool> {
        let root = lane.root();
        if self.shared.is_driven(&root).await? {
            return Ok(true);
        }
        let origin = self.shared.registry().rules.origin.clone();
        if state.held || state.runs.iter().any(|run| run.origin != origin && run.function.is_none()) {
            return Ok(false);
        }
        match self.shared.ask(&root, Command::Resume).await {
            Err(Error::Rejected(_)) => Ok(false),
            resumed => resumed.map(|_| true),
        }
    }

    /// Whether the holder waits for this call: as its parent, or through the keys that its nested calls wait for.
    async fn is_awaited_by(&self, lane: &LaneName, holder: CallId) -> Result<bool> {
        let journal = &self.shared.journal;
        let (mut seen, mut to_visit) = (BTreeSet::new(), vec![(lane.clone(), holder)]);
        while let Some((lane, id)) = to_visit.pop() {
            if !seen.insert(id) {
                continue;
            }
            let state = journal.load(&lane).await?.state;
            let mut below = Vec::from_iter(
                descendants(&state, id).into_iter().map(|(id, call)| (id, call.waits_for().cloned())),
            );
            for (subagent, _) in below.clone() {
                for child in
                    journal.lanes(Lanes::Unfinished, lane.child(subagent).as_str(), "", usize::MAX).await?
                {
                    let state = journal.load(&child).await?.state;
                    below.extend(state.open_calls().map(|(id, call)| (id, call.waits_for().cloned())));
                }
            }
            for (id, wait) in below {
                if id == self.call.id() {
                    return Ok(true);
                }
                if let Some(Wait::Key { holder, .. }) = wait {
                    to_visit.extend(journal.lanes_with(holder).await?.into_iter().map(|lane| (lane, holder)));
                }
            }
        }
        Ok(false)
    }

    /// Returns once no holder is without an end, or it is time to look at the holder again.
    async fn await_change(&self) -> Result<()> {
        let (journal, began, mut holder) = (&self.shared.journal, Instant::now(), None);
        while began.elapsed() < LOOK_AT_HOLDER_EVERY {
            let changed = self.shared.key_changed.notified();
            let mut is_unfinished = false;
            for claim in journal.claims_on(&self.call.lane, &self.key.digest).await? {
                is_unfinished |= journal.end_of(&claim).await?.is_none()
                    && *holder.get_or_insert(claim.call) == claim.call;
            }
            if !is_unfinished {
                break;
            }
            let _ = timeout(LOOK_AT_CLAIM_EVERY, changed).await;
        }
        Ok(())
    }
}

/// The call and its unfinished nested calls, at any depth.
fn descendants(state: &LaneState, id: CallId) -> Vec<(CallId, &Call)> {
    let Some((_, call)) = state.call(id).filter(|(_, call)| !call.is_finished()) else { return Vec::new() };
    [(id, call)]
        .into_iter()
        .chain(call.nested.calls().flat_map(|nested| descendants(state, nested)))
        .collect()
}

fn is_stalled(state: &LaneState, holder: &Call) -> bool {
    let waits = |call: &Call| {
        call.needs_a_person()
            || call.awaits_result()
            || call.subagent_waits
            || call.waits_for() == Some(&Wait::Program {})
    };
    let mut nested = holder.nested.calls().flat_map(|nested| descendants(state, nested));
    waits(holder) || nested.any(|(_, call)| waits(call))
}

async fn release(shared: &Arc<Shared>, claim: &Claim, person: Option<(String, String)>) -> Result<()> {
    let command = Command::ReleaseKey { call: claim.call, digest: claim.digest.clone(), person };
    shared.ask(&LaneName::new(&claim.lane)?, command).await.map(drop)
}

impl Relane {
    /// Takes the [effect key](crate::ToolSpec::key) from `holder`, a call that has ended, so that the next call with that
    /// key runs. Who did it, and why, is stored in the holder's lane.
    pub async fn free_key(&self, holder: CallId, by: &str, reason: &str) -> Result<()> {
        self.free_key_within(holder, by, reason, |_| true).await
    }

    /// The same, if the holder is in a lane that `may_see` accepts.
    pub(crate) async fn free_key_within(
        &self,
        holder: CallId,
        by: &str,
        reason: &str,
        may_see: impl Fn(&LaneName) -> bool,
    ) -> Result<()> {
        // This reads every claim, since the holder's events may have been pruned. It is seldom done.
        let mut claims = self.journal().claims(None).await?;
        while !claims.is_empty() {
            let is_wanted = |claim: &&Claim| {
                claim.call == holder && LaneName::new(&claim.lane).is_ok_and(|lane| may_see(&lane))
            };
            if let Some(claim) = claims.iter().find(is_wanted) {
                return release(self.shared(), claim, Some((by.into(), reason.into()))).await;
            }
            claims = self.journal().claims(claims.last()).await?;
        }
        Err(match self.journal().lanes_with(holder).await?.iter().any(may_see) {
            true => Rejection::Conflict(format!("call {holder} holds no key")).into(),
            false => Rejection::NoSuchCall(holder).into(),
        })
    }

    /// Whether the claim has outlived a call that ended before its intent. Only that call's events tell so.
    async fn was_never_used(&self, claim: &Claim) -> Result<bool> {
        let holder = inspect::read_call(self.journal(), &LaneName::new(&claim.lane)?, claim.call).await?;
        Ok(holder.is_some_and(|holder| holder.outcome == Some(Outcome::NotRun) || holder.holder.is_some()))
    }

    /// Gives whether it was removed.
    pub(super) async fn release_if_never_used(&self, claim: &Claim) -> Result<bool> {
        let is_unused = self.journal().end_of(claim).await?.is_none() && self.was_never_used(claim).await?;
        if is_unused {
            release(self.shared(), claim, None).await?;
        }
        Ok(is_unused)
    }

    /// Removes the keys whose time is over, and gives their number.
    pub(super) async fn prune_effect_keys(&self, now: Timestamp) -> Result<u64> {
        let (mut claims, mut pruned) = (self.journal().claims(None).await?, 0);
        while !claims.is_empty() {
            for claim in &claims {
                let is_over = match self.journal().end_of(claim).await? {
                    Some(KeyEnd::Succeeded { expires, .. }) => expires <= now,
                    Some(KeyEnd::Unknown) => false,
                    None => self.was_never_used(claim).await.unwrap_or(false),
                };
                if is_over {
                    release(self.shared(), claim, None).await?;
                    pruned += 1;
                }
            }
            claims = self.journal().claims(claims.last()).await?;
        }
        Ok(pruned)
    }
}
