//! Asking the person at the terminal for approval.

use std::io::{self, IsTerminal, Write};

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

pub(in crate::cli) fn has_a_person() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

pub(in crate::cli) async fn ask(call: &Pending) -> Choice {
    super::note(tables::waiting_call(call));
    tokio::task::spawn_blocking(read_choice).await.unwrap_or(Choice::Later)
}

fn read_choice() -> Choice {
    loop {
        let _ = write!(io::stderr(), "Approve? [y]es, [n]o, [a]ll, [l]ater: ");
        let Some(Ok(line)) = io::stdin().lines().next() else { return Choice::Later };
        match line.trim().to_lowercase().as_str() {
            "y" | "yes" => return Choice::Yes,
            "n" | "no" => return Choice::No,
            "a" | "all" => return Choice::All,
            "l" | "later" => return Choice::Later,
            _ => {}
        }
    }
}
