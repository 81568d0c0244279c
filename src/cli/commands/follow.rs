//! Seeing runs through to their end: live progress, questions for the person at the terminal, and results.

use std::collections::VecDeque;
use std::io::IsTerminal;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use indicatif::{MultiProgress, ProgressDrawTarget};
use tokio::sync::Mutex;

use super::{Ended, decide};
use crate::cli::exit::{Exit, Failure};
use crate::cli::view::narration::Narrator;
use crate::cli::view::progress::Progress;
use crate::cli::view::prompt::{Choice, Prompter};
use crate::cli::view::{self, Out};
use crate::host::{Client, HostError, Piece};
use crate::service::operations::LaneRun;
use crate::service::operations::decide::Decide;
use crate::service::operations::pending::ListPending;
use crate::service::operations::resume::FinishRun;
use crate::{
    CallId, CallReport, Decision, Error, Event, EventKind, Need, Pending, RunId, RunReport, RunStatus,
    Update, Verdict,
};

/// All runs go on at once. This many are watched at once, since each takes a connection.
const WATCHED: usize = 16;

pub(super) struct Follower<'a> {
    watcher: Watcher<'a>,
    out: &'a Out,
    unprinted: VecDeque<LaneRun>,
    exit: Exit,
    /// Whether to print the model's text as it comes, in place of the run at its end.
    pub(super) narrate: bool,
}

struct Watcher<'a> {
    client: &'a Client,
    screen: MultiProgress,
    prompter: Option<Prompter>,
    /// An answer that holds for all further questions. The lock is held while asking, so one run asks at a time.
    remembered_choice: Mutex<Option<Choice>>,
}

impl<'a> Follower<'a> {
    pub(super) fn new(
        client: &'a Client,
        out: &'a Out,
        prompter: Option<Prompter>,
        runs: Vec<LaneRun>,
        narrate: bool,
    ) -> Self {
        let watcher =
            Watcher { client, screen: MultiProgress::new(), prompter, remembered_choice: Mutex::default() };
        Self { watcher, out, unprinted: runs.into(), exit: Exit::Ok, narrate }
    }

    /// `ahead` are earlier runs of the lane, which are not this command's but go first.
    pub(super) async fn follow_all(&mut self, ahead: Vec<LaneRun>) -> Ended {
        let (watcher, out, narrate) = (&self.watcher, self.out, self.narrate);
        for LaneRun { lane, run } in ahead {
            view::note(format_args!("Run {run} of lane {lane} has not ended, and goes first."));
            let report = watcher.watch(lane, run, None).await?;
            if report.results.iter().any(CallReport::is_unresolved) {
                view::runs::next_steps(&report, &self.out.relane).into_iter().for_each(view::note);
            }
        }
        let mut reports = stream::iter(self.unprinted.clone())
            .map(|LaneRun { lane, run }| watcher.watch(lane, run, narrate.then(|| Narrator::new(out, run))))
            .buffered(WATCHED);
        while let Some(report) = reports.next().await.transpose()? {
            self.unprinted.pop_front();
            self.exit = self.exit.or_worse(Exit::of(&report));
            watcher.screen.suspend(|| print_run(out, &report, narrate))?;
        }
        Ok(self.exit)
    }

    /// Stops following. Returns the exit status of the runs printed so far, and the runs not yet printed.
    pub(super) fn give_up(self) -> (Exit, VecDeque<LaneRun>) {
        (self.exit, self.unprinted)
    }
}

