//! The executor as one caller may use it. Every route and every command goes through here.

use std::collections::BTreeSet;

use super::access::Caller;
use crate::config::Role;
use crate::inspect::{self, Listing};
use crate::journal::Lanes;
use crate::machine::Forecast;
use crate::record::{DEFAULT_ACCOUNT, LaneName};
use crate::{
    CallId, Decision, Event, EventKind, Lane, LaneSummary, Pending, Rejection, Relane, Result, RunReport,
};

/// Sorts after every lane of a named account, and before any other that starts with a letter.
const PAST_ACCOUNTS: &str = "@\u{10ffff}";
const LANES_PER_PAGE: usize = 100;

#[derive(Clone)]
pub(crate) struct Desk {
    pub(super) relane: Relane,
    pub(super) caller: Caller,
    /// What the stored names of the caller's lanes start with. The caller never sees it.
    pub(super) prefix: String,
}

/// Something that names a lane.
pub(crate) trait InLane {
    fn lane_mut(&mut self) -> &mut String;
}

macro_rules! in_lane {
    ($($name:ty),*) => {$(
        impl InLane for $name {
            fn lane_mut(&mut self) -> &mut String {
                &mut self.lane
            }
        }
    )*};
}

in_lane!(RunReport, LaneSummary, Pending, Forecast);

impl InLane for String {
    fn lane_mut(&mut self) -> &mut String {
        self
    }
}

impl Desk {
    pub(crate) fn new(relane: Relane, caller: Caller) -> Self {
        let account = caller.account.as_ref().filter(|account| *account != DEFAULT_ACCOUNT);
        Self { prefix: account.map(|account| format!("@{account}/")).unwrap_or_default(), relane, caller }
    }

    /// `item` with its lane's name as the caller knows it.
    pub(crate) fn shown<T: InLane>(&self, mut item: T) -> T {
        item.lane_mut().drain(..self.prefix.len());
        item
    }

    pub(crate) fn sees(&self, lane: &LaneName) -> bool {
        let is_ours = lane.as_str().starts_with(&self.prefix)
            && lane.as_str().starts_with('@') != self.prefix.is_empty();
        is_ours || self.caller.account.is_none()
    }

    /// To look at. It need not exist.
    pub(crate) fn lane(&self, name: &str) -> Result<Lane> {
        LaneName::new(name)?;
        let stored = LaneName::new(&format!("{}{name}", self.prefix))?;
        if !self.sees(&stored) {
            return Err(Rejection::Forbidden(
                "a lane whose name starts with @ belongs to a named account".into(),
            )
            .into());
        }
        Ok(self.relane.lane_named(stored))
    }

    pub(crate) async fn existing_lane(&self, name: &str) -> Result<Lane> {
        let lane = self.lane(name)?;
        let exists = self.relane.journal().has_lane(lane.lane_name()).await?;
        if exists { Ok(lane) } else { Err(Rejection::NoSuchLane(name.into()).into()) }
    }

    /// The same desk, if the caller may change things.
    pub(crate) fn as_owner(&self) -> Result<&Self> {
        let refusal = || Rejection::Forbidden("this token is a viewer's, and may only look".into()).into();
        if self.caller.role == Role::Owner { Ok(self) } else { Err(refusal()) }
    }

    /// The whole executor, if the caller is the operator.
    pub(crate) fn as_operator(&self) -> Result<&Relane> {
        let refusal = || Rejection::Forbidden("only the operator's token may do that".into()).into();
        if self.caller.account.is_none() { Ok(&self.relane) } else { Err(refusal()) }
    }

    /// Who is recorded as deciding. A token's name cannot be overridden.
    pub(crate) fn signature(&self, claimed: &str) -> String {
        self.caller.token.as_deref().unwrap_or(claimed).into()
    }

    /// Up to `limit` of the caller's lanes that follow `after`.
    pub(crate) async fn lanes(&self, which: Lanes, after: &str, limit: usize) -> Result<Vec<Lane>> {
        let (journal, after) = (self.relane.journal(), format!("{}{after}", self.prefix));
        let mut names = journal.lanes(which, &self.prefix, &after, limit).await?;
        if let Some(foreign) = names.iter().position(|name| !self.sees(name)) {
            names.truncate(foreign);
            names.extend(journal.lanes(which, "", PAST_ACCOUNTS, limit - foreign).await?);
        }
        Ok(names
            .into_iter()
            .filter(|name| self.sees(name))
            .map(|name| self.relane.lane_named(name))
            .collect())
    }

