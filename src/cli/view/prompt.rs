//! Asking the person at the terminal for approval.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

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

#[derive(Clone)]
pub(in crate::cli) struct Keyboard(Arc<File>);

impl Keyboard {
    /// The person's keyboard, if there is a person. If standard input `was_used_up` for the command's input,
    /// it says nothing about that.
    pub(in crate::cli) fn find(was_used_up: bool) -> Option<Self> {
        let keyboard = match io::stdin() {
            _ if !io::stderr().is_terminal() => return None,
            stdin if stdin.is_terminal() => stdin.as_fd().try_clone_to_owned().map(File::from),
            _ if was_used_up => File::open("/dev/tty"),
            _ => return None,
        };
        keyboard.ok().map(|keyboard| Self(Arc::new(keyboard)))
    }

    pub(in crate::cli) async fn ask(&self, call: &Pending) -> Choice {
        super::note(tables::waiting_call(call));
        let keyboard = self.clone();
        tokio::task::spawn_blocking(move || read_choice(&keyboard.0)).await.unwrap_or(Choice::Later)
    }
}

fn read_choice(keyboard: &File) -> Choice {
    // A terminal gives one line to each read, so the buffer takes nothing from the next question.
    let mut lines = BufReader::new(keyboard).lines();
    loop {
        let _ = write!(io::stderr(), "Approve? [y]es, [n]o, [a]ll, [l]ater: ");
        let Some(Ok(line)) = lines.next() else {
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
