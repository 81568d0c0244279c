//! What the executor assumes of any store.

use std::future::ready;
use std::pin::Pin;
use std::sync::Arc;

use relane_storage::{Commit, Fence, MAX_KEY_BYTES, MemoryStore, Scan, SledStore, Store, StoreError};

use crate::{pattern, put};

type Opening = Pin<Box<dyn Future<Output = Arc<dyn Store>>>>;

struct Backend {
    store: Arc<dyn Store>,
    open_again: Box<dyn Fn() -> Opening>,
}

impl Backend {
    fn memory() -> Self {
        let store = MemoryStore::new();
        Self {
            store: Arc::new(store.clone()),
            open_again: Box::new(move || Box::pin(ready(Arc::new(store.after_power_cut()) as _))),
        }
    }

    fn sled() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let open = move || Arc::new(SledStore::open(dir.path()).unwrap()) as Arc<dyn Store>;
        Self { store: open(), open_again: Box::new(move || Box::pin(ready(open()))) }
    }

    #[cfg(feature = "postgres")]
    async fn postgres() -> Self {
        let options = crate::postgres::new_schema();
        let open = move || {
            let opening = relane_storage::PostgresStore::open(options.clone());
            Box::pin(async { Arc::new(opening.await.unwrap()) as Arc<dyn Store> }) as Opening
        };
        Self { store: open().await, open_again: Box::new(open) }
    }

    async fn reopen(&self) -> Arc<dyn Store> {
        self.store.close().await;
        (self.open_again)().await
    }
}

