//! The log: a header, and then frames of writes. Applied in order, they give the whole store.
//!
//! Its first frames are its *base*, the store as it was when the file was made. Each later one is a group of commits.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::folder::FORMAT_VERSION;
use super::writes::Writes;
use super::{failed_on, numbers, random_id, unreadable};
use crate::{Result, StoreError};

const MAGIC: u64 = u64::from_be_bytes(*b"relane\0\0");
pub(super) const HEADER_BYTES: u64 = numbers::size(6) as u64;
pub(super) const FRAME_HEADER_BYTES: usize = numbers::size(4);
/// Zeros are written ahead of the frames, since a sync that overwrites is quicker than one that grows the file.
const MOST_AHEAD: u64 = 1 << 20;
/// The zeros are written in pieces of this size. Larger ones make larger pages in the kernel, which sync more slowly.
static ZEROS: [u8; 16 << 10] = [0; _];
/// A larger frame gains less from the zeros than it costs to write them.
const SMALL_FRAME: usize = 64 << 10;
/// How much is read at a time in the search for a header.
const SEARCHED_BYTES: u64 = 4 << 10;

/// The end of a frame.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Place {
    /// The file's random identity.
    pub(super) log: u64,
    pub(super) offset: u64,
    /// How many groups the store had committed. It counts on from one file to the next.
    pub(super) number: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Header {
    /// The store's random identity, which sled has too.
    pub(super) store: u64,
    pub(super) base: Place,
}

impl Header {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut bytes = [0; HEADER_BYTES as usize];
        File::open(path).and_then(|file| file.read_exact_at(&mut bytes, 0)).map_err(unreadable(path))?;
        match numbers::decode(&bytes) {
            Some([MAGIC, FORMAT_VERSION, store, log, offset, number]) => {
                Ok(Self { store, base: Place { log, offset, number } })
            }
            Some([MAGIC, version, ..]) => {
                Err(StoreError::NewerFormat(format!("relane log format {version}")))
            }
            _ => Err(damaged_at(path, 0)),
        }
    }
}

pub(super) struct Log {
    path: PathBuf,
    file: File,
    pub(super) end: Place,
    /// With the zeros.
    length: u64,
}

impl Log {
    /// Begins a file. It is no log until its base has been ended.
    pub(super) fn create(path: &Path) -> Result<Self> {
        let file = File::create_new(path).map_err(failed_on(path))?;
        let end = Place { log: random_id(), offset: HEADER_BYTES, number: 0 };
        Ok(Self { path: path.into(), file, end, length: 0 })
    }

    pub(super) fn add_to_base(&mut self, writes: &Writes) -> Result<()> {
        if writes.0.is_empty() { Ok(()) } else { self.write_frame(0, writes) }
    }

    pub(super) fn end_base(self, store: u64, number: u64) -> Result<Place> {
        let Place { log, offset, .. } = self.end;
        let header = numbers::encode(&[MAGIC, FORMAT_VERSION, store, log, offset, number]);
        self.file
            .write_all_at(&header, 0)
            .and_then(|()| self.file.sync_all())
            .map_err(failed_on(&self.path))?;
        Ok(Place { log, offset, number })
    }

    /// Opens it to go on at `end`. What follows that is dropped: zeros, or a frame that was never acknowledged.
    pub(super) fn open(path: &Path, end: Place) -> Result<Self> {
        let file = File::options().write(true).open(path).map_err(unreadable(path))?;
        let length = file.metadata().map_err(unreadable(path))?.len();
        if length < end.offset {
            return Err(damaged_at(path, length));
        }
        let mut log = Self { path: path.into(), file, end, length };
        log.trim().map(|()| log)
    }

    pub(super) fn trim(&mut self) -> Result<()> {
        if self.length > self.end.offset {
            self.file.set_len(self.end.offset).map_err(failed_on(&self.path))?;
            self.length = self.end.offset;
        }
        Ok(())
    }

    /// Returns once the frame is on stable storage.
    pub(super) fn append(&mut self, writes: &Writes) -> Result<()> {
        self.write_frame(self.end.number + 1, writes)?;
        let end = self.end.offset;
        if end >= self.length {
            let ahead = if writes.0.len() < SMALL_FRAME { (end / 4).min(MOST_AHEAD) } else { 0 };
            self.length = end;
            while self.length < end + ahead {
                self.file.write_all_at(&ZEROS, self.length).map_err(failed_on(&self.path))?;
                self.length += ZEROS.len() as u64;
            }
        }
        self.file.sync_data().map_err(failed_on(&self.path))
    }

