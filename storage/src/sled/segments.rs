//! Checking sled's own log before sled reads it. This knows the format of the pinned version.
//!
//! At a bad record in the log's newest segments sled drops all that follows, which the [mark](super::mark)
//! notices. In an older one it skips to the next segment, so the newest writes survive and hide the loss.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::unreadable;
use super::values::SEGMENT_BYTES;
use crate::{Result, StoreError};

const HEADER_BYTES: usize = 20;
/// No record starts this close to a segment's end.
const MARGIN_BYTES: usize = 32;

/// Enough of a segment to have a whole record after one of the longest.
const PROBED_BYTES: usize = SEGMENT_BYTES / 2;

// The kinds of record.
const PADDING: u8 = 2;
const FREED_PAGE: u8 = 4;
const WHOLE_PAGE: u8 = 8;
const CHANGE_TO_PAGE: u8 = 10;

struct Segment {
    offset: u64,
    /// Its place in the log. The file has them in any order, since they are reused.
    number: u64,
    /// Every segment before this one had been synced when it was begun.
    synced_before: u64,
}

struct Record {
    kind: u8,
    page: u64,
    bytes: usize,
    is_sound: bool,
}

pub(super) fn check(database: &Path) -> Result<()> {
    let path = database.join("db");
    match first_flaw(database, &path).map_err(unreadable(&path))? {
        None => Ok(()),
        Some(offset) => Err(StoreError::Damaged(format!(
            "{} is corrupt or cut off in the segment at byte {offset}",
            path.display()
        ))),
    }
}

fn first_flaw(database: &Path, path: &Path) -> io::Result<Option<u64>> {
    let file = File::open(path)?;
    let (length, mut segments, mut headless) = (file.metadata()?.len(), Vec::new(), Vec::new());
    for offset in (0..length.saturating_sub(HEADER_BYTES as u64 - 1)).step_by(SEGMENT_BYTES) {
        let mut header = [0; HEADER_BYTES];
        file.read_exact_at(&mut header, offset)?;
        match Segment::parse(offset, &header) {
            Some(segment) => segments.push(segment),
            None if header == [0; HEADER_BYTES] => headless.push(offset),
            None => return Ok(Some(offset)),
        }
    }
    segments.sort_by_key(|segment| segment.number);
    let synced_before = segments.iter().map(|segment| segment.synced_before).max().unwrap_or(0);
    let is_cut_off = |segment: &&Segment| length - segment.offset < (SEGMENT_BYTES - MARGIN_BYTES) as u64;
    if let Some(segment) = segments.iter().filter(is_cut_off).find(|segment| segment.number < synced_before) {
        return Ok(Some(segment.offset));
    }

    // sled zeroes a free segment whole, and takes any without a header for one.
    let (replayed_from, mut bytes) = (snapshot_segment(database)?, Vec::new());
    for offset in headless.into_iter().filter(|_| replayed_from < synced_before) {
        bytes.resize(PROBED_BYTES.min((length - offset) as usize), 0);
        file.read_exact_at(&mut bytes, offset)?;
        let record_at = |at| Record::parse(&bytes, at, replayed_from..=synced_before - 1);
        if bytes.iter().any(|&byte| byte != 0) && (0..bytes.len()).filter_map(record_at).any(|it| it.is_sound)
        {
            return Ok(Some(offset));
        }
    }

    // A crash can leave a gap in a segment that was being reused, but all of that segment's pages were written again
    // later. So a gap is damage only if one of its segment's pages was not.
    let mut pages_beside_a_gap = HashMap::new();
    for segment in segments.iter().filter(|segment| segment.number >= replayed_from) {
        let is_synced = segment.number < synced_before;
        if !is_synced && pages_beside_a_gap.is_empty() {
            break;
        }
        bytes.resize(SEGMENT_BYTES.min((length - segment.offset) as usize), 0);
        file.read_exact_at(&mut bytes, segment.offset)?;
        let (records, has_gap) = segment.records(&bytes);
        for Record { kind, page, is_sound, .. } in records {
            if is_synced && has_gap && matches!(kind, WHOLE_PAGE | CHANGE_TO_PAGE) {
                pages_beside_a_gap.insert(page, segment.offset);
            } else if is_sound && matches!(kind, WHOLE_PAGE | FREED_PAGE) {
                pages_beside_a_gap.remove(&page);
            }
        }
    }
    Ok(pages_beside_a_gap.into_values().min())
}

