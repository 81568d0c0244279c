//! Backup and compaction beside a writer.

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
