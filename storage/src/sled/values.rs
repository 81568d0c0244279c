//! How a value is stored in sled: compressed, checksummed, and in pieces.
//!
//! sled moves a leaf of more than a quarter segment to a blob file that it never syncs. A leaf holds about 16 values,
//! so with pieces of 32 KiB and segments of 4 MiB that cannot happen.

use sled::IVec;

use crate::{MAX_KEY_BYTES, Result, StoreError};

pub(super) const SEGMENT_BYTES: usize = 4 << 20;
const PIECE_BYTES: usize = 32 << 10;

// After a merge a leaf has up to 20 entries, and an index node 320 keys. Each has under 32 bytes of framing.
const _: () = assert!(20 * (PIECE_BYTES + MAX_KEY_BYTES + 32) < SEGMENT_BYTES / 4);
const _: () = assert!(320 * (MAX_KEY_BYTES + 32) < SEGMENT_BYTES / 4);

/// A value's first piece.
const HEAD: u8 = b'h';
/// Its further pieces. They are kept apart so that heads stay in the order of their keys.
const TAIL: u8 = b't';

const CHECKSUM_BYTES: usize = 4;
const PLAIN: u8 = 0;
const LZ4: u8 = 1;
const LEAST_TO_COMPRESS: usize = 256;

/// Why a read failed.
pub(super) enum ReadError {
    /// Names the value or page that is damaged. The rest of the store can still be read.
    BadChecksum(String),
    /// Nothing that the store says can be trusted after this.
    Other(StoreError),
}

impl From<sled::Error> for ReadError {
    fn from(error: sled::Error) -> Self {
        Self::Other(match error {
            sled::Error::Corruption { .. } => {
                return Self::BadChecksum("a page or the snapshot in sled's files".into());
            }
            sled::Error::Io(error) => StoreError::Failed(error.to_string()),
            sled::Error::Unsupported(why) => {
                StoreError::Damaged(format!("sled refuses its file `conf`: {why}"))
            }
            other => StoreError::Damaged(other.to_string()),
        })
    }
}

impl From<ReadError> for StoreError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::BadChecksum(what) => Self::Damaged(format!("{what} fails its checksum")),
            ReadError::Other(error) => error,
        }
    }
}

pub(super) fn head_key(key: &[u8]) -> Vec<u8> {
    [&[HEAD], key].concat()
}

/// The caller's key, if `stored` is that of a head.
pub(super) fn key_of(stored: &[u8]) -> Option<&[u8]> {
    stored.strip_prefix(&[HEAD])
}

fn tail_key(key: &[u8], piece: u32) -> Vec<u8> {
    [&[TAIL], key, &piece.to_be_bytes()].concat()
}

fn checksum(key: &[u8], value: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().to_be_bytes()
}

/// The checksum of what follows, a byte that says whether the rest is compressed, and then the rest.
fn pack(key: &[u8], value: &[u8]) -> Vec<u8> {
    let compressed = (LEAST_TO_COMPRESS..=u32::MAX as usize)
        .contains(&value.len())
        .then(|| lz4_flex::block::compress_prepend_size(value));
    let (form, body) = match &compressed {
        Some(compressed) if compressed.len() < value.len() => (LZ4, &compressed[..]),
        _ => (PLAIN, value),
    };
    let mut packed = [&[0; CHECKSUM_BYTES][..], &[form], body].concat();
    let (sum, rest) = packed.split_at_mut(CHECKSUM_BYTES);
    sum.copy_from_slice(&checksum(key, rest));
    packed
}

fn unpack(packed: &[u8]) -> Option<Vec<u8>> {
    match packed.split_first()? {
        (&PLAIN, value) => Some(value.into()),
        (&LZ4, compressed) => lz4_flex::block::decompress_size_prepended(compressed).ok(),
        _ => None,
    }
}

/// A key of sled's, with its new value or none.
pub(super) type Change = (Vec<u8>, Option<IVec>);

/// A write in the form that sled takes. The committing task prepares it, to spare the store's single thread.
pub(super) struct Write {
    key: Vec<u8>,
    /// The pieces of the packed value. Empty for a removal.
    pieces: Vec<IVec>,
}

impl Write {
    pub(super) fn new(key: &[u8], value: Option<&[u8]>) -> Self {
        let packed = value.map(|value| pack(key, value)).unwrap_or_default();
        Self { key: key.into(), pieces: packed.chunks(PIECE_BYTES).map(IVec::from).collect() }
    }

    pub(super) fn key(&self) -> &[u8] {
        &self.key
    }

    /// Each key of sled's that it sets, with the value.
    pub(super) fn entries(&self) -> impl Iterator<Item = (Vec<u8>, &IVec)> {
        let tail_keys = (0..).map(|piece| tail_key(&self.key, piece));
        self.pieces
            .iter()
            .zip(std::iter::once(head_key(&self.key)).chain(tail_keys))
            .map(|(value, key)| (key, value))
    }

    /// Adds the changes to sled's keys that this write needs, given what `tree` holds now.
    pub(super) fn add_changes(&self, tree: &sled::Tree, changes: &mut Vec<Change>) -> Result<()> {
        changes.extend(self.entries().map(|(key, value)| (key, Some(value.clone()))));
        if self.pieces.is_empty() {
            changes.push((head_key(&self.key), None));
        }
        // Remove any further pieces of the old value, which may have been longer.
        let mut piece = self.pieces.len().saturating_sub(1) as u32;
        while tree.contains_key(tail_key(&self.key, piece))? {
            changes.push((tail_key(&self.key, piece), None));
            piece += 1;
        }
        Ok(())
    }
}

/// The whole value that starts with `head`.
pub(super) fn read(tree: &sled::Tree, key: &[u8], head: &[u8]) -> Result<Vec<u8>, ReadError> {
    let mut packed = head.to_vec();
    if head.len() == PIECE_BYTES {
        for piece in 0.. {
            let Some(bytes) = tree.get(tail_key(key, piece))? else { break };
            packed.extend_from_slice(&bytes);
        }
    }
    let checked = packed.split_first_chunk().filter(|&(&sum, rest)| sum == checksum(key, rest));
    let value = checked.and_then(|(_, rest)| unpack(rest));
    value.ok_or_else(|| ReadError::BadChecksum(format!("the value of {}", key.escape_ascii())))
}
