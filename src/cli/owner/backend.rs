//! The two kinds of store, and what differs between them.

use std::io;
use std::path::Path;
use std::sync::Arc;

use relane_storage::{PostgresStore, SledStore, Store, StoreError};

use crate::host::files::{self, Home};

#[derive(Clone)]
pub(super) enum Backend {
    Sled(Arc<SledStore>),
    Postgres(Arc<PostgresStore>),
}

impl Backend {
    pub(super) async fn sled(folder: &Path) -> Result<(Self, Home), StoreError> {
        let (is_new, path) = (!folder.exists(), folder.to_owned());
        let opening = tokio::task::spawn_blocking(|| SledStore::open(path));
        let store = opening.await.map_err(io::Error::other).map_err(failed_on(folder))??;
        if is_new {
            files::keep_from_git(folder).map_err(failed_on(folder))?;
        }
        Ok((Self::Sled(Arc::new(store)), Home::of_store(&folder.canonicalize().map_err(failed_on(folder))?)))
    }

    pub(super) fn store(&self) -> Arc<dyn Store> {
        match self {
            Self::Sled(store) => store.clone(),
            Self::Postgres(store) => store.clone(),
        }
    }

    /// Whether it is shared with a daemon.
    pub(super) fn is_served(&self) -> bool {
        self.store().cluster().is_some_and(|cluster| cluster.nodes().iter().any(|node| node.serves))
    }

    pub(super) async fn bytes(&self) -> Result<u64, StoreError> {
        match self {
            Self::Sled(store) => store.bytes(),
            Self::Postgres(store) => store.bytes().await,
        }
    }

    /// Makes a sled store in `folder` that equals this one at one moment.
    pub(super) async fn copy_to(&self, folder: &Path) -> Result<(), StoreError> {
        match self {
            Self::Sled(store) => store.copy_to(folder).await,
            Self::Postgres(store) => {
                store.copy_to(&tokio::task::block_in_place(|| SledStore::open(folder))?).await
            }
        }
    }
}

pub(super) fn failed_on(path: &Path) -> impl Fn(io::Error) -> StoreError {
    move |error| StoreError::Failed(format!("{}: {error}", path.display()))
}