impl Watcher<'_> {
    async fn watch(
        &self,
        lane: String,
        run: RunId,
        mut narrator: Option<Narrator<'_>>,
    ) -> Result<RunReport, Failure> {
        let mut progress = Progress::new(&self.screen, &lane, run);
        let with_updates = narrator.is_some() || std::io::stderr().is_terminal();
        let finish = FinishRun { lane: lane.clone(), run, with_updates };
        let mut replies = self.client.request(finish.clone());
        let mut decided = false;
        loop {
            match replies.next().await? {
                Piece::Item(update) => {
                    let asks = matches!(
                        update,
                        Update::Event(Event {
                            kind: EventKind::ApprovalRequested { .. }
                                | EventKind::SubagentWaiting { waiting: true, .. },
                            ..
                        })
                    );
                    if let (Some(narrator), Update::Event(event)) = (&mut narrator, &update) {
                        self.screen.suspend(|| narrator.tell(event))?;
                    }
                    progress.show(update);
                    decided |= asks && self.ask(&lane).await?;
                }
                Piece::Warning(warning) => self.screen.suspend(|| view::note(warning)),
                Piece::Done(report) => {
                    // After a decision, a report that was already on its way is out of date.
                    if report.status.has_ended() || !(self.ask(&lane).await? || std::mem::take(&mut decided))
                    {
                        return Ok(report);
                    }
                    replies = self.client.request(finish.clone());
                }
            }
        }
    }

    async fn waiting_calls(&self, lane: &str) -> Result<Vec<Pending>, Failure> {
        Ok(self.client.collect(ListPending { lane: Some(lane.into()) }).await?.0)
    }

    /// Completes once the call was decided by someone else, or its run cut short.
    async fn settled_elsewhere(&self, lane: &str, call: CallId) -> Result<(), Failure> {
        loop {
            tokio::time::sleep(Duration::from_millis(300)).await;
            if self.waiting_calls(lane).await?.iter().all(|waiting| waiting.call != call) {
                return Ok(());
            }
        }
    }

    /// Puts the lane's requests for approval to the person, and gives whether any was answered.
    async fn ask(&self, lane: &str) -> Result<bool, Failure> {
        let (mut remembered, mut decided) = (self.remembered_choice.lock().await, false);
        let Some(prompter) = self.prompter.as_ref().filter(|_| *remembered != Some(Choice::Later)) else {
            return Ok(false);
        };
        let waiting = self.waiting_calls(lane).await?;
        for call in waiting.iter().filter(|call| call.needs == Need::Approval) {
            let choice = match *remembered {
                Some(Choice::All) if call.repeats.is_none() => Choice::Yes,
                _ => {
                    let _ = self.screen.clear();
                    self.screen.set_draw_target(ProgressDrawTarget::hidden());
                    let choice = tokio::select! {
                        choice = prompter.ask(call) => Some(choice),
                        settled = self.settled_elsewhere(lane, call.call) => settled.map(|()| None)?,
                    };
                    self.screen.set_draw_target(ProgressDrawTarget::stderr());
                    let Some(choice) = choice else {
                        view::note("\nThat call no longer waits.");
                        return Ok(true);
                    };
                    choice
                }
            };
            if matches!(choice, Choice::All | Choice::Later) {
                *remembered = Some(choice);
            }
            let verdict = match choice {
                Choice::Yes | Choice::All => Verdict::Approve,
                Choice::No => Verdict::Deny,
                Choice::Later => break,
            };
            let decide = Decide {
                call: call.call,
                lane: Some(call.lane.clone()),
                decision: Decision::new(verdict, decide::user_name()),
            };
            match self.client.call(decide).await {
                // The decision was rejected, as when someone else decided first.
                Err(HostError::Executor(Error::Rejected(refusal))) => {
                    self.screen.suspend(|| view::note(refusal))
                }
                answered => drop(answered?),
            }
            decided = true;
        }
        Ok(decided)
    }
}

pub(super) fn print_run(out: &Out, run: &RunReport, was_narrated: bool) -> Result<(), Failure> {
    if !was_narrated {
        out.print(run, || view::runs::run(run))?;
    } else if run.status != RunStatus::Completed {
        view::note(view::runs::heading(run));
    }
    let steps = view::runs::next_steps(run, &out.relane);
    if !steps.is_empty() {
        view::note(format_args!("\n{}", steps.join("\n")));
    }
    Ok(())
}
