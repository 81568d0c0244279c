//! The copy in sled, which is the one that is read.
//!
//! A frame goes into sled key by key, with its place in the log last. sled recovers a prefix of its writes, so after a
//! crash the frames from that place on make it whole again.

use std::io::ErrorKind;
use std::path::Path;

use super::log::Place;
use super::writes::Writes;
use super::{is_damage, numbers, real_sync, segments, unreadable, values};
use crate::{Page, Result, Scan, StoreError};

/// sled's cache. The kernel's page cache backs it, so a larger one gains little.
const CACHE_BYTES: u64 = 16 << 20;
/// sled's background flusher also cleans segments for reuse, but only one each time it wakes. At its default of
/// 500 ms a busy store fills them faster, and the file grows however little of it is live.
const CLEAN_EVERY_MS: u64 = 50;
/// A tree of sled's, and its one key. Beside the records, each change of it would have their leaf written again.
const POSITION: &[u8] = b"position";

/// What sled holds of the log.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Position {
    pub(super) store: u64,
    pub(super) place: Place,
    /// Whether it may also have a part of the next frame.
    pub(super) is_partial: bool,
    /// About what a new base would take.
    pub(super) live_bytes: u64,
}

#[derive(Clone)]
pub(super) struct Tree {
    /// None once it is abandoned.
    sled: Option<Sled>,
    pub(super) position: Position,
}

#[derive(Clone)]
struct Sled {
    records: sled::Db,
    own: sled::Tree,
}

impl Drop for Tree {
    /// Closing sled panics if its last sync fails, as on a full disk. Nothing depends on that sync.
    fn drop(&mut self) {
        let _ = catching_panics(|| Ok(self.sled.take().map(drop)));
    }
}

impl Tree {
    /// Opens a folder that should hold a whole store.
    pub(super) fn open(path: &Path) -> Result<Self> {
        // sled would write its settings anew, without a word.
        let settings = path.join("conf");
        settings.metadata().map_err(unreadable(&settings))?;
        segments::check(path)?;
        let tree = Self::open_unchecked(path)?;
        match tree.position.store {
            0 => Err(StoreError::Damaged(format!("{} has lost its place in the log", path.display()))),
            _ => Ok(tree),
        }
    }

    /// Opens whatever sled can read there, or a new database.
    pub(super) fn open_unchecked(path: &Path) -> Result<Self> {
        catching_panics(|| {
            let config = sled::Config::new().path(path).segment_size(values::SEGMENT_BYTES);
            let records = config.cache_capacity(CACHE_BYTES).flush_every_ms(Some(CLEAN_EVERY_MS)).open()?;
            let own = records.open_tree(POSITION)?;
            let stored = own.get(POSITION)?.and_then(|bytes| numbers::decode(&bytes));
            let [store, log, offset, number, is_partial, live_bytes] = stored.unwrap_or_default();
            let place = Place { log, offset, number };
            Ok(Self {
                sled: Some(Sled { records, own }),
                position: Position { store, place, is_partial: is_partial != 0, live_bytes },
            })
        })
    }

    fn with_sled<T>(&self, work: impl FnOnce(&Sled) -> Result<T>) -> Result<T> {
        catching_panics(|| work(self.sled.as_ref().ok_or(StoreError::Closed)?))
    }

    /// Applies the frame that ends at `end`.
    pub(super) fn apply(&mut self, writes: &Writes, end: Place) -> Result<()> {
        self.position.is_partial = true;
        self.store_position()?;
        self.write(writes)?;
        self.move_to(end)
    }

    pub(super) fn write(&mut self, writes: &Writes) -> Result<()> {
        let mut live = self.position.live_bytes;
        self.with_sled(|sled| {
            writes.iter().try_for_each(|(key, packed)| values::write(&sled.records, key, packed, &mut live))
        })?;
        self.position.live_bytes = live;
        collect_garbage();
        Ok(())
    }

    /// Notes that it holds just what the log has up to `place`.
    pub(super) fn move_to(&mut self, place: Place) -> Result<()> {
        (self.position.place, self.position.is_partial) = (place, false);
        self.store_position()
    }

    fn store_position(&self) -> Result<()> {
        let Position { store, place, is_partial, live_bytes } = self.position;
        let bytes =
            numbers::encode(&[store, place.log, place.offset, place.number, is_partial.into(), live_bytes]);
        self.with_sled(|sled| Ok(sled.own.insert(POSITION, bytes).map(drop)?))
    }

    pub(super) fn flush(&self) -> Result<()> {
        self.with_sled(|sled| Ok(sled.records.flush()?))?;
        // A thread that seldom uses sled would otherwise keep a segment's buffer from each flush.
        collect_garbage();
        Ok(())
    }

