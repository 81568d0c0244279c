//! A lane whose jobs and thoughts the test carries out.

use std::collections::BTreeSet;

use super::*;
use crate::model::{Model, Part, Request, Response, Scripted, ToolCall};
use crate::policy::{KnownTool, ToolSpec};
use crate::record::codec;
use crate::{Agent, Bounds, RunId};

/// Calls go by labels: the name of their tool, and perhaps digits.
pub(super) struct Driver {
    pub(super) machine: Machine,
    pub(super) events: Vec<Event>,
    pub(super) notices: Vec<Notice>,
    pub(super) answers: Vec<NestedResults>,
    pub(super) job: Option<(u64, ModelJob)>,
    /// Those about detached attempts and their supervisors.
    pub(super) effects: Vec<Effect>,
    /// What the other lanes of the family were searched for.
    pub(super) sought: Vec<String>,
    jobs: BTreeMap<CallId, (Job, Target)>,
    aborted: BTreeSet<CallId>,
}

fn tool_of(label: &str) -> &str {
    label.trim_end_matches(char::is_numeric)
}

/// Its label is among its arguments, so that it repeats no other call.
pub(super) fn call(label: &str) -> Call {
    Call::new(tool_of(label), json!({"label": label})).with_id(label)
}

pub(super) fn tool<'a>(rules: &'a mut Rules, name: &str) -> &'a mut ToolSpec {
    &mut rules.tools.get_mut(name).unwrap().spec
}

#[track_caller]
pub(super) fn assert_refused<T: std::fmt::Debug>(result: Result<T, Rejection>, why: &str) {
    let refusal = result.unwrap_err().to_string();
    assert!(refusal.contains(why), "{refusal}");
}

pub(super) fn unchanged(_: &mut Rules) {}

/// `pay` is unsafe, `deploy` also needs approval, and `fetch`, `script` and `agent` are replay-safe.
pub(super) fn rules(change: impl FnOnce(&mut Rules)) -> Arc<Rules> {
    let mut rules = Rules::default();
    for name in ["pay", "deploy", "fetch", "script", "agent"] {
        let replay = if ["pay", "deploy"].contains(&name) { Replay::Never } else { Replay::Safe };
        let spec = ToolSpec { replay, destructive: name == "deploy", ..ToolSpec::new(name, "") };
        rules.tools.insert(name.into(), KnownTool::new(spec).unwrap());
    }
    let models = BTreeMap::from([("default".into(), Arc::new(Scripted::default()) as Arc<dyn Model>)]);
    rules.agents.insert("default".into(), Agent::new("default").rules(&models, &BTreeSet::new()).unwrap());
    change(&mut rules);
    Arc::new(rules)
}

impl Driver {
    pub(super) fn new(change: impl FnOnce(&mut Rules)) -> Self {
        let (events, notices, answers, job, effects, sought, jobs, aborted) = Default::default();
        let machine = Machine::restore(rules(change), LaneState::default(), BTreeMap::new());
        Self { machine, events, notices, answers, job, effects, sought, jobs, aborted }
    }

    pub(super) fn running(labels: &[&str], change: impl FnOnce(&mut Rules)) -> Self {
        let mut lane = Self::new(change);
        lane.run(Batch::parallel(labels.iter().map(|label| call(label)))).unwrap();
        lane
    }

    pub(super) fn asked(change: impl FnOnce(&mut Rules)) -> Self {
        let mut lane = Self::new(change);
        lane.ask(Prompt::new("go")).unwrap();
        lane
    }

    pub(super) fn run(&mut self, batch: Batch) -> Result<RunId, Rejection> {
        self.act(|machine| machine.submit(batch.into_submission(machine.now)?, None, Funds::Unlimited))
    }

    pub(super) fn ask(&mut self, prompt: Prompt) -> Result<RunId, Rejection> {
        self.act(|machine| machine.submit(prompt.into_submission(machine.now)?, None, Funds::Unlimited))
    }

