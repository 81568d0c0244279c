//! A seeded simulation: the real runtime on a store that fails, with a ledger of what happened outside.
//!
//! Each scenario is crashed before and after every one of its commits. The recoveries are crashed in turn,
//! and every history ends with a calm life in which all work must finish or wait for a person.
//!
//! `RELANE_SIM_SEEDS=2000` runs more scenarios, and `RELANE_SIM_SEED=17` just one.

mod copies;
mod history;
mod invariants;
mod keyed;
mod life;
mod model;
mod outliving;
mod ruled;
mod scenario;
mod tools;

use std::collections::BTreeSet;

use fastrand::Rng;
use relane_storage::Fault;

use self::history::{CRASHES, Crash, History};
use self::scenario::Scenario;

fn seeds(default_count: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    number("RELANE_SIM_SEED")
        .map_or(0..number("RELANE_SIM_SEEDS").unwrap_or(default_count), |seed| seed..seed + 1)
}

/// One of the ways in which the commit can be lost, or be kept without an acknowledgement.
fn crash_at(commit: u64, kept: bool, rng: &mut Rng) -> Crash {
    let (fault, power_cut) = match (kept, rng.bool()) {
        (false, false) => (Fault::BeforeWrite, false),
        (false, true) => (Fault::BeforeSync, true),
        (true, false) => (Fault::BeforeSync, false),
        (true, true) => (Fault::AfterSync, true),
    };
    Crash { commit, fault, power_cut }
}

/// Lets `history` end calmly, then crashes that same life at each of its commits, `depth` lives deep.
fn explore(history: &History, depth: u32, rng: &mut Rng, met: &mut BTreeSet<String>) {
    let (commits, ended) = history.end_calmly();
    met.extend(ended);
    for (commit, kept) in (0..commits).flat_map(|commit| [(commit, false), (commit, true)]) {
        let mut crashed = history.live(Some(crash_at(commit, kept, rng)));
        if depth > 1 {
            explore(&crashed, depth - 1, rng, met);
            continue;
        }
        // Some get a long run of bad luck, which the limit on attempts needs.
        for _ in 0..if rng.u8(..8) == 0 { rng.u8(1..12) } else { 0 } {
            crashed = crashed.live(Some(crash_at(rng.u64(..3), rng.bool(), rng)));
        }
        met.extend(crashed.end_calmly().1);
    }
}

fn simulate(
    seeds: std::ops::Range<u64>,
    generate: impl Fn(&mut Rng) -> Scenario,
    depth: u32,
) -> BTreeSet<String> {
    let mut met = BTreeSet::new();
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let history = History::new(seed, generate(&mut rng));
        explore(&history, depth, &mut rng, &mut met);
    }
    println!("{} crashes", CRASHES.take());
    met
}

/// Guards against scenarios that have become too tame. `is_whole` is false if only some of the usual seeds have run.
fn check_has_met(met: &BTreeSet<String>, is_whole: bool, expected: &[&str]) {
    for expected in expected.iter().filter(|_| is_whole) {
        assert!(met.contains(*expected), "no scenario reached {expected:?}: {met:?}");
    }
}

#[test]
fn every_invariant_holds_with_a_crash_at_each_commit() {
    let seeds = seeds(40);
    let is_whole = seeds.clone().count() >= 40;
    let met = simulate(seeds, |rng| Scenario::generate(rng, 4), 1);
    check_has_met(
        &met,
        is_whole,
        &[
            "ok",
            "error",
            "ok by probe",
            "ok by person",
            "error by person",
            "error timeout",
            "not_run denied",
            "not_run cancel",
            "not_run repeat",
            "unknown crash",
            "unknown cancel",
            "unknown timeout",
            "unknown shutdown",
            "unknown lost_connection",
            "replayed",
            "asked about a repeat",
            "left waiting",
        ],
    );
}

#[test]
fn every_invariant_holds_with_a_second_crash_at_each_commit_of_recovery() {
    let met = simulate(seeds(12), |rng| Scenario::generate(rng, 2), 2);
    assert!(!met.is_empty());
}

