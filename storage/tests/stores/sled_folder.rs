//! What can happen to a sled store's files.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use relane_storage::{Commit, Scan, SledStore, Store, StoreError};
use tempfile::TempDir;

use crate::{pattern, put};

async fn closed_store() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let store = SledStore::open(dir.path()).unwrap();
    for number in 0..10 {
        put(&store, &format!("key {number}"), format!("value number {number}")).await.unwrap();
    }
    dir
}

fn refusal(path: &Path) -> StoreError {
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
    fs::create_dir(dir.path().join("sled.creating")).unwrap();
    fs::write(dir.path().join("sled.creating/conf"), "segment_si").unwrap();
    assert!(!SledStore::exists(dir.path()));
    put(&SledStore::open(dir.path()).unwrap(), "key", "").await.unwrap();
    assert!(SledStore::exists(dir.path()));
}

#[tokio::test]
async fn a_flipped_byte_is_reported_and_not_rolled_back() {
    let dir = closed_store().await;
    let path = dir.path().join("sled/db");
    let mut log = fs::read(&path).unwrap();
    let at = log.windows(14).position(|bytes| bytes == b"value number 5").unwrap();
    log[at] ^= 1;
    fs::write(&path, log).unwrap();

    // The second time too: opening must not paper over the loss.
    for _ in 0..2 {
        let error = refusal(dir.path());
        assert!(matches!(&error, StoreError::Damaged(why) if why.contains("acknowledged")), "{error}");
    }
}

#[tokio::test]
async fn a_lost_or_emptied_file_is_damage() {
    for name in ["db", "mark", "FORMAT"] {
        let dir = closed_store().await;
        let path = dir.path().join("sled").join(name);
        fs::write(&path, "").unwrap();
        assert!(matches!(refusal(dir.path()), StoreError::Damaged(_)), "empty {name}");
        fs::remove_file(&path).unwrap();
        assert!(matches!(refusal(dir.path()), StoreError::Damaged(why) if why.contains(name)), "no {name}");
    }
}

#[tokio::test]
async fn a_newer_format_is_refused_by_name() {
    let dir = closed_store().await;
    fs::write(dir.path().join("sled/FORMAT"), "relane sled store format 2\n").unwrap();
    assert_eq!(refusal(dir.path()), StoreError::NewerFormat("relane sled store format 2".into()));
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

const SEGMENT_BYTES: usize = 4 << 20;

/// A store of several segments, none of them in a snapshot.
async fn long_log() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let store = SledStore::open(dir.path()).unwrap();
    for key in 0..700 {
        put(&store, &format!("key {key:03}"), pattern(10_000)).await.unwrap();
    }
    dir
}

#[tokio::test]
async fn damage_to_an_older_segment_is_reported_although_the_newest_writes_are_whole() {
    for at in [7, 100_000, SEGMENT_BYTES / 2] {
        let dir = long_log().await;
        let path = dir.path().join("sled/db");
        let mut log = fs::read(&path).unwrap();
        log[at] ^= 1;
        fs::write(&path, &log).unwrap();
        match SledStore::open(dir.path()) {
            Err(error) => {
                assert!(matches!(&error, StoreError::Damaged(why) if why.contains("forgotten")), "{error}")
            }
            // sled's cleaner may have emptied the segment by then.
            Ok(store) => {
                assert_ne!(at, 7, "that is in a header");
                for key in 0..700 {
                    assert!(store.get(format!("key {key:03}").as_bytes()).await.unwrap().is_some());
                }
            }
        }
    }
}

/// It is the page of "key 50".
async fn open_with_a_bad_page() -> (SledStore, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let store = SledStore::open(dir.path()).unwrap();
    for number in 0..100 {
        put(&store, &format!("key {number:02}"), format!("value {number:02}")).await.unwrap();
    }
    drop(store);
    // Damaged once it is open again, since sled would otherwise take that for the end of its log.
    let (store, path) = (SledStore::open(dir.path()).unwrap(), dir.path().join("sled/db"));
    let (log, file) = (fs::read(&path).unwrap(), fs::File::options().write(true).open(&path).unwrap());
    for at in (0..log.len()).filter(|&at| log[at..].starts_with(b"value 50")) {
        file.write_all_at(b"V", at as u64).unwrap();
    }
    (store, dir)
}

#[tokio::test]
async fn a_bad_page_costs_only_the_reads_that_need_it() {
    let (store, _dir) = open_with_a_bad_page().await;
    assert!(matches!(store.get(b"key 50").await, Err(StoreError::Damaged(_))));
    assert!(store.get(b"key 90").await.unwrap().is_some());
    let page = store.scan(Scan::prefix("key")).await.unwrap();
    assert!(page.more && (30..=50).contains(&page.entries.len()));
    let rest = Scan::prefix("key").after(&page.entries.last().unwrap().0);
    assert!(matches!(store.scan(rest).await, Err(StoreError::Damaged(_))));
}

#[tokio::test]
async fn a_commit_that_a_bad_page_cuts_short_is_never_served() {
    let (store, dir) = open_with_a_bad_page().await;
    let mut commit = Commit::new(store.acquire("lane").await.unwrap());
    (0..100).for_each(|number| commit.put(format!("key {number:02}"), "new"));
    assert!(matches!(store.commit(commit).await, Err(StoreError::Damaged(_))));
    drop(store);

    assert!(matches!(refusal(dir.path()), StoreError::Damaged(why) if why.contains("stored in part")));
    SledStore::open_remains(dir.path(), dir.path().join("remains")).unwrap();
}
