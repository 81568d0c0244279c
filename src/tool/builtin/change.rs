//! `write` and `edit`, which a crash leaves applied exactly once.
//!
//! A change stores the file's hashes before and after as a memo, then renames a synced copy into place. Its
//! probe compares the file with those hashes.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::draft::{self, replace, sync_folders};
use super::on_disk;
use super::paths::{Root, open_regular};
use super::text::TextFile;
use crate::limits;
use crate::machine::Finding;
use crate::policy::Access;
use crate::record::Output;
use crate::shortage;
use crate::tool::{FnTool, Invocation, ToolError, tool};

const MEMO: &str = "change";

pub(super) fn tools(root: &Arc<Root>) -> [FnTool; 2] {
    let files = Arc::new(Files { root: root.clone(), locks: Default::default(), hasher: RandomState::new() });
    [
        files.tool::<WriteArgs>(
            "write",
            "Create or replace a file in the workspace, and any folders it needs.",
        ),
        files.tool::<EditArgs>("edit", "Replace a piece of text in a file in the workspace."),
    ]
}

trait Change: DeserializeOwned + JsonSchema + Send + 'static {
    fn path(&self) -> &str;

    /// The file's new content, and what to tell the model.
    fn content(self, root: &Root, file: &Path) -> io::Result<(Vec<u8>, String)>;
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WriteArgs {
    /// The file, relative to the workspace.
    path: String,
    /// All that it is to hold.
    content: String,
}

impl Change for WriteArgs {
    fn path(&self) -> &str {
        &self.path
    }

    fn content(self, root: &Root, file: &Path) -> io::Result<(Vec<u8>, String)> {
        let Self { path, content } = self;
        let (bytes, remark) = match bytes_of(root, file) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::FileTooLarge) => {
                (content.into(), "")
            }
            earlier => match TextFile::decode(&earlier?).map(|earlier| earlier.overwritten(&content)) {
                Ok(bytes) if bytes == content.as_bytes() => (bytes, ""),
                Ok(bytes) => (bytes, ", with the encoding and line endings that it had"),
                Err(_) => (content.into(), ". It is UTF-8 now, and was not before"),
            },
        };
        let summary = format!("wrote {} bytes to {path}{remark}", bytes.len());
        Ok((bytes, summary))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EditArgs {
    /// The file, relative to the workspace.
    path: String,
    /// The exact text to replace. It must occur once.
    #[schemars(length(min = 1))]
    old: String,
    /// What to put there.
    new: String,
}

impl Change for EditArgs {
    fn path(&self) -> &str {
        &self.path
    }

    fn content(self, root: &Root, file: &Path) -> io::Result<(Vec<u8>, String)> {
        let bytes = TextFile::decode(&bytes_of(root, file)?)?.edited(&self.old, &self.new)?;
        Ok((bytes, format!("edited {}", self.path)))
    }
}

fn bytes_of(root: &Root, file: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (open_regular(&root.dir, file)?, Vec::new());
    if file.metadata()?.len() > limits::REQUEST_BYTES as u64 {
        let why = format!("only files of up to {} MiB can be edited", limits::REQUEST_BYTES >> 20);
        return Err(io::Error::new(ErrorKind::FileTooLarge, why));
    }
    file.read_to_end(&mut bytes).map(|_| bytes)
}

/// What a call is about to do to a file.
#[derive(Clone, Serialize, Deserialize)]
struct Plan {
    file: PathBuf,
    /// `None` if there was no file.
    before: Option<String>,
    after: String,
    summary: String,
}

struct Files {
    root: Arc<Root>,
    /// Locks by hash of the path, so that two lanes do not undo each other's changes to a file. Within one lane the
    /// tools are exclusive, which already orders the changes.
    locks: [Arc<Mutex<()>>; 32],
    hasher: RandomState,
}

impl Files {
    fn tool<C: Change>(self: &Arc<Self>, name: &str, description: &str) -> FnTool {
        let (files, probed_files) = (self.clone(), self.clone());
        let run = move |change: C, call: Invocation| files.clone().run(change, call);
        let probe = move |call| {
            let files = probed_files.clone();
            async move {
                let found = shortage::wait_out(|| files.probe(&call)).await;
                found.unwrap_or_else(|error| Finding::Failed(error.message))
            }
        };
        tool(name, description, run)
            .with_probe(probe)
            .with_spec(|spec| (spec.access, spec.exclusive) = (Access::Write, true))
    }

    async fn lock(&self, file: &Path) -> OwnedMutexGuard<()> {
        self.locks[self.hasher.hash_one(file) as usize % self.locks.len()].clone().lock_owned().await
    }

    async fn run(self: Arc<Self>, change: impl Change, call: Invocation) -> Result<Output, ToolError> {
        let mut applying = std::pin::pin!(self.apply(change, &call));
        // A change takes moments, so after a cancel it is better finished than left unknown.
        let applied = tokio::select! {
            biased;
            applied = &mut applying => applied,
            () = call.cancelled() => applying.await,
        };
        // An ordinary error becomes an error output, because only an `Ok` is taken as the result after a cancel.
        applied.or_else(|error| match error {
            ToolError { message, cut_short: None, is_shortage: false, .. } => Ok(Output::error(message)),
            error => Err(error),
        })
    }

    async fn apply(&self, change: impl Change, call: &Invocation) -> Result<Output, ToolError> {
        let (path, id) = (change.path().to_owned(), call.id());

        let (root, given) = (self.root.clone(), path.clone());
        let file = on_disk(&path, move || root.resolve_for_change(&given)).await?;
        let lock = self.lock(&file).await;

        let root = self.root.clone();
        let planning = move || {
            let before = hash_of(&root, &file)?;
            let (content, summary) = change.content(&root, &file)?;
            Ok((Plan { file, before, after: blake3::hash(&content).to_string(), summary }, content))
        };
        let (plan, content) = on_disk(&path, planning).await?;
        call.set_memo(MEMO, &plan).await?;

        let root = self.root.clone();
        let replacing = move || {
            // The closure holds the lock: it runs on even if the call is dropped, and the probe must wait for it.
            let _lock = lock;
            replace(&root, &plan.file, &content, id)?;
            Ok(sync_folders(&root, &plan.file).map(|()| Output::text(plan.summary)))
        };
        // If only the sync fails, the file has already changed. An ordinary error would invite the same edit again.
        on_disk(&path, replacing).await?.map_err(|error| {
            ToolError::lost_connection(format!("{path} was changed, but its folder was not synced: {error}"))
        })
    }

    async fn probe(&self, call: &Invocation) -> Result<Finding, ToolError> {
        let Some(plan) = call.memo::<Plan>(MEMO).await? else { return Ok(Finding::DidNotHappen) };
        let _lock = self.lock(&plan.file).await;
        let (root, draft) = (self.root.clone(), draft::path_of(&plan.file, call.id()));
        let comparing = move || {
            let _ = root.dir.remove_file(draft);
            match hash_of(&root, &plan.file)? {
                Some(hash) if hash == plan.after => {
                    sync_folders(&root, &plan.file)?;
                    Ok(Finding::Happened(Output::text(plan.summary)))
                }
                hash if hash == plan.before => Ok(Finding::DidNotHappen),
                _ => Ok(Finding::CannotTell),
            }
        };
        on_disk("the file", comparing).await
    }
}

fn hash_of(root: &Root, file: &Path) -> io::Result<Option<String>> {
    match open_regular(&root.dir, file) {
        Ok(file) => Ok(Some(blake3::Hasher::new().update_reader(file)?.finalize().to_string())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
