//! Moving a whole store. A sealed store does not open, and at every moment at least one of the two is sealed:
//!
//! | after | source | target |
//! | --- | --- | --- |
//! | the start | open | sealed |
//! | copying and checking | retired | sealed |
//! | the end | retired | open |
//!
//! A migration that is cut off anywhere can be run again.

use relane_storage::{Scan, StoreError};
use serde::{Deserialize, Serialize};
use ulid::Ulid;

use super::{Journal, keys};
use crate::error::{Rejection, Result};

/// The keys that describe the store itself. They are not copied.
const OWN_KEYS: [&[u8]; 3] = [keys::FORMAT, keys::IDENTITY, keys::SEAL];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Seal {
    /// A migration into this store has begun. `from` is the identity of the source.
    Incomplete {
        from: String,
    },
    Retired {
        to: String,
    },
}

#[derive(Debug, Default)]
pub(crate) struct Migrated {
    pub(crate) lanes: usize,
    pub(crate) events: u64,
}

impl Journal {
    pub(super) async fn check_unsealed(&self) -> Result<()> {
        let why = match self.seal().await? {
            None => return Ok(()),
            Some(Seal::Incomplete { .. }) => {
                "a migration into this store has not ended; wait for it, or run it again".into()
            }
            Some(Seal::Retired { to }) => format!("this store is retired: it was migrated to {to}"),
        };
        Err(Rejection::Conflict(why).into())
    }

    async fn seal(&self) -> Result<Option<Seal>> {
        self.get(keys::SEAL, "the store's seal").await
    }

    /// Copies this store into `target` and retires it. Nothing else may be using it. `place` names the target in the
    /// error for anyone who opens the retired store.
    pub(crate) async fn migrate(&self, target: &Self, place: String) -> Result<Migrated> {
        let turn = target.lock_pruning().await?;
        let identity = self.identity().await?;
        let is_begun = matches!(target.seal().await?, Some(Seal::Incomplete { from }) if from == identity);
        let is_copied = is_begun && matches!(self.seal().await?, Some(Seal::Retired { to }) if to == place);
        if !is_copied {
            self.check_unsealed().await?;
            self.verify_all().await?;
            if !is_begun {
                target.seal_as_target(identity).await?;
            }
            let mut leftovers = Contents::of(target);
            while let Some(page) = leftovers.next_page().await? {
                let mut commit = turn.commit();
                page.into_iter().for_each(|(key, _)| commit.delete(key));
                target.store.commit(commit).await?;
            }
            let mut contents = Contents::of(self);
            while let Some(page) = contents.next_page().await? {
                let mut commit = turn.commit();
                page.into_iter().for_each(|(key, value)| commit.put(key, value));
                target.store.commit(commit).await?;
            }
        }
        if Contents::of(self).digest().await? != Contents::of(target).digest().await? {
            return Err(StoreError::Failed("the copy differs from its source".into()).into());
        }
        let migrated = target.verify_all().await?;
        self.put_global(keys::SEAL, Some(&Seal::Retired { to: place })).await?;
        target.put_global(keys::SEAL, None::<&Seal>).await?;
        turn.end().await.map(|()| migrated)
    }

    async fn identity(&self) -> Result<String> {
        if let Some(identity) = self.get(keys::IDENTITY, "the store's identity").await? {
            return Ok(identity);
        }
        let identity = Ulid::generate().to_string();
        self.put_global(keys::IDENTITY, Some(&identity)).await.map(|()| identity)
    }

    async fn seal_as_target(&self, from: String) -> Result<()> {
        if self.seal().await?.is_some() {
            return Err(Rejection::Conflict(
                "the target holds an unfinished migration of another store".into(),
            )
            .into());
        }
        self.check_unused().await?;
        self.put_global(keys::SEAL, Some(&Seal::Incomplete { from })).await?;
        // A node joins before it checks for a seal. So a node that starts now either sees our seal or is seen here.
        let unused = self.check_unused().await;
        if unused.is_err() {
            self.put_global(keys::SEAL, None::<&Seal>).await?;
        }
        unused
    }

    async fn check_unused(&self) -> Result<()> {
        let why = match self.cluster() {
            Some(cluster) if !cluster.is_alone().await? => {
                "other processes are using the target; stop them first"
            }
            _ if Contents::of(self).next_page().await?.is_some() => {
                "the target is not empty; name another database or schema"
            }
            _ => return Ok(()),
        };
        Err(Rejection::Conflict(why.into()).into())
    }

    async fn verify_all(&self) -> Result<Migrated> {
        let (mut counted, mut faults) = (Migrated::default(), self.verify_global_records().await?);
        for lane in self.lanes_by_any_record().await? {
            let verified = self.verify(&lane).await?;
            (counted.lanes, counted.events) = (counted.lanes + 1, counted.events + verified.events);
            faults.extend(verified.faults);
        }
        match faults.len() {
            0 => Ok(counted),
            faults => {
                Err(StoreError::Damaged(format!("`verify` finds {faults} faults, so it was not migrated"))
                    .into())
            }
        }
    }
}

/// Every entry but the [`OWN_KEYS`].
struct Contents<'a> {
    journal: &'a Journal,
    rest: Scan,
}

impl<'a> Contents<'a> {
    fn of(journal: &'a Journal) -> Self {
        Self { journal, rest: Scan::prefix([]) }
    }

    async fn next_page(&mut self) -> Result<Option<Vec<(Vec<u8>, Vec<u8>)>>> {
        loop {
            let mut page = self.journal.store.scan(self.rest.clone()).await?.entries;
            let Some((last, _)) = page.last() else { return Ok(None) };
            self.rest = Scan::prefix([]).after(last);
            page.retain(|(key, _)| !OWN_KEYS.contains(&key.as_slice()));
            if !page.is_empty() {
                return Ok(Some(page));
            }
        }
    }

    async fn digest(mut self) -> Result<blake3::Hash> {
        let mut hasher = blake3::Hasher::new();
        while let Some(page) = self.next_page().await? {
            for part in page.iter().flat_map(|(key, value)| [key, value]) {
                hasher.update(&part.len().to_be_bytes()).update(part);
            }
        }
        Ok(hasher.finalize())
    }
}
