//! A store in memory that can simulate failed commits, kills and power cuts.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::fence::Owners;
use crate::{Commit, Fence, Page, Result, Scan, Store, StoreError};

/// How far a failing commit gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Nothing is written.
    BeforeWrite,
    /// It is written but not synced: it survives a kill, and not a power cut.
    BeforeSync,
    /// It is on stable storage, but the caller gets an error.
    AfterSync,
}

/// A store in memory that models a disk, for tests. Clones share their contents.
///
/// It keeps a *live* image, as a page cache would, and a *synced* one. As with a real disk, it refuses
/// everything after a failed commit.
#[derive(Debug, Clone, Default)]
pub struct MemoryStore(Arc<Mutex<Disk>>);

type Image = BTreeMap<Vec<u8>, Arc<[u8]>>;

#[derive(Debug, Default)]
struct Disk {
    live: Image,
    synced: Image,
    owners: Owners,
    commits: u64,
    fault: Option<(u64, Fault)>,
    failure: Option<StoreError>,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets `successes` more commits through, then fails one.
    pub fn fail_after(&self, successes: u64, fault: Fault) {
        let mut disk = self.disk();
        disk.fault = Some((disk.commits + successes, fault));
    }

    /// How many commits were tried, leaving out those refused for their fence or keys.
    pub fn commits(&self) -> u64 {
        self.disk().commits
    }

    /// A separate store with what would be left if the process were killed now.
    pub fn after_kill(&self) -> Self {
        Self::holding(&self.disk().live)
    }

    /// A separate store with what would be left if the power were cut now.
    pub fn after_power_cut(&self) -> Self {
        Self::holding(&self.disk().synced)
    }

    fn holding(image: &Image) -> Self {
        Self(Arc::new(Mutex::new(Disk { live: image.clone(), synced: image.clone(), ..Disk::default() })))
    }

    fn disk(&self) -> MutexGuard<'_, Disk> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn working_disk(&self) -> Result<MutexGuard<'_, Disk>> {
        let disk = self.disk();
        disk.failure.clone().map_or(Ok(disk), Err)
    }
}

#[async_trait::async_trait]
impl Store for MemoryStore {
    async fn acquire(&self, scope: &str) -> Result<Fence> {
        Ok(self.working_disk()?.owners.acquire(scope))
    }

    async fn release(&self, fence: &Fence) -> Result<()> {
        self.working_disk()?.owners.release(fence);
        Ok(())
    }

    async fn commit(&self, commit: Commit) -> Result<()> {
        let mut disk = self.working_disk()?;
        commit.check(&disk.owners)?;
        if commit.new_keys().any(|key| disk.live.contains_key(key)) {
            return Err(StoreError::KeyExists);
        }
        let fault = disk.fault.filter(|&(at, _)| at == disk.commits).map(|(_, fault)| fault);
        disk.commits += 1;
        if fault != Some(Fault::BeforeWrite) {
            apply(&mut disk.live, &commit);
        }
        if matches!(fault, None | Some(Fault::AfterSync)) {
            apply(&mut disk.synced, &commit);
        }
        disk.failure = fault.map(|fault| StoreError::Failed(format!("injected fault {fault:?}")));
        disk.failure.clone().map_or(Ok(()), Err)
    }

    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.working_disk()?.synced.get(key).map(|value| value.to_vec()))
    }

    async fn scan(&self, scan: Scan) -> Result<Page> {
        let disk = self.working_disk()?;
        let range = disk.synced.range(scan.from..).take_while(|(key, _)| key.starts_with(&scan.prefix));
        Page::fill(scan.limit, range.map(|(key, value)| Ok((key.clone(), value.to_vec()))))
    }

    async fn close(&self) {
        self.disk().failure.get_or_insert(StoreError::Closed);
    }
}

fn apply(image: &mut Image, commit: &Commit) {
    for (key, value) in commit.writes() {
        match value {
            Some(value) => image.insert(key.to_vec(), value.into()),
            None => image.remove(key),
        };
    }
}