    fn write_frame(&mut self, number: u64, Writes(body): &Writes) -> Result<()> {
        let header =
            numbers::encode(&[self.end.log, number, body.len() as u64, crc32fast::hash(body).into()]);
        for part in [&header, body] {
            self.file.write_all_at(part, self.end.offset).map_err(failed_on(&self.path))?;
            self.end.offset += part.len() as u64;
        }
        self.end.number = number;
        Ok(())
    }
}

pub(super) struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    base: Place,
    /// How far it has read.
    pub(super) place: Place,
}

impl Reader {
    pub(super) fn from_start(path: &Path) -> Result<Self> {
        let base = Header::read(path)?.base;
        Ok(Self { base, ..Self::after(path, Place { offset: HEADER_BYTES, number: 0, ..base })? })
    }

    /// It needs nothing before `place`, not even the header. That must not be within the base.
    pub(super) fn after(path: &Path, place: Place) -> Result<Self> {
        let mut file = File::open(path).map_err(unreadable(path))?;
        // A killed process may have left a frame that it had not synced.
        file.sync_data().and_then(|()| file.seek(SeekFrom::Start(place.offset))).map_err(unreadable(path))?;
        Ok(Self { path: path.into(), file: BufReader::new(file), base: place, place })
    }

    /// The next frame. None if no sound one follows, which only the caller can tell from the log's end.
    pub(super) fn next(&mut self) -> Result<Option<Writes>> {
        let is_in_base = self.place.offset < self.base.offset;
        if !is_in_base {
            self.place.number = self.place.number.max(self.base.number);
        }
        let expected = if is_in_base { 0 } else { self.place.number.saturating_add(1) };
        let header = self.take(FRAME_HEADER_BYTES as u64)?;
        let fits = |&[log, number, ..]: &[u64; 4]| log == self.place.log && number == expected;
        let Some([_, number, bytes, checksum]) = numbers::decode(&header).filter(fits) else {
            return Ok(None);
        };
        let body = self.take(bytes)?;
        if body.len() as u64 != bytes || u64::from(crc32fast::hash(&body)) != checksum {
            return Ok(None);
        }
        self.place.offset += FRAME_HEADER_BYTES as u64 + bytes;
        self.place.number = number;
        Ok(Some(Writes(body)))
    }

    /// The next frame, or None at `end`. It is damage if the frames end before that.
    pub(super) fn next_before(&mut self, end: Place) -> Result<Option<Writes>> {
        if (self.place.log, self.place.offset) == (end.log, end.offset) {
            return Ok(None);
        }
        self.next()?.map(Some).ok_or_else(|| self.damage())
    }

    /// Moves past a bad frame, to the next header of this file. Gives whether there is one.
    pub(super) fn skip_damage(&mut self) -> Result<bool> {
        let id = self.place.log.to_be_bytes();
        loop {
            self.place.offset += 1;
            self.forget_what_is_ahead()?;
            let bytes = self.take(SEARCHED_BYTES)?;
            let mut ours = (0..).zip(bytes.windows(FRAME_HEADER_BYTES)).filter(|(_, it)| it.starts_with(&id));
            if let Some((at, [_, number, _, _])) = ours.find_map(|(at, it)| Some((at, numbers::decode(it)?)))
            {
                self.place.offset += at;
                self.place.number = self.place.number.max(number.saturating_sub(1));
                return self.forget_what_is_ahead().map(|()| true);
            }
            if (bytes.len() as u64) < SEARCHED_BYTES {
                return Ok(false);
            }
            self.place.offset += SEARCHED_BYTES - FRAME_HEADER_BYTES as u64;
        }
    }

    /// It may have buffered the zeros that new frames are about to replace.
    pub(super) fn forget_what_is_ahead(&mut self) -> Result<()> {
        self.file.seek(SeekFrom::Start(self.place.offset)).map(drop).map_err(unreadable(&self.path))
    }

    /// Whether it has come through the base, and up to this group.
    pub(super) fn has_read(&self, number: u64) -> bool {
        self.place.offset >= self.base.offset && self.place.number >= number
    }

    /// For frames that have ended too early.
    pub(super) fn damage(&self) -> StoreError {
        damaged_at(&self.path, self.place.offset)
    }

    /// Fewer bytes at the file's end, and at a bad sector.
    fn take(&mut self, bytes: u64) -> Result<Vec<u8>> {
        let mut taken = Vec::with_capacity(bytes.min(MOST_AHEAD) as usize);
        match self.file.by_ref().take(bytes).read_to_end(&mut taken).map_err(unreadable(&self.path)) {
            Ok(_) | Err(StoreError::Damaged(_)) => Ok(taken),
            Err(failure) => Err(failure),
        }
    }
}

fn damaged_at(path: &Path, offset: u64) -> StoreError {
    StoreError::Damaged(format!("{} is corrupt or cut off at byte {offset}", path.display()))
}
