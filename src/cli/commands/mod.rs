mod bench;
mod decide;
mod demo;
mod execute;
mod follow;
mod history;
mod look;
mod migrate;
mod operate;
mod setup;
mod show;
mod step_memo;
mod verify;

use std::time::Duration;

use super::args::{Cli, Command, Global};
use super::exit::{Exit, Failure};
use super::view::{self, Out};
use crate::Verdict;
use crate::host::client::Session;
use crate::socket::Request;

pub(crate) type Ended = Result<Exit, Failure>;

pub(super) async fn dispatch(Cli { command, global }: Cli) -> Ended {
    let (global, out) = (&global, &Out::new(&global));
    match command {
        Command::Run(run) => execute::run(global, out, run).await,
        Command::Ask(ask) => execute::ask(global, out, ask).await,
        Command::Resume { lane, dry_run: false } => execute::resume(global, out, lane).await,
        Command::Resume { lane, dry_run: true } => execute::forecast(global, out, lane).await,
        Command::Lanes => passively(global, async |session| look::lanes(session, out).await).await,
        Command::Show(what) => passively(global, async |session| show::show(session, out, what).await).await,
        Command::Replay { lane, at, request } => history::replay(global, out, lane, at, request).await,
        Command::Verify => verify::verify(global, out).await,
        Command::Salvage { folder } => verify::salvage(global, out, &folder).await,
        Command::Export { lane } => {
            passively(global, async |session| history::export(session, out, lane).await).await
        }
        Command::Scenario { lane } => {
            passively(global, async |session| history::scenario(session, out, lane).await).await
        }
        Command::Import { file, to } => history::import(global, out, &file, to).await,
        Command::Fork { lane, at, to } => {
            passively(global, async |session| {
                history::create(session, out, Request::Fork { lane, at, to }).await
            })
            .await
        }
        Command::Events { lane, after, follow } => {
            passively(global, async |session| look::events(session, out, lane, after, follow).await).await
        }
        Command::Pending { unknown } => {
            passively(global, async |session| look::pending(session, out, unknown).await).await
        }
        Command::Approve(deciding) => {
            decide::decide(global, out, deciding, Verdict::Approve, None, None).await
        }
        Command::Deny { deciding, reason } => {
            decide::decide(global, out, deciding, Verdict::Deny, reason, None).await
        }
        Command::Resolve { deciding, resolution, output, attempt } => {
            decide::decide(global, out, deciding, resolution.into(), output, attempt).await
        }
        Command::Cancel { lane, all: true, .. } => {
            passively(global, async |session| decide::cancel_all(session, out, lane).await).await
        }
        Command::Cancel { lane, run, .. } => {
            passively(global, async |session| decide::end_run(session, out, lane, run, true).await).await
        }
        Command::Stop { lane, run } => {
            passively(global, async |session| decide::end_run(session, out, lane, run, false).await).await
        }
        Command::Serve { listen } => crate::host::daemon::serve(global, out, listen).await,
        Command::Release { lane } => {
            passively(global, async |session| decide::release(session, out, lane).await).await
        }
        Command::Usage { lane } => operate::usage(global, out, lane).await,
        Command::Credit { account, credits, id } => operate::credit(global, out, account, credits, id).await,
        Command::Prune { older_than } => operate::prune(global, out, older_than).await,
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

/// Runs a command that starts no tool. It reads no settings, so a mistake in them cannot lock anyone out.
async fn passively(global: &Global, command: impl AsyncFnOnce(&Session) -> Result<(), Failure>) -> Ended {
    let session = Session::new(global, None)?;
    if !session.has_store() {
        view::note(format_args!("There is no store in {} yet.", session.place()));
    }
    let ended = command(&session).await;
    session.close(Duration::MAX).await;
    ended.map(|()| Exit::Ok)
}
