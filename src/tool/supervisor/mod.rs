//! Programs that outlive relane.
//!
//! Each runs under a *supervisor*, a small process that enforces its timeout and writes its output and exit status to
//! the *attempt's file*. Any relane on the machine can follow that file, from its start, so no line is lost or doubled.
//!
//! | the attempt's file is | so the program |
//! | --- | --- |
//! | missing | belongs to another machine, or nothing is known of it |
//! | empty and unlocked | has not started, and only whoever locks the file can start it |
//! | locked | is running, or about to |
//! | unlocked, with an end | has ended so |
//! | unlocked, without one | has lost its supervisor |

mod file;
mod follow;
mod job_tool;
mod leftovers;
mod process;
mod start;

use std::collections::{HashMap, HashSet};
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio::time::sleep;

use self::file::{Frame, Reader, Record, Unclaimed, Writer};
use self::follow::Follower;
pub(crate) use self::job_tool::JobTool;
pub(crate) use self::leftovers::Leftover;
pub(crate) use self::process::{PROGRAM_NAME, main};
use super::credentials::Credentials;
use super::{Attached, Invocation, Launch, Supervisors, ToolError};
use crate::record::{CallId, Output};
use crate::shortage::{self, Shortage};
use crate::sync::Lock;

/// Names the attempt's file in the environment of a supervised program.
const FILE_VARIABLE: &str = "RELANE_ATTEMPT_FILE";
pub(crate) const FOLDER: &str = "attempts";
/// Between looks at a file that another process is about to claim.
const CONTENDED_PAUSE: Duration = Duration::from_millis(5);

/// The supervisors whose files are in one store's folder.
pub(crate) struct LocalSupervisors {
    folder: PathBuf,
    /// Where the files of ended background jobs go, to be pruned with their calls.
    output_folder: PathBuf,
    credentials: Credentials,
    /// The names that calls in this process are following.
    followed: Lock<HashSet<Box<str>>>,
    job_permits: Lock<HashMap<Box<str>, Vec<OwnedSemaphorePermit>>>,
    /// Notified when a call has left a background job behind.
    pub(crate) new_job: Notify,
}

/// Counts a name as followed until it is dropped.
struct Following<'a>(&'a LocalSupervisors, &'a str);

impl Drop for Following<'_> {
    fn drop(&mut self) {
        self.0.followed.lock().remove(self.1);
    }
}

impl LocalSupervisors {
    /// Creates nothing.
    pub(crate) fn new(store_folder: &Path, output_folder: PathBuf, credentials: Credentials) -> Self {
        Self {
            folder: store_folder.join(FOLDER),
            output_folder,
            credentials,
            followed: Lock::default(),
            job_permits: Lock::default(),
            new_job: Notify::new(),
        }
    }

    /// A name comes from the store, and so perhaps from an imported file.
    fn path_of(&self, name: &str) -> io::Result<PathBuf> {
        call_in(name).map(|_| self.folder.join(name)).ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn follower(&self, name: &str) -> io::Result<Follower> {
        Ok(Follower::new(Reader::open(&self.path_of(name)?)?, self.folder.join(socket_name(name))))
    }

    fn count_as_followed<'a>(&'a self, name: &'a str) -> Following<'a> {
        self.followed.lock().insert(name.into());
        Following(self, name)
    }

    /// The attempt's file with its lock, unless it is claimed.
    async fn lock_unclaimed(&self, name: &str) -> io::Result<Option<File>> {
        loop {
            match file::lock_unclaimed(&self.path_of(name)?)? {
                Unclaimed::Locked(file) => return Ok(Some(file)),
                Unclaimed::Claimed => return Ok(None),
                Unclaimed::Contended => sleep(CONTENDED_PAUSE).await,
            }
        }
    }

    /// `None` if nothing has claimed the attempt, and it may start.
    async fn open_to_attach(&self, name: &str, may_start: bool) -> io::Result<Option<Follower>> {
        match self.lock_unclaimed(name).await? {
            Some(_) if may_start => return Ok(None),
            Some(file) => withdraw(file)?,
            None => {}
        }
        self.follower(name).map(Some)
    }

    async fn follow(&self, name: &str, mut follower: Follower, call: &Invocation) -> Attached {
        let claim = match follower.next().await {
            Ok(Some(Frame::Record(Record::Claimed(claim)))) => claim,
            Ok(Some(Frame::Record(Record::Withdrawn))) => return Attached::Withdrawn,
            // The supervisor died before its claim. The attempt is withdrawn, or it could yet be started.
            Ok(None) if let Ok(Some(file)) = self.lock_unclaimed(name).await => {
                return withdraw(file).map_or_else(|error| unreadable(&error), |()| Attached::Withdrawn);
            }
            Ok(_) => return unreadable(&io::Error::other("it has no claim")),
            Err(error) => return unreadable(&error),
        };
        Attached::Ended(follower.result(claim, call, &self.credentials).await)
    }
}

#[async_trait::async_trait]
impl Supervisors for LocalSupervisors {
    fn reserve(&self, call: CallId) -> io::Result<Box<str>> {
        // The random part keeps apart the attempts of a call and of its copies.
        let name = format!("{call}.{:016x}", fastrand::u64(..));
        let create =
            || File::options().write(true).create_new(true).mode(0o600).open(self.folder.join(&name));
        create().or_else(|_| {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder).and_then(|()| create())
        })?;
        Ok(name.into())
    }

