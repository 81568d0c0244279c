//! The machine alone, for what a real runtime cannot be made to report, such as a process that will not die.

use serde_json::json;

use super::state::Stage;
use super::*;
use crate::policy::{Approval, KnownTool, OnUnknown, ToolSpec};
use crate::record::{Decision, Ground, Outcome, Output, Replay, Verdict};
use crate::{Batch, Call, Rejection, limits};

/// A lane with one call, whose jobs the test carries out.
struct OneCall {
    machine: Machine,
    job: Option<(Job, Ticket)>,
    events: Vec<Event>,
}

impl OneCall {
    fn submit(declare: impl FnOnce(&mut ToolSpec, &mut Rules)) -> Self {
        let (mut spec, mut rules) =
            (ToolSpec::new("charge", ""), Rules { approval: Approval::Never, ..Rules::default() });
        declare(&mut spec, &mut rules);
        rules.tools.insert("charge".into(), KnownTool::new(spec).unwrap());
        let mut machine = Machine::restore(Arc::new(rules), LaneState::default(), BTreeMap::new());
        let submission =
            Batch::parallel([Call::new("charge", json!({}))]).into_submission(Timestamp::default());
        machine.submit(submission.unwrap(), None, Funds::Unlimited).unwrap();
        let mut lane = Self { machine, job: None, events: Vec::new() };
        lane.advance();
        lane
    }

    /// Admits whatever asks for that.
    fn advance(&mut self) {
        let changes = self.machine.advance();
        self.events.extend(changes.events);
        self.job = changes.effects.into_iter().find_map(|effect| match effect {
            Effect::Start(job, target) => Some((job, target.ticket)),
            _ => None,
        });
        if let Some((job @ Job::Admit { .. }, _)) = self.job {
            self.report(job, Report::Admitted(Ok(())));
        }
    }

    #[track_caller]
    fn report(&mut self, expected: Job, report: Report) {
        let (job, ticket) = self.job.unwrap();
        assert_eq!(job, expected);
        self.machine.report(ticket, report);
        self.advance();
    }

    fn crash(&mut self) {
        self.machine =
            Machine::restore(self.machine.rules.clone(), self.machine.state.clone(), BTreeMap::new());
        self.machine.resume().unwrap();
        self.advance();
    }

    fn decide(&mut self, verdict: Verdict) -> Result<(), Rejection> {
        let call = self.events.iter().find_map(|event| event.kind.planned().first()).unwrap().call;
        self.machine.decide(call, Decision::new(verdict, "ops"))
    }

    fn starts(&self) -> usize {
        self.events.iter().filter(|event| matches!(event.kind, EventKind::CallStarted { .. })).count()
    }

    fn ending(&self) -> Option<(Outcome, Option<Ground>)> {
        self.events.iter().find_map(|event| match event.kind {
            EventKind::CallFinished { outcome, ground, .. } => Some((outcome, ground)),
            _ => None,
        })
    }
}

#[test]
fn a_safe_call_is_not_replayed_beside_a_process_that_may_live() {
    let mut lane = OneCall::submit(|tool, _| (tool.replay, tool.spawns) = (Replay::Safe, true));
    lane.crash();
    lane.report(Job::Sweep, Report::Swept { sure: false });
    assert_eq!((lane.starts(), lane.ending()), (1, Some((Outcome::Unknown, Some(Ground::ProcessesMayLive)))));
}

#[test]
fn did_not_happen_is_believed_only_if_nothing_can_make_it_happen_yet() {
    for (sure, shared, crashed, refusal) in [
        (true, false, true, None),
        (true, true, false, None),
        (false, false, true, Some(Ground::ProcessesMayLive)),
        (true, true, true, Some(Ground::OtherNode)),
    ] {
        let mut lane = OneCall::submit(|tool, rules| {
            (tool.has_probe, tool.spawns, rules.has_other_nodes) = (true, true, shared)
        });
        if crashed {
            lane.crash();
        } else {
            let end =
                AttemptEnd::CutShort { reason: Some(crate::Reason::Timeout), detail: None, partial: None };
            lane.report(Job::Execute, Report::Executed(end));
        }
        lane.report(Job::Sweep, Report::Swept { sure });
        lane.report(Job::Probe, Report::Probed(Finding::DidNotHappen));
        assert_eq!(lane.starts(), if refusal.is_some() { 1 } else { 2 });
        assert_eq!(lane.ending(), refusal.map(|ground| (Outcome::Unknown, Some(ground))));
        // A proof that was stored would be believed after the next restart.
        let is_proof =
            |event: &Event| matches!(event.kind, EventKind::ProbeAnswered { happened: Some(false), .. });
        assert_eq!(lane.events.iter().any(is_proof), refusal.is_none());
    }
}

#[test]
fn a_probe_is_believed_when_it_finds_another_nodes_effect() {
    let mut lane = OneCall::submit(|tool, rules| (tool.has_probe, rules.has_other_nodes) = (true, true));
    lane.crash();
    lane.report(Job::Probe, Report::Probed(Finding::Happened(Output::text("paid"))));
    assert_eq!((lane.starts(), lane.ending()), (1, Some((Outcome::Ok, None))));
}

#[test]
fn a_verdict_fits_only_the_question_that_is_open() {
    let is_refused = |decided| matches!(decided, Err(Rejection::NotWaiting { .. }));
    let mut lane =
        OneCall::submit(|_, rules| (rules.approval, rules.on_unknown) = (Approval::Always, OnUnknown::Hold));
    assert!(is_refused(lane.decide(Verdict::Succeeded)) && is_refused(lane.decide(Verdict::Retry)));
    lane.decide(Verdict::Approve).unwrap();
    lane.advance();
    assert!(is_refused(lane.decide(Verdict::Retry)), "it is running");

    lane.crash();
    assert!(matches!(lane.machine.state.open_calls().next().unwrap().1.stage, Stage::Interrupted(_)));
    assert!(is_refused(lane.decide(Verdict::Approve)));
    lane.machine.cancel(None);
    assert!(is_refused(lane.decide(Verdict::Retry)));
    lane.advance();
    assert_eq!(lane.starts(), 1);
}

#[test]
fn a_step_in_doubt_starts_again_only_if_it_was_and_is_idempotent() {
    for (was, is) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut lane = OneCall::submit(|_, _| {});
        let ticket = lane.job.unwrap().1;
        let mut begin =
            |idempotent| lane.machine.memo(ticket, MemoRequest::BeginStep { name: "pay".into(), idempotent });
        begin(was).unwrap();
        assert_eq!(begin(is).is_ok(), was && is);
    }
}

#[test]
fn a_calls_memos_are_limited_in_number_and_in_all() {
    for (bytes, most) in [
        (0, limits::MEMOS_IN_CALL),
        (limits::MEMO_BYTES - 2, limits::MEMO_BYTES_IN_CALL / limits::MEMO_BYTES),
    ] {
        let mut lane = OneCall::submit(|_, _| {});
        let ticket = lane.job.unwrap().1;
        let mut set = |name: usize| {
            lane.machine.memo(ticket, MemoRequest::Set(name.to_string(), "x".repeat(bytes).into()))
        };
        assert_eq!((0..=most).position(|name| set(name).is_err()), Some(most));
        assert!(set(0).is_ok(), "replacing one takes no more room");
    }
}
