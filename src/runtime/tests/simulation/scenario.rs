//! What a seed stands for.

use fastrand::Rng;
use serde_json::{Value, json};

use super::tools::KINDS;
use crate::*;

pub(super) const LANES: [&str; 2] = ["left", "right"];

#[derive(Debug)]
pub(super) struct Scenario {
    pub(super) approval: Approval,
    pub(super) on_repeat: OnRepeat,
    pub(super) concurrency: usize,
    pub(super) hooks: bool,
    pub(super) has_outliving: bool,
    pub(super) has_keys: bool,
    pub(super) has_rules: bool,
    /// Tells relane that the tool `unsafe` may be replayed, so that the simulation must fail.
    pub(super) lies: bool,
    /// The agent compacts past this many messages.
    pub(super) keep_messages: usize,
    /// The first life ends in a clean shutdown, this many milliseconds in.
    pub(super) shutdown_at: Option<u64>,
    pub(super) submissions: Vec<Submission>,
}

#[derive(Debug)]
pub(super) struct Submission {
    pub(super) lane: &'static str,
    /// It has a key, so the client submits it again in every life.
    pub(super) work: SubmissionKind,
    pub(super) cancel_after: Option<u64>,
    pub(super) stop_after: Option<u64>,
}

#[derive(Debug)]
pub(super) enum SubmissionKind {
    Batch(Batch),
    Prompt(Prompt),
}

impl Scenario {
    /// `size` is the most calls in a batch, and the most batches plus one.
    pub(super) fn generate(rng: &mut Rng, size: usize) -> Self {
        Self::of_kinds(rng, size, &KINDS)
    }

    /// The same, where most attempts are detached or deferred.
    pub(super) fn with_outliving(rng: &mut Rng, size: usize) -> Self {
        let kinds = [&super::outliving::KINDS[..], &[rng.choice(KINDS).unwrap()]].concat();
        Self { has_outliving: true, ..Self::of_kinds(rng, size, &kinds) }
    }

    /// The same, where calls in both lanes want the same few effect keys.
    pub(super) fn with_keys(rng: &mut Rng, size: usize) -> Self {
        let kinds = rng.choose_multiple(super::keyed::KINDS, 2);
        let on_repeat = rng.choice([OnRepeat::Ask, OnRepeat::Refuse]).unwrap();
        let mut scenario = Self { has_keys: true, on_repeat, ..Self::of_kinds(rng, size, &kinds) };
        scenario.submissions.iter_mut().zip(LANES.iter().cycle()).for_each(|(it, lane)| it.lane = lane);
        scenario
    }

    fn of_kinds(rng: &mut Rng, size: usize, kinds: &[&'static str]) -> Self {
        // Few kinds and few arguments, so that calls repeat one another.
        let kinds: Vec<&str> = (0..3).map(|_| *rng.choice(kinds).unwrap()).collect();
        let submissions = (0..rng.usize(1..size)).map(|number| {
            let calls: Vec<Call> =
                (0..rng.usize(size / 2..=size)).map(|index| call(rng, &kinds, number, index)).collect();
            let batch = if rng.u8(..3) == 0 { Batch::sequential(calls) } else { Batch::parallel(calls) };
            let batch =
                if rng.bool() { batch.preapproved() } else { batch }.with_key(format!("batch {number}"));
            Submission {
                lane: LANES[rng.usize(..3) / 2],
                work: SubmissionKind::Batch(batch),
                stop_after: None,
                cancel_after: (rng.u8(..5) == 0).then(|| rng.u64(..25)),
            }
        });
        let submissions = submissions.collect();
        Self {
            approval: rng.choice([Approval::Never, Approval::Destructive, Approval::Always]).unwrap(),
            on_repeat: rng.choice([OnRepeat::Ask, OnRepeat::Ask, OnRepeat::Refuse, OnRepeat::Allow]).unwrap(),
            concurrency: rng.choice([1, 2, 32]).unwrap(),
            hooks: rng.u8(..4) == 0,
            has_outliving: false,
            has_keys: false,
            has_rules: false,
            lies: false,
            keep_messages: usize::MAX,
            shutdown_at: (rng.u8(..5) == 0).then(|| rng.u64(..25)),
            submissions,
        }
    }

    /// The same, where most calls make calls of their own, or start a subagent.
    pub(super) fn with_nesting(rng: &mut Rng, concurrency: usize) -> Self {
        let mut scenario = Self { concurrency, ..Self::generate(rng, 3) };
        let kinds = rng.choose_multiple(KINDS, 2);
        for (number, submission) in scenario.submissions.iter_mut().enumerate() {
            let calls = (0..2).map(|index| match rng.u8(..5) {
                0 => call(rng, &kinds, number, index),
                1 | 2 => Call::new("agent", json!({"prompt": rng.u32(..).to_string()})).with_id("agent"),
                _ => {
                    let groups =
                        [1, 2].map(|width| Vec::from_iter((0..width).map(|_| tool_and_args(rng, &kinds))));
                    Call::new("outer", json!({"groups": groups})).with_id("outer")
                }
            });
            let batch = Batch::parallel(Vec::from_iter(calls)).with_key(format!("batch {number}"));
            submission.work = SubmissionKind::Batch(if rng.bool() { batch.preapproved() } else { batch });
        }
        // The hook's stamp is no argument of the `agent` tool.
        Self { hooks: false, ..scenario }
    }

    /// The same, with prompts in place of most batches. A prompt is the seed of what its model does.
    pub(super) fn with_agents(rng: &mut Rng, size: usize) -> Self {
        let mut scenario = Self::generate(rng, size);
        scenario.keep_messages = rng.choice([2, 5, usize::MAX]).unwrap();
        let batch = rng.usize(..4);
        for (number, submission) in
            scenario.submissions.iter_mut().enumerate().filter(|(number, _)| *number != batch)
        {
            let bounds = Bounds::default().with_steps(rng.u64(2..6)).with_tool_calls(rng.u64(2..9));
            let prompt =
                Prompt::new(rng.u32(..).to_string()).with_key(format!("prompt {number}")).with_bounds(bounds);
            let prompt = if rng.bool() { prompt.preapproved() } else { prompt };
            submission.work =
                SubmissionKind::Prompt(if rng.u8(..3) == 0 { prompt.steering() } else { prompt });
            submission.stop_after = (rng.u8(..5) == 0).then(|| rng.u64(..25));
        }
        scenario
    }
}

fn call(rng: &mut Rng, kinds: &[&str], batch: usize, index: usize) -> Call {
    let (tool, args) = tool_and_args(rng, kinds);
    Call::new(tool, args).with_id(format!("{batch}.{index}"))
}

pub(super) fn tool_and_args<'a>(rng: &mut Rng, kinds: &[&'a str]) -> (&'a str, Value) {
    let tool = if rng.u8(..16) == 0 { "missing" } else { rng.choice(kinds).unwrap() };
    let ending = rng.choice(["ok", "ok", "ok", "ok", "ok", "fail", "hang", "lose"]).unwrap();
    (tool, json!({"ms": rng.choice([0, 10]), "ending": ending}))
}
