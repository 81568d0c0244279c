//! How a value lies in sled: compressed, checksummed, and in pieces.
//!
//! sled moves a leaf of more than a quarter segment to a blob file that it never syncs. A leaf holds about
//! 16 values, so with pieces of 64 KiB and segments of 8 MiB that cannot happen.

use crate::{Result, StoreError};

pub(super) const SEGMENT_BYTES: usize = 8 << 20;
const PIECE_BYTES: usize = 64 << 10;

/// A value's first piece, after its checksum.
const HEAD: u8 = b'h';
/// Its further pieces. They are kept apart so that heads stay in the order of their keys.
const TAIL: u8 = b't';

const PLAIN: u8 = 0;
const LZ4: u8 = 1;
const LEAST_TO_COMPRESS: usize = 256;

const BAD_CHECKSUM: &str = "fails its checksum";

pub(super) fn is_bad_checksum(error: &StoreError) -> bool {
    matches!(error, StoreError::Damaged(what) if what.ends_with(BAD_CHECKSUM))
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

fn checksum(key: &[u8], value: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().to_be_bytes()
}

/// A byte that says whether the rest is compressed, and then the rest.
fn pack(value: &[u8]) -> Vec<u8> {
    let compressed = (LEAST_TO_COMPRESS..=u32::MAX as usize)
        .contains(&value.len())
        .then(|| lz4_flex::block::compress_prepend_size(value));
    match compressed.filter(|compressed| compressed.len() < value.len()) {
        Some(compressed) => [&[LZ4], &compressed[..]].concat(),
        None => [&[PLAIN], value].concat(),
    }
}

fn unpack(packed: &[u8]) -> Option<Vec<u8>> {
    match packed.split_first()? {
        (&PLAIN, value) => Some(value.into()),
        (&LZ4, compressed) => lz4_flex::block::decompress_size_prepended(compressed).ok(),
        _ => None,
    }
}

/// Adds a write to `batch`, which must hold no other write of `key`.
pub(super) fn write(
    tree: &sled::Tree,
    batch: &mut sled::Batch,
    key: &[u8],
    value: Option<&[u8]>,
) -> Result<()> {
    let mut piece = 0;
    match value.map(pack).as_deref() {
        Some(value) => {
            let (head, tail) = value.split_at(value.len().min(PIECE_BYTES));
            batch.insert(head_key(key), [&checksum(key, value), head].concat());
            for bytes in tail.chunks(PIECE_BYTES) {
                batch.insert(tail_key(key, piece), bytes);
                piece += 1;
            }
        }
        None => batch.remove(head_key(key)),
    }
    // The old value may have been longer.
    while tree.contains_key(tail_key(key, piece))? {
        batch.remove(tail_key(key, piece));
        piece += 1;
    }
    Ok(())
}

/// The whole value that starts with `head`.
pub(super) fn read(tree: &sled::Tree, key: &[u8], head: &[u8]) -> Result<Vec<u8>> {
    let (expected, first) = head.split_at(head.len().min(4));
    let mut value = first.to_vec();
    if first.len() == PIECE_BYTES {
        for piece in 0.. {
            let Some(bytes) = tree.get(tail_key(key, piece))? else { break };
            value.extend_from_slice(&bytes);
        }
    }
    let value = (checksum(key, &value) == expected).then(|| unpack(&value)).flatten();
    value.ok_or_else(|| StoreError::Damaged(format!("the value of {} {BAD_CHECKSUM}", key.escape_ascii())))
}
