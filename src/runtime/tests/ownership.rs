//! The executor and its store: failures, fences, formats and what a lane costs to keep.

use relane_storage::{Commit, Fault, MemoryStore, Scan, Store, StoreError};

use super::rig::*;
use crate::*;

fn one_tool(relane: Builder, world: &World) -> Builder {
    relane.tool(world.tool("a"))
}

async fn stored(store: &MemoryStore, prefix: &str) -> Vec<(Vec<u8>, Vec<u8>)> {
    store.scan(Scan::prefix(prefix)).await.unwrap().entries
}

async fn overwrite(store: &MemoryStore, key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) {
    let mut commit = Commit::new(store.acquire("").await.unwrap());
    commit.put(key, value);
    store.commit(commit).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_tool_does_not_start_if_the_commit_of_its_intent_fails() {
    for fault in [Fault::BeforeWrite, Fault::BeforeSync, Fault::AfterSync] {
        let rig = Rig::new(one_tool).await;
        rig.store.fail_after(0, fault);
        let failure = rig.lane.submit(parallel(&["a"])).await.unwrap_err();
        settle().await;

        assert!(matches!(failure, Error::Store(StoreError::Failed(_))));
        assert_eq!((rig.trace(), rig.seen()), (vec![], vec![]));
        assert_eq!(rig.relane.stopped().await, failure);
        assert_eq!(rig.relane.lane("other").unwrap().submit(parallel(&["a"])).await, Err(failure));
    }
}

#[tokio::test(start_paused = true)]
async fn a_former_owner_can_store_nothing() {
    let old = Rig::new(one_tool).await;
    let run = old.start(sequential(&["a"]), &["a"]).await;
    let new = Rig::open(old.world.clone(), old.store.clone(), Box::new(one_tool)).await;
    new.resume().await;
    new.trace();

    let (waited, ()) = tokio::join!(old.lane.wait(run), old.open_gate("a"));
    assert_eq!(waited, Err(StoreError::Fenced("main".into()).into()));
    assert_eq!((new.outcomes(run).await, new.trace()), (vec!["unknown crash".into()], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_store_of_a_newer_format_is_refused_by_name() {
    let store = MemoryStore::new();
    overwrite(&store, "F", [3, 0xc0]).await;
    let refusal = Relane::builder().open_store(store).await.err().unwrap();
    assert_eq!(refusal, StoreError::NewerFormat("relane record format 3".into()).into());
}

#[tokio::test(start_paused = true)]
async fn a_damaged_lane_runs_nothing_and_stops_no_other() {
    let rig = Rig::new(one_tool).await;
    rig.run(parallel(&["a"])).await;
    let rig = rig.crash().await;
    overwrite(&rig.store, stored(&rig.store, "J").await.remove(0).0, [1, 0xc1]).await;

    let refusal = rig.lane.submit(parallel(&["a"])).await.unwrap_err();
    assert!(refusal.to_string().starts_with("the store is damaged: the journal of lane main"), "{refusal}");
    assert_eq!(outcomes(&rig.relane.lane("other").unwrap().run(parallel(&["a"])).await.unwrap()), ["ok"]);
}

#[tokio::test(start_paused = true)]
async fn a_payload_is_stored_once_and_a_restore_starts_from_a_snapshot() {
    let rig = Rig::new(|relane, world| {
        relane.tool(world.tool_with("a", |_, _| async { Ok(Output::text("r".repeat(20_000))) }))
    })
    .await;
    for _ in 0..5 {
        rig.run(Batch::parallel([Call::new("a", serde_json::json!({"text": "q".repeat(20_000)}))])).await;
    }
    let bytes: usize = stored(&rig.store, "").await.iter().map(|(key, value)| key.len() + value.len()).sum();
    assert!(bytes < 5 * 41_000, "{bytes}");

    let rig = rig.crash().await;
    overwrite(&rig.store, stored(&rig.store, "J").await.remove(0).0, "not read").await;
    assert_eq!(rig.lane.summary().await.unwrap().runs, 5);
    assert!(rig.relane.unfinished_lanes().await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_idle_lane_leaves_memory_and_comes_back() {
    let rig = Rig::new(one_tool).await;
    rig.run(parallel(&["a"])).await;
    let actors = &rig.relane.shared().mailboxes.actors;
    assert_eq!(actors.len(), 1);
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert_eq!(actors.len(), 0);
    assert_eq!(rig.run(parallel(&["a"])).await.first_seq, 9);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_is_listed_until_it_is_resolved() {
    let old = Rig::new(one_tool).await;
    old.start(sequential(&["a"]), &["a"]).await;
    let new = Rig::open(old.world.clone(), old.store.clone(), Box::new(one_tool)).await;
    new.resume().await;

    let [unknown] = &new.relane.unresolved().await.unwrap()[..] else { panic!("not one") };
    new.relane.decide(unknown.call, Decision::new(Verdict::Failed, "ops")).await.unwrap();
    assert_eq!(new.relane.unresolved().await, Ok(Vec::new()));
}
