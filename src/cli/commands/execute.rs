//! `run`, `ask` and `resume`, and what a signal does to them.

use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::follow::{Follower, print_run};
use super::{Ended, new_client};
use crate::cli::args::{Ask, Global, Run, Submitting};
use crate::cli::exit::{Exit, Failure};
use crate::cli::view::prompt::Prompter;
use crate::cli::view::{self, Out};
use crate::config::Config;
use crate::error::check_name;
use crate::host::{Client, Signal, Signals};
use crate::record::LaneName;
use crate::service::operations::LaneRun;
use crate::service::operations::end_run::{Cancel, CancelAndWait, Runs};
use crate::service::operations::resume::{ForecastResume, LaneFailure, Resume};
use crate::service::operations::submit::{BatchJson, RunInput, Submit};
use crate::{Prompt, limits, text_file};

/// How long running calls may go on when a signal shuts the process down without cancelling them.
const GRACE: Duration = Duration::from_secs(5);
/// How long a submission may still take after a signal.
const SUBMIT_GRACE: Duration = Duration::from_secs(1);
/// How long to wait silently before telling the user what the command is waiting for.
const SILENT_WAIT: Duration = Duration::from_millis(250);

/// How a command gets the runs that it follows.
#[expect(clippy::large_enum_variant, reason = "a command makes one")]
enum Start {
    Submit(Submit),
    Resume(Resume),
}

struct Started {
    runs: Vec<LaneRun>,
    /// Earlier runs of the lane, which are not this command's but go first.
    ahead: Vec<LaneRun>,
    /// The status to end with, if some lane could not be resumed.
    failure: Option<Exit>,
}

pub(super) async fn run(global: &Global, out: &Out, Run { file, submitting }: Run) -> Ended {
    let key = key_for(&submitting)?;
    let client = open(global)?;
    let text = text_file::read_text(&file, limits::REQUEST_BYTES >> 20)?;
    let batch = BatchJson::checked(text)
        .map_err(|rejection| Failure::bad_input(text_file::name_of(&file), rejection))?;
    submit(&client, out, submitting, key, RunInput::Batch(batch), file == Path::new("-")).await
}

pub(super) async fn ask(global: &Global, out: &Out, ask: Ask) -> Ended {
    let Ask { prompt, agent, steer, submitting } = ask;
    let (key, from_stdin) = (key_for(&submitting)?, prompt == "-");
    let client = open(global)?;
    if let Some(config) = client.config()
        && !client.location().is_database()
        && !client.finds_daemon().await
    {
        config.check_agent(&agent)?;
    }
    let text =
        if from_stdin { text_file::read_text(Path::new("-"), limits::PROMPT_BYTES >> 20)? } else { prompt };
    let prompt = Prompt::new(text).with_agent(agent);
    let prompt = if steer { prompt.steering() } else { prompt };
    prompt.check()?;
    submit(&client, out, submitting, key, RunInput::Prompt(prompt), from_stdin).await
}

async fn submit(
    client: &Client,
    out: &Out,
    how: Submitting,
    key: String,
    input: RunInput,
    read_stdin: bool,
) -> Ended {
    let Submitting { lane, yes: preapproved, capability, detach, .. } = how;
    let traceparent = std::env::var("TRACEPARENT").ok().and_then(|text| text.parse().ok());
    let submit =
        Submit { lane, input, key: Some(key), preapproved, capability, traceparent, is_watched: true };
    if !detach {
        return execute(client, out, Start::Submit(submit), Prompter::find(read_stdin)).await;
    }
    let lane = submit.lane.clone();
    let handed_over = async {
        if !client.has_daemon().await? {
            let why =
                format!("no daemon serves the store {}. Start one with `relane serve`", client.location());
            return Err(Failure::bad_input("--detach", why));
        }
        Ok(client.call(submit).await?)
    };
    let handed_over = handed_over.await;
    client.close(Duration::MAX).await;
    let run = LaneRun { lane, run: handed_over?.run };
    out.print(&run, || run.run.to_string())?;
    Ok(Exit::Ok)
}

impl Start {
    async fn send(self, client: &Client) -> Result<Started, Failure> {
        Ok(match self {
            Self::Submit(submit) => {
                let lane = submit.lane.clone();
                let submitted = client.call(submit).await?;
                Started {
                    runs: vec![LaneRun { lane, run: submitted.run }],
                    ahead: submitted.ahead,
                    failure: None,
                }
            }
            Self::Resume(resume) => {
                let resumed = client.call(resume).await?;
                Started {
                    runs: resumed.runs,
                    ahead: Vec::new(),
                    failure: resumed.first_failure.map(exit_for),
                }
            }
        })
    }
}

fn exit_for(LaneFailure(error): LaneFailure) -> Exit {
    Failure::from(error).exit
}

