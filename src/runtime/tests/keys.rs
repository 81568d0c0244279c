//! Effect keys.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::rig::*;
use crate::*;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

fn refund(label: &str, order: &str, cents: u32) -> Call {
    Call::new("refund", json!({"order": order, "cents": cents})).with_id(label)
}

fn one(label: &str) -> Batch {
    Batch::parallel([refund(label, "A", 500)])
}

async fn rig(adjust: fn(FnTool) -> FnTool) -> Rig {
    Rig::new(move |relane, world| {
        relane.approval(Approval::Never).tool(adjust(world.tool("refund").with_key(["order"])))
    })
    .await
}

async fn run_in(rig: &Rig, lane: &str, batch: Batch) -> RunReport {
    rig.relane.lane(lane).unwrap().run(batch).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_later_call_gets_the_holders_result_or_is_a_duplicate_within_one_account() {
    let rig = rig(|tool| tool).await;
    let first = rig.run(one("first")).await.results.remove(0);
    let rig = rig.crash().await;

    let calls = [refund("same", "A", 500), refund("reworded", "A", 501), refund("other", "B", 500)];
    let later = run_in(&rig, "elsewhere", Batch::parallel(calls)).await;

    assert_eq!(outcomes(&later), ["ok", "not_run duplicate", "ok"]);
    assert_eq!(
        Vec::from_iter(later.results.iter().map(|call| call.holder)),
        [Some(first.call), Some(first.call), None]
    );
    assert_eq!((&later.results[0].text, later.results[0].attempts), (&first.text, 0));
    assert!(later.results[1].text.contains(r#""cents":500"#) && later.results[1].text.contains(&first.text));
    assert_eq!(run_in(&rig, "@acme/main", one("theirs")).await.results[0].attempts, 1);
    let keyless = Batch::parallel([Call::new("refund", json!({"cents": 1}))]);
    assert_eq!(outcomes(&rig.run(keyless).await), ["not_run invalid_arguments"]);
}

#[tokio::test(start_paused = true)]
async fn two_batches_that_want_two_keys_in_opposite_orders_both_end() {
    let rig = rig(|tool| tool).await;
    let batch = |orders: [&str; 2], lane: &str| {
        Batch::sequential(orders.map(|order| refund(&format!("{lane}{order}"), order, 1)))
    };

    let (left, right) =
        tokio::join!(run_in(&rig, "l", batch(["A", "B"], "l")), run_in(&rig, "r", batch(["B", "A"], "r")));

    let calls = Vec::from_iter(left.results.iter().chain(&right.results));
    assert!(calls.iter().all(|call| call.outcome == Some(Outcome::Ok)));
    assert_eq!(calls.iter().map(|call| call.attempts).sum::<u32>(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_is_cancelled_while_it_runs_keeps_its_key_until_it_is_resolved() {
    let rig = rig(|tool| tool).await;
    rig.start(one("first"), &["first"]).await;
    let other = rig.relane.lane("other").unwrap();
    let second = other.submit(one("second")).await.unwrap();
    settle().await;
    let waiting = other.report(second).await.unwrap().results.remove(0);
    assert_eq!(waiting.waits_for, Some(Wait::Key { holder: rig.id("first"), stalled: false }));

    rig.lane.cancel().await.unwrap();
    let asked = other.wait(second).await.unwrap().results.remove(0);
    assert_eq!((asked.needs, asked.repeats), (Some(Need::Approval), Some(rig.id("first"))));
    other.cancel().await.unwrap();

    rig.decide("first", Verdict::Succeeded).await.unwrap();
    assert_eq!(run_in(&rig, "other", one("third")).await.results[0].holder, Some(rig.id("first")));
    assert_eq!(rig.starts("second") + rig.starts("third"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_denied_or_fails_leaves_the_key_free() {
    let failing = |_: Value, call: Invocation| async move {
        Ok(if call.args()["cents"] == 0 { Output::error("no such amount") } else { Output::text("paid") })
    };
    let rig = Rig::new(move |relane, _| {
        relane.approval(Approval::Always).tool(tool("refund", "", failing).with_key(["order"]))
    })
    .await;
    rig.run(one("denied")).await;
    rig.decide("denied", Verdict::Deny).await.unwrap();
    assert_eq!(
        outcomes(&rig.run(Batch::parallel([refund("failed", "A", 0)]).preapproved()).await),
        ["error"]
    );

    let paid = rig.run(one("paid").preapproved()).await.results.remove(0);

    assert_eq!((paid.text.as_str(), paid.holder), ("paid", None));
}

#[tokio::test(start_paused = true)]
async fn an_unknown_holder_is_probed_again_under_its_own_idempotency_key() {
    let rig = Rig::new(|relane, world| {
        let asked = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
        let probe = move |call: Invocation| {
            let knows = asked.swap(true, std::sync::atomic::Ordering::Relaxed);
            async move {
                if knows {
                    Finding::Happened(Output::text(call.idempotency_key()))
                } else {
                    Finding::CannotTell
                }
            }
        };
        relane.approval(Approval::Never).tool(world.tool("refund").with_key(["order"]).with_probe(probe))
    })
    .await;
    let run = rig.start(one("first"), &["first"]).await;
    let rig = rig.crash_and_resume().await;
    assert_eq!(rig.outcomes(run).await, ["unknown crash"]);

    let second = run_in(&rig, "other", one("second")).await.results.remove(0);

    assert_eq!((second.outcome, second.attempts), (Some(Outcome::Ok), 0));
    assert!(second.text.contains(&rig.id("first").to_string()), "{}", second.text);
    assert!(rig.relane.unresolved().await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_nested_call_that_wants_its_parents_key_is_refused() {
    let recursing = |args: Value, call: Invocation| async move {
        let nested = call.call_all(vec![Call::new("refund", args)]).await;
        Ok(Output::text(format!("{}", nested.is_ok())))
    };
    let rig = Rig::new(move |relane, _| {
        relane.approval(Approval::Never).tool(tool("refund", "", recursing).with_key(["order"]))
    })
    .await;

    let parent = rig.run(one("parent")).await.results.remove(0);

    assert_eq!(
        (parent.nested[0].reason, parent.nested[0].holder),
        (Some(Reason::Duplicate), Some(parent.call))
    );
}

#[tokio::test(start_paused = true)]
async fn a_key_outlasts_pruning_until_its_time_is_over_or_a_person_frees_it() {
    let rig = rig(|tool| tool.with_spec(|spec| spec.key_ttl = 3 * DAY)).await;
    let first = rig.run(one("first")).await.results[0].call;
    sleep(2 * DAY).await;
    assert!(rig.relane.prune(Retention::new(DAY)).await.unwrap().events > 0);
    assert_eq!(rig.run(one("second")).await.results[0].holder, Some(first));

    sleep(2 * DAY).await;
    let run = rig.run(one("third")).await;
    assert_eq!(rig.starts("third"), 1);

    assert!(rig.relane.free_key(run.results[0].call, "ops", " ").await.is_err(), "it needs a reason");
    rig.relane.free_key(run.results[0].call, "ops", "wanted twice").await.unwrap();
    let freed = rig.report(run.run).await.results.remove(0).key_freed.unwrap();
    assert_eq!((freed.by.as_str(), freed.reason.as_str()), ("ops", "wanted twice"));
    rig.run(one("fourth")).await;
    assert_eq!(rig.starts("fourth"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_key_costs_a_program_one_more_commit() {
    let commits = async |key: &'static [&str]| {
        let program = move |tool: FnTool| tool.with_key(key.to_vec()).with_spec(|spec| spec.spawns = true);
        let rig = Rig::new(move |relane, world| {
            relane.approval(Approval::Never).tool(program(world.tool("refund")))
        })
        .await;
        rig.run(Batch::parallel([refund("warm", "Z", 1)])).await;
        let before = rig.store.commits();
        rig.run(one("first")).await;
        rig.store.commits() - before
    };

    assert_eq!(commits(&["order"]).await, commits(&[]).await + 1);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_holder_still_counts_after_its_approved_repeat_has_failed() {
    let rig = Rig::new(|relane, world| {
        let world = world.clone();
        let refund = move |_: Value, call: Invocation| {
            let world = world.clone();
            async move {
                world.pass("bank").await;
                Ok(if call.lane() == "repeat" { Output::error("declined") } else { Output::text("paid") })
            }
        };
        relane.approval(Approval::Never).tool(tool("refund", "", refund).with_key(["order"]))
    });
    let rig = rig.await;
    rig.start(one("first"), &["bank"]).await;
    let rig = rig.crash_and_resume().await;
    rig.open_gate("bank").await;
    let first = rig.relane.unresolved().await.unwrap()[0].call;
    let repeat = run_in(&rig, "repeat", one("repeat")).await;
    rig.relane.decide(repeat.results[0].call, Decision::new(Verdict::Approve, "ops")).await.unwrap();
    assert_eq!(outcomes(&rig.relane.lane("repeat").unwrap().wait(repeat.run).await.unwrap()), ["error"]);

    assert_eq!(run_in(&rig, "guarded", one("guarded")).await.results[0].repeats, Some(first));
    rig.relane.decide(first, Decision::new(Verdict::Succeeded, "ops")).await.unwrap();
    assert_eq!(run_in(&rig, "later", one("later")).await.results[0].holder, Some(first));
}

#[tokio::test(start_paused = true)]
async fn a_replay_safe_holder_that_may_have_taken_effect_keeps_its_key() {
    for (is_busy_later, cancels) in [(false, false), (true, false), (true, true)] {
        let refund = move |_: Value, call: Invocation| async move {
            let is_busy = is_busy_later && call.attempt() > 1;
            Err::<Output, _>(if is_busy {
                ToolError::undelivered("429", None)
            } else {
                ToolError::lost_connection("reset")
            })
        };
        let rig = Rig::new(move |relane, _| {
            let refund = tool("refund", "", refund).replay_safe().with_key(["order"]);
            relane
                .approval(Approval::Never)
                .tool(refund.with_spec(|spec| spec.retry = Some(Retry::new(2, Duration::from_secs(60)))))
        })
        .await;
        let run = rig.start(one("first"), &[]).await;
        if cancels {
            rig.lane.cancel().await.unwrap();
        }

        let first = rig.lane.wait(run).await.unwrap().results.remove(0);

        assert_eq!(first.outcome, Some(Outcome::Unknown));
        assert_eq!(run_in(&rig, "other", one("second")).await.results[0].repeats, Some(first.call));
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_looked_before_its_delay_was_over_settles_nothing() {
    let slow = |_| async {
        sleep(Duration::from_secs(30)).await;
        Finding::DidNotHappen
    };
    let rig = Rig::new(move |relane, world| {
        let refund = world
            .tool("refund")
            .with_probe(slow)
            .with_spec(|spec| spec.probe_delay = Duration::from_secs(20));
        relane.approval(Approval::Never).tool(refund)
    })
    .await;
    let run = rig.start(one("first"), &["first"]).await;
    rig.lane.cancel().await.unwrap();
    rig.lane.wait(run).await.unwrap();

    assert!(rig.lane.probe(rig.id("first")).await.unwrap().unwrap().contains("probe_delay"));
    assert_eq!(rig.lane.probe(rig.id("first")).await, Ok(None));
}

/// As one would have been written for 0.1.0.
struct WithoutInserts(storage::MemoryStore);

#[async_trait]
impl storage::Store for WithoutInserts {
    async fn acquire(&self, scope: &str) -> storage::Result<storage::Fence> {
        self.0.acquire(scope).await
    }

    async fn release(&self, fence: &storage::Fence) -> storage::Result<()> {
        self.0.release(fence).await
    }

    async fn commit(&self, commit: storage::Commit) -> storage::Result<()> {
        let mut plain = storage::Commit::new(commit.fence().clone());
        for (key, value) in commit.writes() {
            match value {
                Some(value) => plain.put(key, value),
                None => plain.delete(key),
            }
        }
        self.0.commit(plain).await
    }

    async fn get(&self, key: &[u8]) -> storage::Result<Option<Vec<u8>>> {
        self.0.get(key).await
    }

    async fn scan(&self, scan: storage::Scan) -> storage::Result<storage::Page> {
        self.0.scan(scan).await
    }

    async fn close(&self) {}
}

#[tokio::test(start_paused = true)]
async fn a_store_that_does_not_check_inserts_runs_every_call_but_those_with_keys() {
    let paying = |name| tool(name, "", async |_: Value, _: Invocation| Ok(Output::text("paid")));
    let builder = Relane::builder().tool(paying("plain")).tool(paying("keyed").with_key(["order"]));
    let relane = builder.open_store(WithoutInserts(storage::MemoryStore::new())).await.unwrap();
    let batch = Batch::parallel(["plain", "keyed"].map(|tool| Call::new(tool, json!({"order": 1}))));

    let results = relane.lane("main").unwrap().run(batch.preapproved()).await.unwrap().results;

    assert_eq!([results[0].outcome, results[1].outcome], [Some(Outcome::Ok), Some(Outcome::NotRun)]);
    assert!(results[1].text.contains("Commit::new_keys"), "{}", results[1].text);
}
