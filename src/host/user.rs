//! The Unix user whom a store belongs to. Its calls run only as that user, and its files belong to that user.
#![allow(unsafe_code)]

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use relane_storage::StoreError;
use rustix::process::geteuid;

use super::files::OWN_ENTRIES;
use crate::{Rejection, Result};

struct User {
    uid: u32,
    gid: u32,
}

/// The user whom the store in `folder` belongs to, unless that is ours or there is no store.
fn other_user(folder: &Path) -> Result<Option<User>> {
    for name in OWN_ENTRIES {
        let found = match folder.join(name).metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            // Another user's store is usually closed to us.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => folder.metadata(),
            found => found,
        };
        let found = found.map_err(|error| StoreError::Failed(format!("{}: {error}", folder.display())))?;
        return Ok(
            Some(User { uid: found.uid(), gid: found.gid() }).filter(|user| user.uid != geteuid().as_raw())
        );
    }
    Ok(None)
}

pub(crate) fn check_is_ours(folder: &Path) -> Result<()> {
    let Some(User { uid, .. }) = other_user(folder)? else { return Ok(()) };
    Err(Rejection::Forbidden(format!(
        "the store {} belongs to another user (uid {uid}), and only that user may run its calls or write its files. \
         Start its daemon, or use: sudo -u '#{uid}' relane …. If the files in it have the wrong owner, use chown -R",
        folder.display()
    ))
    .into())
}

/// If we are root, becomes the store's user for good, since even reading a store writes files. Only for a command that
/// runs no call.
pub(crate) fn become_its_user(folder: &Path) -> Result<()> {
    if let Some(user) = other_user(folder)?.filter(|_| geteuid().is_root()) {
        user.switch_to().map_err(|error| StoreError::Failed(format!("cannot act as its user: {error}")))?;
    }
    check_is_ours(folder)
}

impl User {
    /// Switches to this user through libc, which changes every thread. rustix's safe calls change only the caller.
    fn switch_to(&self) -> io::Result<()> {
        // SAFETY: the only pointer is to a list of no groups, which is not read.
        let failed = unsafe {
            libc::setgroups(0, std::ptr::null()) != 0
                || libc::setgid(self.gid) != 0
                || libc::setuid(self.uid) != 0
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}
