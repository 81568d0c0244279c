//! One lane, to look at.

use crate::inspect::{self, EntryReader, LaneAt, ModelRequest, RunReader, TranscriptReader};
use crate::journal::{EventReader, Exporter, Journal, Lanes, UsageRow};
use crate::machine::Forecast;
use crate::machine::state::LaneState;
use crate::record::LaneName;
use crate::{
    CallId, CallReport, Capability, Lane, LaneSummary, Pending, Relane, Result, RunId, RunReport,
    Subscription, Timestamp, ToolSpec,
};

/// A lane that the caller may see. It changes nothing, and names lanes as the caller knows them.
#[derive(Clone)]
pub(crate) struct LaneView {
    lane: Lane,
    relane: Relane,
    /// The length of the account's prefix in stored names.
    prefix_bytes: usize,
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

impl LaneView {
    pub(super) fn new(relane: &Relane, name: LaneName, prefix_bytes: usize) -> Self {
        Self { lane: relane.lane_named(name), relane: relane.clone(), prefix_bytes }
    }

    pub(super) fn handle(&self) -> &Lane {
        &self.lane
    }

    pub(super) fn stored_name(&self) -> &LaneName {
        self.lane.lane_name()
    }

    pub(crate) fn name(&self) -> &str {
        &self.lane.name()[self.prefix_bytes..]
    }

    pub(crate) fn account(&self) -> &str {
        self.stored_name().account()
    }

    pub(crate) fn strip_account_prefix<T: InLane>(&self, mut item: T) -> T {
        item.lane_mut().drain(..self.prefix_bytes);
        item
    }

    pub(crate) fn is_subagents(&self) -> bool {
        self.lane.is_subagents()
    }

    /// The lane at the top of its subagents' tree, which may be this one.
    pub(crate) fn root(&self) -> Self {
        self.relative(self.stored_name().root())
    }

    /// The lane of the subagent that `call` runs.
    pub(crate) fn child(&self, call: CallId) -> Self {
        self.relative(self.stored_name().child(call))
    }

    pub(crate) fn is_child_of(&self, other: &Self) -> bool {
        self.stored_name().parent().is_some_and(|(parent, _)| parent == *other.stored_name())
    }

    /// The lanes of its subagents, and of theirs.
    pub(crate) async fn descendants(&self) -> Result<Vec<Self>> {
        self.descendants_among(Lanes::All).await
    }

    pub(crate) async fn unfinished_descendants(&self) -> Result<Vec<Self>> {
        self.descendants_among(Lanes::Unfinished).await
    }

    async fn descendants_among(&self, which: Lanes) -> Result<Vec<Self>> {
        let names = self.journal().lanes(which, &self.stored_name().descendants(), "", usize::MAX).await?;
        Ok(names.into_iter().map(|name| self.relative(name)).collect())
    }

    /// Its calls' arguments are not redacted.
    pub(in crate::service) async fn state(&self) -> Result<LaneState> {
        self.lane.state().await
    }

    /// Its state after the last event that was pruned.
    pub(in crate::service) async fn base(&self) -> Result<LaneState> {
        Ok(self.journal().base(self.stored_name()).await?.state)
    }

    /// Up to event `last`.
    pub(crate) async fn entries(&self, last: u64) -> Result<EntryReader> {
        EntryReader::new(self.journal(), self.stored_name(), last).await
    }

    pub(crate) async fn summary_of(&self, state: &LaneState) -> Result<LaneSummary> {
        Ok(self.strip_account_prefix(self.lane.summary_of(state).await?))
    }

    pub(crate) async fn summary(&self) -> Result<LaneSummary> {
        Ok(self.strip_account_prefix(self.lane.summary().await?))
    }

    pub(crate) async fn summary_or_damage(&self) -> Result<LaneSummary> {
        Ok(self.strip_account_prefix(self.lane.summary_or_damage().await?))
    }

    pub(crate) async fn tools(&self, capability: Capability) -> Result<Vec<ToolSpec>> {
        self.lane.tools(capability).await
    }