/// Where sled starts to replay. It finds older records by its snapshot, and fails on a bad one as it reads it.
fn snapshot_segment(database: &Path) -> io::Result<u64> {
    let mut newest = 0;
    for entry in fs::read_dir(database)? {
        let name = entry?.file_name();
        let position =
            name.to_str().and_then(|name| u64::from_str_radix(name.strip_prefix("snap.")?, 16).ok());
        newest = newest.max(position.unwrap_or(0));
    }
    Ok(newest / SEGMENT_BYTES as u64)
}

impl Segment {
    fn parse(offset: u64, header: &[u8; HEADER_BYTES]) -> Option<Self> {
        let (checksum, positions) = header.split_first_chunk()?;
        // Before the first sync, that position is -1.
        let number =
            |bytes: &[u8; 8]| (i64::from_le_bytes(*bytes) ^ i64::MAX).max(0) as u64 / SEGMENT_BYTES as u64;
        let (own, synced) = (positions.first_chunk()?, positions.last_chunk()?);
        (!u32::from_le_bytes(*checksum) == crc32fast::hash(positions)).then(|| Self {
            offset,
            number: number(own),
            synced_before: number(synced),
        })
    }

    /// Its records, and whether anything but sound ones lies between them or after them.
    fn records(&self, bytes: &[u8]) -> (Vec<Record>, bool) {
        let (mut records, mut has_gap) = (Vec::new(), false);
        let (mut at, mut last_end) = (HEADER_BYTES, HEADER_BYTES);
        while at <= SEGMENT_BYTES - MARGIN_BYTES {
            // A bad record counts if its header can be trusted to name a page, since sled's cleaner moves every page
            // but a bad one.
            let counts = |record: &Record| {
                record.is_sound || (at == last_end && self.has_its_own_header(bytes, at, at + record.bytes))
            };
            match Record::parse(bytes, at, self.number..=self.number).filter(counts) {
                Some(Record { kind: PADDING, is_sound: true, .. }) => break,
                Some(record) => {
                    has_gap |= !record.is_sound;
                    at += record.bytes;
                    last_end = at;
                    records.push(record);
                }
                None => (has_gap, at) = (true, at + 1),
            }
        }
        (records, has_gap)
    }

    /// Whether the bad record at `at` ends where it says, and the segment's reuse has not begun inside its header.
    fn has_its_own_header(&self, bytes: &[u8], at: usize, end: usize) -> bool {
        let is_sound =
            |at, segments| Record::parse(bytes, at, segments).is_some_and(|record| record.is_sound);
        let fits = end > SEGMENT_BYTES - MARGIN_BYTES || is_sound(end, self.number..=self.number);
        fits && !(at..end.min(at + MARGIN_BYTES)).any(|at| is_sound(at, self.number + 1..=u64::MAX))
    }
}

impl Record {
    fn parse(bytes: &[u8], at: usize, segments: RangeInclusive<u64>) -> Option<Self> {
        let (checksum, header) = bytes.get(at..)?.split_first_chunk()?;
        let (&kind, mut rest) =
            header.split_first().filter(|&(&kind, _)| (1..=CHANGE_TO_PAGE).contains(&kind))?;
        let (length, number, page) = (varint(&mut rest)?, varint(&mut rest)?, varint(&mut rest)?);
        let body = rest.get(..usize::try_from(length).ok()?).filter(|_| segments.contains(&number))?;
        let header = &header[..header.len() - rest.len()];
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(body);
        hasher.update(header);
        let is_sound = !hasher.finalize() == u32::from_le_bytes(*checksum);
        Some(Self { kind, page, bytes: checksum.len() + header.len() + body.len(), is_sound })
    }
}

