//! The `list` tool, which lists a folder of the workspace.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::paths::Root;
use super::{on_disk, text};
use crate::record::Output;
use crate::tool::{FnTool, Invocation, tool};

const ENTRIES: usize = 2000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    /// The folder, relative to the workspace. By default, the workspace itself.
    path: Option<String>,
    /// For a very large folder: only the names that sort after this one.
    after: Option<String>,
}

pub(super) fn list(root: &Arc<Root>) -> FnTool {
    let root = root.clone();
    let list = move |Args { path, after }, _: Invocation| {
        let (root, path) = (root.clone(), path.unwrap_or_else(|| ".".into()));
        async move { on_disk(&path.clone(), move || list_folder(&root, &path, &after.unwrap_or_default())).await }
    };
    tool("list", "List a folder in the workspace. The names of folders end with a slash.", list).read_only()
}

fn list_folder(root: &Root, path: &str, after: &str) -> io::Result<Output> {
    let folder = root.resolve(path)?;
    let (mut names, mut left_out) = (BTreeSet::new(), 0);
    for entry in root.dir.read_dir(&folder)? {
        let entry = entry?;
        let slash = if entry.file_type()?.is_dir() { "/" } else { "" };
        let name = text::escaped(entry.file_name().as_bytes()) + slash;
        if *name > *after && !root.is_protected(&root.path.join(&folder).join(entry.file_name())) {
            names.insert(name);
        }
        if names.len() > ENTRIES {
            names.pop_last();
            left_out += 1;
        }
    }
    let Some(last) = names.last() else {
        return Ok(Output::text(if after.is_empty() {
            "[The folder is empty.]"
        } else {
            "[There are no more.]"
        }));
    };
    let mut output = Output::text(String::from_iter(names.iter().flat_map(|name| [name, "\n"])));
    if left_out > 0 {
        output.push_text(format!("[{left_out} more are left out. List them with after {last:?}.]"));
    }
    Ok(output)
}
