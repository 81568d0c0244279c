//! Replacing a file by renaming a synced copy, which must differ from it only in its content.

use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};

use cap_std::fs::{File, MetadataExt, OpenOptions};
use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fsetxattr};

use super::paths::{Root, open_regular, refusal};
use crate::record::CallId;

/// The kernel's limit, for the list of names and for each value.
const ATTRIBUTE_BYTES: usize = 64 << 10;

pub(super) fn path_of(file: &Path, call: CallId) -> PathBuf {
    file.with_file_name(format!(".relane-{call}.tmp"))
}

pub(super) fn replace(root: &Root, file: &Path, content: &[u8], call: CallId) -> io::Result<()> {
    let draft = path_of(file, call);
    let renamed = write(root, &draft, file, content).and_then(|()| root.dir.rename(&draft, &root.dir, file));
    renamed.inspect_err(|_| drop(root.dir.remove_file(&draft)))
}

fn write(root: &Root, draft: &Path, original: &Path, content: &[u8]) -> io::Result<()> {
    draft.parent().map(|folder| root.dir.create_dir_all(folder)).transpose()?;
    let mut file = root.dir.open_with(draft, OpenOptions::new().write(true).create(true).truncate(true))?;
    match open_regular(&root.dir, original) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        original => make_alike(&file, &original?)?,
    }
    file.write_all(content)?;
    file.sync_all()
}

/// Gives the draft the original's owner, attributes and permissions. Refuses a read-only or hard-linked original, which
/// the rename itself would replace, as it needs only the right to change the folder.
fn make_alike(draft: &File, original: &File) -> io::Result<()> {
    let (theirs, ours) = (original.metadata()?, draft.metadata()?);
    if theirs.mode() & 0o200 == 0 {
        return Err(refusal("it is read-only"));
    } else if theirs.nlink() > 1 {
        return Err(refusal("it has other hard links, which would keep the old content"));
    } else if (theirs.uid(), theirs.gid()) != (ours.uid(), ours.gid()) {
        fchown(draft, Some(theirs.uid()), Some(theirs.gid())).map_err(|error| {
            refusal(format!("it belongs to another user or group, which it would lose: {error}"))
        })?;
    }
    copy_attributes(draft, original);
    draft.set_permissions(theirs.permissions())
}

/// Copies extended attributes, such as access lists. Errors are ignored: many file systems have no attributes, and some
/// attributes only the system may set.
fn copy_attributes(draft: &File, original: &File) {
    let (mut names, mut value) = (vec![0; ATTRIBUTE_BYTES], vec![0; ATTRIBUTE_BYTES]);
    let listed = flistxattr(original, &mut names[..]).unwrap_or(0);
    for name in names[..listed].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let _ = fgetxattr(original, name, &mut value[..])
            .and_then(|length| fsetxattr(draft, name, &value[..length], XattrFlags::empty()));
    }
}

/// Syncs every folder from the file's up to the workspace, since any of them may be new.
pub(super) fn sync_folders(root: &Root, file: &Path) -> io::Result<()> {
    file.ancestors().skip(1).try_for_each(|folder| root.dir.open(Path::new(".").join(folder))?.sync_all())
}
