//! The owner's answer to each request.

use std::io;

use super::Owner;
use crate::cli::protocol::{Connection, GREETING, Item, Reply, Request, Work};
use crate::{Batch, Error, EventKind, Lane, Rejection, Relane, RunId, RunReport, Update};

const LANES_PER_PAGE: usize = 500;

/// Why an answer ends early.
enum Stop {
    Error(Error),
    OtherConfig,
    HungUp,
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

struct Answer<'a> {
    owner: &'a Owner,
    relane: &'a Relane,
    connection: &'a mut Connection,
}

pub(super) async fn serve(owner: Owner, mut connection: Connection) -> io::Result<()> {
    connection.send(&GREETING).await?;
    let request = connection.receive().await?;
    let answered =
        Answer { owner: &owner, relane: &owner.0.relane, connection: &mut connection }.to(request).await;
    let last = match answered {
        Ok(()) => Reply::Done,
        Err(Stop::Error(Error::ShuttingDown)) => Reply::Closing,
        Err(Stop::Error(error)) => Reply::Failed(error.into()),
        Err(Stop::OtherConfig) => Reply::OtherConfig(std::process::id()),
        Err(Stop::HungUp) => return Ok(()),
    };
    connection.send(&last).await
}

impl Answer<'_> {
    async fn to(&mut self, request: Request) -> Result<(), Stop> {
        match request {
            Request::Execute { config, environment, work } => match &self.owner.0.config {
                Some(ours) if ours.digest == config => {
                    if let Some(warning) = environment.and_then(|theirs| theirs.difference_from_ours()) {
                        self.send(Item::Note(warning)).await?;
                    }
                    self.execute(work).await
                }
                Some(_) => Err(Stop::OtherConfig),
                None => {
                    self.owner.0.yielded.cancel();
                    Err(Error::ShuttingDown.into())
                }
            },
            Request::Lanes => self.lanes().await,
            Request::Lane { lane } => self.send(Item::Lane(self.relane.lane(&lane)?.summary().await?)).await,
            Request::Runs { lane, after } => self.runs(&self.existing(&lane).await?, after).await,
            Request::Events { lane, after, follow: true } => {
                self.follow(&self.relane.lane(&lane)?, after).await
            }
            Request::Events { lane, after, follow: false } => {
                let mut events = self.existing(&lane).await?.event_reader(after);
                while let Some(event) = events.next().await? {
                    self.send(Item::Update(Update::Event(event))).await?;
                }
                Ok(())
            }
            Request::Pending { lane } => {
                let pending = match lane {
                    Some(lane) => self.relane.lane(&lane)?.pending().await?,
                    None => self.relane.pending().await?,
                };
                self.send_all(pending.into_iter().map(Item::Pending)).await
            }
            Request::Decide { call, decision } => {
                let lane = self.relane.decide(call, decision).await?;
                self.send(Item::Lane(lane.summary().await?)).await
            }
            Request::Cancel { lane, run, wait } => {
                let lane = self.relane.lane(&lane)?;
                lane.cancel_run(run).await?;
                if wait { self.send(Item::Run(lane.wait(run).await?)).await } else { Ok(()) }
            }
            Request::Stop { lane, run } => {
                let lane = self.relane.lane(&lane)?;
                lane.stop_run(run).await?;
                self.send(Item::Run(lane.report(run).await?)).await
            }
            Request::Memo { credential, request } => {
                let attempt = self.owner.0.credentials.attempt(&credential).ok_or(Rejection::AttemptEnded)?;
                self.send(Item::Memo(attempt.request(request).await?)).await
            }
        }
    }

    async fn execute(&mut self, work: Work) -> Result<(), Stop> {
        let runs = match work {
            Work::Submit { lane, batch, key, preapproved, capability } => {
                let (lane, batch) = (self.relane.lane(&lane)?, Batch::from_json(&batch)?);
                let batch = if preapproved { batch.preapproved() } else { batch };
                self.behind_others(&lane, lane.submit(batch.with_key(key).with_capability(capability)))
                    .await?
            }
            Work::Ask { lane, prompt } => {
                let lane = self.relane.lane(&lane)?;
                self.behind_others(&lane, lane.send(prompt)).await?
            }
            Work::Resume { lane: None } => {
                for lane in self.relane.unfinished_lanes().await? {
                    self.runs_to_continue(&lane).await?;
                }
                self.relane.resume().await?
            }
            Work::Resume { lane: Some(lane) } => {
                let lane = self.existing(&lane).await?;
                self.runs_to_continue(&lane).await?;
                lane.resume().await?.into_iter().map(|run| (lane.clone(), run)).collect()
            }
            Work::Finish { lane, run, updates } => {
                return self.finish(&self.relane.lane(&lane)?, run, updates).await;
            }
        };
        self.send_all(runs.into_iter().map(|(lane, run)| Item::RunId { lane: lane.name().into(), run })).await
    }

    /// Submits a run, and gives it after the unfinished runs that are ahead of it.
    async fn behind_others(
        &self,
        lane: &Lane,
        submit: impl Future<Output = Result<RunId, Error>>,
    ) -> Result<Vec<(Lane, RunId)>, Error> {
        let unfinished = self.runs_to_continue(lane).await?;
        let run = submit.await?;
        let ahead = unfinished.into_iter().take_while(|&earlier| earlier != run);
        Ok(ahead.chain([run]).map(|run| (lane.clone(), run)).collect())
    }

    async fn runs_to_continue(&self, lane: &Lane) -> Result<Vec<RunId>, Error> {
        let unfinished = lane.unfinished_runs().await?;
        for (run, origin) in &unfinished {
            self.owner
                .0
                .config
                .iter()
                .try_for_each(|config| config.check_may_continue(*run, origin.as_deref()))?;
        }
        Ok(unfinished.into_iter().map(|(run, _)| run).collect())
    }

    async fn finish(&mut self, lane: &Lane, run: RunId, updates: bool) -> Result<(), Stop> {
        // The run may have been submitted to an earlier owner.
        lane.resume().await?;
        if !updates {
            return tokio::select! {
                report = lane.wait(run) => self.send(Item::Run(report?)).await,
                () = self.connection.hung_up() => Err(Stop::HungUp),
            };
        }
        let mut sent = lane.first_seq(run).await? - 1;
        let (mut feed, mut waiting, mut report) =
            (lane.subscribe(sent).await?, std::pin::pin!(lane.wait(run)), None::<RunReport>);
        // The report comes after the last of its events, or the end of an answer would go unprinted.
        loop {
            if let Some(report) = report.take_if(|report| report.last_seq <= sent) {
                return self.send(Item::Run(report)).await;
            }
            tokio::select! {
                biased;
                settled = &mut waiting, if report.is_none() => report = Some(settled?),
                () = self.connection.hung_up() => return Err(Stop::HungUp),
                update = feed.next() => {
                    let update = update?;
                    if let Update::Event(event) = &update {
                        sent = event.seq;
                    }
                    self.send(Item::Update(update)).await?;
                }
            }
        }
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
        let mut after = None;
        loop {
            let page = self.relane.lanes(after.as_deref(), LANES_PER_PAGE).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = Some(last.lane.clone());
            self.send_all(page.into_iter().map(Item::Lane)).await?;
        }
    }

    async fn runs(&mut self, lane: &Lane, after: u64) -> Result<(), Stop> {
        let mut events = lane.event_reader(after);
        while let Some(event) = events.next().await? {
            if let EventKind::RunSubmitted { run, .. } = event.kind {
                self.send(Item::Run(lane.report_from(run, event.seq).await?)).await?;
            }
        }
        Ok(())
    }

    async fn existing(&self, name: &str) -> Result<Lane, Error> {
        let lane = self.relane.lane(name)?;
        lane.summary().await?;
        Ok(lane)
    }

    async fn send(&mut self, item: Item) -> Result<(), Stop> {
        self.connection.send(&Reply::Item(item)).await.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidInput => {
                Rejection::TooLarge("the answer is over 4 GiB; read it with `events`".into()).into()
            }
            _ => Stop::HungUp,
        })
    }

    async fn send_all(&mut self, items: impl Iterator<Item = Item>) -> Result<(), Stop> {
        for item in items {
            self.send(item).await?;
        }
        Ok(())
    }
}