fn key_for(submitting: &Submitting) -> Result<String, Failure> {
    LaneName::new(&submitting.lane)?;
    // There is always a key, or sending the work again to a new host could run it twice.
    let key = submitting.id.clone().unwrap_or_else(|| ulid::Ulid::generate().to_string());
    check_name("--id", &key)?;
    Ok(key)
}

pub(super) async fn forecast(global: &Global, out: &Out, lane: Option<String>) -> Ended {
    let client = open(global)?;
    let answer = client.collect(ForecastResume { lane }).await;
    wait_for_other_clients(&client).await;
    let (forecasts, failure) = answer?;
    // After a failure, print no empty table: it would claim that no call is interrupted.
    if failure.is_none() || !forecasts.is_empty() {
        out.print_all(forecasts, view::tables::forecasts)?;
    }
    Ok(failure.map_or(Exit::Ok, exit_for))
}

pub(super) async fn resume(global: &Global, out: &Out, lane: Option<String>) -> Ended {
    execute(&open(global)?, out, Start::Resume(Resume { lane }), Prompter::find(false)).await
}

/// With `--url`, only the daemon's settings count, and a file is read only if it is named.
pub(super) fn open(global: &Global) -> Result<Client, Failure> {
    if global.url.is_none() {
        return new_client(global, Some(Config::load(global.config.as_deref())?));
    }
    let client = new_client(global, None)?;
    if let Some(named) = &global.config {
        client.expect_settings(Config::load(Some(named))?);
    }
    Ok(client)
}

async fn execute(client: &Client, out: &Out, start: Start, prompter: Option<Prompter>) -> Ended {
    let mut signals = Signals::listen()?;
    let ended = carry_out(client, out, start, prompter, &mut signals).await;
    let signal = match ended {
        Ok(signal @ (Exit::Terminated | Exit::Interrupted)) => signal,
        _ => tokio::select! {
            () = wait_for_other_clients(client) => return ended,
            signal = signals.next() => signal.into(),
        },
    };
    tokio::select! {
        () = client.close(GRACE) => {}
        _ = signals.next() => client.close(Duration::ZERO).await,
        () = async {
            sleep(SILENT_WAIT).await;
            view::note("Stopping once running calls have ended, or in 5 s. Another signal interrupts them now.");
            std::future::pending().await
        } => {}
    }
    ended.and(Ok(signal))
}

/// Other commands' runs may be going on in this process, and leaving would cut their calls short.
async fn wait_for_other_clients(client: &Client) {
    if timeout(SILENT_WAIT, client.wait_for_idle()).await.is_err() {
        view::note("Waiting for other runs in this process.");
        client.wait_for_idle().await;
    }
    client.close(Duration::MAX).await;
}

async fn carry_out(
    client: &Client,
    out: &Out,
    start: Start,
    prompter: Option<Prompter>,
    signals: &mut Signals,
) -> Ended {
    let narrate = matches!(start, Start::Submit(Submit { input: RunInput::Prompt(_), .. })) && !out.json;
    let mut starting = pin!(start.send(client));
    let (Started { runs, ahead, failure }, early_signal) = tokio::select! {
        started = &mut starting => (started?, None),
        // The run may be stored already, and then Ctrl-C must cancel it.
        signal = signals.next() => match timeout(SUBMIT_GRACE, starting).await {
            Ok(started) => (started?, Some(signal)),
            Err(_) => return Ok(signal.into()),
        },
    };
    if runs.is_empty() && failure.is_none() {
        view::note(match client.has_store() {
            true => "There is nothing to resume.".into(),
            false => format!("There is nothing to resume. There is no store in {} yet.", client.location()),
        });
    }
    let mut follower = Follower::new(client, out, prompter, runs, narrate);
    let signal = match early_signal {
        Some(signal) => signal,
        None => tokio::select! {
            ended = follower.follow_all(ahead) => return ended.map(|exit| failure.unwrap_or(exit)),
            signal = signals.next() => signal,
        },
    };
    if signal == Signal::Terminate {
        return Ok(signal.into());
    }
    view::note("\nCancelling. Another Ctrl-C stops waiting for that.");
    tokio::select! {
        ended = cancel_rest(client, out, follower) => ended,
        signal = signals.next() => Ok(signal.into()),
    }
}

async fn cancel_rest(client: &Client, out: &Out, follower: Follower<'_>) -> Ended {
    let narrate = follower.narrate;
    let (mut exit, unfinished) = follower.give_up();
    // Cancel the last run first, or cancelling one would start the next. Wait for their ends only afterwards.
    for LaneRun { lane, run } in unfinished.iter().rev().cloned() {
        client.call(Cancel { lane, runs: Runs::One(run) }).await?;
    }
    for run in unfinished {
        let report = client.call(CancelAndWait(run)).await?;
        print_run(out, &report, narrate)?;
        exit = exit.or_worse(Exit::of(&report));
    }
    Ok(exit)
}
