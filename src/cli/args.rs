//! The command line. The doc comments here are the text of `--help`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};

use crate::config::Span;
use crate::host::DEFAULT_STORE;
use crate::{Capability, Outcome, Timestamp};

const EXIT_STATUS: &str = "\
Exit status:
  0  all well                         3  waiting for a person or a result
  1  a call or the run failed         4  an outcome is unknown
  2  bad usage, input or settings     5  the store failed or is damaged";

/// Runs AI agents' tool calls so that a crash never repeats an unsafe one.
#[derive(Debug, Parser)]
#[command(name = "relane", version, after_help = EXIT_STATUS)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) global: Global,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// The store's folder, or a postgres:// URL
    #[arg(long, global = true, value_name = "DIR|URL", env = "RELANE_STORE", hide_env_values = true, default_value = DEFAULT_STORE)]
    pub(crate) store: PathBuf,
    /// Use the daemon at this address, with the token in RELANE_TOKEN
    #[arg(long, global = true, env = "RELANE_URL", hide_env_values = true)]
    pub(crate) url: Option<String>,
    /// The settings [default: relane.toml, if it exists]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Print only JSON, one object a line
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Execute a batch of tool calls
    Run(Run),
    /// Run the agent on a prompt
    Ask(Ask),
    /// Finish what was interrupted, and print each run
    Resume {
        /// Only this lane
        lane: Option<String>,
        /// Only say what would become of each interrupted call, and why
        #[arg(long)]
        dry_run: bool,
    },
    /// Run as a daemon, with an HTTP API
    Serve {
        /// The address [default: 127.0.0.1:7411]
        #[arg(long, value_name = "ADDR")]
        listen: Option<String>,
    },
    /// List the lanes, with those that need a person or went badly first
    Lanes,
    /// Print a lane's transcript and calls, or one call, or the calls that match filters
    Show(Show),
    /// Print a lane's journal
    Events {
        lane: String,
        /// Start after this event
        #[arg(long, value_name = "N")]
        after: Option<u64>,
        /// Keep printing new events
        #[arg(long, short)]
        follow: bool,
    },
    /// List the calls that wait for a person
    Pending {
        /// Also those that have ended as unknown, and are not resolved
        #[arg(long, alias = "unknowns")]
        unknown: bool,
    },
    /// Print a lane's timeline, commit by commit
    Replay {
        lane: String,
        /// Print the lane's state after this event instead
        #[arg(long, value_name = "SEQ", value_parser = value_parser!(u64).range(1..))]
        at: Option<u64>,
        /// Print the last request to the model instead, as of --at
        #[arg(long)]
        request: bool,
    },
    /// Check every record and invariant
    Verify,
    /// Copy what can be read of a damaged store to a new folder
    Salvage { folder: PathBuf },
    /// Print a lane and its subagents as JSON Lines
    Export { lane: String },
    /// Store an exported lane. It starts nothing until it is released
    Import {
        /// - reads standard input
        file: PathBuf,
        /// The new lane's name [default: the one that it had]
        #[arg(long, alias = "lane", value_name = "NEW")]
        to: Option<String>,
    },
    /// Make a new lane from an earlier point of this one
    Fork {
        lane: String,
        /// The last event to copy. The rest of its commit comes too
        #[arg(long, value_name = "SEQ", value_parser = value_parser!(u64).range(1..))]
        at: u64,
        /// The new lane's name
        #[arg(long, value_name = "NEW")]
        to: String,
    },
    /// Print a script with which the scripted model repeats a lane's runs
    Scenario { lane: String },
    /// Let a waiting call run
    Approve {
        #[command(flatten)]
        deciding: Deciding,
        /// Run it with these arguments, a JSON object, in place of all of its own
        #[arg(long, value_name = "JSON", value_parser = object)]
        args: Option<serde_json::Value>,
    },
    /// Refuse a waiting call
    Deny {
        #[command(flatten)]
        deciding: Deciding,
        /// What to tell the model
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Say what became of a held or unknown call
    Resolve {
        #[command(flatten)]
        deciding: Deciding,
        /// Only a held call can be retried
        #[arg(long = "as")]
        resolution: Resolution,
        /// What to give the model as the call's output
        #[arg(long, value_name = "TEXT")]
        output: Option<String>,
        /// Refuse if the call has had another attempt since this one, which `pending` gives
        #[arg(long, value_name = "N")]
        attempt: Option<u32>,
    },
    /// Give a deferred call its result
    #[command(group = clap::ArgGroup::new("result").required(true))]
    Complete {
        #[command(flatten)]
        deciding: Deciding,
        /// The work succeeded, with this output
        #[arg(long, value_name = "TEXT", group = "result", allow_hyphen_values = true)]
        output: Option<String>,
        /// It failed, for this reason
        #[arg(long, value_name = "TEXT", group = "result", allow_hyphen_values = true)]
        error: Option<String>,
    },
    /// Ask the probe of a held or unknown call again, and resolve the call if it can now tell
    Probe {
        /// The call's id, or enough of its start
        call: String,
        /// Needed only if the call waits in a lane and in its copy
        #[arg(long)]
        lane: Option<String>,
    },
    /// Take an effect key from the call that holds it, so that the next call with that key runs
    FreeKey {
        /// The holder's id, or enough of its start
        call: String,
        /// Why the effect is wanted again
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        reason: String,
        /// Who decides [default: your user name]
        #[arg(long, value_name = "NAME")]
        by: Option<String>,
    },
    /// Serve the tools to an MCP client, on standard input and output
    Mcp {
        /// An MCP server to wrap. Only its tools are served then, under their own names
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Keep the store open for programs that run functions, until none is connected
    #[command(hide = true)]
    Host,
    /// List the background jobs that are running
    Jobs,
    /// Kill a background job
    Kill {
        /// The job's id, or enough of its start
        job: String,
    },
    /// End a lane's current run now
    Cancel {
        /// The lane's name
        lane: String,
        /// This run, which may be a queued one
        #[arg(long)]
        run: Option<String>,
        /// The queued runs too, so that none of them starts
        #[arg(long, conflicts_with = "run")]
        all: bool,
    },
    /// End a lane's current run once its present turn is over
    Stop {
        /// The lane's name
        lane: String,
        /// This run, which may be a queued one
        #[arg(long)]
        run: Option<String>,
    },
    /// Let a copied lane's unfinished work go on
    Release { lane: String },
    /// Print the tokens and credits that each lane and account has spent
    Usage {
        /// Each run of this lane instead
        lane: Option<String>,
    },
    /// Give an account a lot of credits. From then on an empty balance refuses its runs
    Credit {
        account: String,
        credits: u32,
        /// Names the lot: the same id again adds nothing
        #[arg(long)]
        id: Option<String>,
    },
    /// Remove old events that nothing needs any more
    Prune {
        /// Such as 30d [default: the settings' retention]
        #[arg(long, value_name = "AGE", value_parser = age)]
        older_than: Option<Duration>,
    },
    /// Erase an idle lane and its subagents. Its text leaves the disk at the next `compact`
    Forget { lane: String },
    /// List the schedules, with their next times and last runs
    Schedules,
    /// Give the store's free space back to the disk
    Compact,
    /// Copy the store, as of one moment, to a new folder
    Backup { folder: PathBuf },
    /// Move the store to PostgreSQL, and retire its folder
    Migrate {
        /// An empty database, as postgres://USER@HOST/NAME
        #[arg(long, value_name = "URL")]
        to: PathBuf,
    },
    /// List the tools that calls can use
    Tools {
        /// Only those that this mode allows
        #[arg(long, value_parser = capability(), default_value = "full")]
        capability: Capability,
    },
    /// Report every mistake in the settings, and start no call
    Check,
    /// Have the daemon read its settings again, as SIGHUP does
    Reload,
    /// Write a relane.toml and a batch to start from
    Init,
    /// Kill a relane in mid-batch, resume it, and show what it knows
    Demo,
    /// Measure durable calls a second, on a scratch store beside --store
    Bench(Bench),
    /// Inside a command tool: run a command at most once, and give a replay its stored output
    Step {
        name: String,
        /// It may run again if it is interrupted
        #[arg(long)]
        idempotent: bool,
        #[arg(last = true, required = true)]
        command: Vec<std::ffi::OsString>,
    },
    /// Inside a command tool: keep a value for this call's replays and its probe
    #[command(subcommand)]
    Memo(Memo),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Debug, Args)]
