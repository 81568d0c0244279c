//! A program's request for one call of its own function, from `begin` to `done`.
//!
//! Calls with the same function and arguments share a lane, so they meet the repeat guard, and others run side by
//! side. In that lane a call is found by its program's label. If the call that has a label ends without a result, and
//! may run again, a new call takes its place.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::timeout;

use super::Peer;
use super::messages::{Begin, ToProgram};
use crate::machine::Attendant;
use crate::machine::state::{self, Handle, LaneState, Stage};
use crate::policy::{KnownTool, label_in, labelled};
use crate::record::json::Fingerprint;
use crate::runtime::FunctionRun;
use crate::service::LaneView;
use crate::tool::functions::{Attendance, Identity, Undo};
use crate::{
    Batch, Call, CallId, CallReport, Error, Need, Outcome, Reason, Rejection, Replay, Result, RunReport,
    RunStatus, SettledBy, Verdict, Wait, limits,
};

/// How the labels start that a program makes up for a call outside of any run.
const RANDOM_LABEL: &str = "~";
/// What a call waits for may change without an event in its own lane.
const LOOK_AGAIN_EVERY: Duration = Duration::from_secs(1);

struct Request {
    peer: Arc<Peer>,
    number: u64,
    function: Arc<KnownTool>,
    lane: LaneView,
}

pub(super) async fn attend(
    peer: Arc<Peer>,
    begin: Begin,
    function: Arc<KnownTool>,
) -> Result<Option<ToProgram>> {
    let lane = peer.writer.lane(&lane_of(&function, &begin))?;
    let request = Request { peer, number: begin.request, function, lane };
    let (label, attendance, _attending) = request.take_label(&begin).await?;
    let (lane, spec) = (request.peer.writer.control(&request.lane), &request.function.spec);
    // A result is tried again only for a program that comes back to it, and only once.
    let (mut has_come_back, mut first) = (!begin.again, None);
    let key = |generation: u32| format!("{label}/{generation}");
    for generation in 1.. {
        let call = Call::new(&spec.name, begin.args.clone()).with_id(labelled(&label, first));
        let batch =
            Batch::parallel([call]).within(begin.traceparent.as_ref().and_then(|text| text.parse().ok()));
        let run = lane.submit_function(batch, key(generation), begin.function.clone()).await?;
        let (mut call, was_withdrawn) = request.await_end(&run).await?;
        has_come_back &= !run.is_new && !attendance.has_run.load(Ordering::Relaxed);
        if has_come_back && call.is_unresolved() && spec.has_probe {
            match lane.probe_function(call.call, &request.function).await {
                Ok(_) | Err(Error::Rejected(_)) => call = request.await_end(&run).await?.0,
                Err(error) => return Err(error),
            }
        }
        let goes_on = was_withdrawn
            || call.reason == Some(Reason::ToolAway)
            || (has_come_back && may_run_again(&call))
            || (call.outcome != Some(Outcome::Ok) && lane.has_key(&key(generation + 1)).await?);
        if !goes_on {
            return Ok(Some(done(begin.request, call)));
        }
        first = first.or(Some(call.call));
    }
    Ok(None)
}

