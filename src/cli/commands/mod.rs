//! Dispatching each subcommand, and the client that they share.

mod bench;
mod decide;
mod demo;
mod execute;
mod follow;
mod history;
mod jobs;
mod look;
mod mcp;
mod migrate;
mod operate;
mod serve;
mod setup;
mod show;
mod step_memo;
mod verify;

use std::time::Duration;

use super::args::{Cli, Command, Global};
use super::exit::{Exit, Failure};
use super::view::{self, Out};
use crate::config::Config;
use crate::host::{Client, StoreLocation};
use crate::service::operations::complete::DeferredResult;
use crate::service::operations::copy::Fork;
use crate::{Decision, Verdict};

pub(crate) type Ended = Result<Exit, Failure>;

pub(super) async fn dispatch(Cli { command, global }: Cli) -> Ended {
    let out = &Out::new(&global);
    let advice = match command {
        Command::Verify => {
            format!(
                "Stop any daemon on it. Restore a backup, or copy what can be read to a new store:\n  {} salvage NEW-FOLDER",
                out.relane
            )
        }
        Command::Salvage { .. } => "Nothing was salvaged. Restore a backup.".into(),
        _ => format!("To see what is damaged, and what can be done:\n  {} verify", out.relane),
    };
    run(command, &global, out).await.map_err(|failure| failure.with_advice_on_damage(&advice))
}

async fn run(command: Command, global: &Global, out: &Out) -> Ended {
    match command {
        Command::Run(run) => execute::run(global, out, run).await,
        Command::Ask(ask) => execute::ask(global, out, ask).await,
        Command::Resume { lane, dry_run: false } => execute::resume(global, out, lane).await,
        Command::Resume { lane, dry_run: true } => execute::forecast(global, out, lane).await,
        Command::Lanes => without_settings(global, async |client| look::lanes(client, out).await).await,
        Command::Show(what) => {
            without_settings(global, async |client| show::show(client, out, what).await).await
        }
        Command::Replay { lane, at, request } => history::replay(global, out, lane, at, request).await,
        Command::Verify => without_settings(global, async |client| verify::verify(client, out).await).await,
        Command::Salvage { folder } => verify::salvage(global, out, &folder).await,
        Command::Export { lane } => {
            without_settings(global, async |client| history::export(client, out, lane).await).await
        }
        Command::Scenario { lane } => {
            without_settings(global, async |client| history::scenario(client, out, lane).await).await
        }
        Command::Import { file, to } => history::import(global, out, &file, to).await,
        Command::Fork { lane, at, to } => {
            without_settings(global, async |client| history::create(client, out, Fork { lane, at, to }).await)
                .await
        }
        Command::Events { lane, after, follow } => {
            without_settings(global, async |client| look::events(client, out, lane, after, follow).await)
                .await
        }
        Command::Pending { unknown } => {
            without_settings(global, async |client| look::pending(client, out, unknown).await).await
        }
        Command::Approve { deciding, args } => {
            let decision = Decision { args: args.map(Into::into), ..Decision::new(Verdict::Approve, "") };
            decide::decide(global, out, deciding, decision).await
        }
        Command::Deny { deciding, reason } => {
            decide::decide(
                global,
                out,
                deciding,
                Decision { note: reason, ..Decision::new(Verdict::Deny, "") },
            )
            .await
        }
        Command::Resolve { deciding, resolution, output, attempt } => {
            let decision = Decision { note: output, attempt, ..Decision::new(resolution.into(), "") };
            decide::decide(global, out, deciding, decision).await
        }
        Command::Cancel { lane, all: true, .. } => {
            without_settings(global, async |client| decide::cancel_all(client, out, lane).await).await
        }
        Command::Cancel { lane, run, .. } => {
            without_settings(global, async |client| decide::cancel(client, out, lane, run).await).await
        }
        Command::Stop { lane, run } => {
            without_settings(global, async |client| decide::stop(client, out, lane, run).await).await
        }
        Command::Complete { deciding, output, error } => {
            let result = DeferredResult { output: output.map(Into::into), error: error.map(Into::into) };
            without_settings(global, async |client| {
                decide::complete_call(client, out, deciding, result).await
            })
            .await
        }
        Command::Probe { call, lane } => decide::probe(global, out, &call, lane).await,
        Command::FreeKey { call, reason, by } => {
            without_settings(global, async |client| decide::free_key(client, out, &call, by, reason).await)
                .await
        }
        Command::Mcp { command } => mcp::serve(global, command).await,
        Command::Host => serve::host(global).await,
        Command::Jobs => without_settings(global, async |client| jobs::list(client, out).await).await,
        Command::Kill { job } => {
            without_settings(global, async |client| jobs::kill(client, out, &job).await).await
        }
        Command::Check => setup::check(global, out).await,
        Command::Reload => without_settings(global, async |client| setup::reload(client, out).await).await,
        Command::Serve { listen } => serve::serve(global, out, listen.as_deref()).await,
        Command::Release { lane } => {
            without_settings(global, async |client| decide::release(client, out, lane).await).await
        }
        Command::Usage { lane } => operate::usage(global, out, lane).await,
        Command::Credit { account, credits, id } => operate::credit(global, out, account, credits, id).await,
        Command::Prune { older_than } => operate::prune(global, out, older_than).await,
        Command::Forget { lane } => operate::forget(global, out, lane).await,
        Command::Schedules => operate::schedules(global, out).await,
        Command::Compact => operate::compact(global, out).await,
        Command::Backup { folder } => operate::backup(global, out, &folder).await,
        Command::Migrate { to } => migrate::migrate(global, out, &to).await,
        Command::Tools { capability } => setup::tools(global, out, capability).await,
        Command::Init => setup::init(global, out),
        Command::Completions { shell } => setup::completions(out, shell),
        Command::Demo => demo::demo(out).await,
        Command::Bench(shape) => bench::bench(global, out, shape).await,
        Command::Step { name, idempotent, command } => {
            step_memo::step(global, out, name, idempotent, &command).await
        }
        Command::Memo(memo) => step_memo::memo(global, out, memo).await,
    }
}

/// `config` is for a command that may start tools.
fn new_client(global: &Global, config: Option<Config>) -> Result<Client, Failure> {
    let location = StoreLocation::parse("--store", &global.store)?;
    Ok(Client::new(location, global.url.as_deref(), config, |warning| view::note(warning))?)
}

/// Runs a command that starts no tool. It reads no settings, so a mistake in them cannot lock anyone out.
async fn without_settings(
    global: &Global,
    command: impl AsyncFnOnce(&Client) -> Result<(), Failure>,
) -> Ended {
    with_client(global, None, command).await
}

async fn with_client(
    global: &Global,
    config: Option<Config>,
    command: impl AsyncFnOnce(&Client) -> Result<(), Failure>,
) -> Ended {
    let client = new_client(global, config)?;
    if !client.has_store() {
        view::note(format_args!("There is no store in {} yet.", client.location()));
    }
    let ended = command(&client).await;
    client.close(Duration::MAX).await;
    ended.map(|()| Exit::Ok)
}
