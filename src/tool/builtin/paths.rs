//! Turning a path from a model into one that is surely inside the workspace.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, File};

use crate::home;

pub(super) struct Root {
    /// Every access goes through this handle, so a link that changes after a check still cannot leave the workspace.
    pub(super) dir: Dir,
    pub(super) path: PathBuf,
    pub(super) protected: Vec<PathBuf>,
    pub(super) unchangeable: Vec<PathBuf>,
    pub(super) output_folder: Option<PathBuf>,
}

impl Root {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let path = path.canonicalize()?;
        Ok(Self {
            dir: Dir::open_ambient_dir(&path, ambient_authority())?,
            path,
            protected: Vec::new(),
            unchangeable: Vec::new(),
            output_folder: None,
        })
    }

    /// The path relative to the workspace, without links. Its last parts need not exist yet.
    pub(super) fn resolve(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        let path = home::expand(path);
        let path = Path::new(".").join(path.strip_prefix(&self.path).unwrap_or(&path));
        for existing in path.ancestors() {
            let real = match self.dir.canonicalize(existing) {
                Ok(real) => real,
                Err(error)
                    if error.kind() == ErrorKind::NotFound
                        && self.dir.symlink_metadata(existing).is_err() =>
                {
                    continue;
                }
                // cap-std reports an escape as `PermissionDenied` with no OS error code. The kernel's errors have one.
                Err(error)
                    if error.kind() == ErrorKind::PermissionDenied && error.raw_os_error().is_none() =>
                {
                    return Err(refusal("it leads outside the workspace"));
                }
                Err(error) => return Err(error),
            };
            let rest = path.components().skip(existing.components().count());
            if rest.clone().any(|part| part == Component::ParentDir) {
                break;
            }
            let resolved: PathBuf = real.components().chain(rest).collect();
            let protected = self.is_protected(&self.path.join(&resolved));
            return if protected {
                Err(refusal("it belongs to relane, or the settings hide it"))
            } else {
                Ok(resolved)
            };
        }
        Err(ErrorKind::NotFound.into())
    }

    pub(super) fn resolve_for_change(&self, path: &str) -> io::Result<PathBuf> {
        match self.resolve(path)? {
            _ if path.ends_with('/') => Err(ErrorKind::IsADirectory.into()),
            file if self.unchangeable.contains(&self.path.join(&file)) => {
                Err(refusal("only a person may change it"))
            }
            file => Ok(file),
        }
    }

    pub(super) fn is_protected(&self, absolute: &Path) -> bool {
        self.protected.iter().any(|protected| absolute.starts_with(protected))
    }

    pub(super) fn is_long_output(&self, path: &str) -> bool {
        self.output_folder.as_ref().is_some_and(|folder| Path::new(path).starts_with(folder))
    }

    /// A file of the workspace, or one that holds a call's long output.
    pub(super) fn open_for_reading(&self, path: &str) -> io::Result<File> {
        match self
            .output_folder
            .as_ref()
            .and_then(|folder| Some((folder, Path::new(path).strip_prefix(folder).ok()?)))
        {
            Some((folder, name)) => open_regular(&Dir::open_ambient_dir(folder, ambient_authority())?, name),
            None => open_regular(&self.dir, &self.resolve(path)?),
        }
    }
}

/// Opens only regular files, because opening a named pipe could block for ever.
pub(super) fn open_regular(dir: &Dir, path: &Path) -> io::Result<File> {
    match dir.metadata(path)? {
        metadata if metadata.is_file() => dir.open(path),
        metadata if metadata.is_dir() => Err(ErrorKind::IsADirectory.into()),
        _ => Err(refusal("it is not a regular file")),
    }
}

pub(super) fn refusal(why: impl Into<String>) -> io::Error {
    io::Error::other(why.into())
}
