//! The owner's answer to each request.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::timeout;

use super::{Owner, Standing};
use crate::cli::exit::Failure;
use crate::cli::view;
use crate::server::{Desk, Slot};
use crate::socket::{Connection, Item, Reply, Request};
use crate::{Error, Lane, Rejection, RunReport, Update};

const LANES_PER_PAGE: usize = 500;
/// For a request to arrive, once it has begun. An import is a long one.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(600);

/// Why an answer ends early.
pub(super) enum Stop {
    Error(Error),
    OtherConfig,
    HungUp,
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

pub(super) struct Answer<'a> {
    pub(super) owner: &'a Owner,
    pub(super) desk: &'a Desk,
    pub(super) connection: &'a mut Connection,
}

/// This process's own command has no slot.
pub(super) async fn serve(
    owner: Owner,
    mut connection: Connection,
    desk: Desk,
    slot: Option<Arc<Slot>>,
) -> io::Result<()> {
    connection.greet(&owner.introduction()).await?;
    if let Some(slot) = &slot {
        tokio::select! {
            biased;
            begun = connection.first_byte() => begun?,
            () = slot.silent_too_long() => return Ok(()),
        }
    }
    let request = timeout(REQUEST_TIMEOUT, connection.receive_request(desk.as_operator().is_ok())).await??;
    let Ok(_staying) = slot.as_ref().filter(|_| request.waits()).map(|slot| slot.stay()).transpose() else {
        return connection.send(&Reply::Crowded).await;
    };
    let last = match (Answer { owner: &owner, desk: &desk, connection: &mut connection }).to(request).await {
        Ok(()) => Reply::Done,
        Err(Stop::Error(Error::ShuttingDown)) => Reply::Closing,
        Err(Stop::Error(error)) if error.is_outage() => Reply::Outage(Failure::from(error)),
        Err(Stop::Error(error)) => Reply::Failed(Failure::from(error)),
        Err(Stop::OtherConfig) => Reply::OtherConfig(std::process::id()),
        Err(Stop::HungUp) => return Ok(()),
    };
    connection.send(&last).await
}

