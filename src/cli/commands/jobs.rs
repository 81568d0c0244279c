//! `jobs` and `kill`.

use serde::Serialize;

use super::show::expand_id;
use crate::RunningJob;
use crate::cli::exit::Failure;
use crate::cli::view::{self, Out};
use crate::host::Client;
use crate::service::operations::history::IdKind;
use crate::service::operations::jobs::KillJob;
use crate::service::operations::lanes::ListLanes;

#[derive(Serialize)]
struct JobLine<'a> {
    lane: &'a str,
    #[serde(flatten)]
    job: &'a RunningJob,
}

pub(super) async fn list(client: &Client, out: &Out) -> Result<(), Failure> {
    let (lanes, _) = client.collect(ListLanes::default()).await?;
    let jobs = lanes.iter().flat_map(|lane| lane.jobs.iter().map(|job| JobLine { lane: &lane.lane, job }));
    out.print_all(Vec::from_iter(jobs), |jobs| {
        view::tables::jobs(jobs.iter().map(|line| (line.lane, line.job)))
    })
}

pub(super) async fn kill(client: &Client, out: &Out, job: &str) -> Result<(), Failure> {
    let job = expand_id(client, job, IdKind::Call).await?;
    let ended = client.call(KillJob { job }).await?;
    out.print(&ended, || format!("Job {job} {}.", ended.ending))
}
