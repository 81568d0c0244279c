//! Three daemons under load, while one is killed, one is frozen and the database restarts.

use std::collections::BTreeMap;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Site, eventually_settled};
use crate::daemon::{Answer, Client, text};
use crate::project::wait_until;

const LEASE: Duration = Duration::from_secs(3);
const CLIENTS: usize = 6;
const CONFIG: &str = r#"
    lease = "3s"
    on_repeat = "allow"
    [tools.charge]
    command = ["sh", "-c", "echo $RELANE_IDEMPOTENCY_KEY >> charges; sleep 0.05"]
    probe = ["echo", '{"happened": false}']
    [tools.beacon]
    command = ["sh", "-c", "echo $NODE > $RELANE_LANE.at; sh gate end"]
    replay = "safe""#;

#[derive(Default)]
struct Load {
    nodes: RwLock<Vec<Client>>,
    accepted: AtomicUsize,
    stopping: AtomicBool,
}

/// Ends the load even if the test fails.
struct Stopper<'a>(&'a Load);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        self.0.stopping.store(true, SeqCst);
    }
}

impl Load {
    /// Gives the runs that were acknowledged. Like any client, it sends a request again with the same key.
    fn client(&self, client: usize) -> Vec<String> {
        let (mut runs, mut dice) = (Vec::new(), fastrand::Rng::with_seed(client as u64));
        let batch = json!({"mode": "sequential", "calls": [{"tool": "charge"}, {"tool": "clock.now"}, {"tool": "charge"}]});
        while !self.stopping.load(SeqCst) {
            let node = dice.choice(self.nodes.read().unwrap().iter()).unwrap().clone();
            let request = |method, path: &str| node.request(method, path).timeout(Duration::from_millis(500));
            let post = request(
                reqwest::Method::POST,
                &format!("/v1/lanes/{client}-{}/batches?yes=true", runs.len() % 4),
            );
            match Answer::to(post.header("Idempotency-Key", runs.len()).body(batch.to_string())) {
                Ok(answer) if answer.status != 503 => {
                    let run = answer.run();
                    let _ = request(reqwest::Method::GET, &format!("{run}?wait=1")).send();
                    runs.push(run);
                    self.accepted.fetch_add(1, SeqCst);
                }
                _ => std::thread::sleep(Duration::from_millis(20)),
            }
        }
        runs
    }

    fn await_progress(&self) {
        let before = self.accepted.load(SeqCst);
        wait_until(|| self.accepted.load(SeqCst) > before + 30);
    }
}

/// Starts calls that never end until one is on `node`, and gives the file that says where that call is.
fn beacon_on(site: &Site, through: &Client, node: &str) -> String {
    (0..100)
        .map(|number| {
            let lane = format!("beacon-{node}-{number}");
            through.submit(&lane, json!([{"tool": "beacon"}]));
            wait_until(|| site.project.read(&format!("{lane}.at")).ends_with('\n'));
            format!("{lane}.at")
        })
        .find(|file| site.project.read(file).trim() == node)
        .unwrap()
}

fn await_takeover(site: &Site, beacon: &str, from: &str) {
    let started = Instant::now();
    wait_until(|| ![from, ""].contains(&site.project.read(beacon).trim()));
    println!("takeover from {from}: {:?}", started.elapsed());
    assert!(started.elapsed() < LEASE + Duration::from_secs(2), "{:?}", started.elapsed());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_run_is_lost_and_no_charge_starts_twice() {
    let (site, load) = (Site::new(CONFIG), Load::default());
    let [killed, mut frozen, steady] = ["killed", "frozen", "steady"].map(|name| site.node(name));
    *load.nodes.write().unwrap() = vec![(*killed).clone(), (*frozen).clone(), (*steady).clone()];

    let (runs, replacement) = std::thread::scope(|threads| {
        let (load, stopper) = (&load, Stopper(&load));
        let clients = Vec::from_iter((0..CLIENTS).map(|client| threads.spawn(move || load.client(client))));
        load.await_progress();

        let beacon = beacon_on(&site, &steady, "killed");
        killed.kill();
        await_takeover(&site, &beacon, "killed");
        let replacement = site.node("replacement");
        load.nodes.write().unwrap()[0] = (*replacement).clone();
        load.await_progress();

        let beacon = beacon_on(&site, &steady, "frozen");
        frozen.process.signal(Signal::STOP);
        await_takeover(&site, &beacon, "frozen");
        load.await_progress();
        frozen.process.signal(Signal::CONT);
        load.await_progress();

        site.database.control("crash");
        site.database.control("start");
        load.await_progress();
        site.database.control("crash");
        let losses = || steady.logged("this node has lost its lease, and gives up its lanes").len();
        let before = losses();
        wait_until(|| losses() > before);
        site.database.control("start");
        load.await_progress();

        drop(stopper);
        (Vec::from_iter(clients.into_iter().flat_map(|client| client.join().unwrap())), replacement)
    });
    site.project.write("end", "");

    let reports = Vec::from_iter(
        runs.iter()
            .zip([&frozen, &steady, &replacement].iter().cycle())
            .map(|(run, node)| eventually_settled(node, run)),
    );
    wait_until(|| site.relane("lanes --json", "").lines().iter().all(|lane| lane["status"] == "idle"));
    let mut starts = BTreeMap::<String, usize>::new();
    site.project.read("charges").lines().for_each(|call| *starts.entry(call.into()).or_default() += 1);
    assert!(starts.values().all(|&count| count == 1), "a charge started twice");
    assert!(reports.iter().all(|report| report["status"] == "completed"));
    let charges: Vec<&Value> =
        reports.iter().flat_map(|report| [&report["results"][0], &report["results"][2]]).collect();
    let (unknown, known): (Vec<&Value>, Vec<_>) =
        charges.into_iter().partition(|call| call["outcome"] == "unknown");
    assert!(known.iter().all(|call| call["outcome"] == "ok" && starts.contains_key(&text(&call["call"]))));
    assert!(!unknown.is_empty(), "no failure met a running charge");
    println!("{} runs, {} charges unknown", runs.len(), unknown.len());
    // A stale commit would overlap or overwrite its successor's events.
    site.verify();
}
