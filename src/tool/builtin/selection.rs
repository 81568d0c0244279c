//! Which files a search looks at. A walk passes over hidden and ignored files and links, unless the glob names them.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobMatcher};

use super::paths::Root;

pub(super) struct Selection {
    glob: GlobMatcher,
    is_negated: bool,
    /// The parts of the glob that are names, or start with a dot.
    named: Vec<GlobMatcher>,
}

pub(super) enum Found<'a> {
    /// Relative to the workspace.
    File(&'a Path),
    Link,
    Unreadable(Option<&'a io::Error>),
}

impl Selection {
    pub(super) fn new(glob: Option<&str>, root: &Root) -> Result<Self, globset::Error> {
        let glob = glob.filter(|glob| !glob.is_empty()).unwrap_or("*");
        let (is_negated, glob) = glob.strip_prefix('!').map_or((false, glob), |rest| (true, rest));
        let glob = glob.strip_prefix(&format!("{}/", root.path.display())).unwrap_or(glob);
        let glob = glob.trim_start_matches("./");
        let is_name = |part: &&str| !is_negated && (part.starts_with('.') || !part.contains(['*', '?']));
        let named = glob.split('/').filter(is_name).filter_map(|part| Glob::new(part).ok());
        Ok(Self {
            glob: Glob::new(&format!("{glob}{}", if glob.ends_with('/') { "**" } else { "" }))?
                .compile_matcher(),
            is_negated,
            named: named.map(|glob| glob.compile_matcher()).collect(),
        })
    }

    /// The glob may be relative to the workspace, to where the search starts, or to any folder if it is only a name.
    fn fits(&self, file: &Path, start: &Path) -> bool {
        let spellings = [Some(file), file.strip_prefix(start).ok(), file.file_name().map(Path::new)];
        let fits = |path: &Path| self.glob.is_match(path) || path == self.glob.glob().glob();
        spellings.into_iter().flatten().any(fits) != self.is_negated
    }

    /// Visits the selected paths. The walk is not confined, so open each file through the workspace's handle.
    pub(super) fn walk<T>(
        &self,
        root: &Root,
        start: &Path,
        mut visit: impl FnMut(Found) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        let start = PathBuf::from_iter(start.components().filter(|part| part.as_os_str() != "."));
        let (mut starts, mut walked) = (BTreeSet::from([start.clone()]), HashSet::new());
        while let Some(next) = starts.pop_first() {
            // A link may lead outside the workspace, or back to a folder that contains it.
            let Ok(real) = root.resolve(&next) else {
                visit(Found::Link)?;
                continue;
            };
            if root.dir.is_dir(&real) && !walked.insert(real.clone()) {
                continue;
            }
            // Walk the real path, because protected files are listed by their real paths.
            let real = PathBuf::from_iter(root.path.join(real).components());
            let mut walk = ignore::WalkBuilder::new(&real);
            for entry in walk.sort_by_file_name(Ord::cmp).build() {
                let entry = match entry {
                    Ok(entry) if root.is_protected(entry.path()) => continue,
                    Ok(entry) => entry,
                    Err(error) => {
                        visit(Found::Unreadable(error.io_error()))?;
                        continue;
                    }
                };
                let Ok(inside) = entry.path().strip_prefix(&real) else { continue };
                let path = &*PathBuf::from_iter(next.components().chain(inside.components()));
                if entry.depth() > 0 && entry.path_is_symlink() {
                    if !starts.contains(path) {
                        visit(Found::Link)?;
                    }
                    continue;
                }
                starts.remove(path);
                if entry.path().is_dir() {
                    starts.extend(self.named_in(entry.path()).map(|name| path.join(name)));
                } else if entry.path().is_file() && self.fits(path, &start) {
                    visit(Found::File(path))?;
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// The entries of `folder` that the glob names. Read errors are ignored here, since the walk reports them.
    fn named_in(&self, folder: &Path) -> impl Iterator<Item = std::ffi::OsString> {
        let entries = (!self.named.is_empty()).then(|| folder.read_dir().ok()).flatten();
        let names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.filter(|name| self.named.iter().any(|named| named.is_match(name)))
    }
}
