//! Expanding `~` at the start of a path.

use std::path::{Path, PathBuf};

pub(crate) fn expand(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

/// Expands `~/` in a command's word only if the file exists here. Otherwise it may be for a shell or another machine.
#[cfg(feature = "cli")]
pub(crate) fn expand_word(word: &str) -> String {
    let path = Some(expand(word)).filter(|path| word.starts_with("~/") && path.exists());
    path.map_or_else(|| word.into(), |path| path.to_string_lossy().into())
}
