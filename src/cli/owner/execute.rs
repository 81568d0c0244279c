//! The owner's answer to work that starts tools.

use super::Standing;
use super::answer::{Answer, Stop};
use crate::cli::exit::{Exit, Failure};
use crate::journal::Lanes;
use crate::socket::{Item, Settings, Work};
use crate::{Batch, Error, Lane, LaneStatus, Rejection, RunId, RunReport, Update};

impl Answer<'_> {
    pub(super) async fn execute(&mut self, settings: Option<Settings>, work: Work) -> Result<(), Stop> {
        let desk = if matches!(work, Work::Forecast { .. }) { self.desk } else { self.desk.as_owner()? };
        if self.owner.0.standing == Standing::Daemon {
            self.owner.0.restored.cancelled().await;
        }
        if let Some(warning) = self.compare(settings)?.filter(|_| !matches!(work, Work::Finish { .. })) {
            self.send(Item::Note(warning)).await?;
        }
        let runs = match work {
            Work::Submit { lane, batch, key, preapproved, capability } => {
                let (lane, (batch, _memory)) = (desk.lane(&lane)?, Batch::parse(&batch)?);
                let batch = if preapproved { batch.preapproved() } else { batch };
                let batch = batch.with_key(&key).with_capability(capability);
                self.behind_others(&lane, &key, lane.submit(batch)).await?
            }
            Work::Ask { lane, prompt, key } => {
                let lane = desk.lane(&lane)?;
                self.behind_others(&lane, &key, lane.send(prompt.with_key(&key))).await?
            }
            Work::Forecast { lane } => return self.forecast(lane).await,
            Work::Resume { lane: None } => self.resume_all().await?,
            Work::Resume { lane: Some(lane) } => {
                let lane = desk.existing_lane(&lane).await?.root();
                self.runs_to_continue(&lane).await?;
                lane.resume().await?.into_iter().map(|run| (lane.clone(), run)).collect()
            }
            Work::Finish { lane, run, updates } => {
                return self.finish(&desk.lane(&lane)?, run, updates).await;
            }
        };
        self.send_all(
            runs.into_iter().map(|(lane, run)| Item::RunId { lane: desk.shown(lane.name().to_owned()), run }),
        )
        .await
    }

    /// Refuses a command whose tools would not run as it expects, or gives it a warning.
    fn compare(&self, theirs: Option<Settings>) -> Result<Option<String>, Stop> {
        if self.owner.0.standing == Standing::Guest {
            return Ok(None);
        }
        let Some(ours) = &self.owner.0.config else {
            self.owner.0.yielded.cancel();
            return Err(Error::ShuttingDown.into());
        };
        let our_file = ours.file_name();
        match (self.owner.0.standing, theirs) {
            (Standing::Command, Some(theirs)) if theirs.digest == ours.digest => {
                Ok(theirs.environment.and_then(|environment| environment.difference_from_ours()))
            }
            (Standing::Command, _) => Err(Stop::OtherConfig),
            (Standing::Daemon, Some(Settings { file: Some(file), .. }))
                if Some(&file) != our_file.as_ref() =>
            {
                let ours = our_file.unwrap_or_else(|| "no settings file".into());
                Err(Rejection::Conflict(format!("this store's daemon runs with {ours}, and not with {file}"))
                    .into())
            }
            (Standing::Daemon | Standing::Guest, _) => Ok(None),
        }
    }

    async fn forecast(&mut self, only: Option<String>) -> Result<(), Stop> {
        let only = match only {
            Some(name) => Some(self.desk.existing_lane(&name).await?.root()),
            None => None,
        };
        for lane in self.desk.lanes(Lanes::Unfinished, "", usize::MAX).await? {
            if only.as_ref().is_none_or(|only| only.name() == lane.root().name()) {
                if self.owner.0.standing == Standing::Guest
                    && lane.summary().await.is_ok_and(|lane| {
                        lane.status != LaneStatus::Running && lane.status != LaneStatus::Waiting
                    })
                {
                    let lane = self.desk.shown(lane.name().to_owned());
                    self.send(Item::Note(format!(
                        "The daemons' settings decide about lane {lane}. Ask one with --url."
                    )))
                    .await?;
                    self.send(Item::Setback(Exit::BadInput)).await?;
                    continue;
                }
                let forecasts = async {
                    self.runs_to_continue(&lane).await?;
                    lane.forecast().await
                }
                .await;
                let desk = self.desk;
                match forecasts {
                    Ok(forecasts) => {
                        self.send_all(
                            forecasts.into_iter().map(|forecast| Item::Forecast(desk.shown(forecast))),
                        )
                        .await?
                    }
                    Err(error) => {
                        self.send(Item::Note(format!(
                            "Lane {} cannot go on: {error}",
                            desk.shown(lane.name().to_owned())
                        )))
                        .await?;
                        self.send(Item::Setback(Failure::from(error).exit)).await?
                    }
                }
            }
        }
        Ok(())
    }

    /// One lane that cannot go on does not keep the others back.
    async fn resume_all(&mut self) -> Result<Vec<(Lane, RunId)>, Stop> {
        let (mut runs, mut first_error) = (Vec::new(), None);
        for lane in self
            .desk
            .lanes(Lanes::Unfinished, "", usize::MAX)
            .await?
            .into_iter()
            .filter(|lane| !lane.is_subagents())
        {
            match async {
                self.runs_to_continue(&lane).await?;
                lane.resume().await
            }
            .await
            {
                Ok(resumed) => runs.extend(resumed.into_iter().map(|run| (lane.clone(), run))),
                Err(error) if error.is_damage() || matches!(error, Error::Rejected(_)) => {
                    self.send(Item::Note(format!(
                        "Lane {} cannot go on: {error}",
                        self.desk.shown(lane.name().to_owned())
                    )))
                    .await?;
                    first_error.get_or_insert(error);
                }
                Err(error) => return Err(error.into()),
            }
        }
        if let Some(error) = first_error {
            self.send(Item::Setback(Failure::from(error).exit)).await?;
        }
        Ok(runs)
    }

    /// Submits a run, and gives it after the unfinished runs that are ahead of it.
    async fn behind_others(
        &mut self,
        lane: &Lane,
        key: &str,
        submit: impl Future<Output = Result<RunId, Error>>,
    ) -> Result<Vec<(Lane, RunId)>, Stop> {
        let (unfinished, is_repeat) = (self.runs_to_continue(lane).await?, lane.has_key(key).await?);
        let run = submit.await?;
        if is_repeat {
            self.send(Item::Note(format!("This was submitted before, as run {run}. No new run is started.")))
                .await?;
        }
        let ahead = unfinished.into_iter().take_while(|&earlier| earlier != run);
        Ok(ahead.chain([run]).map(|run| (lane.clone(), run)).collect())
    }

    /// A daemon has checked every lane when it started.
    async fn runs_to_continue(&mut self, lane: &Lane) -> Result<Vec<RunId>, Error> {
        let unfinished = lane.unfinished_runs().await?;
        if let Some(config) =
            self.owner.0.config.as_ref().filter(|_| self.owner.0.standing == Standing::Command)
        {
            unfinished
                .iter()
                .try_for_each(|(run, origin)| config.check_may_continue(*run, origin.as_deref()))?;
        }
        Ok(unfinished.into_iter().map(|(run, _)| run).collect())
    }

    async fn finish(&mut self, lane: &Lane, run: RunId, updates: bool) -> Result<(), Stop> {
        // The run may have been submitted to an earlier owner.
        if self.runs_to_continue(lane).await?.contains(&run) {
            lane.resume().await?;
            let state = lane.state().await?;
            if let Some(at) = state.current().and_then(|run| run.turns.as_ref()?.setbacks.retry_at) {
                self.send(Item::Note(format!("The run asks its model again at {at}."))).await?;
            }
        }
        if !updates {
            return tokio::select! {
                report = lane.wait(run) => self.send_run(report?).await,
                () = self.connection.hung_up() => Err(Stop::HungUp),
            };
        }
        let mut sent = lane.first_seq(run).await? - 1;
        let (mut feed, mut waiting, mut report) =
            (lane.subscribe(sent).await?, std::pin::pin!(lane.wait(run)), None::<RunReport>);
        // The report comes after the last of its events, or the end of an answer would go unprinted.
        loop {
            if let Some(report) = report.take_if(|report| report.last_seq <= sent) {
                return self.send_run(report).await;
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
}
