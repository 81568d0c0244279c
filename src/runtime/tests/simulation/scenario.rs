//! What a seed stands for.

use fastrand::Rng;
use serde_json::json;

use super::tools::KINDS;
use crate::*;

pub(super) const LANES: [&str; 2] = ["left", "right"];

#[derive(Debug)]
pub(super) struct Scenario {
    pub(super) approval: Approval,
    pub(super) on_repeat: OnRepeat,
    pub(super) concurrency: usize,
    pub(super) hooks: bool,
    /// The first life ends in a clean shutdown, this many milliseconds in.
    pub(super) shutdown_at: Option<u64>,
    pub(super) submissions: Vec<Submission>,
}

#[derive(Debug)]
pub(super) struct Submission {
    pub(super) lane: &'static str,
    /// It has a key, so the client submits it again in every life.
    pub(super) batch: Batch,
    pub(super) cancel_after: Option<u64>,
}

impl Scenario {
    /// `size` is the most calls in a batch, and the most batches plus one.
    pub(super) fn generate(rng: &mut Rng, size: usize) -> Self {
        // Few kinds and few arguments, so that calls repeat one another.
        let kinds: Vec<&str> = (0..3).map(|_| rng.choice(KINDS).unwrap()).collect();
        let submissions = (0..rng.usize(1..size)).map(|number| {
            let calls: Vec<Call> =
                (0..rng.usize(size / 2..=size)).map(|index| call(rng, &kinds, number, index)).collect();
            let batch = if rng.u8(..3) == 0 { Batch::sequential(calls) } else { Batch::parallel(calls) };
            let batch =
                if rng.bool() { batch.preapproved() } else { batch }.with_key(format!("batch {number}"));
            Submission {
                lane: LANES[rng.usize(..3) / 2],
                batch,
                cancel_after: (rng.u8(..5) == 0).then(|| rng.u64(..25)),
            }
        });
        let submissions = submissions.collect();
        Self {
            approval: rng.choice([Approval::Never, Approval::Destructive, Approval::Always]).unwrap(),
            on_repeat: rng.choice([OnRepeat::Ask, OnRepeat::Ask, OnRepeat::Refuse, OnRepeat::Allow]).unwrap(),
            concurrency: rng.choice([1, 2, 32]).unwrap(),
            hooks: rng.u8(..4) == 0,
            shutdown_at: (rng.u8(..5) == 0).then(|| rng.u64(..25)),
            submissions,
        }
    }
}

fn call(rng: &mut Rng, kinds: &[&str], batch: usize, index: usize) -> Call {
    let tool = if rng.u8(..16) == 0 { "missing" } else { rng.choice(kinds).unwrap() };
    let ending = rng.choice(["ok", "ok", "ok", "ok", "ok", "fail", "hang", "lose"]).unwrap();
    Call::new(tool, json!({"ms": rng.choice([0, 10]), "ending": ending})).with_id(format!("{batch}.{index}"))
}
