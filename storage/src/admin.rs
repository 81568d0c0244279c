//! What the `relane` command needs of a store besides reads and commits. It is no public interface.
//!
//! Whatever is particular to sled ends here, so that no code above this crate has to name it.

use std::path::Path;

use crate::{Result, Store};

/// The operator's work on a store as a whole.
#[async_trait::async_trait]
pub trait Admin: Store {
    /// How much of the disk it takes.
    async fn size(&self) -> Result<u64>;

    /// Fails if the store can serve nothing more until it is opened again.
    async fn check_health(&self) -> Result<()>;

    /// Gives free space back to the disk. `None` from a store that leaves this to its database server.
    async fn reclaim_space(&self) -> Result<Option<Reclaimed>>;

    /// Makes an embedded store in `folder` that equals this one at one moment.
    async fn back_up(&self, folder: &Path) -> Result<()>;

    /// Reads all of both copies, if it keeps two, and mends the one that is damaged.
    async fn compare_copies(&self) -> Result<()> {
        Ok(())
    }

    /// What it has mended since it was opened, in words.
    fn mends(&self) -> Vec<String> {
        Vec::new()
    }
}

/// A store's size in bytes, around [`Admin::reclaim_space`].
#[derive(Debug, Clone, Copy)]
pub struct Reclaimed {
    /// The size before.
    pub before: u64,
    /// The size after.
    pub after: u64,
}

/// The store that lives in a folder.
pub mod embedded {
    use std::panic::PanicHookInfo;
    use std::path::Path;
    use std::sync::Arc;

    use super::Admin;
    use crate::{Result, SledStore};

    /// The names of the two copies, inside the store's folder.
    pub const COPIES: [&str; 2] = [DATA[0], DATA[1]];
    /// The names of all files and folders there that may have its records. The copies come first.
    pub const DATA: [&str; 5] = crate::sled::DATA;

    /// Whether `folder` holds a store.
    pub fn exists(folder: &Path) -> bool {
        SledStore::exists(folder)
    }

    /// Opens the store, or creates it. This blocks, for seconds if the store is large.
    pub fn open(folder: &Path) -> Result<Arc<dyn Admin>> {
        Ok(Arc::new(SledStore::open(folder)?))
    }

    /// Opens what can be read of a damaged store, in a copy under `scratch`. It may lack commits.
    pub fn open_remains(folder: &Path, scratch: &Path) -> Result<Arc<dyn Admin>> {
        Ok(Arc::new(SledStore::open_remains(folder, scratch)?))
    }

    /// How much of the disk a store takes. It need not be open.
    pub fn size(folder: &Path) -> Result<u64> {
        SledStore::bytes_in(folder)
    }

    /// sled panics on some kinds of damage, which the store catches and reports as an error. This installs a panic
    /// hook that passes the messages of those panics to `report`, so that they do not look like crashes.
    pub fn report_caught_panics(report: fn(&str)) {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic: &PanicHookInfo<'_>| {
            if panic.location().is_some_and(|place| place.file().contains("sled-0.34")) {
                let cause: String = panic.payload_as_str().unwrap_or_default().chars().take(200).collect();
                report(&cause);
            } else {
                usual(panic);
            }
        }));
    }
}
