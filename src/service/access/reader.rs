//! Finding the lanes of one account, to look at.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Access, Caller, LaneView};
use crate::config::{Config, Role, Schedule};
use crate::journal::{Journal, Lanes, Trouble, UsageRow};
use crate::machine::ticks::Progress;
use crate::record::{DEFAULT_ACCOUNT, LaneName};
use crate::service::{HostMode, Service, Session};
use crate::{CallId, Event, Rejection, Result, RunId, Timestamp};

/// Sorts after every lane of a named account, and before any other that starts with a letter.
const PAST_ACCOUNTS: &str = "@\u{10ffff}";

/// Every caller may have one. The operator's covers all accounts.
pub(crate) struct Reader {
    pub(super) service: Arc<Service>,
    pub(super) caller: Caller,
    /// What the stored names of the caller's lanes start with. The caller never sees it.
    prefix: String,
}

impl Access for Reader {
    fn grant(session: &Session) -> Result<Self, Rejection> {
        let account = session.caller.account.as_ref().filter(|account| *account != DEFAULT_ACCOUNT);
        let prefix = account.map(|account| format!("@{account}/")).unwrap_or_default();
        Ok(Self { service: session.service.clone(), caller: session.caller.clone(), prefix })
    }
}

impl Reader {
    pub(crate) fn host_mode(&self) -> HostMode {
        self.service.mode
    }

    pub(crate) fn tools_away(&self) -> BTreeMap<String, String> {
        self.service.relane.tools_away()
    }

    pub(crate) fn is_owner(&self) -> bool {
        self.caller.role == Role::Owner
    }

    /// The lane of this name, which need not exist.
    pub(crate) fn lane(&self, name: &str) -> Result<LaneView> {
        LaneName::new(name)?;
        let stored = LaneName::new(&format!("{}{name}", self.prefix))?;
        let forbidden =
            || Rejection::Forbidden("a lane whose name starts with @ belongs to a named account".into());
        Ok(self.view(stored).ok_or_else(forbidden)?)
    }

    pub(crate) async fn existing_lane(&self, name: &str) -> Result<LaneView> {
        let lane = self.lane(name)?;
        let exists = self.journal().has_lane(lane.stored_name()).await?;
        if exists { Ok(lane) } else { Err(Rejection::NoSuchLane(name.into()).into()) }
    }

    /// Up to `limit` lanes that follow `after`, in the order of their names.
    pub(crate) async fn lanes(&self, which: Lanes, after: &str, limit: usize) -> Result<Vec<LaneView>> {
        let after = format!("{}{after}", self.prefix);
        let mut names = self.journal().lanes(which, &self.prefix, &after, limit).await?;
        // The default account's lanes lie on both sides of the named accounts'.
        if let Some(foreign) = names.iter().position(|name| !self.sees(name)) {
            names.truncate(foreign);
            names.extend(self.journal().lanes(which, "", PAST_ACCOUNTS, limit - foreign).await?);
        }
        Ok(self.views(names))
    }

    /// The lane that planned the call, and its copies.
    pub(crate) async fn lanes_with(&self, call: CallId) -> Result<Vec<LaneView>> {
        Ok(self.views(self.journal().lanes_with(call).await?))
    }

    /// The lanes that have an unresolved unknown.
    pub(crate) async fn lanes_in_doubt(&self) -> Result<Vec<LaneView>> {
        Ok(self.views(self.journal().lanes_in_doubt().await?))
    }

    /// The lanes that are held, or whose last run went badly.
    pub(crate) async fn troubled_lanes(&self) -> Result<Vec<(LaneView, Trouble)>> {
        let marked = self.journal().troubled_lanes(&self.prefix).await?;
        Ok(marked.into_iter().filter_map(|(lane, trouble)| Some((self.view(lane)?, trouble))).collect())
    }

    /// The lane in which to decide on a call. It needs naming only if the call waits in a copy too.
    pub(crate) async fn lane_to_decide_in(&self, call: CallId, named: Option<&str>) -> Result<LaneView> {
        let named = named.map(|name| self.lane(name)).transpose()?;
        let mut lanes = self.journal().lanes_with(call).await?;
        lanes
            .retain(|lane| self.sees(lane) && named.as_ref().is_none_or(|named| named.stored_name() == lane));
        let lane = self.service.relane.lane_to_decide_in(call, lanes).await?;
        Ok(LaneView::new(&self.service.relane, lane.lane_name().clone(), self.prefix.len()))
    }

    /// Gives `visit` the events that made ids between two times, until it returns false.
    pub(crate) async fn visit_origins(
        &self,
        from: Timestamp,
        to: Timestamp,
        mut visit: impl FnMut(Event) -> bool,
    ) -> Result<()> {
        self.journal().visit_origins(from, to, None, |lane, event| !self.sees(lane) || visit(event)).await
    }

    /// The lane's unfinished runs, oldest first. Fails if one was started with the settings of another folder.
    pub(crate) async fn runs_to_continue(&self, lane: &LaneView) -> Result<Vec<RunId>> {
        let unfinished = lane.handle().unfinished_runs().await?;
        // A daemon has checked every lane when it started.
        if let (HostMode::Command, Some(config)) = (self.service.mode, self.service.config()) {
            for (run, origin) in &unfinished {
                config.check_may_continue(*run, origin.as_deref())?;
            }
        }
        Ok(unfinished.into_iter().map(|(run, _)| run).collect())
    }

    /// Gives `visit` each row of the usage ledger, with its lane.
    pub(crate) async fn visit_usage(&self, mut visit: impl FnMut(LaneView, UsageRow)) -> Result<()> {
        let visit = |lane, row| {
            if let Some(lane) = self.view(lane) {
                visit(lane, row);
            }
        };
        self.journal().usage(self.prefix.as_bytes(), visit).await
    }

    pub(crate) fn config(&self) -> Option<Arc<Config>> {
        self.service.config()
    }

    /// None if the schedule's lane is another account's.
    pub(crate) async fn schedule(
        &self,
        name: &str,
        schedule: &Schedule,
    ) -> Result<Option<(LaneView, Option<Progress>)>> {
        let Some(lane) = self.view(schedule.lane.clone()) else { return Ok(None) };
        Ok(Some((lane, self.journal().schedule(name).await?)))
    }

    /// The caller's own account, or for the operator each that has credits.
    pub(crate) async fn accounts(&self) -> Result<Vec<String>> {
        match &self.caller.account {
            Some(own) => Ok(vec![own.clone()]),
            None => self.journal().accounts().await,
        }
    }

    /// The credits that are left. None for an account that was never given any, or is not the caller's.
    pub(crate) async fn balance(&self, account: &str) -> Result<Option<i64>> {
        if self.caller.account.as_ref().is_some_and(|own| own != account) {
            return Ok(None);
        }
        Ok(self.journal().balance(account).await?.map(|balance| balance.left()))
    }

    pub(super) fn journal(&self) -> &Journal {
        self.service.relane.journal()
    }

    pub(super) fn sees(&self, lane: &LaneName) -> bool {
        let is_ours = lane.as_str().starts_with(&self.prefix)
            && lane.as_str().starts_with('@') != self.prefix.is_empty();
        is_ours || self.caller.account.is_none()
    }

    fn view(&self, lane: LaneName) -> Option<LaneView> {
        self.sees(&lane).then(|| LaneView::new(&self.service.relane, lane, self.prefix.len()))
    }

    fn views(&self, lanes: impl IntoIterator<Item = LaneName>) -> Vec<LaneView> {
        lanes.into_iter().filter_map(|lane| self.view(lane)).collect()
    }
}
