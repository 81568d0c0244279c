//! Running a program under bubblewrap, which shows it the machine read-only but for the folders that it may write.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;

use crate::tool::Invocation;

/// Each program gets an empty one. `/run` has the sockets of services that would act for it.
const PRIVATE_FOLDERS: [&str; 2] = ["/tmp", "/run"];
/// Where `relane step` and `relane memo` find their socket inside.
const MEMO_FOLDER: &str = "/run/relane";

/// bubblewrap gives these for SIGHUP and SIGPIPE, but so does git for a wrong flag, and bash for a pipe into `head`.
pub(in crate::tool) const OFTEN_OWN_STATUSES: [i32; 2] = [129, 141];

/// What a sandbox lets a program do. All paths are absolute.
#[derive(Debug, Default)]
pub(crate) struct Layout {
    pub(crate) writable: Vec<PathBuf>,
    /// They stay in sight, even in a private folder.
    pub(crate) needed: Vec<PathBuf>,
    /// They stay as they are, even in a writable folder.
    pub(crate) unchangeable: Vec<PathBuf>,
    pub(crate) hidden: Vec<PathBuf>,
    pub(crate) has_network: bool,
}

#[derive(Debug)]
pub(crate) struct Sandbox {
    pub(super) program: PathBuf,
    arguments: Vec<OsString>,
    /// For a model.
    pub(crate) description: String,
    /// Why it cannot be set up. No program may then start.
    pub(crate) unusable: Option<String>,
}

/// How a command tool reaches its memos. `folder` has only the sockets for those.
#[derive(Debug, Clone)]
pub(crate) struct MemoAccess {
    pub(crate) folder: PathBuf,
    /// This host's folder within that.
    pub(crate) host: PathBuf,
    pub(crate) attempts: PathBuf,
}

impl Sandbox {
    /// It blocks, to try the sandbox once.
    pub(crate) fn new(layout: &Layout) -> Self {
        let folders = Vec::from_iter(layout.writable.iter().map(|folder| folder.display().to_string()));
        let network = if layout.has_network { "" } else { ", has no network" };
        let description = format!(
            "a sandbox, where it can write only in {}{network}, and cannot reach relane's store or change its settings",
            [folders, vec!["a /tmp of its own".into()]].concat().join(" and ")
        );
        let tried = layout.resolved().and_then(|layout| {
            let (program, arguments) = (find_bubblewrap(&layout)?, layout.arguments());
            try_out(&program, &arguments).map(|()| (program, arguments))
        });
        let unusable = tried.as_ref().err().map(|why| format!("the sandbox cannot be set up: {why}"));
        let (program, arguments) = tried.unwrap_or_default();
        Self { program, arguments, description, unusable }
    }

    /// All that goes before the program's own name.
    pub(super) fn arguments(
        &self,
        directory: &Path,
        memos: Option<&MemoAccess>,
        call: &Invocation,
    ) -> Vec<OsString> {
        let mut words = Words(self.arguments.clone());
        if let Some(MemoAccess { folder, host, attempts }) = memos {
            let inside = Path::new(MEMO_FOLDER);
            words
                .add("--ro-bind", [folder, inside])
                .add("--setenv", [Path::new("RELANE_STORE"), &inside.join(host)]);
            if let Some((_, name)) = call.supervisor() {
                let (folder, variable) = (inside.join("attempts"), Path::new("RELANE_ATTEMPT_FILE"));
                words.add("--tmpfs", [&folder]).add("--ro-bind", [&attempts.join(name), &folder.join(name)]);
                words.add("--setenv", [variable, &folder.join(name)]);
            }
        }
        words.add("--chdir", [directory]).add("--", []);
        words.0
    }
}

struct Words(Vec<OsString>);

impl Words {
    fn add<const N: usize>(&mut self, option: &str, paths: [&Path; N]) -> &mut Self {
        self.0.extend([option.into()].into_iter().chain(paths.map(OsString::from)));
        self
    }
}

