//! Backup, compaction and a change of the log's base, beside a writer.

use std::collections::BTreeMap;

use relane_storage::admin::Admin;
use relane_storage::{Commit, Fence, SledStore, Store};

const KEYS: u8 = 40;

/// Sets the first and the last key to `round`, so a copy that is of two moments has two values there.
async fn write_round(store: &SledStore, fence: &Fence, round: u32) {
    let mut commit = Commit::new(fence.clone());
    commit.put([0], round.to_be_bytes());
    commit.put([u8::MAX], round.to_be_bytes());
    store.commit(commit).await.unwrap();
}

fn large(key: u8) -> Vec<u8> {
    [vec![key], crate::pattern(1 << 20)].concat()
}

async fn filled(path: &std::path::Path) -> (SledStore, Fence) {
    let store = SledStore::open(path).unwrap();
    let fence = store.acquire("a").await.unwrap();
    for key in 1..=KEYS {
        let mut commit = Commit::new(fence.clone());
        commit.put([key], large(key));
        store.commit(commit).await.unwrap();
    }
    (store, fence)
}

/// Gives how many rounds were acknowledged.
async fn writing_during(
    store: &SledStore,
    fence: &Fence,
    work: impl Future<Output = relane_storage::Result<()>>,
) -> u32 {
    let (mut work, mut rounds) = (std::pin::pin!(work), 0);
    loop {
        tokio::select! {
            biased;
            done = &mut work => return done.map(|()| rounds).unwrap(),
            () = write_round(store, fence, rounds + 1) => rounds += 1,
        }
    }
}

async fn check_whole(store: &SledStore, rounds: u32) {
    let (first, last) = (store.get(&[0]).await.unwrap(), store.get(&[u8::MAX]).await.unwrap());
    assert!(
        rounds > 0 && first == last && first >= Some(rounds.to_be_bytes().to_vec()),
        "{rounds} {first:?} {last:?}"
    );
    assert!(store.get(&[KEYS]).await.unwrap() == Some(large(KEYS)));
}

#[tokio::test]
async fn a_copy_is_of_one_moment() {
    let dir = tempfile::tempdir().unwrap();
    let (store, fence) = filled(&dir.path().join("store")).await;
    let rounds = writing_during(&store, &fence, store.copy_to(dir.path().join("copy"))).await;
    check_whole(&SledStore::open(dir.path().join("copy")).unwrap(), rounds).await;
    assert!(store.copy_to(dir.path().join("copy")).await.is_err());
    write_round(&store, &fence, 0).await;
}

#[tokio::test]
async fn compaction_returns_space_and_loses_no_commit() {
    let dir = tempfile::tempdir().unwrap();
    let (store, fence) = filled(dir.path()).await;
    let mut commit = Commit::new(fence.clone());
    (1..KEYS - 8).for_each(|key| commit.delete([key]));
    store.commit(commit).await.unwrap();
    let before = store.bytes().unwrap();
    let rounds = writing_during(&store, &fence, store.compact()).await;
    assert!(store.bytes().unwrap() < before && !dir.path().join("compacting").exists());
    write_round(&store, &fence, rounds + 2).await;
    drop(store);
    check_whole(&SledStore::open(dir.path()).unwrap(), rounds + 2).await;
}

#[tokio::test]
async fn a_log_that_is_mostly_dead_gets_a_new_base_and_still_has_the_whole_store() {
    let (dir, mut dice) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let (store, mut expected) = (SledStore::open(dir.path()).unwrap(), BTreeMap::new());
    let (fence, noise) = (store.acquire("a").await.unwrap(), crate::pattern(100_000));
    let (mut longest, mut commits_since) = (0, 0);
    for _ in 0..2000 {
        let mut commit = Commit::new(fence.clone());
        for key in [vec![dice.u8(..100)], vec![dice.u8(..100)]] {
            // Some are just as long as a piece in sled.
            let value =
                [32_763, dice.usize(..100), dice.usize(..100_000)].map(|bytes| noise[..bytes].to_vec());
            match value.get(dice.usize(..4)) {
                Some(value) => (commit.put(key.clone(), value.clone()), expected.insert(key, value.clone())),
                None => (commit.delete(key.clone()), expected.remove(&key)),
            };
        }
        store.commit(commit).await.unwrap();
        let length = dir.path().join("commits").metadata().unwrap().len();
        (longest, commits_since) = (longest.max(length), commits_since + u32::from(length < longest / 2));
        if commits_since == 20 {
            break;
        }
    }
    assert!(commits_since == 20 && longest < 24 << 20 && store.mends().is_empty(), "{longest}");
    drop(store);

    for lost in ["nothing", "sled"] {
        let _ = std::fs::remove_dir_all(dir.path().join(lost));
        let store = SledStore::open(dir.path()).unwrap();
        assert!(crate::sled_damage::everything(&store).await == Vec::from_iter(expected.clone()));
        assert_eq!(store.mends().len(), usize::from(lost == "sled"));
    }
}
