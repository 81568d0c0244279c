//! What people and scripts see. All output goes through here, so no tool's text can control the terminal.

pub(crate) mod events;
pub(crate) mod narration;
pub(crate) mod progress;
pub(crate) mod prompt;
pub(crate) mod runs;
pub(crate) mod tables;
mod text;
pub(crate) mod timeline;
pub(crate) mod transcript;

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;

use super::args::Global;
use super::exit::{Exit, Failure};
use crate::host::{DEFAULT_STORE, StoreLocation};

const PIECE_BYTES: usize = 1 << 20;

/// Standard output.
pub(crate) struct Out {
    pub(crate) json: bool,
    /// How to call relane on the same store with the same settings, for hints.
    pub(crate) relane: String,
    closed: AtomicBool,
}

impl Out {
    pub(crate) fn new(global: &Global) -> Self {
        let from_environment = std::env::var_os("RELANE_STORE").unwrap_or(DEFAULT_STORE.into());
        let shown = StoreLocation::parse("--store", &global.store)
            .map_or(global.store.clone(), |place| place.to_string().into());
        let store = (global.store != from_environment).then_some(("--store", &shown));
        let options = store.into_iter().chain(global.config.as_ref().map(|config| ("--config", config)));
        let url = global
            .url
            .as_ref()
            .filter(|&url| std::env::var("RELANE_URL").ok().as_ref() != Some(url))
            .map(PathBuf::from);
        let options = options.chain(url.as_ref().map(|url| ("--url", url)));
        let options: String =
            options.map(|(flag, path)| format!(" {flag} {}", shell_word(&path.to_string_lossy()))).collect();
        Self { json: global.json, relane: format!("relane{options}"), closed: AtomicBool::new(false) }
    }

    /// Prints `value` as a line of JSON, or else the text for people.
    pub(crate) fn print(
        &self,
        value: &impl Serialize,
        for_people: impl FnOnce() -> String,
    ) -> Result<(), Failure> {
        self.print_all([value], |_| for_people())
    }

    /// Prints a line of JSON for each of `values`, or else one text for people.
    pub(crate) fn print_all<T: Serialize, L: AsRef<[T]>>(
        &self,
        values: L,
        for_people: impl FnOnce(&[T]) -> String,
    ) -> Result<(), Failure> {
        if !self.json {
            return self.write_line(&for_people(values.as_ref()), text::harmless);
        }
        values.as_ref().iter().try_for_each(|value| self.print_json(value))
    }

    pub(crate) fn print_json(&self, value: &impl Serialize) -> Result<(), Failure> {
        let json = serde_json::to_string(value).map_err(|error| Failure::new(Exit::Failed, error))?;
        self.write_line(&json, text::harmless_json)
    }

    /// Escapes a piece at a time, since a report may have many megabytes.
    fn write_line(&self, mut line: &str, escape: fn(&str) -> String) -> Result<(), Failure> {
        while line.len() > PIECE_BYTES {
            let end = line.floor_char_boundary(PIECE_BYTES);
            // Do not split a CRLF, which is escaped as one line break.
            let (piece, rest) = line.split_at(end - usize::from(line[..end].ends_with('\r')));
            self.write(escape(piece).as_bytes())?;
            line = rest;
        }
        self.write((escape(line) + "\n").as_bytes())
    }

    /// Writes the bytes unescaped. A closed pipe, as after `| head`, is not an error.
    pub(crate) fn write(&self, bytes: &[u8]) -> Result<(), Failure> {
        let mut stdout = io::stdout().lock();
        match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => self.closed.store(true, Ordering::Relaxed),
            Err(error) => return Err(Failure::new(Exit::Failed, format_args!("standard output: {error}"))),
            Ok(()) => {}
        }
        Ok(())
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Relaxed)
    }
}

/// A line on standard error.
pub(crate) fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", text::harmless(&message.to_string()));
}

/// `word` as it must be typed for a shell to take it as it is.
pub(crate) fn shell_word(word: &str) -> String {
    let plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:@".contains(c));
    if plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// "1 lane", or "2 lanes".
pub(crate) fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}