    /// Checks that sled uses our real sync. That also makes durable what a killed process had written.
    pub(super) fn flush_and_prove_sync(&self) -> Result<()> {
        let before = real_sync::count();
        // sled writes nothing for a value that stays as it is.
        self.with_sled(|sled| Ok(sled.own.insert(b"proof", &super::random_id().to_be_bytes()).map(drop)?))?;
        self.flush()?;
        if real_sync::count() == before {
            let cause = "this program was linked so that sled does not use relane's `sync_file_range`";
            return Err(StoreError::Failed(format!("commits would not survive a power cut: {cause}")));
        }
        Ok(())
    }

    /// Format 1 kept the number of its last write in sled.
    pub(super) fn number_in_format_1(&self) -> Result<u64> {
        let stored = self.with_sled(|sled| Ok(sled.records.get(b"#")?))?;
        Ok(stored.and_then(|bytes| bytes.first_chunk().copied()).map_or(0, u64::from_be_bytes))
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.with_sled(|Sled { records, .. }| {
            records.get(values::head_key(key))?.map(|head| values::read(records, key, &head)).transpose()
        })
    }

    pub(super) fn scan(&self, scan: &Scan) -> Result<Page> {
        self.with_sled(|sled| {
            // Entries before a bad page or value are returned, and the next scan reports the error.
            let mut cut_short = false;
            let sound = sled.entries(scan, values::read).enumerate().map_while(|(index, entry)| {
                cut_short = index > 0 && matches!(entry, Err(StoreError::Damaged(_)));
                (!cut_short).then_some(entry)
            });
            let page = Page::fill(scan.limit, sound)?;
            Ok(Page { more: page.more || cut_short, ..page })
        })
    }

    /// About `bytes` of the entries in `rest`, which then starts after them. None once there are no more.
    pub(super) fn take_page(&self, rest: &mut Scan, bytes: usize) -> Result<Option<Writes>> {
        let (mut page, mut last) = (Writes::default(), None);
        self.with_sled(|sled| {
            for entry in sled.entries(rest, values::read_packed) {
                let (key, packed) = entry?;
                page.push_packed(last.insert(key), &[&packed]);
                if page.0.len() >= bytes {
                    break;
                }
            }
            Ok(())
        })?;
        Ok(last.map(|last| *rest = rest.clone().after(&last)).map(|()| page))
    }

    /// For a thread that seldom uses sled, and would otherwise keep the pages that the read has evicted.
    pub(super) fn read_and_collect<T>(&self, read: impl FnOnce(&Self) -> T) -> T {
        let value = read(self);
        crossbeam_epoch::pin().flush();
        value
    }

    /// Closes it in the background, since that waits for ever if damage has made one of sled's threads panic.
    pub(super) fn abandon(&mut self) {
        let open = Self { sled: self.sled.take(), position: self.position };
        let _ = std::thread::Builder::new().spawn(move || drop(open));
    }
}

impl Sled {
    fn entries(
        &self,
        scan: &Scan,
        read: impl Fn(&sled::Tree, &[u8], &[u8]) -> Result<Vec<u8>>,
    ) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>)>> {
        self.records.range(values::head_key(&scan.from)..).map_while(move |entry| match entry {
            Ok((stored, head)) => {
                let key = values::key_of(&stored).filter(|key| key.starts_with(&scan.prefix))?;
                Some(read(&self.records, key, &head).map(|value| (key.to_vec(), value)))
            }
            Err(error) => Some(Err(error.into())),
        })
    }
}

/// Frees sled's deferred garbage. Large writes make it faster than sled's epochs advance, which can cost gigabytes.
fn collect_garbage() {
    for _ in 0..16 {
        crossbeam_epoch::pin().flush();
    }
}

/// sled panics on some kinds of corruption.
fn catching_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(StoreError::Damaged("sled could not make sense of its files".into())))
}

// Hidden, so that sled is no part of the interface.
#[doc(hidden)]
impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Corruption { .. } => {
                Self::Damaged("a page, the snapshot or the settings in sled's files are corrupt".into())
            }
            // sled says so of a record that it cannot parse.
            sled::Error::Io(error) if is_damage(&error) || error.kind() == ErrorKind::InvalidData => {
                Self::Damaged(format!("sled cannot read its files: {error}"))
            }
            sled::Error::Io(error) => Self::Failed(error.to_string()),
            sled::Error::Unsupported(why) => Self::Damaged(format!("sled refuses its file `conf`: {why}")),
            other => Self::Damaged(other.to_string()),
        }
    }
}