    async fn start(&self, name: &str, call: &Invocation, launch: Launch) -> Result<Output, ToolError> {
        let _following = self.count_as_followed(name);
        let starting = async {
            // Opened first, so that no failure after the start can be taken for a failure to start.
            let follower = self.follower(name)?;
            io::Result::Ok(match self.lock_unclaimed(name).await? {
                Some(file) => {
                    follower.connected_by(start::start(&self.folder, name, file, call, launch).await?)
                }
                None => follower,
            })
        };
        let follower = match starting.await {
            Ok(follower) => follower,
            Err(error) if error.is_shortage() => {
                return Err(ToolError::unstarted("cannot start its supervisor", &error));
            }
            Err(error) => return follow::unstarted(call, format!("cannot start its supervisor: {error}")),
        };
        match self.follow(name, follower, call).await {
            Attached::Ended(result) => result,
            _ => follow::unstarted(call, "it was not started, since its supervisor ended too early".into()),
        }
    }

    async fn attach(&self, name: &str, call: &Invocation, may_start: bool) -> Attached {
        let _following = self.count_as_followed(name);
        loop {
            // A shortage says nothing of the program, so it is waited out for as long as it lasts.
            return match shortage::wait_out(|| self.open_to_attach(name, may_start)).await {
                Ok(Some(follower)) => self.follow(name, follower, call).await,
                Ok(None) => Attached::Unstarted,
                Err(error) if error.is_shortage() => continue,
                Err(error) if error.kind() == ErrorKind::NotFound => Attached::NotFound,
                Err(error) => unreadable(&error),
            };
        }
    }

    fn discard(&self, name: &str) {
        self.job_permits.lock().remove(name);
        if let Ok(path) = self.path_of(name) {
            // What cannot be removed now is found again as a leftover.
            let _ = fs::remove_file(self.folder.join(socket_name(name)));
            let _ = fs::remove_file(path);
        }
    }

    fn keep_background_job(&self, name: &str, permits: Vec<OwnedSemaphorePermit>) {
        self.job_permits.lock().insert(name.into(), permits);
        self.new_job.notify_one();
    }

    fn jobs(&self) -> usize {
        self.job_permits.lock().len()
    }
}

/// For `relane step` and `relane memo`: the store's folder, while this process runs under a living supervisor.
pub(crate) fn store_of_our_supervisor() -> Option<PathBuf> {
    let file = PathBuf::from(std::env::var_os(FILE_VARIABLE)?);
    let is_alive = Reader::open(&file)
        .and_then(|reader| reader.has_writer())
        .unwrap_or_else(|error| error.is_shortage());
    Some(file.parent()?.parent()?.into()).filter(|_| is_alive)
}

fn withdraw(file: File) -> io::Result<()> {
    let mut file = Writer::new(file);
    file.record(&Record::Withdrawn).and_then(|()| file.sync())
}

fn unreadable(error: &io::Error) -> Attached {
    Attached::Ended(Err(follow::unreadable(error)))
}

/// The call in a supervisor's name, which is `CALL.RANDOM`.
fn call_in(name: &str) -> Option<CallId> {
    let (call, random) = name.split_once('.')?;
    call.parse().ok().filter(|_| random.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn socket_name(name: &str) -> String {
    format!("{name}.socket")
}