pub(crate) struct Run {
    /// A batch, or an OpenAI or Anthropic response, as JSON; - reads standard input
    pub(crate) file: PathBuf,
    #[command(flatten)]
    pub(crate) submitting: Submitting,
}

#[derive(Debug, Args)]
pub(crate) struct Ask {
    /// What to ask; - reads standard input
    pub(crate) prompt: String,
    /// Which of the settings' agents
    #[arg(long, default_value = "default")]
    pub(crate) agent: String,
    /// Give it to the agent that is at work in the lane, in place of queueing a run
    #[arg(long)]
    pub(crate) steer: bool,
    #[command(flatten)]
    pub(crate) submitting: Submitting,
}

#[derive(Debug, Args)]
pub(crate) struct Submitting {
    /// The lane to run it in
    #[arg(long, default_value = "main")]
    pub(crate) lane: String,
    /// An idempotency key: the same one again in this lane attaches to that run
    #[arg(long, value_name = "KEY")]
    pub(crate) id: Option<String>,
    /// Approve the run's calls, except repeats of unknown ones and those that a rule asks about
    #[arg(long, short)]
    pub(crate) yes: bool,
    /// Hand the run to the daemon, print its id and return
    #[arg(long)]
    pub(crate) detach: bool,
    /// Narrow what the run may do
    #[arg(long, value_parser = capability(), default_value = "full")]
    pub(crate) capability: Capability,
}

