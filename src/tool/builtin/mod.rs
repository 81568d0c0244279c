//! The built-in tools. The doc comments of their argument types are what the model reads.

mod bash;
mod change;
mod draft;
#[cfg(feature = "cli")]
mod instructions;
mod list;
mod paths;
mod read;
mod search;
mod selection;
mod text;
mod time;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[cfg(feature = "cli")]
pub(crate) use self::bash::Timeout;
use self::paths::Root;
use super::program::ProgramSettings;
use super::program::sandbox::Sandbox;
use super::{FnTool, Tool, ToolError};

/// A folder to work in, from which the built-in tools are made: `bash`, `read`, `list`, `search`, `write`,
/// `edit`, `clock.now` and `sleep`.
///
/// The file tools cannot leave the folder, even by a symbolic link. `bash` only starts there, and is no
/// sandbox.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let (project, store) = (folder.path(), folder.path().join("store"));
/// std::fs::create_dir_all(&store)?;
/// let workspace = relane::tools::Workspace::open(project)?.protecting(store)?;
/// let builder = relane::Relane::builder().tools(workspace.tools());
/// # std::io::Result::Ok(())
/// ```
pub struct Workspace {
    root: Root,
    pass_env: Vec<String>,
    starts_jobs: bool,
    sandbox: Option<Arc<Sandbox>>,
}

impl Workspace {
    /// Opens an existing folder.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self { root: Root::open(path.as_ref())?, pass_env: Vec::new(), starts_jobs: false, sandbox: None })
    }

    /// Keeps the file tools out of an existing folder inside the workspace, such as the store's.
    pub fn protecting(mut self, path: impl AsRef<Path>) -> io::Result<Self> {
        self.root.protected.push(path.as_ref().canonicalize()?);
        Ok(self)
    }

    /// The same for an absolute path without links, which need not exist.
    pub(crate) fn protecting_real(mut self, path: PathBuf) -> Self {
        self.root.protected.push(path);
        self
    }

    /// Keeps `write` and `edit` from a file, such as the settings that limit them. Give an absolute path.
    pub fn keeping_unchanged(mut self, file: impl Into<PathBuf>) -> Self {
        let file = file.into();
        self.root.unchangeable.push(file.canonicalize().unwrap_or(file));
        self
    }

    /// Sets where `bash` keeps output that is too long for a result. `read` can read it there.
    pub fn with_output_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.root.output_folder = Some(folder.into());
        self
    }

    /// Passes these variables on to `bash`, although their names or values look like secrets.
    pub fn passing_env(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.pass_env.extend(names.into_iter().map(Into::into));
        self
    }

    /// Gives `bash` the argument `background`. The executor must have supervisors.
    pub(crate) fn with_background_jobs(self) -> Self {
        Self { starts_jobs: true, ..self }
    }

    pub(crate) fn with_bash_in(self, sandbox: Option<Arc<Sandbox>>) -> Self {
        Self { sandbox, ..self }
    }

    /// The tools, for [`Builder::tools`](crate::Builder::tools).
    pub fn tools(self) -> Vec<Arc<dyn Tool>> {
        let Self { root, pass_env, starts_jobs, sandbox } = self;
        let settings = ProgramSettings {
            directory: root.path.clone(),
            output_folder: root.output_folder.clone(),
            pass_env,
            sandbox,
            memo_access: None,
        };
        let root = Arc::new(root);
        let [write, edit] = change::tools(&root);
        let on_files = [read::read(&root), list::list(&root), search::search(&root), write, edit];
        let simple =
            on_files.map(FnTool::waiting_out_shortage).into_iter().chain([time::now(), time::sleep()]);
        let simple = simple.map(|tool| Arc::new(tool) as Arc<dyn Tool>);
        simple.chain([Arc::new(bash::Bash { settings, starts_jobs }) as Arc<dyn Tool>]).collect()
    }
}

/// Does file work off the async threads. An error names `path`, and must mean that nothing was changed.
async fn on_disk<T: Send + 'static>(
    path: &str,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, ToolError> {
    tokio::task::spawn_blocking(work).await?.map_err(|error| ToolError::unstarted(path, &error))
}
