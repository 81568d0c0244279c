//! The invariants of `docs/guarantees.md`, by number, judged from journals and the ledger alone.
//!
//! 6 and 8 are audited after every commit. 10 and 11 need a second owner and a flood, and have tests of their own.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::life::Ledger;
use super::scenario::Scenario;
use crate::machine::KeyUse;
use crate::record::LaneName;
use crate::*;

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}

fn count(calls: &[CallId], call: CallId) -> usize {
    calls.iter().filter(|&&other| other == call).count()
}

/// `synced` is what a power cut would leave at this moment, and `running` includes this call.
pub(super) fn check_start(
    scenario: &Scenario,
    ledger: &Ledger,
    call: &Invocation,
    synced: &[Event],
    running: &[&str],
) -> Result<(), String> {
    let (mut args, mut intent) = (&Value::Null, 0);
    for event in synced {
        args = event
            .kind
            .planned()
            .iter()
            .find(|planned| planned.call == call.id())
            .map_or(args, |planned| &planned.args);
        match &event.kind {
            kind if kind.call() != Some(call.id()) => {}
            EventKind::CallPrepared { args: Some(rewritten), .. }
            | EventKind::CallEdited { args: rewritten, .. } => args = rewritten,
            EventKind::CallStarted { attempt, .. } => intent = *attempt,
            EventKind::CallFinished { .. } => return Err("3: a call with an outcome was started".into()),
            _ => {}
        }
    }
    require!(
        intent == call.attempt() && args == call.args(),
        "1: an effect started before its intent was synced"
    );

    if scenario.has_rules {
        super::ruled::check_start(call, synced)?;
    }
    let cleared = ledger.cleared_by_probe.iter().filter(|(cleared, _)| *cleared == call.id()).count();
    let allowed = 1 + cleared + count(&ledger.retries_ordered, call.id());
    let safe = matches!(call.tool(), "safe" | "stepper");
    require!(safe || count(&ledger.starts, call.id()) <= allowed, "2: an unsafe call started twice");
    require!(!ledger.acknowledged_cancels.contains(&call.run()), "7: a cancelled run started an effect");
    require!(running.len() <= scenario.concurrency, "9: {} calls ran at once", running.len());
    require!(running.len() == 1 || !running.contains(&"exclusive"), "an exclusive call did not run alone");
    Ok(())
}

pub(super) fn check_sample(request: &model::Request, synced: &[Event]) -> Result<(), String> {
    let is_asked = |event: &&Event| matches!(&event.kind, EventKind::RunSubmitted { task: Some(task), .. } if task.prompt == request.prompt);
    let run = synced.iter().find(is_asked).and_then(|event| event.kind.run());
    let of_run = || synced.iter().map(|event| &event.kind).filter(|kind| kind.run() == run);
    let responses = of_run().filter(|kind| matches!(kind, EventKind::ResponseStored { .. })).count();
    require!(responses == request.step as usize, "a stored response was requested again");
    require!(
        of_run().any(|kind| matches!(kind, EventKind::SampleStarted { .. })),
        "a request was made before it was stored"
    );
    Ok(())
}

