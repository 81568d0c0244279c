//! `bench`: agents on an instant model, through the whole loop, with every commit synced.

mod scratch;
mod workload;

use std::time::{Duration, Instant};
use std::{fs, io};

use serde::Serialize;
use tokio::task::JoinSet;

use self::scratch::Scratch;
use self::workload::Workload;
use super::Ended;
use crate::cli::args::{Bench, Global};
use crate::cli::exit::{Exit, Failure};
use crate::cli::view::{self, Out};
use crate::host::{Signals, StoreLocation};
use crate::{Prompt, Relane, Result};

#[derive(Serialize)]
struct Figures {
    #[serde(flatten)]
    shape: Bench,
    calls: usize,
    seconds: f64,
    calls_per_s: f64,
    peak_rss_mb: f64,
    disk_bytes: u64,
    /// How long the store then takes to open again.
    reopen_seconds: f64,
    /// The latency of a turn, from one request to the model until the next.
    latency_p50_ms: f64,
    latency_p90_ms: f64,
    latency_p99_ms: f64,
    latency_max_ms: f64,
}

pub(super) async fn bench(global: &Global, out: &Out, shape: Bench) -> Ended {
    if global.url.is_some() {
        view::note("This measures a store of its own, and not the daemon at --url.");
    }
    let (mut signals, scratch) =
        (Signals::listen()?, Scratch::beside(StoreLocation::parse("--store", &global.store)?)?);
    let measured = measure(&scratch, out, shape, &mut signals).await;
    scratch.remove().await?;
    measured
}

async fn measure(scratch: &Scratch, out: &Out, shape: Bench, signals: &mut Signals) -> Ended {
    let workload = Workload::new(shape);
    let relane = workload.builder().open_store(scratch.open().await?).await?;
    let started = Instant::now();
    let ran = tokio::select! {
        ran = run_lanes(&relane, shape.lanes) => Ok(ran),
        signal = signals.next() => Err(signal),
    };
    let seconds = started.elapsed().as_secs_f64();
    relane.shutdown(Duration::ZERO).await;
    match ran {
        Ok(ran) => ran?,
        Err(signal) => return Ok(signal.into()),
    }
    let mut latencies = std::mem::take(&mut *workload.latencies.lock());
    if latencies.len() != shape.lanes as usize * shape.turns as usize {
        return Err(Failure::new(
            Exit::Failed,
            "the model was not told every result; is a batch past its limit?",
        ));
    }

    let peak_rss_kib = peak_rss_kib().map_err(|error| Failure::new(Exit::Failed, error))?;
    let (disk_bytes, reopening) = (scratch.bytes().await?, Instant::now());
    let reopened = Relane::builder().open_store(scratch.open().await?).await?;
    let reopen_seconds = rounded(reopening.elapsed().as_secs_f64());
    reopened.shutdown(Duration::ZERO).await;

    latencies.sort_unstable();
    let calls = latencies.len() * shape.width as usize;
    let percentile = |percent: usize| {
        rounded(latencies[(latencies.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3)
    };
    let figures = Figures {
        shape,
        calls,
        seconds: rounded(seconds),
        calls_per_s: rounded(calls as f64 / seconds),
        peak_rss_mb: rounded(peak_rss_kib / 1024.0),
        disk_bytes,
        reopen_seconds,
        latency_p50_ms: percentile(50),
        latency_p90_ms: percentile(90),
        latency_p99_ms: percentile(99),
        latency_max_ms: percentile(100),
    };
    out.print(&figures, || figures.for_people())?;
    Ok(Exit::Ok)
}

async fn run_lanes(relane: &Relane, lanes: u32) -> Result<()> {
    let mut tasks = JoinSet::new();
    for lane in 0..lanes {
        let lane = relane.lane(&format!("lane-{lane}"))?;
        // Not `ask`, whose report would hold every result of the run.
        tasks.spawn(
            async move { lane.await_rest(lane.send(Prompt::new(lane.name())).await?).await.map(drop) },
        );
    }
    tasks.join_all().await.into_iter().collect()
}

fn rounded(number: f64) -> f64 {
    (number * 1e3).round() / 1e3
}

fn peak_rss_kib() -> io::Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
    kib.ok_or_else(|| io::Error::other("/proc/self/status has no VmHWM"))
}

impl Figures {
    fn for_people(&self) -> String {
        let Self {
            shape: Bench { lanes, turns, .. },
            calls,
            seconds,
            calls_per_s,
            peak_rss_mb,
            disk_bytes,
            ..
        } = self;
        let (lanes, turns, calls) =
            (view::count(lanes, "lane"), view::count(turns, "turn"), view::count(calls, "call"));
        format!(
            "{lanes} × {turns}: {calls} in {seconds} s, {calls_per_s:.0} calls/s\n\
             a turn takes {} ms (median), {} ms (p90), {} ms (p99), {} ms at most\n\
             peak memory {peak_rss_mb:.1} MB, {disk_bytes} bytes on disk, {} s to open them again",
            self.latency_p50_ms,
            self.latency_p90_ms,
            self.latency_p99_ms,
            self.latency_max_ms,
            self.reopen_seconds
        )
    }
}
