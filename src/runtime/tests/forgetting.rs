//! Erasing a lane, with a crash at each commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use relane_storage::{Fault, MemoryStore, Scan, Store};
use serde_json::{Value, json};

use crate::model::Scripted;
use crate::*;

const LANE: &str = "ticket-of-Ada";

async fn open(store: &MemoryStore, paid: &Arc<AtomicU32>) -> Result<Relane> {
    let paid = paid.clone();
    let refund = tool("refund", "", move |args: Value, _| {
        paid.fetch_add(1, Ordering::Relaxed);
        async move { Ok(Output::text(format!("paid {}", args["to"]))) }
    });
    let builder = Relane::builder().approval(Approval::Never).model("default", Scripted::default());
    builder.tool(refund.with_key(["order"])).open_store(store.clone()).await
}

fn refund(to: &str) -> Call {
    Call::new("refund", json!({"order": 7, "to": to}))
}

fn work() -> Batch {
    Batch::parallel([refund("Ada"), Call::new("agent", json!({"prompt": "write to Ada"}))])
        .with_key("for Ada")
}

async fn mentions_ada(store: &MemoryStore) -> bool {
    let page = store.scan(Scan::prefix("")).await.unwrap();
    assert!(!page.more);
    page.entries
        .iter()
        .flat_map(|(key, value)| [key, value])
        .any(|bytes| bytes.windows(3).any(|it| it == b"Ada"))
}

async fn tokens(relane: &Relane) -> u64 {
    let mut tokens = 0;
    relane.journal().usage(b"", |_, row| tokens += row.usage.total()).await.unwrap();
    tokens
}

#[tokio::test(start_paused = true)]
async fn a_lane_is_whole_or_gone_after_any_crash_and_its_keys_still_count() {
    let (before, paid) = (MemoryStore::new(), Arc::default());
    let relane = open(&before, &paid).await.unwrap();
    let lot = crate::journal::Lot { credits: 9, by: "ops".into(), at: Timestamp::now() };
    relane.journal().add_lot("default", "first", lot).await.unwrap();
    let run = relane.lane(LANE).unwrap().run(work()).await.unwrap().run;
    let (spent, mut endings) = (tokens(&relane).await, Vec::new());
    assert!(spent > 0);

    for (commit, fault) in (0..3).flat_map(|commit| [(commit, Fault::BeforeSync), (commit, Fault::AfterSync)])
    {
        let store = before.after_kill();
        store.fail_after(commit, fault);
        let _ = open(&store, &paid).await.unwrap().lane(LANE).unwrap().forget().await;
        let store = store.after_power_cut();
        let relane = open(&store, &paid).await.unwrap();

        let lanes = relane.journal().lanes_by_any_record().await.unwrap();
        endings.push((lanes.len(), mentions_ada(&store).await));
        for lane in &lanes {
            assert!(relane.journal().verify(lane).await.unwrap().faults.is_empty());
        }
        assert_eq!(tokens(&relane).await, spent);
        assert_eq!(relane.journal().balance("default").await.unwrap().unwrap().left(), 8);
        assert_eq!(relane.lane(LANE).unwrap().submit(work()).await.unwrap(), run);
        let again =
            relane.lane("other").unwrap().run(Batch::parallel([refund("Ada"), refund("Bo")])).await.unwrap();
        assert_eq!(super::rig::outcomes(&again), ["ok", "not_run duplicate"]);
    }
    endings.dedup();
    assert_eq!((endings, paid.load(Ordering::Relaxed)), (vec![(2, true), (0, false)], 1));
}

#[tokio::test(start_paused = true)]
async fn retention_forgets_only_the_idle_lanes_and_their_keys_last_their_time() {
    let (store, paid) = (MemoryStore::new(), Arc::default());
    let relane = open(&store, &paid).await.unwrap();
    let run = relane.lane(LANE).unwrap().run(work()).await.unwrap().run;
    let day = Duration::from_secs(24 * 3600);
    tokio::time::sleep(2 * day).await;
    relane.lane("recent").unwrap().run(Batch::parallel([refund("Bo")])).await.unwrap();
    let retention = Retention { lanes: Some(day), keys: 3 * day, events: Duration::MAX };

    assert_eq!(relane.prune(retention).await.unwrap().lanes, 1);
    assert_eq!(relane.lanes(None, 9).await.unwrap()[0].lane, "recent");
    assert_eq!(relane.lane(LANE).unwrap().submit(work()).await.unwrap(), run);

    tokio::time::sleep(2 * day).await;
    relane.prune(retention).await.unwrap();
    assert!(!mentions_ada(&store).await);
    assert_ne!(relane.lane(LANE).unwrap().run(work()).await.unwrap().run, run);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_was_claimed_and_never_used_is_free_once_its_lane_is_forgotten() {
    let (before, mut unused_claims) = (MemoryStore::new(), 0);
    drop(open(&before, &Arc::default()).await.unwrap());
    for commit in 0..4 {
        let (store, paid) = (before.after_kill(), Arc::default());
        let lane = open(&store, &paid).await.unwrap().lane(LANE).unwrap();
        store.fail_after(commit, Fault::BeforeSync);
        let _ = lane.run(Batch::parallel([refund("Ada")])).await;
        let relane = open(&store.after_power_cut(), &paid).await.unwrap();
        if paid.load(Ordering::Relaxed) > 0 || relane.journal().claims(None).await.unwrap().is_empty() {
            continue;
        }
        unused_claims += 1;
        let lane = relane.lane(LANE).unwrap();
        lane.wait(lane.cancel().await.unwrap().unwrap()).await.unwrap();
        lane.forget().await.unwrap();

        let again = relane.lane("other").unwrap().run(Batch::parallel([refund("Ada")])).await.unwrap();
        assert_eq!(super::rig::outcomes(&again), ["ok"]);
    }
    assert!(unused_claims > 0);
}