#[test]
fn every_request_is_valid_with_a_crash_at_each_commit_of_an_agent() {
    let seeds = seeds(20);
    let is_whole = seeds.clone().count() >= 20;
    let met = simulate(seeds, |rng| Scenario::with_agents(rng, 4), 1);
    check_has_met(
        &met,
        is_whole,
        &[
            "completed",
            "stopped",
            "cancelled",
            "bounded",
            "compacted",
            "steer",
            "discarded crash",
            "discarded error",
            "discarded overflow",
            "unknown crash",
            "asked about a repeat",
        ],
    );
}

#[test]
fn every_invariant_holds_for_nested_calls_and_subagents_even_with_one_permit() {
    let seeds = seeds(10);
    let is_whole = seeds.clone().count() >= 10;
    let met = simulate(
        seeds,
        |rng| {
            let concurrency = rng.choice([1, 32]).unwrap();
            Scenario::with_nesting(rng, concurrency)
        },
        1,
    );
    check_has_met(
        &met,
        is_whole,
        &[
            "subagent",
            "replayed",
            "unknown nested_unknown",
            "unknown crash",
            "cancelled",
            "asked about a repeat",
        ],
    );
}

#[test]
fn every_invariant_holds_for_detached_and_deferred_attempts() {
    let seeds = seeds(20);
    let is_whole = seeds.clone().count() >= 20;
    let met = simulate(seeds, |rng| Scenario::with_outliving(rng, 3), 1);
    check_has_met(
        &met,
        is_whole,
        &[
            "attached",
            "result",
            "early result",
            "late result",
            "unconfirmed handover",
            "unknown timeout",
            "unknown cancel",
        ],
    );
}

#[test]
fn each_key_has_one_effect_with_a_crash_at_each_commit() {
    let seeds = seeds(24);
    let is_whole = seeds.clone().count() >= 24;
    let met = simulate(seeds, |rng| Scenario::with_keys(rng, 4), 1);
    check_has_met(
        &met,
        is_whole,
        &[
            "answered from its holder",
            "not_run duplicate",
            "not_run repeat",
            "not_run tool_away",
            "asked about a repeat",
            "waited for a key",
            "waited for its tool",
            "retried",
        ],
    );
}

#[test]
fn no_call_gets_past_the_rules_with_a_crash_at_each_commit() {
    let seeds = seeds(10);
    let is_whole = seeds.clone().count() >= 10;
    let met = simulate(seeds, |rng| Scenario { has_rules: true, ..Scenario::generate(rng, 4) }, 1);
    check_has_met(
        &met,
        is_whole,
        &["rule 1", "rule 2", "rule 3", "rule 4", "edited", "decided by ops", "decided by approval_timeout"],
    );
}

#[test]
fn no_salvage_or_fork_repeats_an_effect_with_a_crash_at_each_commit() {
    let (seeds, mut met) = (seeds(10), BTreeSet::new());
    let is_whole = seeds.clone().count() >= 10;
    for seed in seeds {
        let rng = &mut Rng::with_seed(seed);
        let scenario = match seed % 5 {
            0 => Scenario::generate(rng, 4),
            1 => Scenario::with_agents(rng, 4),
            2 => Scenario::with_nesting(rng, 32),
            3 => Scenario::with_outliving(rng, 3),
            _ => Scenario::with_keys(rng, 4),
        };
        let history = History::new(seed, scenario);
        for commit in 0..history.end_calmly().0 {
            met.extend(history.live(Some(crash_at(commit, rng.bool(), rng))).check_copies(rng));
        }
    }
    println!("{} crashes", CRASHES.take());
    check_has_met(&met, is_whole, &["unknown salvaged", "unknown forked", "not_run forked"]);
}

#[test]
#[should_panic(expected = "2: an unsafe call started twice")]
fn the_simulation_notices_an_unsafe_tool_that_is_declared_safe() {
    simulate(0..40, |rng| Scenario { lies: true, ..Scenario::generate(rng, 4) }, 1);
}