#[derive(Debug, Clone, Copy, Args, serde::Serialize)]
pub(crate) struct Bench {
    /// How many agents work at once
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=100_000))]
    pub(crate) lanes: u32,
    /// How many batches each one's model asks for
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..=10_000_000))]
    pub(crate) turns: u32,
    /// How many calls a batch has
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u32).range(1..=10_000))]
    pub(crate) width: u32,
    /// How long each result is
    #[arg(long, value_name = "BYTES", default_value_t = 1024, value_parser = value_parser!(u32).range(1..=1 << 20))]
    pub(crate) result_bytes: u32,
    /// Compact each transcript once it has this many messages
    #[arg(long, value_name = "MESSAGES", value_parser = value_parser!(u32).range(8..))]
    pub(crate) compact_at: Option<u32>,
}

#[derive(Debug, Args)]
pub(crate) struct Show {
    /// A lane, or a call's id or enough of its start [default: every lane's calls]
    #[arg(value_name = "LANE|CALL")]
    pub(crate) subject: Option<String>,
    #[command(flatten)]
    pub(crate) filter: Filter,
}

#[derive(Debug, Clone, Default, PartialEq, Args)]
pub(crate) struct Filter {
    /// Only calls of this tool
    #[arg(long)]
    pub(crate) tool: Option<String>,
    /// Only calls with this outcome
    #[arg(long, value_parser = outcome())]
    pub(crate) outcome: Option<Outcome>,
    /// Only calls with all of these words in their tool's name, arguments or result, in any case
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(crate) grep: Option<String>,
    /// Only calls that were planned since this time, such as 2h or 2026-01-31T03:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub(crate) since: Option<Timestamp>,
    /// Only calls that were planned by this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub(crate) until: Option<Timestamp>,
}

#[derive(Debug, Args)]
pub(crate) struct Deciding {
    /// The call's id, or enough of its start
    pub(crate) call: String,
    /// Needed only if the call waits in a lane and in its copy
    #[arg(long)]
    pub(crate) lane: Option<String>,
    /// Who decides [default: your user name]
    #[arg(long, value_name = "NAME")]
    pub(crate) by: Option<String>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum Resolution {
    Succeeded,
    Failed,
    Retry,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Memo {
    /// Print a memo, or exit with 1 if there is none
    Get { name: String },
    /// Store a memo
    Set {
        name: String,
        /// Without it, standard input is read
        #[arg(allow_hyphen_values = true)]
        value: Option<String>,
    },
}

fn capability() -> impl TypedValueParser<Value = Capability> {
    PossibleValuesParser::new(["full", "plan", "read-only"])
        .try_map(|name| serde_json::from_value(name.into()))
}

fn object(text: &str) -> Result<serde_json::Value, String> {
    serde_json::from_str(text)
        .map(serde_json::Value::Object)
        .map_err(|error| format!("expected a JSON object: {error}"))
}

fn age(text: &str) -> Result<Duration, String> {
    Span::try_from(serde_json::Value::from(text)).map(|span| span.0)
}

fn outcome() -> impl TypedValueParser<Value = Outcome> {
    PossibleValuesParser::new(["ok", "error", "not_run", "unknown"])
        .try_map(|name| serde_json::from_value(name.into()))
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let moment = humantime::parse_rfc3339_weak(text)
        .or_else(|_| humantime::parse_rfc3339_weak(&format!("{text} 00:00:00")));
    (moment.map(Timestamp::from).ok())
        .or(age(text).map(|age| Timestamp::now().minus(age)).ok())
        .ok_or("expected an age such as 2h, or a time in UTC")
}
