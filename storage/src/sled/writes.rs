//! Writes as bytes, which is how they travel from a commit to the log, and from there to sled.

use crate::MAX_KEY_BYTES;

const CHECKSUM_BYTES: usize = 4;
const PLAIN: u8 = 0;
const LZ4: u8 = 1;
const LEAST_TO_COMPRESS: usize = 256;
/// LZ4 never shrinks anything by more than this.
const BEST_RATIO: usize = 255;

const _: () = assert!(MAX_KEY_BYTES <= u16::MAX as usize);

/// For each write the length of its key in two bytes, that of its packed value in eight, and then both.
///
/// A *packed* value has a checksum of the key and of the rest, a byte that says whether it is compressed, and its
/// bytes. An empty one removes the key.
#[derive(Default)]
pub(super) struct Writes(pub(super) Vec<u8>);

impl Writes {
    pub(super) fn push(&mut self, key: &[u8], value: Option<&[u8]>) {
        let Some(value) = value else { return self.push_packed(key, &[]) };
        let compressed = (LEAST_TO_COMPRESS..=u32::MAX as usize)
            .contains(&value.len())
            .then(|| lz4_flex::block::compress_prepend_size(value));
        let (form, body) = match &compressed {
            Some(compressed) if compressed.len() < value.len() => (LZ4, &compressed[..]),
            _ => (PLAIN, value),
        };
        self.push_packed(key, &[&checksum(&[key, &[form], body]), &[form], body]);
    }

    pub(super) fn push_packed(&mut self, key: &[u8], parts: &[&[u8]]) {
        let bytes: usize = parts.iter().map(|part| part.len()).sum();
        self.0.reserve(size_of::<u16>() + size_of::<u64>() + key.len() + bytes);
        self.0.extend((key.len() as u16).to_be_bytes());
        self.0.extend((bytes as u64).to_be_bytes());
        [key].iter().chain(parts).for_each(|part| self.0.extend_from_slice(part));
    }

    pub(super) fn append(&mut self, later: Self) {
        if self.0.is_empty() { *self = later } else { self.0.extend_from_slice(&later.0) }
    }

    /// Each key with its packed value.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let key_bytes = u16::from_be_bytes(*rest.split_off(..2)?.first_chunk()?);
            let bytes = u64::from_be_bytes(*rest.split_off(..8)?.first_chunk()?);
            Some((rest.split_off(..usize::from(key_bytes))?, rest.split_off(..usize::try_from(bytes).ok()?)?))
        })
    }
}

fn checksum(parts: &[&[u8]]) -> [u8; CHECKSUM_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize().to_be_bytes()
}

/// None for a removal.
pub(super) fn checksum_in(packed: &[u8]) -> Option<[u8; CHECKSUM_BYTES]> {
    packed.first_chunk().copied()
}

pub(super) fn is_sound(key: &[u8], packed: &[u8]) -> bool {
    packed.split_first_chunk().is_some_and(|(&sum, rest)| sum == checksum(&[key, rest]))
}

pub(super) fn unpack(packed: &[u8]) -> Option<Vec<u8>> {
    match packed.get(CHECKSUM_BYTES..)?.split_first()? {
        (&PLAIN, value) => Some(value.into()),
        (&LZ4, sized) => {
            let (bytes, compressed) = lz4_flex::block::uncompressed_size(sized).ok()?;
            (bytes / BEST_RATIO <= compressed.len())
                .then(|| lz4_flex::block::decompress(compressed, bytes).ok())?
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(value: &[u8]) -> Vec<u8> {
        let mut writes = Writes::default();
        writes.push(b"key", Some(value));
        writes.iter().next().unwrap().1.into()
    }

    #[test]
    fn a_value_is_compressed_only_if_that_helps() {
        let noise = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(1000));
        assert_eq!(packed(&noise).len(), CHECKSUM_BYTES + 1 + noise.len());

        let zeros = vec![0; 1 << 20];
        assert!(packed(&zeros).len() < zeros.len() / 250 && unpack(&packed(&zeros)) == Some(zeros));
    }

    #[test]
    fn a_value_cannot_claim_more_memory_than_its_size_allows() {
        assert_eq!(unpack(&[0, 0, 0, 0, LZ4, 0xff, 0xff, 0xff, 0xff, 0]), None);
    }

    #[test]
    fn the_checksum_covers_the_key_and_every_byte() {
        let sound = packed(b"value");
        assert!(is_sound(b"key", &sound) && !is_sound(b"other", &sound));
        for at in 0..sound.len() {
            let mut flipped = sound.clone();
            flipped[at] ^= 1;
            assert!(!is_sound(b"key", &flipped));
        }
    }
}
