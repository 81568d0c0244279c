//! How a packed value is stored in sled: in pieces.
//!
//! sled moves a leaf of more than a quarter segment to a blob file that it never syncs. A leaf holds about 16 values,
//! so with pieces of 32 KiB and segments of 4 MiB that cannot happen.

use super::writes;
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

/// sled trims each of its 256 cache shards only at every 64th access, however large the pages. So a piece is looked
/// up once per this many bytes, or data that is written and never read would outgrow the cache.
const BYTES_PER_LOOK: usize = 1024;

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

/// Sets or removes a value, and keeps count of the bytes that are `live`. It may be repeated after it was cut short.
pub(super) fn write(tree: &sled::Tree, key: &[u8], packed: &[u8], live: &mut u64) -> Result<()> {
    let mut set = |key: Vec<u8>, piece: Option<&[u8]>| -> Result<Option<usize>> {
        let old = match piece {
            Some(piece) => tree.insert(&key[..], piece)?,
            None => tree.remove(&key)?,
        };
        let (old, new) = (old.map(|old| old.len()), piece.map(<[u8]>::len));
        let size = |bytes: Option<usize>| bytes.map_or(0, |bytes| (key.len() + bytes) as u64);
        *live = (*live + size(new)).saturating_sub(size(old));
        (0..new.unwrap_or(0) / BYTES_PER_LOOK).try_for_each(|_| tree.contains_key(&key).map(drop))?;
        Ok(old)
    };
    let mut pieces = packed.chunks(PIECE_BYTES);
    if set(head_key(key), pieces.next())? == Some(PIECE_BYTES) || packed.len() >= PIECE_BYTES {
        for number in 0.. {
            let piece = pieces.next();
            if set(tail_key(key, number), piece)?.is_none() && piece.is_none() {
                break;
            }
        }
    }
    Ok(())
}

/// The packed value that starts with `head`.
pub(super) fn read_packed(tree: &sled::Tree, key: &[u8], head: &[u8]) -> Result<Vec<u8>> {
    let mut packed = head.to_vec();
    if head.len() == PIECE_BYTES {
        for piece in 0.. {
            let Some(bytes) = tree.get(tail_key(key, piece))? else { break };
            packed.extend_from_slice(&bytes);
        }
    }
    if writes::is_sound(key, &packed) { Ok(packed) } else { Err(bad_value(key)) }
}

pub(super) fn read(tree: &sled::Tree, key: &[u8], head: &[u8]) -> Result<Vec<u8>> {
    writes::unpack(&read_packed(tree, key, head)?).ok_or_else(|| bad_value(key))
}

fn bad_value(key: &[u8]) -> StoreError {
    StoreError::Damaged(format!("sled's value of {} fails its checksum", key.escape_ascii()))
}
