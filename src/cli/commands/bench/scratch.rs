//! A store to measure on, beside the real one.

use std::path::Path;
use std::sync::Arc;

use relane_storage::admin::embedded;
use relane_storage::{PostgresOptions, Store, StoreError};
use tempfile::TempDir;

use crate::Result;
use crate::host::{self, StoreLocation};

pub(super) enum Scratch {
    Folder(TempDir),
    Schema(Box<PostgresOptions>),
}

impl Scratch {
    pub(super) fn beside(place: StoreLocation) -> Result<Self> {
        Ok(match place {
            // On the store's own disk, since a temporary folder may be in memory.
            StoreLocation::Folder(store) => {
                let store = Path::new(".").join(store);
                let beside = store.ancestors().find(|folder| folder.is_dir()).unwrap_or(&store);
                let folder = tempfile::Builder::new().prefix(".relane-bench-").tempdir_in(beside);
                Self::Folder(folder.map_err(|error| StoreError::Failed(error.to_string()))?)
            }
            StoreLocation::Database(options) => {
                Self::Schema(Box::new(options.with_schema(&format!("relane_bench_{:x}", fastrand::u64(..)))?))
            }
        })
    }

    pub(super) async fn open(&self) -> Result<Arc<dyn Store>> {
        Ok(match self {
            Self::Folder(folder) => embedded::open(folder.path())?,
            Self::Schema(options) => Arc::new(host::connect(*options.clone()).await?),
        })
    }

    pub(super) async fn bytes(&self) -> Result<u64> {
        match self {
            Self::Folder(folder) => Ok(embedded::size(folder.path())?),
            Self::Schema(options) => {
                let store = host::connect(*options.clone()).await?;
                let bytes = store.bytes().await;
                store.close().await;
                Ok(bytes?)
            }
        }
    }

    pub(super) async fn remove(self) -> Result<()> {
        let Self::Schema(options) = self else { return Ok(()) };
        Ok(host::connect(*options).await?.destroy().await?)
    }
}
