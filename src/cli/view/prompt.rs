//! Asking the person at the terminal for approval.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::task::{JoinHandle, spawn_blocking};

use super::tables;
use crate::Pending;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::cli) enum Choice {
    Yes,
    No,
    /// This call and the later ones, except repeats of unknown calls.
    All,
    /// Leave this call and the later ones waiting.
    Later,
}

pub(in crate::cli) struct Prompter {
    terminal: Arc<File>,
    /// The read in progress. A blocking read cannot be cancelled, so the next question takes over an abandoned one.
    reading: Mutex<Option<JoinHandle<Option<String>>>>,
}

impl Prompter {
    /// Opens the terminal, if there is one. `was_used_up` means that standard input carried the command's input, so
    /// `/dev/tty` is tried even though standard input is no terminal.
    pub(in crate::cli) fn find(was_used_up: bool) -> Option<Self> {
        let prompter = match io::stdin() {
            _ if !io::stderr().is_terminal() => return None,
            stdin if stdin.is_terminal() => stdin.as_fd().try_clone_to_owned().map(File::from),
            _ if was_used_up => File::open("/dev/tty"),
            _ => return None,
        };
        prompter.ok().map(|prompter| Self { terminal: Arc::new(prompter), reading: Mutex::default() })
    }

    pub(in crate::cli) async fn ask(&self, call: &Pending) -> Choice {
        super::note(tables::waiting_call(call));
        loop {
            let _ = write!(io::stderr(), "Approve? [y]es, [n]o, [a]ll, [l]ater: ");
            let Some(line) = self.read_line().await else {
                super::note("");
                return Choice::Later;
            };
            match line.trim().to_lowercase().as_str() {
                "y" | "yes" => return Choice::Yes,
                "n" | "no" => return Choice::No,
                "a" | "all" => return Choice::All,
                "l" | "later" => return Choice::Later,
                _ => {}
            }
        }
    }

    async fn read_line(&self) -> Option<String> {
        let (mut reading, terminal) = (self.reading.lock().await, self.terminal.clone());
        // Discard a line that was typed for an abandoned question.
        reading.take_if(|read| read.is_finished());
        // A terminal gives one line to each read, so the buffer takes nothing from the next question.
        let read = || spawn_blocking(move || BufReader::new(&*terminal).lines().next()?.ok());
        let line = reading.get_or_insert_with(read).await;
        *reading = None;
        line.ok()?
    }
}
