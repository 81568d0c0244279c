//! One output stream in bounded memory: its head and tail, with the whole of it in a capped file.

use std::collections::VecDeque;
use std::fs::{DirBuilder, File};
use std::io::{self, PipeWriter, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tokio::net::unix::pipe::Receiver;

const HEAD_BYTES: usize = 32 << 10;
const TAIL_BYTES: usize = 32 << 10;
const FILE_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Capture {
    /// `None` once it has ended.
    pipe: Option<Receiver>,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: usize,
    /// `None` if there is nowhere to put the overflow, or that failed.
    path: Option<PathBuf>,
    file: Option<File>,
}

impl Capture {
    pub(super) fn open(path: Option<PathBuf>) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        crate::shortage::check_reserve(&writer)?;
        Ok((Self { pipe: Some(Receiver::from_owned_fd(reader.into())?), path, ..Self::default() }, writer))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.total == 0
    }

    pub(super) fn text(&self) -> String {
        let mut bytes = self.head.clone();
        let omitted = self.total - self.head.len() - self.tail.len();
        if omitted > 0 {
            let whereabouts = match &self.path {
                Some(path) if self.total > FILE_BYTES => {
                    format!("; the first {} MiB are in {}", FILE_BYTES >> 20, path.display())
                }
                Some(path) => format!("; all of the output is in {}", path.display()),
                None => String::new(),
            };
            bytes.extend(format!("\n[{omitted} bytes left out{whereabouts}]\n").bytes());
        }
        bytes.extend(&self.tail);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Takes in the next bytes, or gives `None` at the end. Dropping the future loses nothing.
    async fn read(&mut self) -> Option<()> {
        // A flood must not keep this thread from other tasks.
        tokio::task::coop::consume_budget().await;
        loop {
            let pipe = self.pipe.as_ref()?;
            let ready = pipe.readable().await;
            let mut bytes = Vec::with_capacity(READ_BYTES);
            match ready.and_then(|()| pipe.try_read_buf(&mut bytes)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => self.pipe = None,
                Ok(_) => {
                    self.keep(&bytes);
                    return Some(());
                }
            }
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.total + bytes.len() > HEAD_BYTES + TAIL_BYTES && self.overflow(bytes).is_err() {
            self.path = None;
        }
        self.total += bytes.len();
        let (head, tail) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }

    /// These writes only reach the page cache, which is quicker than a trip to another thread.
    fn overflow(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let file = match &mut self.file {
            Some(file) => file,
            unopened => {
                let file = unopened.insert(create(path)?);
                file.write_all(&self.head)?;
                file.write_all(self.tail.make_contiguous())?;
                file
            }
        };
        file.write_all(&bytes[..bytes.len().min(FILE_BYTES.saturating_sub(self.total))])
    }
}

fn create(path: &Path) -> io::Result<File> {
    path.parent().map(|folder| DirBuilder::new().recursive(true).mode(0o700).create(folder)).transpose()?;
    File::create(path)
}

/// `None` once both have ended.
pub(super) async fn read_either(first: &mut Capture, second: &mut Capture) -> Option<()> {
    tokio::select! {
        Some(()) = first.read() => Some(()),
        Some(()) = second.read() => Some(()),
        else => None,
    }
}