impl Layout {
    fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().any(|folder| path.starts_with(folder))
    }

    /// The same without links, and without what does not exist.
    fn resolved(&self) -> Result<Self, String> {
        let real =
            |path: &PathBuf| path.canonicalize().map_err(|error| format!("{}: {error}", path.display()));
        let existing = |paths: &[PathBuf]| paths.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let resolved = Self {
            writable: self.writable.iter().map(real).collect::<Result<_, _>>()?,
            needed: existing(&self.needed),
            unchangeable: existing(&self.unchangeable),
            hidden: existing(&self.hidden),
            has_network: self.has_network,
        };
        let is_replaceable = |link: &&Path| {
            let folder = link.parent().and_then(|folder| folder.canonicalize().ok());
            link.is_symlink() && folder.is_some_and(|folder| resolved.is_writable(&folder))
        };
        let relied_on = self.writable.iter().chain(&self.unchangeable).chain(&self.hidden);
        if let Some(link) = relied_on.flat_map(|path| path.ancestors()).find(is_replaceable) {
            return Err(format!(
                "a program could replace the link {}. Name what it leads to",
                link.display()
            ));
        }
        let mut in_sight = resolved.needed.iter().chain(&resolved.writable);
        match in_sight.find_map(|path| Some((path, resolved.hidden.iter().find(|it| path.starts_with(it))?)))
        {
            Some((path, hidden)) => {
                Err(format!("{} is in {}, which must be hidden", path.display(), hidden.display()))
            }
            None => Ok(resolved),
        }
    }

    /// A later mount covers an earlier one.
    fn arguments(&self) -> Vec<OsString> {
        let fixed = "--unshare-user --unshare-pid --unshare-ipc --cap-drop ALL --ro-bind / / --dev /dev --proc /proc \
            --setenv TMPDIR /tmp";
        let network = (!self.has_network).then_some("--unshare-net");
        let mut words = Words(fixed.split_whitespace().chain(network).map(OsString::from).collect());
        let resolver = Path::new("/etc/resolv.conf").canonicalize().ok().filter(|_| self.has_network);
        for private in PRIVATE_FOLDERS.map(Path::new) {
            words.add("--tmpfs", [private]);
            // With what stands beside them, so that a write there fails, and does not just vanish.
            let top = |path: &PathBuf| match path.strip_prefix(private).ok()?.components().next() {
                Some(Component::Normal(name)) if private.ends_with("tmp") => Some(private.join(name)),
                _ => Some(path.clone()),
            };
            for top in
                BTreeSet::from_iter(self.needed.iter().chain(&self.writable).chain(&resolver).filter_map(top))
            {
                words.add("--ro-bind", [&top, &top]);
            }
        }
        // A mount point cannot be renamed, so nothing can be put in the place of what lies below it.
        let protected = self.unchangeable.iter().chain(&self.hidden).chain(&self.writable);
        let above =
            protected.flat_map(|path| path.ancestors().skip(1)).filter(|folder| self.is_writable(folder));
        for folder in BTreeSet::from_iter(self.writable.iter().map(PathBuf::as_path).chain(above)) {
            words.add("--bind", [folder, folder]);
        }
        for path in self.unchangeable.iter().filter(|path| self.is_writable(path)) {
            words.add("--ro-bind", [path, path]);
        }
        let is_outermost =
            |path: &&PathBuf| !self.hidden.iter().any(|other| other != *path && path.starts_with(other));
        for path in self.hidden.iter().filter(is_outermost) {
            match path.is_dir() {
                true => words.add("--tmpfs", [path]).add("--remount-ro", [path]),
                false => words.add("--ro-bind", [Path::new("/dev/null"), path]),
            };
        }
        words.0
    }
}

/// Never one that a sandboxed program could have put there.
fn find_bubblewrap(layout: &Layout) -> Result<PathBuf, String> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut found =
        std::env::split_paths(&path).filter_map(|folder| folder.join("bwrap").canonicalize().ok());
    found.find(|program| !layout.is_writable(program)).ok_or_else(|| {
        "there is no `bwrap` on PATH. Install the package bubblewrap, and have a daemon reload".to_owned()
    })
}

fn try_out(program: &Path, arguments: &[OsString]) -> Result<(), String> {
    let mut command = std::process::Command::new(program);
    let tried =
        command.args(arguments).args(["--", "/bin/sh", "-c", ":"]).env_clear().stdin(Stdio::null()).output();
    match tried.map_err(|error| format!("{}: {error}", program.display()))? {
        ran if ran.status.success() => Ok(()),
        ran => Err(format!(
            "{}. It needs user namespaces: on Ubuntu, an AppArmor profile that allows them to bwrap; in a container, a \
             seccomp profile that does",
            String::from_utf8_lossy(&ran.stderr).trim().trim_end_matches('.')
        )),
    }
}