    /// A prompt as a subagent of this depth gets it.
    pub(super) fn delegate(
        &mut self,
        depth: usize,
        bounds: Bounds,
        funds: Funds,
    ) -> Result<RunId, Rejection> {
        let mut submission = Prompt::new("go").with_bounds(bounds).into_submission(self.machine.now)?;
        if let SubmissionKind::Prompt { task, .. } = &mut submission.work {
            task.depth = depth;
        }
        self.act(|machine| machine.submit(submission, None, funds))
    }

    /// Gives the machine an input, and takes what follows from it. Whatever asks to be admitted is, and no
    /// other lane has a twin.
    pub(super) fn act<T>(&mut self, input: impl FnOnce(&mut Machine) -> T) -> T {
        let answer = input(&mut self.machine);
        self.advance();
        answer
    }

    fn advance(&mut self) {
        if self.machine.wants_transcript() {
            let mut transcript = Transcript::default();
            self.events.iter().for_each(|event| transcript.apply(event));
            self.machine.set_transcript(transcript);
        }
        let changes = self.machine.advance();
        assert!(!self.machine.has_steps_left());
        self.events.extend(changes.events);
        self.notices.extend(changes.notices);
        for effect in changes.effects {
            match effect {
                Effect::Leave(_) | Effect::DiscardSupervisor(_) | Effect::KeepBackgroundJob { .. } => {
                    self.effects.push(effect)
                }
                Effect::Start(Job::Admit { .. }, target) => {
                    self.machine.report(target.ticket, Report::Admitted(Ok(())));
                    self.advance();
                }
                Effect::Start(Job::CheckFamilyForRepeat, target) => {
                    self.sought.extend(target.fingerprints);
                    self.machine.report(target.ticket, Report::FamilyChecked(None));
                    self.advance();
                }
                Effect::Start(job, target) => _ = self.jobs.insert(target.ticket.call, (job, target)),
                Effect::Abort(call) => _ = self.aborted.insert(call),
                Effect::AnswerNested { results, .. } => self.answers.push(results),
                Effect::StartModelJob { number, job, .. } => self.job = Some((number, job)),
                Effect::AbortModelJob => self.job = None,
                Effect::Release(_) | Effect::ForgetContext => {}
            }
        }
    }

    fn restore(&mut self, rules: Arc<Rules>) {
        let (now, snapshot) = (self.machine.now, codec::encode(&self.machine.state));
        let mut state: LaneState = codec::decode(&snapshot, "a snapshot").unwrap();
        state.weigh();
        assert_eq!(state.doubts, self.machine.state.doubts);
        self.machine = Machine::restore(rules, state, self.machine.scratch.clone());
        self.machine.set_time(now);
        (self.jobs, self.aborted, self.job) = Default::default();
    }

    /// A new process has the lane, and has not resumed it.
    pub(super) fn reopen(&mut self) {
        self.restore(self.machine.rules.clone());
    }

    pub(super) fn crash(&mut self) {
        self.reopen();
        self.act(Machine::resume).unwrap();
    }

    /// The next process has other settings.
    pub(super) fn crash_into(&mut self, change: impl FnOnce(&mut Rules)) {
        self.restore(rules(change));
        self.act(Machine::resume).unwrap();
    }

    #[track_caller]
    pub(super) fn id(&self, label: &str) -> CallId {
        let mut planned = self.events.iter().flat_map(|event| event.kind.planned());
        planned.find(|planned| planned.id.as_deref() == Some(label)).unwrap().call
    }

    pub(super) fn job(&self, label: &str) -> Option<Job> {
        self.jobs.get(&self.id(label)).map(|&(job, _)| job)
    }

    #[track_caller]
    pub(super) fn ticket(&self, label: &str) -> Ticket {
        self.target(label).ticket
    }

    #[track_caller]
    pub(super) fn target(&self, label: &str) -> &Target {
        &self.jobs[&self.id(label)].1
    }

    pub(super) fn wait(&mut self, time: Duration) {
        self.act(|machine| machine.set_time(machine.now.plus(time)));
    }

