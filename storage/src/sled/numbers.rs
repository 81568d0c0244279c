//! A few numbers with their checksum. The log's headers, the mark and sled's position are stored so.

pub(super) const fn size(count: usize) -> usize {
    count * 8 + 4
}

pub(super) fn encode(numbers: &[u64]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(size(numbers.len()));
    bytes.extend(numbers.iter().flat_map(|number| number.to_be_bytes()));
    bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
    bytes
}

pub(super) fn decode<const N: usize>(bytes: &[u8]) -> Option<[u64; N]> {
    let (body, &checksum) = bytes.split_last_chunk().filter(|_| bytes.len() == size(N))?;
    let numbers: [[u8; 8]; N] = body.as_chunks().0.try_into().ok()?;
    (crc32fast::hash(body) == u32::from_be_bytes(checksum)).then(|| numbers.map(u64::from_be_bytes))
}
