//! `bench`: lanes that each run batches of 8 instant calls, with every commit synced.

mod scratch;

use std::time::{Duration, Instant};
use std::{fs, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::task::JoinSet;

use self::scratch::Scratch;
use super::Ended;
use crate::cli::args::Global;
use crate::cli::exit::{Exit, Failure};
use crate::cli::place::Place;
use crate::cli::signals::Signals;
use crate::cli::view::Out;
use crate::{Approval, Batch, Call, Invocation, Lane, Outcome, Output, Relane, tool};

const CALLS_PER_TURN: usize = 8;
/// With its key and punctuation, 100 bytes of arguments.
const ARGUMENT_CHARS: usize = 88;
const RESULT_CHARS: usize = 1024;

#[derive(Deserialize, JsonSchema)]
struct Noop {
    #[expect(dead_code, reason = "it is there to be validated and stored")]
    text: String,
}

#[derive(Serialize)]
struct Figures {
    lanes: u32,
    turns: u32,
    calls: usize,
    seconds: f64,
    calls_per_s: f64,
    peak_rss_mb: f64,
    disk_bytes: u64,
    /// How long the store then takes to open again.
    reopen_seconds: f64,
    /// From submitting a batch until its stored results are read back.
    latency_p50_ms: f64,
    latency_p90_ms: f64,
    latency_p99_ms: f64,
    latency_max_ms: f64,
}

pub(super) async fn bench(global: &Global, out: &Out, lanes: u32, turns: u32) -> Ended {
    let (mut signals, scratch) =
        (Signals::listen()?, Scratch::beside(Place::parse("--store", &global.store)?)?);
    let measured = measure(&scratch, out, lanes, turns, &mut signals).await;
    scratch.remove().await?;
    measured
}

async fn measure(scratch: &Scratch, out: &Out, lanes: u32, turns: u32, signals: &mut Signals) -> Ended {
    let noop = tool("noop", "", |_: Noop, _: Invocation| async { Ok(Output::text(noise(RESULT_CHARS))) });
    let relane =
        Relane::builder().tool(noop).approval(Approval::Never).open_store(scratch.open().await?).await?;
    let started = Instant::now();
    let measured = tokio::select! {
        latencies = run_lanes(&relane, lanes, turns) => Ok(latencies),
        signal = signals.next() => Err(signal),
    };
    let seconds = started.elapsed().as_secs_f64();
    relane.shutdown(Duration::ZERO).await;
    let mut latencies = match measured {
        Ok(latencies) => latencies?,
        Err(signal) => return Ok(signal),
    };

    let peak_rss_kib = peak_rss_kib().map_err(|error| Failure::new(Exit::Failed, error))?;
    let (disk_bytes, reopening) = (scratch.bytes().await?, Instant::now());
    let reopened = Relane::builder().open_store(scratch.open().await?).await?;
    let reopen_seconds = rounded(reopening.elapsed().as_secs_f64());
    reopened.shutdown(Duration::ZERO).await;

    latencies.sort_unstable();
    let calls = latencies.len() * CALLS_PER_TURN;
    let percentile = |percent: usize| {
        rounded(latencies[(latencies.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3)
    };
    let figures = Figures {
        lanes,
        turns,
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

async fn run_lanes(relane: &Relane, lanes: u32, turns: u32) -> Result<Vec<Duration>, Failure> {
    let mut tasks = JoinSet::new();
    for lane in 0..lanes {
        tasks.spawn(run_turns(relane.lane(&format!("lane-{lane}"))?, turns));
    }
    Ok(tasks.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
}

async fn run_turns(lane: Lane, turns: u32) -> Result<Vec<Duration>, Failure> {
    let mut latencies = Vec::new();
    for turn in 0..turns {
        let call = |index| {
            Call::new("noop", json!({"text": noise(ARGUMENT_CHARS)})).with_id(format!("call-{turn}-{index}"))
        };
        let (batch, started) = (Batch::parallel((0..CALLS_PER_TURN).map(call)), Instant::now());
        let results = lane.run(batch).await?.results;
        latencies.push(started.elapsed());
        let whole = results
            .iter()
            .filter(|result| result.outcome == Some(Outcome::Ok) && result.text.len() == RESULT_CHARS);
        if whole.count() != CALLS_PER_TURN {
            return Err(Failure::new(
                Exit::Failed,
                format_args!("turn {turn} of {} lost a result", lane.name()),
            ));
        }
    }
    Ok(latencies)
}

/// Random text, so that compression would gain little.
fn noise(chars: usize) -> String {
    let mut bytes = vec![0; chars * 3 / 4];
    fastrand::fill(&mut bytes);
    BASE64_STANDARD.encode(bytes)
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
        let Self { lanes, turns, calls, seconds, calls_per_s, peak_rss_mb, disk_bytes, .. } = self;
        format!(
            "{lanes} lanes × {turns} turns: {calls} calls in {seconds} s, {calls_per_s:.0} calls/s\n\
             a batch takes {} ms (median), {} ms (p90), {} ms (p99), {} ms at most\n\
             peak memory {peak_rss_mb:.1} MB, {disk_bytes} bytes on disk, {} s to open them again",
            self.latency_p50_ms,
            self.latency_p90_ms,
            self.latency_p99_ms,
            self.latency_max_ms,
            self.reopen_seconds
        )
    }
}
