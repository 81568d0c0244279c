//! A simulated program speaks the protocol, while relane crashes at each commit and the program dies at each moment.

use std::collections::{BTreeSet, HashMap};

use relane_storage::{Fault, MemoryStore};
use serde_json::{from_value, json};
use tokio::time::timeout;

use super::*;
use crate::clock::run_paused;
use crate::journal::Journal;
use crate::service::{Caller, Service};
use crate::{CallId, Outcome, Reason, Relane};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Death {
    Never,
    BeforeEffect,
    AfterEffect,
    WithRelane,
}

#[derive(Debug, Clone, Copy)]
struct Case {
    has_key: bool,
    has_probe: bool,
    /// The program that follows a dead one is in another run, and has other words.
    rewords: bool,
    death: Death,
}

/// What outlasts relane: the effects by their idempotency keys, and the program's present process.
struct World {
    case: Case,
    effects: Vec<CallId>,
    process: u32,
    has_asked: bool,
    held: HashMap<AttemptName, Value>,
}

impl World {
    /// Gives whether it has died now, which it does only once.
    fn dies_at(&mut self, moment: Death) -> bool {
        let dies = self.case.death == moment && self.process == 0;
        if dies {
            (self.process, self.has_asked, self.held) = (1, false, HashMap::new());
        }
        dies
    }

    fn begin(&mut self) -> Value {
        let Case { has_key, has_probe, rewords, .. } = self.case;
        let words = if rewords { self.process } else { 0 };
        json!({
            "type": "begin",
            "request": 1,
            "function": {"name": "refund", "key": if has_key { vec!["order"] } else { vec![] }, "probe": has_probe},
            "args": {"order": "A1", "words": words},
            "label": format!("run{words}#0"),
            "again": std::mem::replace(&mut self.has_asked, true),
        })
    }

    /// None if the program dies over it.
    fn obey(&mut self, of: AttemptName, key: CallId) -> Option<Value> {
        if !of.probe {
            (!self.dies_at(Death::BeforeEffect)).then_some(())?;
            self.effects.push(key);
            (!self.dies_at(Death::AfterEffect)).then_some(())?;
        }
        let answer = match self.effects.contains(&key) {
            true => json!({"how": "returned", "text": "paid"}),
            false => json!({"how": "not_run"}),
        };
        let end = json!({"type": "end", "of": of, "answer": answer});
        self.held.insert(of, end.clone());
        Some(end)
    }

    /// One life of relane. Gives what the program was told in the end, unless relane crashed first.
    async fn live(&mut self, store: MemoryStore) -> Option<&'static str> {
        let programs = Arc::<Programs>::default();
        let relane = Relane::builder().programs(programs.clone()).open_store(store).await.ok()?;
        let session =
            Session::new(Arc::new(Service::new(relane, HostMode::Command, None)), Caller::LOCAL, None);
        'connect: loop {
            // A process from another boot counts as gone once it is not connected. One that survives is out of sight.
            let machine =
                if self.case.death == Death::Never || self.process > 0 { "" } else { "earlier boot" };
            let identity =
                from_value(json!({"client": self.process.to_string(), "machine": machine})).unwrap();
            let (writer, holding) = (Writer::grant(&session).unwrap(), self.held.keys().copied().collect());
            let (mut conversation, mut outbox) =
                Conversation::welcome(&session, writer, programs.clone(), identity, holding).unwrap();
            let mut send = |message| conversation.take(from_value(message).unwrap()).unwrap();
            send(self.begin());
            self.held.values().cloned().for_each(&mut send);
            loop {
                match timeout(Duration::from_secs(600), outbox.next()).await.expect("it is stuck")? {
                    ToProgram::Order(Order::Run { of, idempotency_key, .. }) => {
                        match self.obey(of, idempotency_key) {
                            Some(end) => send(end),
                            None => continue 'connect,
                        }
                    }
                    ToProgram::Refused { why, .. } if why.contains("injected fault") => return None,
                    ToProgram::Refused { why, .. } => panic!("{why}"),
                    ToProgram::Waiting { .. } => return Some("waiting"),
                    ToProgram::Done { outcome: Outcome::Ok, .. } => return Some("ok"),
                    ToProgram::Done { outcome: Outcome::Unknown, .. } => return Some("unknown"),
                    ToProgram::Done { reason: Some(Reason::Duplicate), .. } => return Some("duplicate"),
                    ToProgram::Done { text, .. } => panic!("{text}"),
                    _ => {}
                }
            }
        }
    }
}

/// Gives what the program was told, and whether the crash was reached.
fn simulate(case: Case, commit: u64, fault: Fault) -> (&'static str, bool) {
    let mut world = World { case, effects: Vec::new(), process: 0, has_asked: false, held: HashMap::new() };
    let mut store = MemoryStore::new();
    store.fail_after(commit, fault);
    let first = run_paused(world.live(store.clone()));
    let told = first.unwrap_or_else(|| {
        store = store.after_power_cut();
        world.dies_at(Death::WithRelane);
        run_paused(world.live(store.clone())).unwrap()
    });

    let what = format!("{case:?}, {fault:?} at commit {commit}: {told}");
    assert!(world.effects.len() <= 1, "{what}");
    if case.has_probe || world.process == 0 {
        assert!(["ok", "duplicate"].contains(&told), "{what}");
    }
    assert!(world.effects.len() == 1 || ["unknown", "waiting"].contains(&told), "{what}");
    run_paused(async {
        let journal = Journal::open(Arc::new(store.after_power_cut())).await.unwrap();
        for lane in journal.lanes_by_any_record().await.unwrap() {
            assert!(journal.verify(&lane).await.unwrap().faults.is_empty(), "{what}");
        }
    });
    (told, first.is_none())
}

#[test]
fn a_function_has_one_effect_whoever_crashes_at_whichever_commit() {
    let mut met = BTreeSet::new();
    for death in [Death::Never, Death::BeforeEffect, Death::AfterEffect, Death::WithRelane] {
        for (has_key, rewords) in [(false, false), (true, false), (true, true)] {
            for has_probe in [false, true] {
                for fault in [Fault::BeforeSync, Fault::AfterSync] {
                    let case = Case { has_key, has_probe, rewords, death };
                    let endings = (0..).map(|commit| simulate(case, commit, fault));
                    met.extend(endings.take_while(|(_, has_crashed)| *has_crashed).map(|(told, _)| told));
                }
            }
        }
    }
    assert_eq!(met, BTreeSet::from(["duplicate", "ok", "unknown", "waiting"]));
}