    pub(crate) async fn summaries(&self, after: &str, limit: usize) -> Result<Vec<LaneSummary>> {
        let mut summaries = Vec::new();
        for lane in self.lanes(Lanes::All, after, limit).await? {
            summaries.push(self.shown(lane.summary_or_damage().await?));
        }
        Ok(summaries)
    }

    /// Adds the waiting calls of the lanes that follow `after`, whole lanes at a time, until there are enough.
    pub(crate) async fn pending(
        &self,
        mut pending: Listing,
        after: &str,
        is_enough: impl Fn(&Listing) -> bool,
    ) -> Result<Listing> {
        let mut after = after.to_owned();
        loop {
            let lanes = self.lanes(Lanes::Unfinished, &after, LANES_PER_PAGE).await?;
            let Some(last) = lanes.last() else { return Ok(pending) };
            after = self.shown(last.name().to_owned());
            for lane in lanes {
                if is_enough(&pending) {
                    return Ok(pending);
                }
                match lane.own_pending().await {
                    Err(error) if error.is_damage() => {
                        tracing::warn!(lane = lane.name(), %error, "a lane is left out")
                    }
                    found => pending.extend(found?.into_iter().map(|call| self.shown(call))),
                }
            }
        }
    }

    /// The lane of a call, which needs naming only if a copy has it too. Another account's call does not exist.
    pub(crate) async fn lane_of(&self, call: CallId, named: Option<&str>) -> Result<Lane> {
        let named = named.map(|name| self.lane(name)).transpose()?;
        let mut lanes = self.relane.journal().lanes_with(call).await?;
        lanes.retain(|lane| self.sees(lane) && named.as_ref().is_none_or(|named| named.lane_name() == lane));
        self.relane.lane_to_decide_in(call, lanes).await
    }

    pub(crate) async fn decide(&self, call: CallId, lane: Option<&str>, decision: Decision) -> Result<Lane> {
        let lane = self.as_owner()?.lane_of(call, lane).await?;
        lane.decide(call, Decision { by: self.signature(&decision.by), ..decision }).await.map(|()| lane)
    }

    /// The whole id of the one call, or else of the one run, that starts with `start`.
    pub(crate) async fn complete_id(&self, start: &str, of_run: bool) -> Result<String> {
        let (start, what) = (start.to_ascii_uppercase(), if of_run { "run" } else { "call" });
        let padded = |with: &str| {
            format!("{start}{}", with.repeat(26usize.saturating_sub(start.len()))).parse::<CallId>()
        };
        let missing = || Rejection::Invalid(format!("there is no {what} whose id starts with {start:?}"));
        let (low, high) =
            padded("0").ok().zip(padded("Z").ok()).filter(|_| !start.is_empty()).ok_or_else(missing)?;
        let mut found = BTreeSet::new();
        let visit = |lane: &LaneName, event: Event| {
            let ids = match event.kind {
                EventKind::RunSubmitted { run, .. } if of_run => vec![run.to_string()],
                kind => kind
                    .planned()
                    .iter()
                    .filter(|_| !of_run)
                    .map(|planned| planned.call.to_string())
                    .collect(),
            };
            found.extend(ids.into_iter().filter(|id| id.starts_with(&start) && self.sees(lane)));
            found.len() < 2
        };
        self.relane.journal().visit_origins(low.minted_at(), high.minted_at(), None, visit).await?;
        match (found.pop_first(), found.pop_first()) {
            (Some(one), Some(other)) => Err(Rejection::Invalid(format!(
                "{start} starts more than one {what}'s id, such as {one} and {other}"
            ))
            .into()),
            (only, _) => Ok(only.ok_or_else(missing)?),
        }
    }

    pub(crate) async fn unresolved(&self) -> Result<Vec<Pending>> {
        let (journal, mut unresolved) = (self.relane.journal(), Listing::default());
        for lane in journal.lanes_in_doubt().await?.iter().filter(|lane| self.sees(lane)) {
            unresolved.extend(
                inspect::unresolved_in(journal, lane).await?.into_iter().map(|call| self.shown(call)),
            );
        }
        Ok(unresolved.calls)
    }
}