    pub(super) fn memo(&mut self, label: &str, request: MemoRequest) -> Result<Option<Kept>, Rejection> {
        let ticket = self.ticket(label);
        self.act(|machine| machine.memo(ticket, request))
    }

    #[track_caller]
    pub(super) fn ends(&mut self, label: &str, end: AttemptEnd) {
        self.report(label, Job::Execute, Report::Executed(end));
    }

    pub(super) fn is_aborted(&self, label: &str) -> bool {
        self.aborted.contains(&self.id(label))
    }

    #[track_caller]
    pub(super) fn report(&mut self, label: &str, expected: Job, report: Report) {
        let (job, Target { ticket, .. }) = self.jobs.remove(&self.id(label)).unwrap();
        assert_eq!(job, expected);
        self.act(|machine| machine.report(ticket, report));
    }

    #[track_caller]
    pub(super) fn returns(&mut self, label: &str, output: Output) {
        self.ends(label, AttemptEnd::Returned(output));
    }

    #[track_caller]
    pub(super) fn succeeds(&mut self, label: &str) {
        self.returns(label, Output::text(label));
    }

    /// Without a reason, as after an abort.
    #[track_caller]
    pub(super) fn cut(&mut self, label: &str, reason: impl Into<Option<Reason>>) {
        self.ends(label, AttemptEnd::CutShort { reason: reason.into(), detail: None, partial: None });
    }

    #[track_caller]
    pub(super) fn nest(&mut self, parent: &str, position: u32, labels: &[&str]) {
        let (ticket, now) = (self.ticket(parent), self.machine.now);
        let calls = labels.iter().map(|label| call(label).plan(now)).collect();
        self.act(|machine| machine.nest(ticket, position, calls));
    }

    pub(super) fn decide(&mut self, label: &str, verdict: Verdict) -> Result<(), Rejection> {
        let call = self.id(label);
        self.act(|machine| machine.decide(call, Decision::new(verdict, "ops")))
    }

    #[track_caller]
    pub(super) fn model_report(&mut self, report: ModelReport) {
        let (number, _) = self.job.take().unwrap();
        self.act(|machine| machine.model_report(number, report));
    }

    #[track_caller]
    pub(super) fn respond(&mut self, response: Response) {
        let ids =
            response.parts.iter().filter_map(Part::as_call).map(|_| CallId::mint(self.machine.now)).collect();
        self.model_report(ModelReport::Responded(response, ids));
    }

    #[track_caller]
    pub(super) fn model_calls(&mut self, labels: &[&str]) {
        let call =
            |&label: &&str| Part::Call(ToolCall::new(tool_of(label), json!({"label": label})).with_id(label));
        self.respond(Response::new(labels.iter().map(call)));
    }

    #[track_caller]
    pub(super) fn request(&self) -> &Request {
        let Some((_, ModelJob::Sample(request))) = &self.job else { panic!("{:?}", self.job) };
        request
    }

    pub(super) fn events_of(&self, label: &str) -> impl Iterator<Item = &EventKind> {
        let call = self.id(label);
        self.events.iter().map(|event| &event.kind).filter(move |kind| kind.call() == Some(call))
    }

    pub(super) fn starts(&self, label: &str) -> usize {
        self.events_of(label).filter(|kind| matches!(kind, EventKind::CallStarted { .. })).count()
    }

    pub(super) fn ending(&self, label: &str) -> Option<(Outcome, Option<Ground>)> {
        self.events_of(label).find_map(|kind| match *kind {
            EventKind::CallFinished { outcome, ground, .. } => Some((outcome, ground)),
            _ => None,
        })
    }

    pub(super) fn outcome(&self, label: &str) -> Option<Outcome> {
        self.ending(label).map(|(outcome, _)| outcome)
    }

    #[track_caller]
    pub(super) fn text(&self, label: &str) -> String {
        let text = |kind: &EventKind| match kind {
            EventKind::CallFinished { output, .. } => Some(output.to_text()),
            _ => None,
        };
        self.events_of(label).find_map(text).unwrap()
    }
}