/// Checks a history that has come to rest, and gives the kinds of thing that happened in it.
pub(super) fn check(
    scenario: &Scenario,
    ledger: &Ledger,
    journals: &[(LaneName, Vec<Event>)],
) -> Result<BTreeSet<String>, String> {
    let mut met = BTreeSet::new();
    for (lane, journal) in journals {
        met.extend(journal.iter().filter_map(|event| super::ruled::met_in(&event.kind)));
        if let Some((_, call)) = lane.parent() {
            let parent_ended = journals.iter().flat_map(|(_, events)| events).any(
                |event| matches!(event.kind, EventKind::CallFinished { call: ended, .. } if ended == call),
            );
            require!(
                !parent_ended || journal.iter().any(|event| matches!(event.kind, EventKind::RunEnded { .. })),
                "a subagent outlived its call"
            );
            met.insert("subagent".into());
        }
        require!(
            lane.parent().is_some() || &ledger.published[lane.as_str()] == journal,
            "5: readers of {lane} saw other events than were stored"
        );
        let mut walk = Walk {
            scenario,
            ledger,
            calls: HashMap::new(),
            unplaced: HashMap::new(),
            preapproved: BTreeSet::new(),
            met: &mut met,
        };
        journal.iter().try_for_each(|event| walk.step(event))?;
        if !walk.unplaced.is_empty() {
            require!(walk.calls.values().any(|call| call.waiting), "{lane} is stuck, and waits for nobody");
            require!(
                walk.calls.values().all(|call| !call.running || call.is_parent()),
                "{lane} has a call that never ended"
            );
            met.insert("left waiting".into());
        }
    }
    let kinds = || journals.iter().flat_map(|(_, events)| events).map(|event| &event.kind);
    let submitted = journals
        .iter()
        .filter(|(lane, _)| lane.parent().is_none())
        .flat_map(|(_, events)| events)
        .filter_map(KeyUse::in_event)
        .count();
    require!(submitted == scenario.submissions.len(), "{submitted} runs were made of the keyed submissions");
    for &(decided, verdict) in &ledger.acknowledged_decisions {
        let stored = |kind: &EventKind| matches!(kind, EventKind::CallDecided { call, decision } if (*call, decision.verdict) == (decided, verdict));
        require!(kinds().any(stored), "5: an acknowledged decision was lost");
    }
    for (delivered, token, _) in &ledger.callbacks {
        let received = kinds()
            .filter(|kind| matches!(kind, EventKind::ResultReceived { call, .. } if call == delivered));
        let acknowledged = usize::from(ledger.acknowledged_results.contains(delivered));
        require!(received.count() == acknowledged, "12: a result was lost, or stored twice");
        require!(!kinds().any(|kind| format!("{kind:?}").contains(token)), "a callback token was stored");
    }
    check_keys(ledger, &Vec::from_iter(kinds()))?;
    for &run in &ledger.acknowledged_cancels {
        require!(
            kinds().any(|kind| matches!(kind, EventKind::RunEnded { run: ended, ending: Ending::Cancelled | Ending::Bounded(_), .. } if *ended == run)),
            "7: a cancel was lost"
        );
    }
    Ok(met)
}

/// A tool's own failure declares that it had no effect. Only a person who was warned may add another.
pub(super) fn check_keys(ledger: &Ledger, events: &[&EventKind]) -> Result<(), String> {
    let mut effects = HashMap::<_, usize>::new();
    for PlannedCall { call, tool, args, .. } in events.iter().flat_map(|kind| kind.planned()) {
        let was_warned = events.iter().any(
            |kind| matches!(kind, EventKind::ApprovalRequested { call: asked, repeats: Some(_), .. } if asked == call),
        );
        if tool.starts_with("keyed")
            && args["ending"] != "fail"
            && !was_warned
            && ledger.effects.contains(call)
        {
            *effects.entry((tool, args["ms"].as_u64())).or_default() += 1;
        }
    }
    require!(effects.values().all(|&count| count == 1), "13: a key took effect twice: {effects:?}");
    Ok(())
}

struct Walk<'a> {
    scenario: &'a Scenario,
    ledger: &'a Ledger,
    calls: HashMap<CallId, Seen>,
    /// For each run that has not ended, its calls that are not placed, in source order.
    unplaced: HashMap<RunId, Vec<CallId>>,
    preapproved: BTreeSet<RunId>,
    met: &'a mut BTreeSet<String>,
}

struct Seen {
    run: RunId,
    planned: PlannedCall,
    approved: bool,
    asked_about_repeat: bool,
    waiting: bool,
    running: bool,
    has_received: bool,
    is_resolved: bool,
    outcome: Option<Outcome>,
}

