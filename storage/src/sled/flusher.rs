//! The thread that flushes sled behind the log, and so ends the time in which a commit has only one copy.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::mark::Mark;
use super::tree::Tree;
use crate::{Result, StoreError};

/// How long after a commit the flush begins. The commits of that time share it.
const DELAY: Duration = Duration::from_millis(50);

/// Dropping it flushes what is left.
pub(super) struct Flusher(Option<(mpsc::Sender<u64>, JoinHandle<()>)>);

impl Flusher {
    pub(super) fn start(tree: &Tree, mark: Arc<Mark>) -> Result<Self> {
        let (tree, (sender, applied)) = (tree.clone(), mpsc::channel());
        let flush_each = move || {
            while let Ok(first) = applied.recv() {
                thread::park_timeout(DELAY);
                let number = applied.try_iter().last().unwrap_or(first);
                // sled keeps its error, and the store's own thread meets that at its next write.
                if let Err(error) = tree.flush().and_then(|()| mark.note_flushed(number)) {
                    tracing::warn!(%error, "the newest commits are in the log alone");
                }
            }
        };
        let thread = thread::Builder::new().name("relane-flusher".into()).spawn(flush_each);
        let thread =
            thread.map_err(|error| StoreError::Failed(format!("cannot start its thread: {error}")))?;
        Ok(Self(Some((sender, thread))))
    }

    pub(super) fn note_applied(&self, number: u64) {
        self.0.iter().for_each(|(sender, _)| _ = sender.send(number));
    }

    pub(super) fn stop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

impl Drop for Flusher {
    fn drop(&mut self) {
        self.stop();
    }
}
