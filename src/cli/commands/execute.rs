//! `run`, `ask` and `resume`, and what a signal does to them.

use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Ended;
use super::follow::{Follower, print_run};
use crate::cli::args::{Ask, Global, Run, Submitting};
use crate::cli::exit::{Exit, Failure};
use crate::cli::view::prompt::Keyboard;
use crate::cli::view::{self, Out};
use crate::config::Config;
use crate::error::check_name;
use crate::host::client::Session;
use crate::host::signals::Signals;
use crate::record::LaneName;
use crate::socket::{Item, Request, Work};
use crate::text_file;
use crate::{Batch, Prompt, limits};

/// How long running calls may go on after a signal that is no cancel.
const GRACE: Duration = Duration::from_secs(5);
/// How long a submission may still take after a signal.
const MOMENT: Duration = Duration::from_secs(1);
const SILENT_WAIT: Duration = Duration::from_millis(250);

pub(super) async fn run(global: &Global, out: &Out, run: Run) -> Ended {
    let Run { file, submitting } = run;
    let key = key_for(&submitting)?;
    let Submitting { lane, yes, capability, .. } = submitting;
    let session = open(global)?;
    let batch = text_file::read_text(&file, limits::REQUEST_BYTES >> 20)?;
    Batch::from_json(&batch).map_err(|rejection| Failure::bad_input(text_file::name_of(&file), rejection))?;
    let work = Work::Submit { lane, batch, key, preapproved: yes, capability };
    execute(&session, out, work, Keyboard::find(file == Path::new("-"))).await
}

pub(super) async fn ask(global: &Global, out: &Out, ask: Ask) -> Ended {
    let Ask { prompt, agent, steer, submitting } = ask;
    let (key, from_stdin) = (key_for(&submitting)?, prompt == "-");
    let session = open(global)?;
    if let Some(config) = session.config()
        && !session.place().is_database()
        && !session.is_daemon().await
    {
        config.check_agent(&agent)?;
    }
    let text =
        if from_stdin { text_file::read_text(Path::new("-"), limits::PROMPT_BYTES >> 20)? } else { prompt };
    let prompt = Prompt::new(text).with_agent(agent).with_capability(submitting.capability);
    let prompt = if submitting.yes { prompt.preapproved() } else { prompt };
    let prompt = if steer { prompt.steering() } else { prompt };
    prompt.check()?;
    execute(&session, out, Work::Ask { lane: submitting.lane, key, prompt }, Keyboard::find(from_stdin)).await
}

fn key_for(submitting: &Submitting) -> Result<String, Failure> {
    LaneName::new(&submitting.lane)?;
    // Without a key of some kind, sending the work again to a new owner could run it twice.
    let key = submitting.id.clone().unwrap_or_else(|| ulid::Ulid::generate().to_string());
    check_name("--id", &key)?;
    Ok(key)
}

pub(super) async fn forecast(global: &Global, out: &Out, lane: Option<String>) -> Ended {
    let session = open(global)?;
    let items = session.collect(session.execute(Work::Forecast { lane })).await;
    outstay_guests(&session).await;
    let (mut forecasts, mut setback) = (Vec::new(), None);
    for item in items? {
        match item {
            Item::Forecast(forecast) => forecasts.push(forecast),
            Item::Setback(exit) => setback = Some(exit),
            _ => {}
        }
    }
    // An empty table would say that no call is interrupted.
    if setback.is_none() || !forecasts.is_empty() {
        out.print_all(forecasts, view::tables::forecasts)?;
    }
    Ok(setback.unwrap_or(Exit::Ok))
}

pub(super) async fn resume(global: &Global, out: &Out, lane: Option<String>) -> Ended {
    execute(&open(global)?, out, Work::Resume { lane }, Keyboard::find(false)).await
}