impl Seen {
    /// It has no effect of its own, and gives up its permit while it waits.
    fn is_parent(&self) -> bool {
        ["outer", "agent"].contains(&self.planned.tool.as_str())
    }
}

impl Walk<'_> {
    fn step(&mut self, event: &Event) -> Result<(), String> {
        match &event.kind {
            &EventKind::BatchPlanned { run, ref calls, .. } => {
                self.unplaced.insert(run, calls.iter().map(|planned| planned.call).collect());
                self.plan(run, calls);
            }
            EventKind::NestedPlanned { call, calls, .. } => self.plan(self.calls[call].run, calls),
            &EventKind::RunSubmitted { run, .. } => _ = self.unplaced.insert(run, Vec::new()),
            EventKind::CallEdited { call, args, .. } => {
                let call = self.calls.get_mut(call).unwrap();
                (call.planned.args, call.asked_about_repeat) = (args.clone(), false);
            }
            &EventKind::RunApproved { run } => _ = self.preapproved.insert(run),
            EventKind::RunEnded { run, ending, .. } => {
                require!(
                    self.unplaced.remove(run) == Some(vec![])
                        && self.calls.values().all(|call| call.run != *run || call.outcome.is_some()),
                    "4: a run ended with a call that has no result"
                );
                self.met.insert(RunStatus::from(ending).to_string());
            }
            EventKind::SampleDiscarded { why, .. } => _ = self.met.insert(format!("discarded {why}")),
            EventKind::MessageAdded { source, .. } => _ = self.met.insert(source.to_string()),
            EventKind::Compacted { run, .. } => {
                require!(self.unplaced[run].is_empty(), "a boundary was stored while a batch was open");
                self.met.insert("compacted".into());
            }
            &EventKind::CallStarted { call, attempt, .. } => self.started(call, attempt)?,
            &EventKind::CallFinished { call, outcome, reason, settled_by, ref output, holder, .. } => {
                let Seen { planned, has_received, .. } = &self.calls[&call];
                require!(
                    !has_received || output.to_text() == "rendered",
                    "12: the first result was not the outcome"
                );
                require!(
                    planned.tool != "supervised"
                        || !matches!(reason, Some(Reason::Crash | Reason::Shutdown))
                        || planned.args["ending"] == "lose"
                        || self.ledger.has_lost_power,
                    "a restart has cost a detached attempt"
                );
                self.finished(call, outcome, holder)?;
                let by = settled_by.map(|by| format!(" by {by}"));
                self.met.insert(format!(
                    "{outcome}{}",
                    by.or(reason.map(|reason| format!(" {reason}"))).unwrap_or_default()
                ));
            }
            EventKind::CallPlaced { call } => {
                let next = self.unplaced.get_mut(&self.calls[call].run).unwrap().remove(0);
                require!(
                    next == *call && self.calls[call].outcome.is_some(),
                    "3: a result was placed out of order"
                );
            }
            kind => {
                let Some(call) = kind.call().and_then(|call| self.calls.get_mut(&call)) else {
                    return Ok(());
                };
                call.running &= !matches!(
                    kind,
                    EventKind::CallInterrupted { .. }
                        | EventKind::CallDeferred { .. }
                        | EventKind::RetryScheduled { .. }
                );
                call.is_resolved |= call.outcome.is_some() && matches!(kind, EventKind::CallDecided { .. });
                let met = match kind {
                    EventKind::CallWaiting { wait: Some(Wait::Key { .. }), .. } => "waited for a key",
                    EventKind::CallWaiting { wait: Some(Wait::Tool { .. }), .. } => "waited for its tool",
                    EventKind::RetryScheduled { .. } => "retried",
                    EventKind::AttachStarted { .. } => "attached",
                    EventKind::CallDeferred { unconfirmed: true, .. } => "unconfirmed handover",
                    EventKind::ResultReceived { .. } if call.running => "early result",
                    EventKind::ResultReceived { .. } if call.outcome.is_some() => "late result",
                    EventKind::ResultReceived { .. } => "result",
                    _ => "",
                };
                self.met.insert(met.into());
                call.has_received |= matches!(kind, EventKind::ResultReceived { .. });
                call.waiting = matches!(
                    kind,
                    EventKind::ApprovalRequested { .. }
                        | EventKind::CallHeld { .. }
                        | EventKind::CallWaiting { wait: Some(Wait::Key { stalled: true, .. }), .. }
                        | EventKind::SubagentWaiting { waiting: true, .. }
                );
                call.approved |= matches!(kind, EventKind::CallDecided { decision, .. } if decision.verdict == Verdict::Approve);
                if matches!(kind, EventKind::ApprovalRequested { repeats: Some(_), .. }) {
                    (call.asked_about_repeat, call.approved) = (true, false);
                    self.met.insert("asked about a repeat".into());
                }
            }
        }
        Ok(())
    }

    fn plan(&mut self, run: RunId, calls: &[PlannedCall]) {
        for planned in calls.iter().cloned() {
            let (approved, asked_about_repeat, waiting, running, has_received, is_resolved, outcome) =
                Default::default();
            self.calls.insert(
                planned.call,
                Seen {
                    run,
                    planned,
                    approved,
                    asked_about_repeat,
                    waiting,
                    running,
                    has_received,
                    is_resolved,
                    outcome,
                },
            );
        }
    }

    fn started(&mut self, id: CallId, attempt: u32) -> Result<(), String> {
        let call = &self.calls[&id];
        let gated = match self.scenario.approval {
            Approval::Destructive => call.planned.tool != "safe" && !call.is_parent(),
            policy => policy == Approval::Always,
        };
        let is_allowed = self.scenario.has_rules && super::ruled::allows(&call.planned.args);
        require!(
            !gated || is_allowed || call.approved || self.preapproved.contains(&call.run),
            "a call started without approval"
        );
        let is_twin = |other: &Seen| {
            (&other.planned.tool, &other.planned.args) == (&call.planned.tool, &call.planned.args)
        };
        let repeats = attempt == 1
            && self
                .calls
                .values()
                .any(|other| other.outcome == Some(Outcome::Unknown) && !other.is_resolved && is_twin(other));
        let allowed =
            self.scenario.on_repeat == OnRepeat::Allow || (call.asked_about_repeat && call.approved);
        require!(!repeats || allowed, "an unknown call was repeated without a person's word");
        let intents = self.calls.values().filter(|call| call.running && !call.is_parent()).count();
        require!(intents < self.scenario.concurrency, "9: an intent was stored without a permit");
        if attempt > 1 {
            self.met.insert("replayed".into());
        }
        self.calls.entry(id).and_modify(|call| (call.running, call.waiting) = (true, false));
        Ok(())
    }

    /// What the model is told must be true.
    fn finished(&mut self, id: CallId, outcome: Outcome, holder: Option<CallId>) -> Result<(), String> {
        let call = self.calls.get_mut(&id).unwrap();
        require!(call.outcome.replace(outcome).is_none(), "4: a call has two results");
        (call.running, call.waiting) = (false, false);
        let (starts, effects) = (count(&self.ledger.starts, id), count(&self.ledger.effects, id));
        require!(outcome != Outcome::NotRun || starts == 0, "a call that started is said not to have run");
        if let Some(holder) = holder.filter(|_| outcome == Outcome::Ok) {
            require!(
                starts == 0 && self.ledger.effects.contains(&holder),
                "13: a result came from no effect"
            );
            self.met.insert("answered from its holder".into());
            return Ok(());
        }
        require!(
            outcome != Outcome::Ok || effects > 0 || call.is_parent(),
            "a call without an effect is said to have succeeded"
        );
        let allowed = 1 + count(&self.ledger.retries_ordered, id);
        require!(
            call.planned.tool == "safe" || effects <= allowed,
            "2: an unsafe effect happened {effects} times"
        );
        Ok(())
    }
}
