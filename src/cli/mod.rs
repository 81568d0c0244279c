//! The `relane` command. Only its behaviour is an interface: nothing here is for other programs to call.

mod allocator;
mod args;
mod commands;
mod exit;
mod init_process;
mod view;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use clap::error::{ContextKind, ContextValue};
use relane_storage::admin::embedded;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::args::{Cli, Command};
use self::exit::{Exit, Failure};
use crate::host::may_hold_password;
use crate::tool::supervisor;

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == supervisor::PROGRAM_NAME) {
        return supervisor::main();
    }
    let cli = Cli::try_parse().unwrap_or_else(|error| without_urls(error).exit());
    if rustix::process::getpid().is_init() {
        return init_process::run().unwrap_or_else(|error| {
            view::note(format_args!("relane: as PID 1: {error}"));
            ExitCode::FAILURE
        });
    }
    allocator::fit_address_space();
    let logs_json = start_logging(&cli);
    embedded::report_caught_panics(|cause| tracing::warn!(cause, "sled has failed"));
    let reads_memo = matches!(cli.command, Command::Memo(_));
    let exit = run(cli).unwrap_or_else(|failure| {
        if logs_json && tracing::enabled!(tracing::Level::ERROR) {
            tracing::error!("{}", failure.message);
        } else {
            view::note(format_args!("relane: {}", failure.message));
        }
        // For `memo`, status 1 means "no such memo", so a failure must exit with another status.
        if reads_memo && failure.exit == Exit::Failed { Exit::Store } else { failure.exit }
    });
    ExitCode::from(exit as u8)
}

fn without_urls(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
        if error.get(kind).is_some_and(|quoted| may_hold_password(&quoted.to_string())) {
            error.insert(kind, ContextValue::String("(a URL)".into()));
            error.remove(ContextKind::Suggested);
        }
    }
    error
}

/// A daemon logs more, and as JSON unless a person is watching. Gives whether it is JSON.
fn start_logging(cli: &Cli) -> bool {
    let serving = matches!(cli.command, Command::Serve { .. });
    let usual = if serving { LevelFilter::INFO } else { LevelFilter::WARN };
    let level = std::env::var("RELANE_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(usual);
    let logs = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level)
        .log_internal_errors(false);
    // Show only relane's own logs: libraries log URLs that hold keys, and unescaped text from servers.
    let ours = Targets::new().with_target("relane", level);
    let as_json = serving && (cli.global.json || !std::io::stderr().is_terminal());
    if as_json {
        logs.json().flatten_event(true).with_current_span(false).finish().with(ours).init();
    } else {
        logs.finish().with(ours).init();
    }
    as_json
}

fn run(cli: Cli) -> Result<Exit, Failure> {
    let runtime = tokio::runtime::Runtime::new().map_err(|error| Failure::new(Exit::Failed, error))?;
    let ended = runtime.block_on(commands::dispatch(cli));
    // A thread may still be waiting for an answer from the terminal.
    runtime.shutdown_background();
    crate::host::traces::flush();
    ended
}