/// With `--url`, only the daemon's settings count, and a file is read only if it is named.
fn open(global: &Global) -> Result<Session, Failure> {
    if global.url.is_none() {
        return Session::new(global, Some(Config::load(global.config.as_deref())?));
    }
    let session = Session::new(global, None)?;
    if let Some(named) = &global.config {
        session.expect(Config::load(Some(named))?);
    }
    Ok(session)
}

async fn execute(session: &Session, out: &Out, work: Work, keyboard: Option<Keyboard>) -> Ended {
    let mut signals = Signals::listen()?;
    let ended = carry_out(session, out, work, keyboard, &mut signals).await;
    let signal = match ended {
        Ok(signal @ (Exit::Terminated | Exit::Interrupted)) => signal,
        _ => tokio::select! {
            () = outstay_guests(session) => return ended,
            signal = signals.next() => signal,
        },
    };
    tokio::select! {
        () = session.close(GRACE) => {}
        _ = signals.next() => session.close(Duration::ZERO).await,
        () = async {
            sleep(SILENT_WAIT).await;
            view::note("Stopping once running calls have ended, or in 5 s. Another signal interrupts them now.");
            std::future::pending().await
        } => {}
    }
    ended.and(Ok(signal))
}

/// Other commands' runs may be going on in this process, and leaving would cut their calls short.
async fn outstay_guests(session: &Session) {
    if timeout(SILENT_WAIT, session.wait_for_idle()).await.is_err() {
        view::note("Waiting for other runs in this process.");
        session.wait_for_idle().await;
    }
    session.close(Duration::MAX).await;
}

async fn carry_out(
    session: &Session,
    out: &Out,
    work: Work,
    keyboard: Option<Keyboard>,
    signals: &mut Signals,
) -> Ended {
    let (submitting, narrate) = (work.submits(), matches!(work, Work::Ask { .. }) && !out.json);
    let mut starting = pin!(session.collect(session.execute(work)));
    let (runs, early_signal) = tokio::select! {
        runs = &mut starting => (runs?, None),
        // The run may be stored already, and then Ctrl-C must cancel it.
        signal = signals.next() => match timeout(MOMENT, starting).await {
            Ok(runs) => (runs?, Some(signal)),
            Err(_) => return Ok(signal),
        },
    };
    let setback =
        runs.iter().find_map(|item| if let Item::Setback(exit) = item { Some(*exit) } else { None });
    let mut runs: Vec<_> = runs.into_iter().filter_map(Item::run_id).collect();
    let ahead: Vec<_> = runs.drain(..if submitting { runs.len().saturating_sub(1) } else { 0 }).collect();
    if runs.is_empty() && setback.is_none() {
        view::note("There is nothing to resume.");
    }
    let mut follower = Follower::new(session, out, keyboard, runs, narrate);
    let signal = match early_signal {
        Some(signal) => signal,
        None => tokio::select! {
            ended = follower.follow_all(ahead) => return ended.map(|exit| setback.unwrap_or(exit)),
            signal = signals.next() => signal,
        },
    };
    if signal == Exit::Terminated {
        return Ok(signal);
    }
    view::note("\nCancelling. Another Ctrl-C stops waiting for that.");
    tokio::select! {
        ended = cancel_rest(session, out, follower) => ended,
        signal = signals.next() => Ok(signal),
    }
}

async fn cancel_rest(session: &Session, out: &Out, follower: Follower<'_>) -> Ended {
    let narrate = follower.narrate;
    let (mut exit, unfinished) = follower.give_up();
    // The last first, or cancelling one run would start the next. None waits for another to end.
    for (lane, run) in unfinished.iter().rev().cloned() {
        session.collect(Request::Cancel { lane, run, wait: false }).await?;
    }
    for (lane, run) in unfinished {
        for report in session
            .collect(Request::Cancel { lane, run, wait: true })
            .await?
            .into_iter()
            .filter_map(Item::run)
        {
            print_run(out, &report, narrate)?;
            exit = exit.or_worse(Exit::of(&report));
        }
    }
    Ok(exit)
}