impl Answer<'_> {
    async fn to(&mut self, request: Request) -> Result<(), Stop> {
        let (desk, inner) = (self.desk, &self.owner.0);
        match request {
            Request::Execute { settings, work } => self.execute(settings, work).await,
            Request::Operate(operation) => {
                self.send(Item::Value(self.owner.operate(desk, operation).await?)).await
            }
            Request::TakeOver if inner.standing == Standing::Daemon && !inner.relane.is_closing() => {
                let (store, pid) =
                    (inner.home.as_ref().map(|home| home.folder.display().to_string()), std::process::id());
                Err(Rejection::Conflict(format!(
                    "the store {} is already served, by process {pid}",
                    store.unwrap_or_default()
                ))
                .into())
            }
            Request::TakeOver => {
                desk.as_operator()?;
                inner.yielded.cancel();
                Err(Error::ShuttingDown.into())
            }
            Request::Tools { capability } => {
                let tools = desk.lane("main")?.tools(capability).await?;
                self.send_all(tools.iter().map(|tool| Item::Value(view::tables::tool_as_json(tool)))).await
            }
            Request::Lanes => self.lanes().await,
            Request::Lane { lane } => self.summarize(&desk.existing_lane(&lane).await?).await,
            Request::Runs { lane, after } => self.runs(&desk.existing_lane(&lane).await?, after).await,
            Request::Events { lane, after, follow } => {
                let lane = if follow { desk.lane(&lane)? } else { desk.existing_lane(&lane).await? };
                let after = after.unwrap_or(lane.first_event().await? - 1);
                if follow { self.follow(&lane, after).await } else { self.events(&lane, after).await }
            }
            Request::Pending { lane: None } => {
                let pending = desk.pending(Default::default(), "", |_| false).await?;
                self.send_all(pending.calls.into_iter().map(Item::Pending)).await
            }
            Request::Pending { lane: Some(lane) } => {
                let pending = desk.lane(&lane)?.pending().await?;
                self.send_all(pending.into_iter().map(|call| Item::Pending(desk.shown(call)))).await
            }
            Request::Inspect(inspection) => self.inspect(inspection).await,
            Request::Complete { start, of_run } => {
                self.send(Item::Value(desk.complete_id(&start, of_run).await?.into())).await
            }
            Request::Import { text, to } => self.import(&text, to).await,
            Request::Fork { lane, at, to } => self.fork(&lane, at, &to).await,
            Request::Decide { call, lane, decision } => {
                let lane = desk.decide(call, lane.as_deref(), decision).await?;
                self.send(Item::Value(desk.shown(lane.name().to_owned()).into())).await?;
                // A summary reads the whole batch again.
                if inner.standing == Standing::Command { self.summarize(&lane).await } else { Ok(()) }
            }
            Request::CancelAll { lane, through } => {
                let runs = desk.as_owner()?.lane(&lane)?.cancel_through(through).await?;
                self.send_all(runs.into_iter().map(|run| Item::RunId { lane: lane.clone(), run })).await
            }
            Request::Cancel { lane, run, wait } => {
                let lane = desk.as_owner()?.lane(&lane)?;
                lane.cancel_run(run).await?;
                if wait { self.send_run(lane.wait(run).await?).await } else { Ok(()) }
            }
            Request::Stop { lane, run } => {
                let lane = desk.as_owner()?.lane(&lane)?;
                lane.stop_run(run).await?;
                self.send_run(lane.report(run).await?).await
            }
            Request::Release { lane, by } => {
                let lane = desk.as_owner()?.existing_lane(&lane).await?;
                let released = lane.release(&desk.signature(&by)).await?;
                if inner.standing == Standing::Daemon {
                    lane.resume().await?;
                }
                self.send(Item::Value(json!(released))).await?;
                self.summarize(&lane).await
            }
            Request::Usage { lane } => {
                let (parts, sums) = match lane {
                    Some(lane) => desk
                        .spending_in(&lane, |_| true, usize::MAX)
                        .await
                        .map(|(runs, sum)| (runs, vec![sum]))?,
                    None => desk.spending().await?,
                };
                self.send_all(parts.into_iter().chain(sums).map(Item::Spending)).await
            }
            Request::Memo { credential, request } => {
                let attempt = inner.credentials.attempt(&credential).ok_or(Rejection::AttemptEnded)?;
                self.send(Item::Memo(attempt.request(request).await?)).await
            }
        }
    }

    async fn events(&mut self, lane: &Lane, after: u64) -> Result<(), Stop> {
        let mut events = lane.event_reader(after);
        while let Some(event) = events.next().await? {
            self.send(Item::Update(Update::Event(event))).await?;
        }
        Ok(())
    }

    async fn follow(&mut self, lane: &Lane, after: u64) -> Result<(), Stop> {
        let mut feed = lane.subscribe(after).await?;
        loop {
            tokio::select! {
                update = feed.next() => if let event @ Update::Event(_) = update? {
                    self.send(Item::Update(event)).await?;
                },
                () = self.connection.hung_up() => return Err(Stop::HungUp),
            }
        }
    }

    async fn lanes(&mut self) -> Result<(), Stop> {
        let mut after = String::new();
        loop {
            let page = self.desk.summaries(&after, LANES_PER_PAGE).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after.clone_from(&last.lane);
            self.send_all(page.into_iter().map(Item::Lane)).await?;
        }
    }

    async fn runs(&mut self, lane: &Lane, after: u64) -> Result<(), Stop> {
        let mut runs = lane.run_reader(after, usize::MAX).await?;
        while let Some(report) = runs.next().await? {
            self.send_run(report).await?;
        }
        Ok(())
    }

    pub(super) async fn summarize(&mut self, lane: &Lane) -> Result<(), Stop> {
        self.send(Item::Lane(self.desk.shown(lane.summary().await?))).await
    }

    pub(super) async fn send_run(&mut self, report: RunReport) -> Result<(), Stop> {
        self.send(Item::Run(self.desk.shown(report))).await
    }

    pub(super) async fn send(&mut self, item: Item) -> Result<(), Stop> {
        self.connection.send(Reply::Item(item)).await.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidInput => {
                Rejection::TooLarge("the answer is over 4 GiB; read it with `events`".into()).into()
            }
            _ => Stop::HungUp,
        })
    }

    pub(super) async fn send_all(&mut self, items: impl Iterator<Item = Item>) -> Result<(), Stop> {
        for item in items {
            self.send(item).await?;
        }
        Ok(())
    }
}
