//! Many clients at work while the daemon is killed again and again.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use reqwest::Method;

use super::harness::Frames;
use super::*;

const CLIENTS: usize = 8;
const LANES: usize = 4;
const KILLS: usize = 12;
const CREDITS: u64 = 1_000_000;
const TOKENS_PER_CREDIT: u64 = 3;

const SETTINGS: &str = r#"
    approval = "never"
    on_repeat = "allow"
    tokens_per_credit = 3
    [tools.charge]
    command = ["sh", "-c", "echo $RELANE_IDEMPOTENCY_KEY >> ledger; sleep 0.01"]"#;
const CHARGING: &str = r#"
    [[scenario]]
    marker = "charge"
    [[scenario.turns]]
    events = [{ type = "text", text = "I will." }, { type = "tool_use", name = "charge" }]"#;

#[derive(Default)]
struct World {
    /// None while the daemon is down, since its port may then be anyone's.
    daemon: Mutex<Option<Client>>,
    acknowledged: AtomicUsize,
    calm: AtomicBool,
}

impl World {
    fn retry<T>(&self, mut attempt: impl FnMut(&Client) -> Option<T>) -> T {
        let mut outcome = None;
        wait_until(|| {
            let daemon = self.daemon.lock().unwrap().clone();
            outcome = daemon.and_then(|daemon| attempt(&daemon));
            outcome.is_some()
        });
        outcome.unwrap()
    }

    /// Gives the paths of its acknowledged runs.
    fn submit_until_calm(&self, client: usize) -> Vec<String> {
        let mut runs = Vec::new();
        while !self.calm.load(SeqCst) && runs.len() < 500 {
            let key = format!("{client}-{}", runs.len());
            let (route, body) = match (client + runs.len()) % 3 {
                0 => ("messages", json!({"text": format!("charge {key}")})),
                _ => ("batches", json!([{"tool": "charge", "args": {"order": key}}, {"tool": "clock.now"}])),
            };
            let path = format!("/v1/lanes/{}/{route}", client % LANES);
            runs.push(self.retry(|daemon| daemon.post_once(&key, &path, &body).ok()).run());
            self.acknowledged.fetch_add(1, SeqCst);
            // Two runs ahead at most, so that the kills fall on all of a run's life.
            let earlier = format!("{}?wait=60", runs[runs.len().saturating_sub(2)]);
            self.retry(|daemon| harness::Answer::to(daemon.request(Method::GET, &earlier)).ok()).ok();
        }
        runs
    }

    /// Reconnects as a browser would, until the run with the key "last" has ended.
    fn read(&self, lane: usize) -> Vec<Value> {
        let (mut events, mut last) = (Vec::new(), None);
        self.retry(|daemon| {
            let request = daemon.request(Method::GET, &format!("/v1/lanes/{lane}/events"));
            for frame in Frames::of(request.header("Last-Event-ID", events.len())).ok()? {
                assert_eq!(frame.id, Some(events.len() as u64 + 1));
                events.push(frame.data.clone());
                if frame.data["key"] == "last" {
                    last = Some(frame.data["run"].clone());
                } else if frame.data["type"] == "run_ended" && last.as_ref() == Some(&frame.data["run"]) {
                    return Some(());
                }
            }
            None
        });
        events
    }
}

#[test]
fn kills_lose_no_run_repeat_no_effect_skip_no_event_and_miscount_no_credit() {
    let (project, world) = (with_model(SETTINGS), &World::default());
    project.write("script.toml", CHARGING);
    project.relane(&format!("credit default {CREDITS}")).exits(0);
    let start = || {
        let daemon = Daemon::start(&project);
        *world.daemon.lock().unwrap() = Some(Client::clone(&daemon));
        daemon
    };
    let (daemon, acknowledged, seen) = std::thread::scope(|threads| {
        let clients =
            Vec::from_iter((0..CLIENTS).map(|client| threads.spawn(move || world.submit_until_calm(client))));
        let readers = Vec::from_iter((0..LANES).map(|lane| threads.spawn(move || world.read(lane))));
        for _ in 0..KILLS {
            let target = world.acknowledged.load(SeqCst) + fastrand::usize(1..40);
            let daemon = start();
            wait_until(|| world.acknowledged.load(SeqCst) >= target);
            *world.daemon.lock().unwrap() = None;
            daemon.kill();
        }
        world.calm.store(true, SeqCst);
        let daemon = start();
        let acknowledged = Vec::from_iter(clients.into_iter().flat_map(|client| client.join().unwrap()));
        for lane in 0..LANES {
            daemon.post_once("last", &format!("/v1/lanes/{lane}/batches"), &instant()).unwrap().run();
        }
        (daemon, acknowledged, Vec::from_iter(readers.into_iter().map(|reader| reader.join().unwrap())))
    });

    for (lane, seen) in seen.iter().enumerate() {
        assert!(
            *seen == daemon.events(&lane.to_string()),
            "lane {lane} was read otherwise than it is stored"
        );
    }
    let submitted = seen.iter().flatten().filter(|event| event["type"] == "run_submitted").count();
    assert_eq!(
        (submitted - LANES, BTreeSet::from_iter(&acknowledged).len()),
        (acknowledged.len(), acknowledged.len())
    );

    let (mut credits, mut effects, mut unknown) = (0, 0, 0);
    for run in acknowledged.iter().map(|run| daemon.settled(run)) {
        assert_eq!(run["status"], "completed", "{run}");
        let charge = &run["results"][0];
        let times = project.noted(&text(&charge["call"]));
        assert!(
            matches!((&*text(&charge["outcome"]), times), ("ok", 1) | ("unknown", 0 | 1)),
            "{times}: {run}"
        );
        (effects, unknown) = (effects + times, unknown + usize::from(charge["outcome"] == "unknown"));
        let tokens: u64 =
            ["input_tokens", "output_tokens"].iter().filter_map(|kind| run["usage"][kind].as_u64()).sum();
        credits += tokens.div_ceil(TOKENS_PER_CREDIT);
    }
    assert_eq!(project.read("ledger").lines().count(), effects);
    assert!(unknown > 0 && credits > 0, "no kill fell on a call, or no model was asked");
    let account = &daemon.get("/v1/usage").ok()["accounts"][0];
    assert_eq!((&account["credits"], &account["balance"]), (&json!(credits), &json!(CREDITS - credits)));
}
