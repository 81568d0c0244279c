//! The attempts' files that no call in this process follows: those of background jobs, and those left by a crash.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use super::file::{Claim, End, Reader};
use super::{LocalSupervisors, call_in};
use crate::process;
use crate::record::{CallId, JobEnding, Output};
use crate::tool::Supervisors;
use crate::tool::program::Printed;

#[derive(Debug, Clone)]
pub(crate) struct Leftover {
    pub(crate) name: Box<str>,
    pub(crate) call: CallId,
    /// None if no supervisor has claimed the attempt, or the file cannot be understood.
    pub(crate) claim: Option<Claim>,
    pub(crate) is_alive: bool,
    /// Since the file was last written.
    pub(crate) age: Duration,
}

impl LocalSupervisors {
    pub(super) fn names(&self) -> io::Result<Vec<(Box<str>, CallId)>> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        let names = entries.into_iter().filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names.filter_map(|name| call_in(&name).map(|call| (name.into(), call))).collect())
    }

    /// A file that cannot be looked at just now is left out.
    pub(crate) fn leftovers(&self) -> io::Result<Vec<Leftover>> {
        // Another node with this folder may have archived a job of ours.
        self.job_permits.lock().retain(|name, _| self.folder.join(&**name).try_exists().unwrap_or(true));
        let mut names = self.names()?;
        names.retain(|(name, _)| !self.followed.lock().contains(name));
        Ok(names.into_iter().filter_map(|(name, call)| self.leftover(name, call).ok()).collect())
    }

    pub(crate) fn leftover(&self, name: Box<str>, call: CallId) -> io::Result<Leftover> {
        let path = self.path_of(&name)?;
        let mut reader = Reader::open(&path)?;
        let is_alive = reader.has_writer()?;
        let age = path.metadata()?.modified()?.elapsed().unwrap_or_default();
        Ok(Leftover { name, call, claim: unless_damaged(reader.claim())?, is_alive, age })
    }

    /// Tells the supervisor to stop its program.
    pub(crate) async fn stop(&self, name: &str) -> io::Result<()> {
        self.follower(name)?.send_stop().await;
        Ok(())
    }

    /// Completes once the supervisor is gone.
    pub(crate) async fn await_end(&self, name: &str) -> io::Result<()> {
        let mut follower = self.follower(name)?;
        while follower.next().await?.is_some() {}
        Ok(())
    }

    /// Whether this process already holds the permits of the background job.
    pub(crate) fn has_permits(&self, name: &str) -> bool {
        self.job_permits.lock().contains_key(name)
    }

    /// The result of an attempt whose supervisor is gone, if its program reached its own end.
    pub(crate) async fn result_of(
        &self,
        Leftover { name, claim, .. }: &Leftover,
    ) -> io::Result<Option<Output>> {
        let mut printed = Printed::new(claim.as_ref().and_then(|claim| claim.overflow.as_deref()));
        Ok(match unless_damaged(self.follower(name)?.end(Some(&mut printed)).await)? {
            Some(End::Exited(exit)) => {
                let sandbox = claim.as_ref().and_then(|claim| claim.sandbox.as_deref());
                printed.result(exit, claim.as_ref().map_or(&[], |claim| &claim.lost_on_exit), sandbox).ok()
            }
            _ => None,
        })
    }

    /// How a background job ended, once its supervisor is gone. If that left it running, this ends it.
    pub(crate) async fn ending_of_job(
        &self,
        Leftover { name, call, claim, .. }: &Leftover,
    ) -> io::Result<JobEnding> {
        let ending = End::of_job(unless_damaged(self.follower(name)?.end(None).await)?.as_ref());
        let attempt = claim.as_ref().map_or(u32::MAX, |claim| claim.attempt);
        let survives = ending == JobEnding::Lost && !process::sweep(*call, attempt).await;
        Ok(if survives { JobEnding::Abandoned } else { ending })
    }

    /// Keeps an ended job's file where the tool `job` still finds it.
    pub(crate) fn archive_job(&self, Leftover { name, call, .. }: &Leftover) -> io::Result<()> {
        self.job_permits.lock().remove(name);
        DirBuilder::new().recursive(true).mode(0o700).create(&self.output_folder)?;
        fs::rename(self.path_of(name)?, self.archive_of(*call))?;
        self.discard(name);
        Ok(())
    }

    pub(super) fn archive_of(&self, call: CallId) -> PathBuf {
        self.output_folder.join(format!("{call}.job"))
    }
}

/// Damage is final, so it counts as a file with nothing further in it. Other errors may pass.
fn unless_damaged<T>(read: io::Result<Option<T>>) -> io::Result<Option<T>> {
    read.or_else(|error| if error.kind() == io::ErrorKind::InvalidData { Ok(None) } else { Err(error) })
}
