//! An attempt's file, in which its supervisor writes all that becomes of the program.
//!
//! A newer relane reads the files of older supervisors, so this is a stored format: `docs/storage.md` describes it.
//! Whoever writes holds an exclusive `flock`, which the kernel releases when that process dies. So the lock says whether
//! the supervisor lives, and no pid is needed.

use std::fs::{File, TryLockError};
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::record::JobEnding;
use crate::tool::program::{Exit, Stream};

const HEADER: &[u8; 17] = b"relane attempt 1\n";
/// No frame is longer, unless the file is damaged.
const FRAME_BYTES: usize = 1 << 20;
const RECORD: u8 = b'r';
const STDOUT: u8 = b'o';
const STDERR: u8 = b'e';

/// What a process needs to know to follow the attempt, besides its intent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub(crate) lane: String,
    pub(crate) attempt: u32,
    pub(crate) background: bool,
    pub(crate) deferred: bool,
    pub(super) credential: Option<String>,
    pub(super) overflow: Option<PathBuf>,
    #[serde(default)]
    pub(super) lost_on_exit: Vec<i32>,
    #[serde(default)]
    pub(super) sandbox: Option<String>,
    /// The tag of the store that has its intent.
    #[serde(default)]
    pub(crate) store: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Record {
    /// The first record, unless it is `Withdrawn`.
    Claimed(Claim),
    Withdrawn,
    Started,
    /// This much output was not kept.
    Skipped(Stream, usize),
    /// The last record. A power cut may keep it and lose what came before, so it has a hash of all that.
    Ended(End, String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum End {
    Exited(Exit),
    TimedOut(Duration),
    Stopped,
    /// The program could not be started, for this reason.
    Unstarted(String),
}

impl End {
    pub(super) fn of_job(end: Option<&Self>) -> JobEnding {
        match end {
            Some(&Self::Exited(Exit::Code(code))) => JobEnding::Exited { code },
            Some(&Self::Exited(Exit::Signal(signal))) => JobEnding::Signalled { signal },
            Some(Self::TimedOut(_)) => JobEnding::TimedOut,
            Some(Self::Stopped) => JobEnding::Killed,
            Some(Self::Exited(Exit::Unknown(_)) | Self::Unstarted(_)) | None => JobEnding::Lost,
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Frame {
    Record(Record),
    Output(Stream, Vec<u8>),
}

/// Opens the file with its lock, if nobody has claimed it or is about to.
pub(super) fn lock_unclaimed(path: &Path) -> io::Result<Unclaimed> {
    let file = File::options().append(true).open(path)?;
    let is_locked = has_lock(file.try_lock())?;
    Ok(match (file.metadata()?.len(), is_locked) {
        (1.., _) => Unclaimed::Claimed,
        (0, true) => Unclaimed::Locked(file),
        (0, false) => Unclaimed::Contended,
    })
}

pub(super) enum Unclaimed {
    Locked(File),
    /// Another process has the lock, and may be about to claim the file.
    Contended,
    Claimed,
}

fn has_lock(tried: Result<(), TryLockError>) -> io::Result<bool> {
    match tried {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

pub(super) struct Writer {
    file: File,
    hasher: blake3::Hasher,
}

impl Writer {
    /// `file` must be empty, and locked by this process.
    pub(super) fn new(file: File) -> Self {
        Self { file, hasher: blake3::Hasher::new() }
    }

    pub(super) fn record(&mut self, record: &Record) -> io::Result<()> {
        self.append(RECORD, &rmp_serde::to_vec_named(record).map_err(io::Error::other)?)
    }

    pub(super) fn output(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        self.append(if stream == Stream::Stdout { STDOUT } else { STDERR }, bytes)
    }

    pub(super) fn end(&mut self, end: End) -> io::Result<()> {
        self.record(&Record::Ended(end, self.hasher.finalize().to_string()))
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn append(&mut self, kind: u8, body: &[u8]) -> io::Result<()> {
        let written = self.hasher.count();
        let header = if written == 0 { &HEADER[..] } else { &[] };
        let frame = [header, &[kind], &(body.len() as u32).to_be_bytes(), body].concat();
        // On a full disk, half a frame would hide all that follow.
        self.file.write_all(&frame).inspect_err(|_| _ = self.file.set_len(written))?;
        self.hasher.update(&frame);
        Ok(())
    }
}

pub(super) struct Reader {
    file: BufReader<File>,
    /// Where the next frame starts.
    offset: u64,
    /// None if some frames were skipped.
    hasher: Option<blake3::Hasher>,
}

impl Reader {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { file: BufReader::new(File::open(path)?), offset: 0, hasher: Some(blake3::Hasher::new()) })
    }

    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    pub(super) fn skip_to(&mut self, offset: u64) -> io::Result<()> {
        (self.offset, self.hasher) = (self.file.seek(SeekFrom::Start(offset))?, None);
        Ok(())
    }

    pub(super) fn has_writer(&self) -> io::Result<bool> {
        let file = self.file.get_ref();
        if has_lock(file.try_lock_shared())? { file.unlock().map(|()| false) } else { Ok(true) }
    }

    /// The claim, from the start of the file. None if there is none yet, or the attempt was withdrawn.
    pub(super) fn claim(&mut self) -> io::Result<Option<Claim>> {
        Ok(if let Some(Frame::Record(Record::Claimed(claim))) = self.next()? { Some(claim) } else { None })
    }

    /// None if no further frame is whole yet.
    pub(super) fn next(&mut self) -> io::Result<Option<Frame>> {
        match self.read_frame() {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                self.file.seek(SeekFrom::Start(self.offset)).map(|_| None)
            }
            read => read.map(Some),
        }
    }

    fn read_frame(&mut self) -> io::Result<Frame> {
        let unreadable = |why: &str| io::Error::new(ErrorKind::InvalidData, why);
        let header = if self.offset == 0 { &HEADER[..] } else { &[] };
        if self.offset == 0 && self.read()? != *HEADER {
            return Err(unreadable("it is damaged, or in the format of a newer relane"));
        }
        let head @ [kind, length @ ..]: [u8; 5] = self.read()?;
        let length = Some(u32::from_be_bytes(length) as usize).filter(|&length| length <= FRAME_BYTES);
        let mut body = vec![0; length.ok_or_else(|| unreadable("it is damaged"))?];
        self.file.read_exact(&mut body)?;

        let record = (kind == RECORD).then(|| rmp_serde::from_slice(&body).ok()).flatten();
        if let (Some(Record::Ended(_, hash)), Some(hasher)) = (&record, &self.hasher)
            && *hash != hasher.finalize().to_string()
        {
            return Err(unreadable("it is damaged"));
        }
        self.hasher.iter_mut().for_each(|hasher| _ = hasher.update(header).update(&head).update(&body));
        self.offset += (header.len() + head.len() + body.len()) as u64;
        match kind {
            STDOUT => Ok(Frame::Output(Stream::Stdout, body)),
            STDERR => Ok(Frame::Output(Stream::Stderr, body)),
            _ => record.map(Frame::Record).ok_or_else(|| unreadable("it is damaged")),
        }
    }

    fn read<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact(&mut bytes).map(|()| bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Written by the first version that had supervisors. Every later one must read it.
    const VERSION_1: &[u8] = include_bytes!("../../../fixtures/attempts/1");

    fn frames_of(bytes: &[u8]) -> io::Result<Vec<Frame>> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        let mut reader = Reader::open(file.path())?;
        std::iter::from_fn(|| reader.next().transpose()).collect()
    }

    #[test]
    fn the_first_format_is_still_read() {
        let frames = frames_of(VERSION_1).unwrap();

        assert!(matches!(&frames[0], Frame::Record(Record::Claimed(claim)) if claim.lane == "main"));
        assert_eq!(frames[1], Frame::Record(Record::Started));
        assert_eq!(frames[2], Frame::Output(Stream::Stdout, b"out\n".into()));
        assert_eq!(frames[3], Frame::Output(Stream::Stderr, b"err\n".into()));
        assert!(matches!(frames[4..], [Frame::Record(Record::Ended(End::Exited(Exit::Code(3)), _))]));
    }

    #[test]
    fn a_file_that_is_cut_off_or_changed_before_its_end_gives_no_exit_status() {
        let has_end = |bytes: &[u8]| {
            frames_of(bytes)
                .is_ok_and(|frames| matches!(frames.last(), Some(Frame::Record(Record::Ended(..)))))
        };
        let last_output = VERSION_1.windows(4).rposition(|bytes| bytes == b"err\n").unwrap();
        for at in 0..VERSION_1.len() {
            assert!(!has_end(&VERSION_1[..at]), "cut at {at}");
            let mut changed = VERSION_1.to_vec();
            changed[at] ^= 1;
            assert!(at > last_output || !has_end(&changed), "changed at {at}");
        }
    }

    #[test]
    fn a_file_is_claimed_once() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let Ok(Unclaimed::Locked(locked)) = lock_unclaimed(file.path()) else { panic!() };
        assert!(matches!(lock_unclaimed(file.path()), Ok(Unclaimed::Contended)));

        Writer::new(locked).record(&Record::Withdrawn).unwrap();

        assert!(matches!(lock_unclaimed(file.path()), Ok(Unclaimed::Claimed)));
    }
}