    pub(crate) async fn has_key(&self, key: &str) -> Result<bool> {
        self.lane.has_key(key).await
    }

    /// When the current run next asks its model, if it is pausing after a failure.
    pub(crate) async fn retry_time(&self) -> Result<Option<Timestamp>> {
        let state = self.lane.state().await?;
        Ok(state.current().and_then(|run| run.turns.as_ref()?.setbacks.retry_at))
    }

    pub(crate) async fn forecast(&self) -> Result<Vec<Forecast>> {
        Ok(self.strip_each(self.lane.forecast().await?))
    }

    pub(crate) async fn report(&self, run: RunId) -> Result<RunReport> {
        Ok(self.strip_account_prefix(self.lane.report(run).await?))
    }

    pub(crate) async fn wait(&self, run: RunId) -> Result<RunReport> {
        Ok(self.strip_account_prefix(self.lane.wait(run).await?))
    }

    pub(crate) async fn first_seq(&self, run: RunId) -> Result<u64> {
        self.lane.first_seq(run).await
    }

    /// Its reports need [`strip_account_prefix`](Self::strip_account_prefix).
    pub(crate) async fn runs(&self, after: u64, limit: usize) -> Result<RunReader> {
        self.lane.run_reader(after, limit).await
    }

    pub(crate) async fn call(&self, call: CallId) -> Result<Option<CallReport>> {
        inspect::read_call(self.journal(), self.stored_name(), call).await
    }

    /// Its calls that wait for a person, and then those of its subagents.
    pub(crate) async fn pending(&self) -> Result<Vec<Pending>> {
        Ok(self.strip_each(self.lane.pending().await?))
    }

    pub(crate) async fn own_pending(&self) -> Result<Vec<Pending>> {
        Ok(self.strip_each(self.lane.own_pending().await?))
    }

    pub(crate) async fn unresolved(&self) -> Result<Vec<Pending>> {
        Ok(self.strip_each(inspect::unresolved_in(self.journal(), self.stored_name()).await?))
    }

    pub(crate) async fn first_event(&self) -> Result<u64> {
        self.lane.first_event().await
    }

    pub(crate) fn events(&self, after: u64) -> EventReader {
        self.lane.event_reader(after)
    }

    pub(crate) async fn subscribe(&self, after: u64) -> Result<Subscription> {
        self.lane.subscribe(after).await
    }

    pub(crate) async fn transcript(&self) -> Result<TranscriptReader> {
        TranscriptReader::of(self.journal(), self.stored_name()).await
    }

    /// The lane as it was after event `seq`.
    pub(crate) async fn at(&self, seq: u64) -> Result<LaneAt> {
        let mut lane = inspect::lane_at(self.journal(), self.stored_name(), seq).await?;
        lane.summary = self.strip_account_prefix(lane.summary);
        lane.unfinished = self.strip_each(lane.unfinished);
        Ok(lane)
    }

    /// The last request to the model, as of event `seq`.
    pub(crate) async fn request_at(&self, seq: u64) -> Result<ModelRequest> {
        inspect::request_at(self.journal(), self.stored_name(), seq).await
    }

    /// Its first line has the stored name.
    pub(crate) fn export(&self) -> Exporter {
        self.journal().export(self.stored_name())
    }

    /// Gives `visit` each of its rows in the usage ledger.
    pub(crate) async fn visit_usage(&self, mut visit: impl FnMut(UsageRow)) -> Result<()> {
        self.journal().usage(format!("{}\0", self.lane.name()).as_bytes(), |_, row| visit(row)).await
    }

    fn journal(&self) -> &Journal {
        self.relane.journal()
    }

    fn relative(&self, name: LaneName) -> Self {
        Self::new(&self.relane, name, self.prefix_bytes)
    }

    fn strip_each<T: InLane>(&self, items: Vec<T>) -> Vec<T> {
        items.into_iter().map(|item| self.strip_account_prefix(item)).collect()
    }
}
