//! Giving each command to the machine, with what it needs from the store.

use relane_storage::StoreError;

use super::Actor;
use crate::error::{Error, Rejection, Result};
use crate::machine::{Attendant, Machine, Submission};
use crate::record::Timestamp;
use crate::runtime::command::{Command, Receipt};
use crate::runtime::mailbox::Reply;

impl Actor<'_> {
    /// An `Err` ends the actor. An error that concerns only the command is sent to `reply` instead.
    pub(super) async fn handle_command(&mut self, command: Command, reply: Reply) -> Result<()> {
        let mut answer = Ok(Receipt::default());
        match command {
            command if self.draining && command.starts_work() => answer = Err(Error::ShuttingDown),
            Command::Submit(submission) => answer = self.submit(*submission).await,
            Command::Resume => answer = self.resume(),
            Command::Cancel(run) => answer = Ok(Receipt::of_runs(self.machine.cancel(run))),
            Command::CancelThrough(seq) => {
                let (runs, has_more) = self.machine.cancel_through(seq);
                answer = Ok(Receipt { runs, has_more, ..Receipt::default() });
            }
            Command::Stop(run) => answer = Ok(Receipt::of_runs(self.machine.stop(run))),
            Command::Decide(..) | Command::DecideAttempt(..) | Command::DecideRequest(..)
                if let Err(busy) = self.memory.check_fits() =>
            {
                answer = Err(busy.into())
            }
            Command::Decide(call, decision)
            | Command::DecideAttempt(call, decision)
            | Command::DecideRequest(call, decision) => {
                answer = self.machine.decide(call, decision).map_err(Error::from).and(answer);
            }
            Command::SubagentWaits(call, true) => {
                self.machine.subagent_waits(call, true);
                self.pending.waiting_subagents.insert(call, reply);
                return Ok(());
            }
            Command::SubagentWaits(call, false) => {
                self.machine.subagent_waits(call, false);
                if let Some(waiting) = self.pending.waiting_subagents.remove(&call) {
                    self.pending.answer_later(waiting, Ok(Receipt::default()));
                }
            }
            Command::Deliver(delivery) => {
                answer = self.machine.deliver(*delivery).map_err(Error::from).and(answer)
            }
            Command::BackgroundJobEnded(call, ending) => self.machine.background_job_ended(call, ending),
            Command::ReleaseKey { call, digest, person } => {
                answer = self.machine.release_key(call, digest, person).map_err(Error::from).and(answer)
            }
            Command::Probed(probed) => {
                let settled = self.machine.probed_again(*probed).map_err(Error::from);
                answer = settled.map(|settled| Receipt { unsettled: settled.err(), ..Receipt::default() })
            }
            Command::SetDelivered(run, delivered) => self.machine.set_delivered(run, delivered),
            Command::Yield if self.machine.state().has_functions && self.attendants().is_empty() => {
                return Err(StoreError::Unavailable("the lane is moving to its program's node".into()).into());
            }
            Command::Yield => {}
            Command::DisownAttempts => self.machine.disown_attempts(),
            Command::Hold(why) => self.machine.hold(why, false),
            Command::Release(by) => {
                answer = Ok(Receipt { was_held: self.machine.release(by), ..Receipt::default() })
            }
            Command::Prune(pruning) => match self.shared.journal.base(self.lane).await {
                Ok(base) if pruning.follows(&base) => {
                    self.writer.prune(*pruning).await.map_err(|error| self.lost_commit(error))?
                }
                Ok(_) => {
                    answer =
                        Err(Rejection::Conflict("another node has pruned the lane meanwhile".into()).into())
                }
                Err(error) => answer = Err(error),
            },
            Command::Forget { seq, .. }
                if let Err(refusal) = self.machine.check_may_forget(self.lane, seq) =>
            {
                answer = Err(refusal.into())
            }
            Command::Forget { claims, .. } => {
                match Box::pin(self.shared.journal.erasure(self.lane, &claims)).await {
                    Ok(erasure) => {
                        self.writer.erase(erasure).await.map_err(|error| self.lost_commit(error))?;
                        self.machine = Machine::restore(
                            self.jobs.registry.rules.clone(),
                            Default::default(),
                            Default::default(),
                        );
                        self.machine.set_time(Timestamp::now());
                        self.follow_phase()?;
                    }
                    Err(error) => answer = Err(error),
                }
            }
            Command::Follow(_) if let Err(error) = self.resume() => answer = Err(error),
            Command::Wait(run) | Command::Follow(run) => {
                self.pending.waiters.push((run, reply));
                return Ok(());
            }
        }
        self.pending.answer_later(reply, answer);
        Ok(())
    }

    pub(super) fn attendants(&self) -> Vec<Attendant> {
        self.shared.functions.programs.attendants_in(self.lane)
    }

    fn resume(&mut self) -> Result<Receipt> {
        self.machine.resume()?;
        Ok(Receipt::of_runs(self.machine.state().runs.iter().map(|run| run.id)))
    }

    async fn submit(&mut self, submission: Submission) -> Result<Receipt> {
        let stored = match &submission.key {
            Some((key, _)) => self.shared.journal.key_use(self.lane, key).await?,
            None => None,
        };
        let funds = self.shared.journal.funds(self.lane.account()).await?;
        let run = self.machine.submit(submission, stored, funds)?;
        Ok(Receipt {
            first_seq: self.machine.state().run(run).map(|run| run.first_seq),
            ..Receipt::of_runs([run])
        })
    }
}
