//! One output stream in bounded memory: its head and tail, with the whole of it in a capped file.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::excerpt::{self, Excerpt};
use super::screen::{self, Screen};
use crate::record::Output;

/// How much of a stream is kept in a file.
pub(in crate::tool) const FILE_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Capture {
    kept: Excerpt,
    last_byte: u8,
    /// Made at the first control character, since most output has none.
    screen: Option<Box<Screen>>,
    /// `None` if there is nowhere to put the overflow, or that failed.
    path: Option<PathBuf>,
    file: Option<File>,
}

impl Capture {
    pub(super) fn new(path: Option<PathBuf>) -> Self {
        Self { path, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.kept.total == 0
    }

    pub(super) fn text(&self) -> String {
        self.kept.text(&self.whereabouts())
    }

    /// Adds the stream's text to `output` as a part. A model reads that part as a terminal would show it.
    pub(super) fn add_to(&self, output: &mut Output) {
        output.push_text(self.text());
        self.screen.iter().for_each(|screen| output.show_last_as(screen.text(&self.whereabouts())));
    }

    fn whereabouts(&self) -> String {
        match self.path.as_ref().filter(|_| self.file.is_some()) {
            Some(path) if self.kept.total > FILE_BYTES => {
                format!("; the first {} MiB are in {}", FILE_BYTES >> 20, path.display())
            }
            Some(path) => format!("; all of the output is in {}", path.display()),
            None => String::new(),
        }
    }

    pub(super) fn skip(&mut self, bytes: usize) {
        // The file would have a gap.
        if self.kept.total < FILE_BYTES {
            self.path = None;
        }
        self.kept.skip(bytes);
        self.screen.iter_mut().for_each(|screen| screen.skip(bytes));
    }

    pub(super) fn keep(&mut self, bytes: &[u8]) {
        if self.kept.total + bytes.len() > excerpt::BYTES && self.overflow(bytes).is_err() {
            self.path = None;
        }
        if self.screen.is_none() && screen::has_controls(self.last_byte, bytes) {
            self.screen = Some(Box::new(Screen::after(&self.kept)));
        }
        self.screen.iter_mut().for_each(|screen| screen.write(bytes));
        self.kept.push(bytes);
        self.last_byte = bytes.last().copied().unwrap_or_default();
    }

    /// Writes to the overflow file. Blocking is fine: reaching the page cache is quicker than switching threads.
    fn overflow(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let file = match &mut self.file {
            Some(file) => file,
            unopened => {
                let file = unopened.insert(create(path)?);
                file.write_all(&self.kept.bytes())?;
                file
            }
        };
        file.write_all(&bytes[..bytes.len().min(FILE_BYTES.saturating_sub(self.kept.total))])
    }
}

fn create(path: &Path) -> io::Result<File> {
    path.parent().map(|folder| DirBuilder::new().recursive(true).mode(0o700).create(folder)).transpose()?;
    File::create(path)
}