macro_rules! conformance {
    ($($test:ident),* $(,)?) => {
        mod memory {
            $(#[tokio::test] async fn $test() { super::$test(super::Backend::memory()).await })*
        }
        mod sled {
            $(#[tokio::test] async fn $test() { super::$test(super::Backend::sled()).await })*
        }
        #[cfg(feature = "postgres")]
        mod postgres {
            $(
                #[tokio::test]
                #[ignore = "needs PostgreSQL"]
                async fn $test() { super::$test(super::Backend::postgres().await).await }
            )*
        }
    };
}

conformance![
    an_acknowledged_commit_survives_reopening,
    the_last_write_to_a_key_counts,
    a_former_owner_writes_nothing,
    a_fence_ends_with_its_release_or_the_store,
    a_commit_with_one_bad_key_writes_nothing,
    a_commit_that_inserts_an_existing_key_writes_nothing,
    of_the_scopes_that_race_for_a_key_one_gets_it,
    a_scan_keeps_to_its_prefix_in_key_order,
    paging_gives_every_entry_once,
    values_of_any_size_can_be_replaced_and_removed,
    a_reader_sees_only_whole_commits,
    a_closed_store_refuses_work,
];

async fn keys(store: &dyn Store, scan: Scan) -> Vec<Vec<u8>> {
    store.scan(scan).await.unwrap().entries.into_iter().map(|(key, _)| key).collect()
}

async fn an_acknowledged_commit_survives_reopening(backend: Backend) {
    put(&*backend.store, "kept", "value").await.unwrap();
    let store = backend.reopen().await;
    assert_eq!(store.get(b"kept").await.unwrap().unwrap(), b"value");
    assert_eq!(store.get(b"other").await.unwrap(), None);
}

async fn the_last_write_to_a_key_counts(Backend { store, .. }: Backend) {
    let mut commit = Commit::new(store.acquire("lane").await.unwrap());
    commit.put("gone", "1");
    commit.delete("gone");
    commit.delete("back");
    commit.put("back", "2");
    store.commit(commit).await.unwrap();
    assert_eq!(keys(&*store, Scan::prefix("")).await, [b"back"]);
}

async fn a_former_owner_writes_nothing(Backend { store, .. }: Backend) {
    let mut stale = Commit::new(store.acquire("lane").await.unwrap());
    let mut neighbour = Commit::new(store.acquire("other").await.unwrap());
    let mut current = Commit::new(store.acquire("lane").await.unwrap());
    stale.put("stale", "");
    neighbour.put("neighbour", "");
    current.put("current", "");
    store.release(stale.fence()).await.unwrap();

    let results = tokio::join!(store.commit(neighbour), store.commit(stale), store.commit(current));

    assert_eq!(results, (Ok(()), Err(StoreError::Fenced("lane".into())), Ok(())));
    assert_eq!(keys(&*store, Scan::prefix("")).await, [&b"current"[..], b"neighbour"]);
}

async fn a_fence_ends_with_its_release_or_the_store(backend: Backend) {
    let released = backend.store.acquire("a").await.unwrap();
    let kept = backend.store.acquire("b").await.unwrap();
    backend.store.release(&released).await.unwrap();
    assert_eq!(backend.store.commit(Commit::new(released)).await, Err(StoreError::Fenced("a".into())));

    let store = backend.reopen().await;
    store.acquire("a").await.unwrap();
    store.acquire("b").await.unwrap();
    assert_eq!(store.commit(Commit::new(kept)).await, Err(StoreError::Fenced("b".into())));
}

async fn a_commit_with_one_bad_key_writes_nothing(Backend { store, .. }: Backend) {
    let mut commit = Commit::new(store.acquire("lane").await.unwrap());
    commit.put("a", "");
    commit.put(vec![b'k'; MAX_KEY_BYTES + 1], "");
    assert_eq!(store.commit(commit).await, Err(StoreError::KeyTooLong(MAX_KEY_BYTES + 1)));
    assert_eq!(store.get(b"a").await, Ok(None));
}

async fn a_scan_keeps_to_its_prefix_in_key_order(Backend { store, .. }: Backend) {
    let mut commit = Commit::new(store.acquire("lane").await.unwrap());
    for key in [&b"b\xff"[..], b"a", b"b", b"c", b"b\0", b"b1"] {
        commit.put(key, pattern(70_000));
    }
    store.commit(commit).await.unwrap();
    assert_eq!(keys(&*store, Scan::prefix("b")).await, [&b"b"[..], b"b\0", b"b1", b"b\xff"]);
    assert_eq!(keys(&*store, Scan::prefix("b").after(b"b").limit(2)).await, [b"b\0", b"b1"]);
    assert_eq!(keys(&*store, Scan::prefix("c").from("a")).await, [b"c"]);
    assert_eq!(keys(&*store, Scan::prefix(*b"b\xff")).await, [b"b\xff"]);
    assert!(keys(&*store, Scan::prefix("b").from("c")).await.is_empty());
}

async fn paging_gives_every_entry_once(Backend { store, .. }: Backend) {
    let mut commit = Commit::new(store.acquire("lane").await.unwrap());
    (0..100u8).for_each(|key| commit.put([key], pattern(30_000)));
    store.commit(commit).await.unwrap();

    let (mut scan, mut seen, mut pages) = (Scan::prefix(""), Vec::new(), 1);
    loop {
        let page = store.scan(scan.clone()).await.unwrap();
        seen.extend(page.entries.iter().map(|(key, _)| key[0]));
        if !page.more {
            break;
        }
        scan = scan.after(&page.entries.last().unwrap().0);
        pages += 1;
    }
    assert_eq!(seen, (0..100).collect::<Vec<u8>>());
    assert!(pages > 1, "3 MB came in one page");
}

async fn values_of_any_size_can_be_replaced_and_removed(Backend { store, .. }: Backend) {
    // Some end at the edge of a piece in sled, which has 5 bytes of its own.
    for length in [300_000, 65_531, 131_072, 32_763, 0, 32_764, 65_532, 32_762, 200_000] {
        put(&*store, "key", pattern(length)).await.unwrap();
        assert!(store.get(b"key").await.unwrap().unwrap() == pattern(length), "{length} bytes");
    }
    put(&*store, "key", vec![7; 20 << 20]).await.unwrap();
    assert!(store.get(b"key").await.unwrap().unwrap() == vec![7; 20 << 20]);
    let mut commit = Commit::new(store.acquire("lane").await.unwrap());
    commit.delete("key");
    store.commit(commit).await.unwrap();
    assert_eq!(store.get(b"key").await, Ok(None));
    put(&*store, "key", pattern(65_536)).await.unwrap();
    assert!(store.get(b"key").await.unwrap().unwrap() == pattern(65_536));
}

async fn a_reader_sees_only_whole_commits(Backend { store, .. }: Backend) {
    let fence = store.acquire("lane").await.unwrap();
    for round in 0..20u8 {
        let mut commit = Commit::new(fence.clone());
        (0..50u8).for_each(|key| commit.put([key], [round]));
        let (written, page) = tokio::join!(store.commit(commit), store.scan(Scan::prefix("")));
        written.unwrap();
        let entries = page.unwrap().entries;
        assert!([0, 50].contains(&entries.len()));
        assert!(entries.iter().all(|(_, value)| *value == entries[0].1));
    }
}

async fn a_closed_store_refuses_work(Backend { store, .. }: Backend) {
    store.close().await;
    assert_eq!(put(&*store, "key", "").await, Err(StoreError::Closed));
    assert_eq!(store.get(b"key").await, Err(StoreError::Closed));
}

async fn a_commit_that_inserts_an_existing_key_writes_nothing(Backend { store, .. }: Backend) {
    let (fence, other) = (store.acquire("lane").await.unwrap(), store.acquire("other").await.unwrap());
    let insert = |fence: &Fence, key: &str, value: &str| {
        let mut commit = Commit::new(fence.clone());
        commit.insert(key, value);
        commit.put(format!("beside {key}"), value);
        store.commit(commit)
    };
    let results = tokio::join!(biased; insert(&fence, "a", "first"), insert(&fence, "a", "second"), insert(&other, "b", "third"));
    assert_eq!(results, (Ok(()), Err(StoreError::KeyExists), Ok(())));
    for (key, value) in [("a", "first"), ("beside a", "first"), ("b", "third")] {
        assert_eq!(store.get(key.as_bytes()).await, Ok(Some(value.into())));
    }
}

async fn of_the_scopes_that_race_for_a_key_one_gets_it(Backend { store, .. }: Backend) {
    race_for_keys(&*store, &*store).await;
}

pub(crate) async fn race_for_keys(left: &dyn Store, right: &dyn Store) {
    let (ours, theirs) = (left.acquire("left").await.unwrap(), right.acquire("right").await.unwrap());
    let insert = |fence: &Fence, key: u8| {
        let mut commit = Commit::new(fence.clone());
        commit.insert([key], fence.scope());
        commit
    };
    for key in 0..100 {
        let raced = tokio::join!(left.commit(insert(&ours, key)), right.commit(insert(&theirs, key)));
        let winner = match raced {
            (Ok(()), Err(StoreError::KeyExists)) => "left",
            (Err(StoreError::KeyExists), Ok(())) => "right",
            _ => panic!("{raced:?}"),
        };
        assert_eq!(left.get(&[key]).await, Ok(Some(winner.into())));
    }
    let _newer = left.acquire("left").await.unwrap();
    assert_eq!(left.commit(insert(&ours, 200)).await, Err(StoreError::Fenced("left".into())));
    assert_eq!(left.get(&[200]).await, Ok(None));
}
