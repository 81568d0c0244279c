//! A sled store's folder: its creation, its lock and its format.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use relane_storage::{Commit, SledStore, Store, StoreError};
use tempfile::TempDir;

use crate::{pattern, put};

pub(crate) async fn closed_store() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let store = SledStore::open(dir.path()).unwrap();
    for number in 0..10 {
        put(&store, &format!("key {number}"), format!("value number {number}")).await.unwrap();
    }
    dir
}

pub(crate) fn refusal(path: &Path) -> StoreError {
    SledStore::open(path).unwrap_err()
}

#[tokio::test]
async fn large_values_never_reach_an_unsynced_blob_file() {
    let dir = tempfile::tempdir().unwrap();
    let store = SledStore::open(dir.path()).unwrap();
    put(&store, "huge", pattern(9 << 20)).await.unwrap();
    let mut commit = Commit::new(store.acquire("lane").await.unwrap());
    (0..40u8).for_each(|key| commit.put([key], pattern(200_000)));
    store.commit(commit).await.unwrap();

    assert_eq!(fs::read_dir(dir.path().join("sled/blobs")).unwrap().count(), 0);
}

#[tokio::test]
async fn half_a_snapshot_does_not_keep_the_store_shut() {
    let dir = closed_store().await;
    fs::write(dir.path().join("sled/snap.00000000FFFFFFFF.generating"), "torn").unwrap();
    assert!(SledStore::open(dir.path()).unwrap().get(b"key 9").await.unwrap().is_some());
}

#[tokio::test]
async fn an_interrupted_creation_starts_again() {
    let dir = tempfile::tempdir().unwrap();
    drop(SledStore::open(dir.path()).unwrap());
    // As a kill leaves it just before the last step.
    fs::rename(dir.path().join("sled"), dir.path().join("compacting")).unwrap();
    assert!(!SledStore::exists(dir.path()));
    put(&SledStore::open(dir.path()).unwrap(), "key", "").await.unwrap();
    assert!(SledStore::exists(dir.path()));
}

#[tokio::test]
async fn a_newer_format_is_refused_by_name() {
    let dir = closed_store().await;
    fs::write(dir.path().join("sled/FORMAT"), "relane sled store format 4\n").unwrap();
    assert_eq!(refusal(dir.path()), StoreError::NewerFormat("relane sled store format 4".into()));

    let mut log = fs::read(dir.path().join("commits")).unwrap();
    log[15] = 3;
    let checksum = crc32fast::hash(&log[..48]);
    log[48..52].copy_from_slice(&checksum.to_be_bytes());
    fs::write(dir.path().join("commits"), log).unwrap();
    assert_eq!(refusal(dir.path()), StoreError::NewerFormat("relane log format 3".into()));
}

#[tokio::test]
async fn the_copies_of_two_stores_are_not_mixed() {
    let (one, other) = (closed_store().await, closed_store().await);
    fs::copy(other.path().join("commits"), one.path().join("commits")).unwrap();
    assert!(refusal(one.path()).to_string().contains("different stores"));
    // As a release without a log leaves it, if it finds sled gone.
    fs::write(other.path().join("sled/FORMAT"), "relane sled store format 1\n").unwrap();
    assert!(refusal(other.path()).to_string().contains("different stores"));
}

#[tokio::test]
async fn one_owner_at_a_time_has_a_private_folder() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("deep/store");
    let owner = SledStore::open(&path).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(refusal(&path), StoreError::Locked(path.clone()));
    owner.close().await;
    SledStore::open(&path).unwrap();
}
