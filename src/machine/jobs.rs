//! Ordering a call's jobs, and taking in their reports.

use super::moves::CallContext;
use super::schedule::Schedule;
use super::{Effect, Job, Machine, Report, Target, Ticket, detached, keys, spans, subagents};
use crate::record::EventKind;

impl Machine {
    pub(super) fn begin_job(&mut self, index: usize, job: Job) {
        self.tickets += 1;
        let Some((id, context)) = self.call_context(index) else { return };
        let CallContext { run, call, .. } = context;
        let incidental = context.tool().map_or(&[][..], |tool| &tool.spec.incidental_args);
        let ticket = Ticket { call: id, number: self.tickets };
        let target = Target {
            ticket,
            run: run.id,
            tool: call.tool.clone(),
            args: call.args().clone(),
            redact: call.redact.clone(),
            traceparent: spans::traceparent_of(&context),
            attempt: call.attempts,
            fingerprints: if job == Job::CheckFamilyForRepeat {
                call.fingerprints(incidental).collect()
            } else {
                Vec::new()
            },
            grant: subagents::grant(&context),
            is_relayed: context.is_relayed,
            function: context
                .function()
                .map(|function| (function.clone(), call.caller_id.clone()))
                .map(Box::new),
            key: matches!(job, Job::LookUpKey | Job::ClaimKey | Job::AwaitKey)
                .then(|| keys::wanted(&context))
                .flatten(),
            handle: call.handle.clone(),
            attaching: detached::attaching(&context),
            is_deferred: call.deferral.is_some(),
            is_background: context.background_jobs.contains_key(&id),
        };
        if job == Job::Probe {
            self.emit(EventKind::ProbeStarted { call: id });
        }
        self.schedule().begin_job(index, job, ticket);
        self.changes.effects.push(Effect::Start(job, target));
    }

    pub(super) fn abort_jobs(&mut self, chosen: impl Fn(Job) -> bool) {
        let jobs = self.schedule.iter().flat_map(Schedule::jobs).filter(|&(job, _)| chosen(job));
        self.changes.effects.extend(jobs.map(|(_, ticket)| Effect::Abort(ticket.call)));
    }

    /// The position and kind of the job that holds `ticket`, unless that job is over.
    pub(super) fn job_of(&self, ticket: Ticket) -> Option<(usize, Job)> {
        let index = self.position(ticket.call)?;
        let (job, current) = self.schedule.as_ref()?.progress(index).job()?;
        (current == ticket).then_some((index, job))
    }

    pub(crate) fn report(&mut self, ticket: Ticket, report: Report) {
        let Some((index, _)) = self.job_of(ticket) else { return };
        self.schedule().end_job(index);
        match report {
            Report::Prepared(preparation) => self.prepared(index, preparation),
            Report::RulesMatched(matching) => self.rules_matched(index, ticket.call, matching),
            Report::Consulted(decision) => self.consulted(index, ticket.call, decision),
            Report::Admitted(Ok(())) => {
                self.schedule().context_ready = true;
                // Admission may have taken long, so the other lanes of the family are checked for a duplicate again.
                let progress = self.schedule().progress_mut(index);
                (progress.admitted, progress.family_duplicate) = (true, None);
            }
            Report::Admitted(Err(error)) => self.schedule().progress_mut(index).context_error = Some(error),
            Report::Key(standing) => self.key_found(index, standing),
            Report::Reached(reached) => self.schedule().progress_mut(index).reached = Some(reached),
            Report::Reserved(supervisor) => self.reserved(index, supervisor),
            Report::Executed(end) => self.attempt_ended(index, end),
            Report::Swept { sure } => self.schedule().progress_mut(index).swept = Some(sure),
            Report::Delayed => self.schedule().progress_mut(index).delayed = true,
            Report::Probed(finding) => self.probed(index, finding),
            Report::FamilyChecked(duplicate) => {
                self.schedule().progress_mut(index).family_duplicate = Some(duplicate)
            }
            Report::SubagentCancelled(usage) => {
                self.schedule().progress_mut(index).subagent_usage = Some(usage)
            }
            Report::Aborted => {}
        }
    }
}