/// Reads one of sled's variable-length integers. The first byte is the number, or says how many bytes follow.
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let first = *bytes.split_off_first()?;
    let mut take = |count: usize| Some(bytes.split_off(..count)?.iter().map(|&byte| u64::from(byte)));
    Some(match first {
        0..=240 => first.into(),
        241..=248 => 240 + 256 * u64::from(first - 241) + take(1)?.sum::<u64>(),
        249 => 2288 + take(2)?.fold(0, |number, byte| (number << 8) | byte),
        _ => take(usize::from(first - 247))?.rfold(0, |number, byte| (number << 8) | byte),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(segment: u8, kind: u8, page: u8, body: &[u8]) -> Vec<u8> {
        let header = [kind, body.len() as u8, segment, page];
        [&(!crc32fast::hash(&[body, &header].concat())).to_le_bytes()[..], &header, body].concat()
    }

    fn segment(number: u8, records: &[(u8, u8)]) -> Vec<u8> {
        let position = (u64::from(number) * SEGMENT_BYTES as u64) ^ i64::MAX as u64;
        let positions = position.to_le_bytes().repeat(2);
        let mut bytes = [&(!crc32fast::hash(&positions)).to_le_bytes()[..], &positions].concat();
        bytes.extend(records.iter().flat_map(|&(kind, page)| record(number, kind, page, &[])));
        bytes.resize(SEGMENT_BYTES, 0);
        bytes
    }

    #[test]
    fn a_gap_is_damage_unless_every_page_beside_it_was_written_again() {
        let dir = tempfile::tempdir().unwrap();
        let is_sound = |later: &[(u8, u8)], cut_off: usize| {
            let log = [
                segment(1, later),
                segment(0, &[(WHOLE_PAGE, 5), (0, 0), (CHANGE_TO_PAGE, 6), (PADDING, 0)]),
            ];
            fs::write(dir.path().join("db"), &log.concat()[..2 * SEGMENT_BYTES - cut_off]).unwrap();
            check(dir.path()).is_ok()
        };
        assert!(is_sound(&[(WHOLE_PAGE, 5), (FREED_PAGE, 6), (PADDING, 0)], 0));
        assert!(!is_sound(&[(WHOLE_PAGE, 5), (CHANGE_TO_PAGE, 6), (PADDING, 0)], 0));
        assert!(!is_sound(&[(WHOLE_PAGE, 5), (FREED_PAGE, 6), (PADDING, 0)], 1000));
    }

    #[test]
    fn a_segment_without_a_header_is_damage_unless_it_is_empty() {
        let dir = tempfile::tempdir().unwrap();
        for (zeroed, is_sound) in [(HEADER_BYTES, false), (SEGMENT_BYTES, true)] {
            let mut older = segment(0, &[(WHOLE_PAGE, 5), (PADDING, 0)]);
            older[..zeroed].fill(0);
            fs::write(dir.path().join("db"), [older, segment(1, &[(PADDING, 0)])].concat()).unwrap();
            assert_eq!(check(dir.path()).is_ok(), is_sound);
        }
    }

    #[test]
    fn a_bad_record_is_damage_although_the_cleaner_has_moved_the_pages_beside_it() {
        let dir = tempfile::tempdir().unwrap();
        let is_sound = |later: &[(u8, u8)]| {
            let mut older = segment(0, &[(WHOLE_PAGE, 5), (CHANGE_TO_PAGE, 6), (PADDING, 0)]);
            older[HEADER_BYTES + 8] ^= 1;
            fs::write(dir.path().join("db"), [older, segment(1, later)].concat()).unwrap();
            check(dir.path()).is_ok()
        };
        assert!(!is_sound(&[(WHOLE_PAGE, 5), (PADDING, 0)]));
        assert!(is_sound(&[(WHOLE_PAGE, 5), (WHOLE_PAGE, 6), (PADDING, 0)]));
    }

    #[test]
    fn a_record_that_its_segments_reuse_cuts_into_is_no_damage() {
        let dir = tempfile::tempdir().unwrap();
        let mut records = [record(0, WHOLE_PAGE, 5, &[7; 40]), record(0, PADDING, 0, &[])].concat();
        // From the byte that names the page.
        records.splice(7..15, record(2, WHOLE_PAGE, 9, &[]));
        let mut reused = segment(0, &[]);
        reused[HEADER_BYTES..][..records.len()].copy_from_slice(&records);
        fs::write(dir.path().join("db"), [reused, segment(1, &[(WHOLE_PAGE, 5), (PADDING, 0)])].concat())
            .unwrap();
        check(dir.path()).unwrap();
    }
}