fn lane_of(function: &KnownTool, begin: &Begin) -> String {
    let (spec, mut hash) = (&function.spec, Fingerprint::default());
    hash.text(&Fingerprint::of_call(&spec.name, &begin.args));
    // Such calls need no guard, so equal ones need not take turns.
    if spec.replay == Replay::Safe && spec.key.is_empty() && spec.approval != Some(true) {
        hash.text(&begin.label);
    }
    let plain = spec.name.chars().filter(|&c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    format!("fn.{}.{}", String::from_iter(plain.take(48)), &hash.finish()[..16])
}

fn unfinished_calls(state: &LaneState) -> impl Iterator<Item = &state::Call> {
    state.runs.iter().filter_map(|run| run.batch.as_ref()).flat_map(|batch| batch.calls.values())
}

fn label_of(call: &state::Call) -> Option<&str> {
    Some(label_in(call.caller_id.as_deref()?).0)
}

fn may_run_again(call: &CallReport) -> bool {
    match call.outcome {
        Some(Outcome::Unknown) => {
            call.decisions.iter().any(|record| record.decision.verdict == Verdict::Failed)
        }
        Some(Outcome::Error) => {
            call.reason.is_some_and(|reason| reason != Reason::Cancel)
                || call.settled_by == Some(SettledBy::Person)
        }
        Some(Outcome::NotRun) => matches!(call.reason, Some(Reason::Repeat | Reason::NoContext)),
        _ => false,
    }
}

/// An unknown call that has been resolved is given as what it turned out to be.
fn done(request: u64, report: CallReport) -> ToProgram {
    let CallReport { call, attempts, outcome, reason, text, details, holder, mut decisions, .. } = report;
    let resolution =
        decisions.pop().map(|record| record.decision).filter(|_| outcome == Some(Outcome::Unknown));
    let (outcome, text, details) =
        match resolution.map(|decision| (decision.verdict, decision.note.unwrap_or_default())) {
            Some((Verdict::Succeeded, note)) => {
                let may_be_cut = note.len() + char::MAX.len_utf8() > limits::NOTE_BYTES;
                (Outcome::Ok, note, may_be_cut.then(|| serde_json::json!({"relane.cut": true})))
            }
            Some((Verdict::Failed, note)) => (Outcome::Error, note, None),
            _ => (outcome.unwrap_or(Outcome::Unknown), text, details),
        };
    ToProgram::Done { request, call, attempt: attempts, outcome, reason, text, details, holder }
}

impl Request {
    fn attendance(&self, label: Option<&str>) -> Arc<Attendance> {
        let (program, function) = (self.peer.program.clone(), self.function.clone());
        let attendant = Attendant { label: label.map(Into::into), program: program.handle.clone(), function };
        Arc::new(Attendance { attendant, program, request: self.number, has_run: false.into() })
    }

    /// Attends the lane, under the request's own label or under that of a call which it adopts.
    async fn take_label(&self, begin: &Begin) -> Result<(String, Arc<Attendance>, Undo)> {
        let lane = self.peer.writer.control(&self.lane);
        let mut left = Vec::new();
        if begin.adopts {
            let state = lane.state().await?;
            let is_free = |handle: &str| *handle == *self.peer.program.handle || Identity::is_gone(handle);
            let free = unfinished_calls(&state).filter(|call| match (&call.stage, &call.handle) {
                (Stage::Running { .. }, Some(Handle::Tool(handle))) => is_free(handle),
                (Stage::Interrupted(interruption), _) => !interruption.elsewhere,
                _ => true,
            });
            left.extend(free.filter_map(label_of).map(String::from));
            left.retain(|label| label.starts_with(RANDOM_LABEL));
            // On another node, the call's own program may be attending it.
            if !left.is_empty() {
                lane.resume_here().await?;
            }
            if !left.is_empty() && lane.has_key(&format!("{}/1", begin.label)).await? {
                left.clear();
            }
        }
        for label in left {
            let attendance = self.attendance(Some(&label));
            let Some(undo) = self.peer.programs.attend(lane.lane_name(), attendance.clone(), true) else {
                continue;
            };
            // Its own caller may have seen it to its end meanwhile.
            let state = lane.state().await?;
            if unfinished_calls(&state).any(|call| label_of(call) == Some(&label)) {
                return Ok((label, attendance, undo));
            }
        }
        let attendance = self.attendance(Some(&begin.label));
        let undo = self.peer.programs.attend(lane.lane_name(), attendance.clone(), false);
        Ok((begin.label.clone(), attendance, undo.ok_or(Error::ShuttingDown)?))
    }

    /// Also gives whether the call was withdrawn, since what it waited for has been settled.
    async fn await_end(&self, run: &FunctionRun) -> Result<(CallReport, bool)> {
        let (writer, mut told_of, mut was_withdrawn) = (&self.peer.writer, None, false);
        loop {
            let (mut report, last_seq) = writer.control(&self.lane).follow_function(run).await?;
            if report.status.has_ended() {
                let call =
                    report.results.pop().ok_or_else(|| Rejection::Conflict("the run has no call".into()))?;
                return Ok((call, was_withdrawn));
            }
            was_withdrawn = writer.withdraw_settled_repeat(&self.lane, &report).await?;
            if was_withdrawn {
                continue;
            }
            if let Some((call, why, command)) = self.obstacle_to(&report).await?
                && told_of.replace(command.clone()).as_ref() != Some(&command)
            {
                let label =
                    report.results.first().and_then(|own| Some(label_in(own.id.as_deref()?).0.into()));
                self.peer.reply(ToProgram::Waiting { request: self.number, label, call, why, command });
            }
            let mut later = self.lane.subscribe(last_seq).await?;
            timeout(LOOK_AGAIN_EVERY, later.next()).await.ok().transpose()?;
        }
    }

    /// The call on which a person must decide before this run can go on, why, and the command for it.
    async fn obstacle_to(&self, report: &RunReport) -> Result<Option<(CallId, String, String)>> {
        let Some(call) = report.results.first() else { return Ok(None) };
        if report.held {
            return Ok(Some((
                call.call,
                "its lane is held".into(),
                format!("relane release {}", report.lane),
            )));
        }
        let (blocker, whose) = match call.waits_for {
            Some(Wait::Key { holder, .. }) => {
                (self.see_to_holder(holder).await?, "the call that has its key")
            }
            _ if report.status == RunStatus::Queued => {
                let first = self.lane.own_pending().await?.into_iter().next();
                let first = async { self.lane.call(first?.call).await.transpose() }.await.transpose()?;
                (first, "an earlier call with the same arguments")
            }
            _ => (Some(call.clone()), "it"),
        };
        Ok(blocker.and_then(|CallReport { call, needs, repeats, .. }| {
            let (why, command) = match (needs?, repeats) {
                (Need::Resolution, _) => ("is held, since its outcome is unknown".into(), format!("resolve {call} --as VERDICT")),
                (_, Some(earlier)) => (
                    format!("repeats call {earlier}, whose outcome is unknown. `relane approve {call}` would run it all the same"),
                    format!("resolve {earlier} --as VERDICT"),
                ),
                _ => ("needs approval".into(), format!("approve {call}")),
            };
            Some((call, format!("{whose} {why}"), format!("relane {command}")))
        }))
    }

    /// Attends the holder's lane while it is probed or given up, if its own program has gone.
    async fn see_to_holder(&self, holder: CallId) -> Result<Option<CallReport>> {
        let Some(view) = self.peer.writer.lanes_with(holder).await?.into_iter().next() else {
            return Ok(None);
        };
        let lane = self.peer.writer.control(&view);
        let state = lane.state().await?;
        if let Some((run, call)) = state.call(holder)
            && call.waits_for() == Some(&Wait::Program {})
        {
            let _attending = self.peer.programs.attend(lane.lane_name(), self.attendance(None), false);
            lane.follow_here(run.id).await?;
        }
        view.call(holder).await
    }
}
