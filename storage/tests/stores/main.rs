//! One conformance suite for every store, then what is particular to each.
#![allow(clippy::unwrap_used)]

mod conformance;
mod memory_faults;
#[cfg(feature = "postgres")]
mod postgres;
mod sled_copies;
mod sled_damage;
mod sled_folder;

use relane_storage::{Commit, Store};

/// Commits one value under a fresh fence.
async fn put(store: &dyn Store, key: &str, value: impl Into<Vec<u8>>) -> relane_storage::Result<()> {
    let mut commit = Commit::new(store.acquire("lane").await?);
    commit.put(key, value);
    store.commit(commit).await
}

/// Bytes in which a misplaced piece shows, and which do not compress.
fn pattern(length: usize) -> Vec<u8> {
    let (mut bytes, mut dice) = (vec![0; length], fastrand::Rng::with_seed(1));
    dice.fill(&mut bytes);
    bytes
}
